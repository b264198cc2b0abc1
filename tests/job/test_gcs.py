import socket
import subprocess
import sys

import corert
from tests.job.kit import Job, running, wait_for
from tests.job.nodes import free_ports


def test_google_cloud_storage_as_output_and_as_input(tmp_path):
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
        job.check(range(30))
        again = corert.score(job.output, model=job.model, keep="id", **job.options)
        assert again.to_arrow()["y"].equals(job.read()["y"])
