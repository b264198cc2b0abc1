"""Google Cloud Storage, through its JSON API.

Arrow's client cannot list a folder that has no marker object, gives no generations, and takes the
stored size of an object with `Content-Encoding: gzip` for the size of its content.
"""

import base64
import errno
import gzip
import hashlib
import io
import os
import tempfile
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import IO, Any
from urllib.parse import quote, urlencode

import google.auth
import pyarrow as pa
import requests
from google.auth.exceptions import GoogleAuthError, TransportError
from google.auth.transport.requests import AuthorizedSession
from requests.adapters import HTTPAdapter
from urllib3 import Retry
from urllib3.exceptions import HTTPError

from corert.storage.identity import Stat, object_stat, version_of
from corert.storage.stores import base
from corert.storage.stores.base import Entries, failure, no_bucket, prefix_of, split

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_LEAST_READ_BYTES = 256 << 10
_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Gcs:
    endpoint: str = "https://storage.googleapis.com"
    anonymous: bool = False
    scheme = "gs://"

    def stat(self, path: str) -> Stat | None:
        try:
            return _stat(self._call("GET", _address(path))) if split(path)[1] else None
        except FileNotFoundError:
            return None

    def is_folder(self, path: str) -> bool:
        return any(page.get("items") for page in self._pages(path, maxResults=1))

    def list(self, folder: str, deep: bool = True) -> Entries:
        entries, bucket = Entries(), split(folder)[0]
        for page in self._pages(folder, **({} if deep else {"delimiter": "/"})):
            for one in page.get("items") or ():
                if not one["name"].endswith("/"):
                    entries.files[f"{bucket}/{one['name']}"] = _stat(one)
            entries.folders += [f"{bucket}/{name[:-1]}" for name in page.get("prefixes") or ()]
        return entries

    def open(self, path: str) -> pa.NativeFile:
        about = self._call("GET", _address(path))
        if about.get("contentEncoding") in (None, "", "identity"):
            return pa.PythonFile(_Object(self, path, about), "r")
        # Ranges and sizes mean nothing for an object that is stored compressed.
        spool = tempfile.TemporaryFile(prefix="corert-object-")  # noqa: SIM115
        spool.writelines(self.download(path))
        spool.seek(0)
        return pa.PythonFile(spool, "r")

    def read(self, path: str) -> pa.Buffer:
        return pa.py_buffer(b"".join(self.download(path)))

    def download(self, path: str, span: range | None = None, **query: Any) -> Iterator[bytes]:
        headers = {"Accept-Encoding": "gzip"}
        if span:
            headers = {"Accept-Encoding": "identity", "Range": f"bytes={span[0]}-{span[-1]}"}
        url = self._url(_address(path), alt="media", **query)
        with self._request("GET", url, headers=headers, stream=True) as response:
            content: Any = response.raw
            if response.headers.get("Content-Encoding") == "gzip":
                content = gzip.GzipFile(fileobj=content)  # requests would pass one that is cut off.
            try:
                yield from iter(partial(content.read, _CHUNK_BYTES), b"")
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise pa.ArrowInvalid(f"its Content-Encoding is gzip, but: {error}") from None

    def write(self, path: str, content: IO[bytes]) -> None:
        bucket, name = split(path)
        content.seek(0)
        digest = hashlib.md5(usedforsecurity=False)
        while chunk := content.read(_CHUNK_BYTES):
            digest.update(chunk)
        size = content.tell()
        content.seek(0)
        about = {"name": name, "md5Hash": base64.b64encode(digest.digest()).decode()}
        url = self._url(f"upload/storage/v1/b/{bucket}/o", uploadType="resumable", name=name)
        try:
            with self._request("POST", url, json=about) as response:
                session = response.headers["Location"]
        except FileNotFoundError:
            raise no_bucket(bucket) from None
        headers = {"Content-Range": f"bytes 0-{size - 1}/{size}" if size else "bytes */0"}
        headers["Content-Type"] = "application/octet-stream"
        with self._request("PUT", session, data=content if size else b"", headers=headers):
            pass

    def copy(self, path: str, to: str) -> None:
        address = f"{_address(path)}/rewriteTo/{_address(to).removeprefix('storage/v1/')}"
        progress = self._call("POST", address)
        while not progress["done"]:
            progress = self._call("POST", address, rewriteToken=progress["rewriteToken"])

    def delete(self, path: str, only: Stat | None = None) -> None:
        condition = {"ifGenerationMatch": version_of(only.identity)} if only else {}
        url = self._url(_address(path), **condition)
        with suppress(FileExistsError, FileNotFoundError), self._request("DELETE", url):
            pass

    def _pages(self, folder: str, **query: Any) -> Iterator[dict[str, Any]]:
        bucket, query["prefix"] = prefix_of(folder)
        with suppress(FileNotFoundError):
            while True:
                page = self._call("GET", f"storage/v1/b/{bucket}/o", **query)
                yield page
                if not page.get("nextPageToken"):
                    return
                query["pageToken"] = page["nextPageToken"]

    def _url(self, address: str, **query: Any) -> str:
        return f"{self.endpoint}/{address}?{urlencode(query, quote_via=quote)}".removesuffix("?")

    def _call(self, method: str, address: str, **query: Any) -> dict[str, Any]:
        body: dict[str, Any] | None = {} if method == "POST" else None
        with self._request(method, self._url(address, **query), json=body) as response:
            return response.json()

    @contextmanager
    def _request(self, method: str, url: str, **options: Any) -> Iterator[requests.Response]:
        timeout = base.CONNECT_SECONDS, base.READ_SECONDS
        try:
            with _session(self.anonymous).request(method, url, timeout=timeout, **options) as got:
                if got.status_code >= 300:
                    # 308 says that an upload is incomplete.
                    status = 408 if got.status_code == 308 else got.status_code
                    raise failure("Cloud Storage", status, _message(got))
                yield got
        except (requests.RequestException, HTTPError, TransportError) as error:
            raise OSError(errno.EIO, f"Cloud Storage failed ({error})") from None
        except GoogleAuthError as error:
            number = errno.EIO if error.retryable else errno.EACCES
            raise OSError(number, f"Cloud Storage needs credentials ({error})") from None


