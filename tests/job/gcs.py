"""Cloud Storage's JSON API on loopback, as Google's documentation describes it.

Folders exist only through their objects, lists come in pages, an object with `Content-Encoding:
gzip` is transcoded, and the caller has rights on objects alone.
"""

import base64
import gzip
import hashlib
import itertools
import json
import logging
import random
import re
import threading
from contextlib import contextmanager
from urllib.parse import unquote

from werkzeug import Request, Response
from werkzeug.serving import make_server

_PAGE = 3


def _json(value, status=200):
    return Response(json.dumps(value), status, mimetype="application/json")


def _error(status, message):
    return _json({"error": {"code": status, "message": message}}, status)


class Bucket:
    def __init__(self):
        self.objects = {}
        """By name: the stored bytes, and the resource that describes them."""
        self.unavailable = 0.0
        self.token = None
        self.before = lambda request, name: None
        """Sees each request first, and may answer it."""
        self._uploads = []
        self._generations = itertools.count(1)
        self._random = random.Random(0)
        self._lock = threading.Lock()

    def uri(self, path):
        options = f"endpoint_override={self.address}&scheme=http"
        return f"gs://bucket/{path}?{options}" + ("" if self.token else "&anonymous=true")

    def put(self, name, content, **more):
        """The clock stands still, so only the generation tells versions apart."""
        about = {"name": name, "size": str(len(content)), "updated": "2026-03-01T10:00:00.123Z"}
        about["generation"] = str(next(self._generations))
        self.objects[name] = content, about | more
        return about

    def __call__(self, environ, start_response):
        request = Request(environ)
        request.get_data()
        path = environ["RAW_URI"].partition("?")[0]
        pattern = r"(/upload)?/storage/v1/b/bucket/o(?:/([^/]+)(?:/rewriteTo/b/bucket/o/([^/]+))?)?"
        if not (route := re.fullmatch(pattern, path)):
            return _error(403, "no storage.buckets.get access")(environ, start_response)
        name, target = (unquote(text or "") for text in route.groups()[1:])
        response = self.before(request, name)
        with self._lock:
            response = response or self._answer(request, bool(route[1]), name, target)
        return response(environ, start_response)

    def _answer(self, request, upload, name, target):
        if self._random.random() < self.unavailable:
            return _error(503, "Backend Error")
        if self.token and request.headers.get("Authorization") != f"Bearer {self.token}":
            return _error(401, "Invalid Credentials")
        if upload:
            return self._upload(request)
        if not name:
            return self._list(request.args)
        content, about = self.objects.get(name, (None, None))
        if not about or request.args.get("generation", about["generation"]) != about["generation"]:
            return _error(404, "No such object")
        if request.args.get("ifGenerationMatch", about["generation"]) != about["generation"]:
            return _error(412, "Precondition Failed")
        if request.method == "DELETE":
            del self.objects[name]
            return Response(status=204)
        if target and "rewriteToken" not in request.args:
            return _json({"done": False, "rewriteToken": "more"})
        if target:
            return _json({"done": True, "resource": self.put(target, content)})
        return _media(request, content, about) if "alt" in request.args else _json(about)

    def _list(self, query):
        prefix, entries = query.get("prefix", ""), {}
        for name in sorted(name for name in self.objects if name.startswith(prefix)):
            folder, slash, _ = name[len(prefix) :].partition("/")
            if slash and "delimiter" in query:
                entries[f"{prefix}{folder}/"] = "prefixes", f"{prefix}{folder}/"
            else:
                entries[name] = "items", self.objects[name][1]
        left = [name for name in entries if name > query.get("pageToken", "")]
        shown = left[: min(_PAGE, int(query.get("maxResults", _PAGE)))]
        page = {"nextPageToken": shown[-1]} if shown != left else {}
        for kind, entry in map(entries.get, shown):
            page.setdefault(kind, []).append(entry)
        return _json(page)

    def _upload(self, request):
        if request.method == "POST":
            self._uploads.append(request.json)
            session = f"{request.base_url}?upload_id={len(self._uploads) - 1}"
            return Response(headers={"Location": session})
        about = self._uploads[int(request.args["upload_id"])]
        if not request.headers["Content-Range"].endswith(f"/{len(request.data)}"):
            return Response(status=308)
        if about["md5Hash"] != base64.b64encode(hashlib.md5(request.data).digest()).decode():
            return _error(400, "The MD5 hash does not match")
        return _json(self.put(about["name"], request.data, md5Hash=about["md5Hash"]))


def _media(request, content, about):
    if about.get("contentEncoding") == "gzip":
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            return Response(content, headers={"Content-Encoding": "gzip"})
        return Response(iter([gzip.decompress(content)]))  # With no length, and whatever the range.
    return Response(content).make_conditional(request, True, len(content))


@contextmanager
def gcs_server():
    """Has one bucket, named `bucket`."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    bucket = Bucket()
    server = make_server("127.0.0.1", 0, bucket, threaded=True)
    bucket.address = f"127.0.0.1:{server.port}"
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield bucket
    finally:
        server.shutdown()
