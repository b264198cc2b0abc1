import gzip
import io
import socket
import subprocess
import sys
import threading

import numpy as np
import onnx
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from onnx import numpy_helper
from werkzeug import Response

import corert
from corert import CorertError, RefusedError
from corert.models.buckets import fetch_from_bucket
from corert.storage.filesystem import stat
from corert.storage.identity import same_version
from corert.storage.sources import opening
from tests.job.gcs import gcs_server
from tests.job.kit import Job, running, table_of, wait_for
from tests.job.nodes import free_ports


@pytest.fixture
def bucket():
    with gcs_server() as bucket:
        yield bucket


@pytest.fixture
def in_ranges(monkeypatch):
    """Small objects are read as large ones are."""
    monkeypatch.setattr(opening, "_ONE_REQUEST_BYTES", 100)


def parquet(ids, **options):
    content = io.BytesIO()
    pq.write_table(table_of(ids), content, **options)
    return content.getvalue()


def csv(ids):
    content = io.BytesIO()
    pyarrow.csv.write_csv(table_of(ids), content)
    return content.getvalue()


def ids_in(bucket):
    names = [name for name in sorted(bucket.objects) if name.startswith("out/")]
    assert "out/_SUCCESS" in names
    parts = [bucket.objects[name][0] for name in names if name.endswith(".parquet")]
    return [id for part in parts for id in pq.read_table(io.BytesIO(part))["id"].to_pylist()]


@pytest.mark.parametrize("glob", ["", "day=*", "*", "*/*.parquet"])
def test_folders_need_no_markers_and_the_bucket_no_rights(bucket, tmp_path, glob):
    bucket.put("day=0/", b"")
    for day in range(5):
        bucket.put(f"day={day}/a b+%41?.parquet", parquet(range(10 * day, 10 * day + 10)))
    job = Job(tmp_path, bucket.uri(glob))
    job.score()
    job.check(range(50))


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "twice.csv.gz", "a.parquet"])
def test_an_object_that_is_stored_compressed_gives_all_its_rows(
    bucket, tmp_path, request, name, large
):
    if large:
        request.getfixturevalue("in_ranges")
    content = (csv if "csv" in name else parquet)(range(1000))
    content = gzip.compress(content) if "twice" in name else content
    bucket.put(f"in/{name}", gzip.compress(content), contentEncoding="gzip")
    job = Job(tmp_path, bucket.uri("in"))
    job.score(type=["id=int64"] if "csv" in name else [])
    job.check(range(1000))


def test_what_the_first_release_made_of_a_compressed_object_does_not_stand(bucket):
    bucket.put("plain", b"abc")
    bucket.put("packed", b"abc", contentEncoding="gzip")
    stored = "3-1772359200"
    assert same_version(stored, stat(bucket.uri("plain")).identity)
    assert not same_version(stored, stat(bucket.uri("packed")).identity)


def test_an_object_whose_compressed_bytes_are_cut_off_is_not_taken_for_whole(bucket, tmp_path):
    bucket.put("in/a.csv", gzip.compress(csv(range(1000)))[:-100], contentEncoding="gzip")
    with pytest.raises(CorertError, match=r"a\.csv cannot be read.*gzip"):
        Job(tmp_path, bucket.uri("in")).score()


def test_a_download_that_breaks_off_is_made_again(bucket, tmp_path):
    content = csv(range(1000))
    bucket.put("in/a.csv", content)
    broken = [Response(iter([content[:900]]), headers={"Content-Length": str(len(content))})]
    bucket.before = lambda request, name: "alt" in request.args and broken and broken.pop()
    job = Job(tmp_path, bucket.uri("in"))
    job.score(type=["id=int64"])
    assert not broken
    job.check(range(1000))


def test_a_flaky_store_as_input_and_output_and_a_rewrite_in_place(bucket, tmp_path, in_ranges):
    plain = {"compression": "none", "use_dictionary": False, "row_group_size": 50}
    bucket.unavailable = 0.2
    job = Job(tmp_path, bucket.uri("in"), bucket.uri("out"))
    for ids in (range(100, 200), range(200, 300)):
        bucket.put("in/a.parquet", parquet(ids, **plain))
        assert job.score().scored == 100
        assert ids_in(bucket) == list(ids)
    before = stat(bucket.uri("in/a.parquet")).identity
    bucket.objects["in/a.parquet"][1]["updated"] = "2026-04-01T00:00:00Z"  # It got a label.
    assert same_version(before, stat(bucket.uri("in/a.parquet")).identity)
    assert not [name for name in bucket.objects if name.endswith("/")]


