"""An S3 server on loopback (moto's), with faults that can be switched on."""

import logging
import os
import random
import threading
import time
from contextlib import contextmanager
from io import BytesIO
from unittest.mock import patch

SECRET = "very-secret-key-0123456789"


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

    def __call__(self, environ, start_response):
        length = int(environ.get("CONTENT_LENGTH") or 0)
        body = environ["wsgi.input"].read(-1 if environ.get("wsgi.input_terminated") else length)
        environ["wsgi.input"] = BytesIO(body)
        time.sleep(self.latency)
        status = None
        if self.deny(environ["REQUEST_METHOD"], environ["PATH_INFO"], environ["QUERY_STRING"]):
            status, code = "403 Forbidden", "AccessDenied"
        elif self._random.random() < self.unavailable:
            status, code = "503 Service Unavailable", "SlowDown"
        elif len(body) < length:
            status, code = "400 Bad Request", "IncompleteBody"  # The client was killed.
        if status:
            start_response(status, [("Content-Type", "application/xml")])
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
