import os
import time

import pytest

from corert import CorertError, RefusedError
from corert.storage.folder import Folder
from corert.storage.lease import Lease
from tests.job.kit import Job, polling_reader
from tests.job.s3 import SECRET, s3_server


@pytest.fixture(scope="module")
def server():
    with s3_server() as faults:
        yield faults


@pytest.fixture
def job(server, tmp_path):
    server.reset()
    root = f"s3://bucket/{tmp_path.name}"
    return Job(tmp_path, f"{root}/in put+%41", f"{root}/out put+%41")


def test_a_flaky_store_with_odd_keys_and_no_bucket_rights(server, job):
    for number, name in enumerate(["a b", "a%20c", "a+d", "k=x y/e"]):
        job.write(f"{name}.parquet", range(number * 100, number * 100 + 100))
    server.unavailable = 0.2
    server.deny = lambda method, path, query: path.count("/") < 2 and "prefix=" not in query
    report = job.score()
    server.reset()
    assert (report.scored, report.errors) == (400, 0)
    job.check([*range(300, 400), *range(300)])  # The folder k=... sorts before part-...
    assert job.score().scored == 0


def test_a_replacement_with_reuse(job):
    job.write("a.parquet", range(100))
    job.write("b.parquet", range(100, 200))
    job.score()
    job.remove("a.parquet")
    job.write("b.parquet", range(210))
    with polling_reader(job):
        report = job.score(vanished="drop")
    assert (report.scored, report.reused) == (10, 200)
    job.check(range(210))


def test_a_lasting_denial_fails_and_is_not_bad_data(server, job):
    job.write("a.parquet", range(100))
    denied = []

    def deny(method, path, query):
        if method != "GET" or not path.endswith("a.parquet"):
            return False
        denied.append(path)
        return len(denied) > 1  # The footer is read, and then the rights are gone.

    server.deny = deny
    with pytest.raises(CorertError, match=r"a\.parquet.*permissions") as caught:
        job.score(workers=1, max_errors="100%")
    assert caught.value.report.errors == 0
    assert len(denied) == 2
    server.reset()
    assert not job.parts()
    job.score()
    job.check(range(100))


def test_credentials_reach_no_file_and_no_message(job, monkeypatch):
    job.write("a.parquet", range(10))
    plain, folder = job.input, Folder(job.output)
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    options = f"?endpoint_override={os.environ['AWS_ENDPOINT_URL']}"
    job.input, job.output = (
        place.replace("s3://", f"s3://test-key:{SECRET}@") + options
        for place in (plain, job.output)
    )
    texts = [job.score().to_json()]
    with pytest.raises(RefusedError) as caught:
        job.score(keep="id")
    monkeypatch.undo()
    texts += [str(caught.value), *(str(folder.get(name)) for name in folder.files())]
    assert not [text for text in texts if SECRET in text]


def test_another_host_takes_over_once_the_lease_runs_out(job):
    job.write("a.parquet", range(10))
    folder = Folder(job.output)
    claim = b'{"host": "elsewhere", "pid": 7, "seconds": %d, "witness": "/corert-7.alive"}'
    folder.put("_corert/lease/other.json", claim % 600)
    with pytest.raises(RefusedError, match="elsewhere"), Lease(folder):
        pass
    folder.put("_corert/lease/other.json", claim % 1)
    time.sleep(2)
    job.score()
    job.check(range(10))
