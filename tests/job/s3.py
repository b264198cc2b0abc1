"""An S3 server on loopback (moto's), with faults that can be switched on."""

import logging
import os
import random
import re
import threading
import time
from contextlib import contextmanager
from functools import cache
from io import BytesIO
from unittest.mock import patch

from pyarrow import fs

SECRET = "very-secret-key-0123456789"


def in_arrow(location):
    """Arrow's own file system for a path or a plain s3:// URI, and the path within it."""
    if not location.startswith("s3://"):
        return fs.LocalFileSystem(), location
    return _arrow_s3(os.environ["AWS_ENDPOINT_URL"]), location.removeprefix("s3://")


@cache
def _arrow_s3(endpoint):
    return fs.S3FileSystem(endpoint_override=endpoint, region="us-east-1")


class Faults:
    """WSGI middleware in front of the server."""

    def __init__(self, application):
        self._application = application
        self._random = random.Random(0)
        self._one_at_a_time = threading.Lock()  # moto's store is not safe for threads.
        self.reset()

    def reset(self):
        self.latency = self.unavailable = 0.0
        self.deny = lambda method, path, query: False
        self.region = None
        """Of every bucket. A request that is signed for another is turned away, as S3 does."""
        self.requests = []

    def __call__(self, environ, start_response):
        length = int(environ.get("CONTENT_LENGTH") or 0)
        body = environ["wsgi.input"].read(-1 if environ.get("wsgi.input_terminated") else length)
        environ["wsgi.input"] = BytesIO(body)
        time.sleep(self.latency)
        status, headers = None, [("Content-Type", "application/xml")]
        request = environ["REQUEST_METHOD"], environ["PATH_INFO"], environ["QUERY_STRING"]
        signed = re.search(r"Credential=(.*?)/.*?/(.*?)/", environ.get("HTTP_AUTHORIZATION", ""))
        self.requests.append((*request, signed and signed[1]))
        if self.region and signed and signed[2] != self.region:
            status, code = "301 Moved Permanently", "PermanentRedirect"
            headers.append(("x-amz-bucket-region", self.region))
        elif self.deny(*request):
            status, code = "403 Forbidden", "AccessDenied"
        elif self._random.random() < self.unavailable:
            status, code = "503 Service Unavailable", "SlowDown"
        elif len(body) < length:
            status, code = "400 Bad Request", "IncompleteBody"  # The client was killed.
        if status:
            start_response(status, headers)
            return [f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()]
        with self._one_at_a_time:
            return list(self._application(environ, start_response))


@contextmanager
def s3_server():
    """Has a bucket named `bucket`. The environment points at it meanwhile."""
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    application = create_backend_app("s3")
    application.test_client().put("/bucket")
    faults = Faults(application)
    server = make_server("127.0.0.1", 0, faults, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
        "AWS_ACCESS_KEY_ID": "test-key",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    try:
        with patch.dict(os.environ, settings):
            yield faults
    finally:
        server.shutdown()
