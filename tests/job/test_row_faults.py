"""A row whose address stalls, or whose code ends the process, costs that row and no more."""

import io
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pytest
from PIL import Image

from corert import CorertError, RefusedError
from corert.columns.batch import BadRowError
from corert.columns.web import Site, download
from corert.job.worker import Worker
from tests.columns import tiny
from tests.job.kit import Job

OK = b"HTTP/1.1 200 OK\r\n"
STALLS = {  # What the server says first, and then over and over.
    "silent": (b"", b""),
    "header": (OK + b"X-Slow: ", b"a"),
    "body": (OK + b"Content-Length: 99999\r\n\r\n", b"a"),
    "chunk-size": (OK + b"Transfer-Encoding: chunked\r\n\r\n", b"0"),
    "continue": (b"", b"HTTP/1.1 100 Continue\r\n\r\n"),
}


@contextmanager
def stalling_site():
    """/N is a picture of grey level N. The names in STALLS never end."""
    closed = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path[1:].partition("?")[0]
            with suppress(OSError):
                if name in STALLS:
                    self.wfile.write(STALLS[name][0])
                    while not closed.wait(0.02):
                        self.wfile.write(STALLS[name][1])
                    return
                picture = io.BytesIO()
                Image.new("RGB", (4, 4), (int(name),) * 3).save(picture, "PNG")
                self.wfile.write(OK + b"Connection: close\r\n\r\n" + picture.getvalue())

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            closed.set()
            server.shutdown()


def use_pictures(job, places, allowed):
    """y is each picture's highest level, out of 1."""
    text = """g (float[n,3,4,4] x) => (float[n,1] y) {
        flat = Flatten(x) y = ReduceMax<axes=[1]>(flat) }"""
    job.model = tiny.save(job.folder / "pictures", text)
    job.write("a.parquet", pa.table({"place": places}))
    job.options |= {"column": "place", "allow": allowed, "image_mean": "0", "image_std": "1"}


def score_stalling_addresses(job, score):
    """Each stalled row takes three attempts and two pauses: over twice --timeout."""
    with stalling_site() as site:
        use_pictures(job, [site + name for name in ("10", "silent", "header", "20", "30")], site)
        score(workers=1, timeout=1, fetch_timeout=0.4, max_errors="100%")
    rows = job.read().to_pylist()
    assert [row["y"] and round(row["y"] * 255) for row in rows] == [10, None, None, 20, 30]
    assert all("did not deliver within 0.4 seconds" in row["error"] for row in rows[1:3])


def test_a_worker_that_waits_for_downloads_is_not_hung(tmp_path):
    job = Job(tmp_path)
    score_stalling_addresses(job, job.score)


@pytest.mark.parametrize("stall", STALLS)
def test_a_download_ends_by_its_deadline(stall, monkeypatch):
    monkeypatch.setattr("corert.columns.web._PAUSES", (None,))
    with stalling_site() as site:
        began = time.monotonic()
        with pytest.raises(BadRowError, match="did not deliver"):
            download(site + stall, [Site.of(site)], 0.15)
        assert time.monotonic() - began < 5


@pytest.mark.parametrize("error", [SystemExit(0), KeyboardInterrupt(), GeneratorExit("\udcff")])
@pytest.mark.parametrize("option", ["preprocess", "postprocess"])
def test_whatever_a_function_raises_is_its_rows_error(tmp_path, option, error):
    # The driver tries the first rows in the main thread, where a KeyboardInterrupt is Ctrl-C.
    bad = [70] if isinstance(error, KeyboardInterrupt) else [0, 70]

    def function(rows):
        ids = rows["id" if option == "preprocess" else "y"].to_pylist()
        if set(bad) & set(ids):  # y is the id, for multiples of 7.
            raise error
        return rows

    job = Job(tmp_path)
    job.write("a.parquet", range(0, 700, 7)[::-1] if len(bad) == 1 else range(0, 700, 7))
    job.score(**{option: function}, max_errors=2)
    rows = job.read().to_pylist()
    assert len(rows) == 100
    assert [row["id"] for row in rows if row["y"] is None] == bad
    reasons = {row["error"].split(": ")[1] for row in rows if row["error"]}
    assert reasons == {type(error).__name__}


def test_a_custom_op_that_exits_costs_one_row(tmp_path):
    (tmp_path / "op.py").write_text("import sys\nf = lambda x: x if x.all() else sys.exit()")
    job = Job(tmp_path)
    job.model = tiny.save(tmp_path / "m", "g (float[n] x) => (float[n] y) { y = acme.Quit(x) }")
    job.write("a.parquet", pa.table({"f0": [1.0, 0.0, 3.0]}))
    job.score(custom_ops=f"acme.Quit={tmp_path}/op.py:f", max_errors=1)
    assert job.read()["y"].to_pylist() == [1, None, 3]
    assert "SystemExit" in job.read()["error"][1].as_py()


@pytest.mark.parametrize(
    ("code", "message"),
    [("raise SystemExit(0)", "cannot be loaded"), ("from sys import exit as f", "first rows")],
)
def test_code_that_always_exits_is_refused(tmp_path, code, message):
    (tmp_path / "quits.py").write_text(code)
    job = Job(tmp_path)
    job.write("a.parquet", range(3))
    with pytest.raises(RefusedError, match=f"{message}: SystemExit"):
        job.score(preprocess=f"{tmp_path}/quits.py:f")


def test_a_thread_that_is_ended_by_anything_fails_the_run(tmp_path, monkeypatch):
    def leave(*_):
        raise SystemExit(0)

    monkeypatch.setattr(Worker, "run", leave)
    job = Job(tmp_path)
    job.write("a.parquet", range(3))
    with pytest.raises(CorertError, match="ended by SystemExit"):
        job.score()
    assert "_SUCCESS" not in job.files()