class _Object(io.RawIOBase):
    """One generation of an object, read in ranges."""

    def __init__(self, store: Gcs, path: str, about: dict[str, Any]) -> None:
        self._store, self._path = store, path
        self._size = int(about["size"])
        self._generation = {"generation": about["generation"]} if "generation" in about else {}
        self._position = self._held_from = 0
        self._held = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = (0, self._position, self._size)[whence] + offset
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        stop = self._size if size < 0 else min(self._size, start + size)
        if stop <= start:
            return b""
        if not self._held_from <= start < stop <= self._held_from + len(self._held):
            span = range(start, min(self._size, max(stop, start + _LEAST_READ_BYTES)))
            content = b"".join(self._store.download(self._path, span, **self._generation))
            if len(content) != len(span):
                raise OSError(errno.EIO, "Cloud Storage failed (it sent another range of bytes)")
            self._held_from, self._held = start, content
        self._position = stop
        return self._held[start - self._held_from : stop - self._held_from]


_sessions: dict[tuple[int, bool], requests.Session] = {}
_making = threading.Lock()


def _session(anonymous: bool) -> requests.Session:
    """One for each process: a forked one must not use its parent's connections."""
    key = os.getpid(), anonymous
    with _making:
        if key not in _sessions:
            session = requests.Session()
            if not anonymous:
                session = AuthorizedSession(google.auth.default([_SCOPE])[0])
            again = Retry(
                total=base.TRIES - 1,
                allowed_methods=None,
                status_forcelist=base.PASSING_STATUSES,
                backoff_factor=base.FIRST_WAIT_SECONDS,
                raise_on_status=False,
                respect_retry_after_header=False,
            )
            for scheme in ("http://", "https://"):
                session.mount(scheme, HTTPAdapter(pool_maxsize=base.CONNECTIONS, max_retries=again))
            _sessions[key] = session
        return _sessions[key]


def _address(path: str) -> str:
    bucket, name = split(path)
    return f"storage/v1/b/{bucket}/o/{quote(name, safe='')}"


def _stat(about: dict[str, Any]) -> Stat:
    modified = datetime.fromisoformat(about["updated"]).timestamp()
    version = str(about.get("generation", ""))
    encoded = about.get("contentEncoding") == "gzip"
    return object_stat(int(about["size"]), modified, version, about.get("md5Hash"), encoded)


def _message(response: requests.Response) -> str:
    with suppress(ValueError, KeyError, TypeError):
        return response.json()["error"]["message"]
    return response.reason
