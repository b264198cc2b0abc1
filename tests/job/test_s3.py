import os
import subprocess
import sys
import time
from io import BytesIO
from urllib.parse import parse_qs

import pytest
from botocore.awsrequest import AWSResponse
from pyarrow import fs
from urllib3 import HTTPResponse

from corert import CorertError, RefusedError
from corert.errors import NotYetError
from corert.storage.filesystem import stat
from corert.storage.folder import Folder
from corert.storage.lease import Lease
from corert.storage.sources import open_source
from corert.storage.stores import s3
from tests.job.kit import Job, polling_reader
from tests.job.s3 import SECRET, in_arrow, s3_server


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


def test_a_bucket_in_another_region_with_rights_on_two_folders_alone(server, job):
    job.write("a.parquet", range(100))
    options = f"?endpoint_override={os.environ['AWS_ENDPOINT_URL']}&region=ap-south-1"
    plain = job.input, job.output
    folders = tuple(place.removeprefix("s3://bucket/") + "/" for place in plain)

    def deny(method, path, query):
        key = path.removeprefix("/bucket").lstrip("/") or parse_qs(query).get("prefix", [""])[0]
        return not key.startswith(folders)

    for ending in ("", options):
        server.region, server.deny = "eu-north-1", deny
        job.input, job.output = (place + ending for place in plain)
        assert job.score().rows == 100
    server.reset()
    job.input, job.output = plain
    job.check(range(100))


def test_a_public_bucket_is_followed_to_its_region(server, job):
    def answer(request, **_):
        return AWSResponse(
            request.url,
            statuses.pop(0),
            headers.pop(0),
            HTTPResponse(BytesIO(), preload_content=False),
        )

    statuses, headers = [301, 404], [{"x-amz-bucket-region": "eu-north-1"}, {}]
    client = s3._Client(s3.S3(os.environ["AWS_ENDPOINT_URL"], "us-east-1", anonymous=True))
    client._botocore.meta.events.register("before-send.s3", answer)
    assert client.arrow("public/a.csv").region == "eu-north-1"
    assert not statuses


def test_no_folder_marker_is_left_or_taken_for_a_file(server, job):
    job.write("day=1/a.parquet", range(10))
    job.write("day=2/a.parquet", range(10, 20))
    job.score()
    job.remove("day=1/a.parquet")  # Arrow leaves the marker day=1/.
    server.reset()
    job.score(vanished="drop")
    assert not [path for method, path, *_ in server.requests if (method, path[-1]) == ("PUT", "/")]
    filesystem, root = in_arrow(job.output)
    assert filesystem.get_file_info(f"{root}/day=1").type == fs.FileType.NotFound
    job.check(range(10, 20))


def test_the_etag_tells_a_rewrite_within_one_second(job):
    folder, identities = Folder(job.input), []
    for content in (b"a\n1\n", b"a\n2\n", b"a\n3\n"):
        folder.put("a.csv", content)
        (file,) = open_source(job.input).list().files
        assert file.identity == stat(f"{job.input}/a.csv").identity
        identities.append(file.identity)
    assert len(set(identities)) == 3


def test_a_large_object_and_a_glob_at_the_top(server, job):
    folder, large = Folder("s3://bucket"), os.urandom(5 << 20)
    folder.put("top.csv", large)
    server.deny = lambda method, path, query: path.count("/") < 2 and "prefix=" not in query
    assert [file.size for file in open_source("s3://bucket/t?p.*").list().files] == [len(large)]
    assert folder.get("top.csv") == large


def test_a_table_is_found_above_an_object(job):
    job.write("x/y/a.parquet", range(10))
    Folder(job.input).put("_delta_log/0.json", b"{}")
    with pytest.raises(RefusedError, match="Delta"):
        open_source(f"{job.input}/x/y/a.parquet").list()


def test_a_missing_bucket_is_named(job):
    job.write("a.parquet", range(10))
    job.output = "s3://nowhere/out"
    with pytest.raises(CorertError, match="bucket nowhere does not exist"):
        job.score()


def test_a_profile_gives_the_keys_and_the_server(server, job, tmp_path):
    job.write("a.parquet", range(10))
    (tmp_path / "keys").write_text("[work]\naws_access_key_id=from-file\naws_secret_access_key=x\n")
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    (tmp_path / "config").write_text(f"[profile work]\nendpoint_url={endpoint}\n")
    environment = {name: value for name, value in os.environ.items() if "AWS_" not in name} | {
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "keys"),
        "AWS_CONFIG_FILE": str(tmp_path / "config"),
        "AWS_PROFILE": "work",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    script = "import sys, corert.storage.folder as f; f.Folder(sys.argv[1]).get('a.parquet')"
    server.reset()
    subprocess.run([sys.executable, "-c", script, job.input], env=environment, check=True)
    assert {key for *_, key in server.requests} == {"from-file"}


def test_a_job_on_a_disk_imports_no_cloud_library(tmp_path):
    job = Job(tmp_path)
    job.write("a.parquet", range(10))
    run = subprocess.run(
        [sys.executable, "-X", "importtime", *job.command()[1:]], capture_output=True, text=True
    )
    assert "corert.storage.stores.disk" in run.stderr
    assert not [name for name in ("botocore", "google.auth") if name in run.stderr]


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
    with pytest.raises(NotYetError, match="elsewhere"), Lease(folder):
        pass
    folder.put("_corert/lease/other.json", claim % 1)
    time.sleep(2)
    job.score()
    job.check(range(10))
