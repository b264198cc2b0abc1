import threading
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pytest

from corert import RefusedError, Scorer
from corert.columns.fetch import NOT_ALLOWED
from tests.columns import tiny

PICTURE = tiny.encoded(tiny.picture())


@contextmanager
def serve(answer):
    """A server on loopback. `answer(path, visits)` gives the status and a redirect's target."""
    visits = Counter()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            visits[self.path] += 1
            status, location = answer(self.path, visits[self.path])
            with suppress(ConnectionError):
                self.send_response(status)
                if location:
                    self.send_header("Location", location)
                self.send_header("Content-Length", len(PICTURE))
                self.end_headers()
                self.wfile.write(PICTURE)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", visits
        finally:
            server.shutdown()


@pytest.fixture
def errors(tmp_path):
    model = tiny.viewer(tmp_path / "model")

    def score(cells, **options):
        scored = Scorer(model, **options)(pa.table({"path": list(map(str, cells))}))
        assert scored.column_names == ["path", "y", "error"]
        return scored["error"].to_pylist()

    return score


def test_paths_need_an_allowed_place(errors):
    with pytest.raises(RefusedError, match="--allow"):
        errors(["a.png"])
    with pytest.raises(RefusedError, match="not an existing folder"):
        errors(["a.png"], allow="no-such-folder")


def test_paths_stay_inside_the_allowed_folder(errors, tmp_path, monkeypatch):
    for name in ("photos", "photos-private"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a b.png").write_bytes(PICTURE)
    photos, private = tmp_path / "photos", tmp_path / "photos-private/a b.png"
    (photos / "link.png").symlink_to(private)
    monkeypatch.chdir(tmp_path)
    inside = [photos / "a b.png", "a b.png", "photos/a b.png", f"file://{photos}/a b.png"]
    assert errors(inside, allow="photos") == [None] * 4
    outside = [private, photos / "../photos-private/a b.png", photos / "link.png", "s3://b/a.png"]
    assert errors(outside, allow=photos) == [NOT_ALLOWED] * 4
    assert all(errors(["gone.png", "", "a\0", "n" * 5000, photos], allow=photos))


def test_urls_and_redirects_stay_on_the_allowed_site(errors):
    with serve(lambda *_: (200, None)) as (other, other_visits):
        moves = {"/open/moved": "/open/a", "/open/up": "/closed/a", "/open/away": f"{other}/open/a"}
        with serve(lambda path, _: (302 if path in moves else 200, moves.get(path))) as (
            site,
            visits,
        ):
            allow = f"{site}/open/"
            assert errors([f"{site}/open/a", f"{site}/open/moved"], allow=allow) == [None] * 2
            paths = ("open/up", "open/away", "opened/a", "open/../closed/a", "open/%2e%2e/closed/a")
            urls = [f"{site}/{path}" for path in paths]
            urls += [f"{other}/open/a", f"{site}@{other.removeprefix('http://')}/open/a"]
            assert errors(urls, allow=allow) == [NOT_ALLOWED] * len(urls)
    assert not other_visits
    assert set(visits) == {"/open/a", *moves}


def test_passing_failures_are_retried_and_lasting_ones_cost_a_row(errors):
    def answer(path, visit):
        return {"/flaky": 503 if visit < 3 else 200, "/down": 503}.get(path, 404), None

    with serve(answer) as (site, visits):
        flaky, down, gone = errors(
            [f"{site}/{n}" for n in ("flaky", "down", "x?key=k9")], allow=site
        )
    assert flaky is None
    assert "503" in down
    assert "404" in gone
    assert "k9" not in gone
    assert visits == {"/flaky": 3, "/down": 3, "/x?key=k9": 1}


def test_a_silent_server_times_out(errors):
    done = threading.Event()
    with serve(lambda *_: (done.wait(60) and 200, None)) as (site, _):
        (error,) = errors([f"{site}/a"], allow=site, fetch_timeout=0.05)
        done.set()
    assert "within 0.05 seconds" in error


def test_urls_are_fetched_concurrently(errors):
    together = threading.Barrier(4, timeout=20)
    with serve(lambda *_: (200 if together.wait() >= 0 else 500, None)) as (site, _):
        assert errors([f"{site}/{number}" for number in range(4)], allow=site) == [None] * 4