@pytest.mark.parametrize("status", [503, 403])
def test_a_failure_in_the_midst_of_a_file_is_not_bad_data(bucket, tmp_path, in_ranges, status):
    bucket.put("in/a.parquet", parquet(range(50_000)))
    failed = []

    def fail(request, name):
        if request.range and request.range.ranges[0][0] < 10 and len(failed) < 7:
            failed.append(name)
            return Response(status=status)
        return None

    bucket.before = fail
    job = Job(tmp_path, bucket.uri("in"))
    if status == 403:
        with pytest.raises(CorertError, match=r"a\.parquet.*permissions"):
            job.score(workers=1, max_errors="100%")
        assert len(failed) == 1
        bucket.before = lambda request, name: None
    job.score(workers=1)
    assert len(failed) == (7 if status == 503 else 1)
    job.check(range(50_000))


def test_objects_are_downloaded_at_the_same_time(bucket, tmp_path):
    for number in range(4):
        bucket.put(f"in/{number}.parquet", parquet([number]))
    together, seen = threading.Barrier(4), set()

    def wait_for_the_others(request, name):
        if "alt" in request.args and name not in seen:
            seen.add(name)
            together.wait(10)

    bucket.before = wait_for_the_others
    Job(tmp_path, bucket.uri("in")).score()
    assert len(seen) == 4
    assert not together.broken


def test_the_default_credentials_sign_each_request(bucket, tmp_path, monkeypatch):
    from google.oauth2.credentials import Credentials

    bucket.token = "from-the-environment"
    monkeypatch.setattr("google.auth.default", lambda scopes: (Credentials(bucket.token), None))
    monkeypatch.setattr("corert.storage.stores.gcs._sessions", {})
    bucket.put("in/a.parquet", parquet(range(10)))
    job = Job(tmp_path, bucket.uri("in"), bucket.uri("out"))
    job.score()
    assert ids_in(bucket) == list(range(10))
    job.input += "&anonymous=true"
    with pytest.raises(CorertError, match=r"401.*credentials"):
        job.score()


def test_a_models_subfolders_and_external_data_are_fetched(bucket):
    weights = numpy_helper.from_array(np.ones(4, np.float32), "w")
    onnx.external_data_helper.set_external_data(weights, "blobs/any name.bin")
    weights.ClearField("raw_data")
    graph = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], [weights]))
    files = {"onnx/model.onnx": graph.SerializeToString(), "onnx/blobs/any name.bin": b"1" * 16}
    files |= {"modules.json": b"[]", "1_Pooling/config.json": b"{}"}
    for name, content in (files | {"onnx/blobs/other.bin": b""}).items():
        bucket.put(f"model/{name}", content)

    def fetched(path):
        root = fetch_from_bucket(bucket.uri(path))[0].parents[1]
        return {str(f.relative_to(root)): f.read_bytes() for f in root.rglob("*") if f.is_file()}

    assert fetched("model") == fetched("model/onnx/model.onnx") == files
    bucket.put("model/onnx/blobs/any name.bin", b"2" * 16)
    assert fetched("model")["onnx/blobs/any name.bin"] == b"2" * 16
    with pytest.raises(RefusedError, match="does not exist"):
        fetched("mode")


def test_against_an_emulator_by_others(tmp_path):
    port = free_ports(1)[0]
    server = [sys.executable, "-m", "gcp_storage_emulator", "start", "--in-memory"]
    server += ["--host=127.0.0.1", f"--port={port}", "--default-bucket=bucket"]

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    options = f"?endpoint_override=127.0.0.1:{port}&scheme=http&anonymous=true"
    job = Job(tmp_path, output=f"gs://bucket/out{options}")
    with running(server, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd=tmp_path):
        wait_for(listening)
        job.write("a.parquet", range(20))
        job.score()
        job.write("a.parquet", range(30))
        assert job.score().reused == 20
        again = corert.score(job.output, model=job.model, keep="id", **job.options).to_arrow()
        assert again["id"].to_pylist() == list(range(30))
