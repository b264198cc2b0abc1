"""Paths and URIs as stores, with retries, and with credentials kept out of text."""

import errno
import os
import random
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, TypeVar
from urllib.parse import parse_qsl, unquote

from corert.errors import CorertError, RefusedError
from corert.storage.identity import Stat
from corert.storage.stores.base import Store
from corert.storage.stores.disk import Disk

T = TypeVar("T")

ATTEMPTS = 6
_REMOTE_REQUESTS = 64
_OPTIONS = ("endpoint_override", "region", "scheme", "anonymous")
# The key is taken literally, as the AWS and Google command lines take it.
_URI = re.compile(
    rf"(?P<scheme>\w+)://(?:(?P<user>[^/:@]*):(?P<secret>[^@]*)@)?(?P<path>.*?)"
    rf"(?:\?(?P<options>(?:{'|'.join(_OPTIONS)})=.*))?",
    re.DOTALL,
)
_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "HF_TOKEN")
# Arrow's errors have no errno, and it keeps only the text of some that pass through it.
_FROM_STORAGE = re.compile(r"AWS Error|curlCode|Cloud Storage (answered|failed|needs)")
_DENIED = re.compile(
    r"ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE_DOES_NOT_MATCH|NO_SUCH_BUCKET"
    r"|(HTTP status|answered) 40[13]"
)
_PASSING_ERRNOS = {errno.EIO, errno.EAGAIN, errno.ESTALE, errno.ETIMEDOUT, errno.ECONNRESET}


class StorageError(CorertError):
    """Storage failed. It says nothing about the rows, so it is never recorded as a bad row."""


def in_parallel(function: Callable[[Any], T], items: Sequence[Any], threads: int) -> list[T]:
    """`function` of each item. On a failure or an interrupt the rest are not started."""
    if threads <= 1 or len(items) <= 1:
        return [function(item) for item in items]
    executor = ThreadPoolExecutor(threads)
    try:
        return list(executor.map(function, items))
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


def requests_at_once(store: Store) -> int:
    return _REMOTE_REQUESTS if store.scheme else 1


def is_remote(location: str | os.PathLike[str]) -> bool:
    match = _URI.fullmatch(os.fspath(location))
    return match is not None and match["scheme"] != "file"


def locate(location: str | os.PathLike[str]) -> tuple[Store, str]:
    """The store of a path or URI, and the absolute path within it, with no final slash."""
    text = os.fspath(location)
    match = _URI.fullmatch(text)
    if match is None or match["scheme"] == "file":
        path = match["path"] if match else text
        return Disk(), os.path.abspath(Path(path).expanduser())  # noqa: PTH100
    path = match["path"].rstrip("/")
    if match["scheme"] not in ("s3", "s3a", "gs", "gcs") or not path:
        raise RefusedError(
            f"Cannot open {redact(text)}: expected a local path, s3://BUCKET or gs://BUCKET."
        )
    options = dict(parse_qsl(match["options"] or ""))
    if unknown := options.keys() - _OPTIONS:
        raise RefusedError(
            f"{match['scheme']}://{path} has the option {min(unknown)!r}. "
            f"The options of a URI are {', '.join(_OPTIONS)}."
        )
    anonymous = options.get("anonymous", "").lower() == "true"

    def endpoint(*variables: str) -> str | None:
        given = options.get("endpoint_override") or _variable(*variables)
        scheme = "" if not given or "://" in given else options.get("scheme", "https") + "://"
        return given and scheme + given.rstrip("/")

    if match["scheme"] in ("s3", "s3a"):
        from corert.storage.stores.s3 import S3

        region = options.get("region") or _variable("AWS_REGION", "AWS_DEFAULT_REGION")
        keys = (match["user"], unquote(match["secret"])) if match["user"] else (None, None)
        server = endpoint("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
        return S3(server, region, anonymous, *keys), path
    from corert.storage.stores.gcs import Gcs

    emulator = "CLOUD_STORAGE_EMULATOR_ENDPOINT"
    return Gcs(endpoint(emulator) or Gcs.endpoint, anonymous or bool(_variable(emulator))), path


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def stat(location: str | os.PathLike[str]) -> Stat | None:
    """None if no file or object is there. Raises StorageError if storage cannot tell."""
    return stat_on(*locate(location))


def stat_on(store: Store, path: str) -> Stat | None:
    return retry(lambda: store.stat(path), f"find {store.scheme}{path}")


def kind_of(store: Store, path: str) -> Literal["file", "folder"] | None:
    try:
        found = store.stat(path)
    except OSError as error:
        if not _is_denial(error):
            raise
        # Rights on a folder's objects do not reach the key that is the folder's own name.
        if store.is_folder(path):
            return "folder"
        raise PermissionError(errno.EACCES, error.strerror or str(error)) from None
    # Some writers mark a folder with an empty object of the same name.
    if not (found and found.size) and store.is_folder(path):
        return "folder"
    return "file" if found else None


def redact(text: str) -> str:
    """`text` without the passwords and signatures of URLs, or the secrets of the environment."""
    text = re.sub(r"(\w+://)[^/:@\s]*:[^@\s]*@", r"\1", text)
    text = re.sub(
        r"(?i)([?&][\w-]*(?:signature|credential|token|secret|password|key|sig)=)[^&\s]+",
        r"\1***",
        text,
    )
    for secret in map(os.environ.get, _SECRET_VARIABLES):
        if secret and len(secret) >= 8:
            text = text.replace(secret, "***")
    return text


def is_storage_failure(error: BaseException) -> bool:
    """Whether storage failed. Arrow also raises a bare OSError for a damaged file."""
    return isinstance(error, OSError) and (
        error.errno is not None or _FROM_STORAGE.search(str(error)) is not None
    )


def retry(action: Callable[[], T], what: str = "reach storage", attempts: int = ATTEMPTS) -> T:
    """Run `action`, again after a passing storage failure. `what` completes "Could not ...".

    A lasting failure is a StorageError. FileNotFoundError, and every error that is not the
    storage's own, reach the caller as they are.
    """
    attempt = 0
    while True:
        try:
            return action()
        except OSError as error:
            if isinstance(error, FileNotFoundError) or not is_storage_failure(error):
                raise
            attempt += 1
            if attempt == attempts or not _may_pass(error):
                message = f"Could not {what}: {str(error).rstrip('.')}. {_advice(error)}"
                raise StorageError(redact(message)) from None
        time.sleep(0.1 * 2**attempt * random.uniform(0.5, 1))


def _is_denial(error: OSError) -> bool:
    return isinstance(error, PermissionError) or _DENIED.search(str(error)) is not None


def _may_pass(error: OSError) -> bool:
    return not _is_denial(error) if error.errno is None else error.errno in _PASSING_ERRNOS


def _advice(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return "The disk is full. Free some space and run the same command again to resume."
    if _is_denial(error) or error.errno in (errno.ENXIO, errno.EINVAL):
        return "Check the path, the credentials and their permissions, then run it again."
    return "Run the same command again to resume."
