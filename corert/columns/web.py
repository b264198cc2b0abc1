"""Downloads an image over HTTP. The address, and each redirect, must lie on an allowed site."""

import http.client
import io
import socket
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urljoin

import requests
import urllib3

from corert.columns.batch import BadRowError
from corert.columns.fetch import LARGEST_BYTES, NOT_ALLOWED, TOO_LARGE
from corert.errors import RefusedError

_PAUSES = (0.25, 1.0, None)
"""Seconds to wait after each attempt. None follows the last."""
_MOST_REDIRECTS = 5
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_per_thread = threading.local()


class _PassingError(BadRowError):
    """A failure that another attempt may not meet."""


@dataclass(frozen=True)
class Site:
    origin: tuple[str, str, int]
    folders: tuple[str, ...]

    @classmethod
    def of(cls, url: str) -> "Site":
        """Parsed as the HTTP client will parse it, so that the two cannot disagree on the host."""
        parts = urllib3.util.parse_url(requests.Request("GET", url).prepare().url or "")
        folders = unquote(parts.path or "").replace("\\", "/").split("/")
        if parts.scheme not in ("http", "https") or parts.auth or "\\" in url:
            raise ValueError("not a plain web address")
        if any(folder.partition(";")[0] == ".." for folder in folders):
            raise ValueError("the path climbs out of its folder")
        port = parts.port or (443 if parts.scheme == "https" else 80)
        return cls((parts.scheme, parts.host or "", port), tuple(filter(None, folders)))

    @classmethod
    def allowed(cls, url: str) -> "Site":
        try:
            return cls.of(url)
        except ValueError:
            raise RefusedError(
                "--allow needs a plain address such as https://host/folder/, with no password."
            ) from None

    def holds(self, other: "Site") -> bool:
        return self.origin == other.origin and other.folders[: len(self.folders)] == self.folders


def download(url: str, sites: Sequence[Site], timeout: float) -> bytes:
    for pause in _PAUSES:
        try:
            return _attempt(url, sites, timeout)
        except _PassingError:
            if pause is None:
                raise
            time.sleep(pause)
    raise AssertionError("the last attempt returns or raises")


def _attempt(url: str, sites: Sequence[Site], timeout: float) -> bytes:
    """Errors name the host alone, since the rest of an address may hold a signature."""
    if not hasattr(_per_thread, "session"):
        _per_thread.session = _Session()
    _per_thread.deadline = time.monotonic() + timeout
    for _ in range(_MOST_REDIRECTS + 1):
        try:
            site = Site.of(url)
        except ValueError:
            raise BadRowError(NOT_ALLOWED) from None
        if not any(allowed.holds(site) for allowed in sites):
            raise BadRowError(NOT_ALLOWED)
        host = site.origin[1]
        try:
            with _per_thread.session.get(url, stream=True, timeout=_seconds_left()) as response:
                if response.is_redirect:
                    url = urljoin(url, response.headers["location"])
                    continue
                if response.status_code == 200:
                    return _body(response)
                kind = _PassingError if response.status_code in _PASSING_STATUSES else BadRowError
                raise kind(f"{host} answered with HTTP {response.status_code}.")
        except (TimeoutError, requests.Timeout, urllib3.exceptions.ReadTimeoutError):
            raise _PassingError(f"{host} did not deliver within {timeout:g} seconds.") from None
        except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
            raise _PassingError(
                f"The download from {host} failed: {type(error).__name__}."
            ) from None
    raise BadRowError("The address redirects too many times.")


def _body(response: requests.Response) -> bytes:
    content = bytearray()
    while piece := response.raw.read1(1 << 16, decode_content=True):
        content += piece
        if len(content) > LARGEST_BYTES:
            raise BadRowError(TOO_LARGE)
    return bytes(content)


def _seconds_left() -> float:
    """Of the calling thread's attempt."""
    if (left := _per_thread.deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return left


class _TimedStream(io.RawIOBase):
    """A socket's time-out starts again with each byte, so a server that trickles never meets it."""

    def __init__(self, stream: Any, connection: socket.socket) -> None:
        self._stream, self._connection = stream, connection

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._connection.settimeout(_seconds_left())
        return self._stream.readinto(buffer)

    def close(self) -> None:
        self._stream.close()
        super().close()


class _TimedResponse(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *arguments: Any, **keywords: Any) -> None:
        super().__init__(sock, *arguments, **keywords)
        self.fp = io.BufferedReader(_TimedStream(self.fp.detach(), sock))


class _TimedAdapter(requests.adapters.HTTPAdapter):
    def get_connection_with_tls_context(self, *arguments: Any, **keywords: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **keywords)
        if (kind := pool.ConnectionCls).response_class is not _TimedResponse:
            pool.ConnectionCls = type(kind.__name__, (kind,), {"response_class": _TimedResponse})
        return pool


class _Session(requests.Session):
    def __init__(self) -> None:
        super().__init__()
        for scheme in ("http://", "https://"):
            self.mount(scheme, _TimedAdapter())

    def get_redirect_target(self, resp: requests.Response) -> None:
        """Redirects are left to the caller, who checks where they lead."""
