"""Paths and URIs as pyarrow file systems, with retries, and with credentials kept out of text."""

import errno
import os
import random
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote

from pyarrow import fs

from corert.errors import CorertError, RefusedError
from corert.storage.identity import Stat

T = TypeVar("T")

ATTEMPTS = 6
_OPTIONS = "endpoint_override|region|scheme|anonymous"
# The key is taken literally, as the AWS and Google command lines take it.
_URI = re.compile(
    rf"(?P<scheme>\w+)://(?:(?P<user>[^/:@]*):(?P<secret>[^@]*)@)?(?P<path>.*?)"
    rf"(?:\?(?P<options>(?:{_OPTIONS})=.*))?",
    re.DOTALL,
)
_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "HF_TOKEN")
_DENIED = re.compile(
    r"ACCESS_DENIED|PERMISSION_DENIED|UNAUTHENTICATED|INVALID_ACCESS_KEY|SIGNATURE_DOES_NOT_MATCH"
    r"|NO_SUCH_BUCKET|HTTP status 40[13]"
)
_FROM_STORAGE = re.compile(r"AWS Error|google::cloud|curlCode")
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


def is_remote(location: str | os.PathLike[str]) -> bool:
    match = _URI.fullmatch(os.fspath(location))
    return match is not None and match["scheme"] != "file"


def resolve(location: str | os.PathLike[str]) -> tuple[fs.FileSystem, str]:
    """The file system of a path or URI, and the absolute path within it, with no final slash."""
    text = os.fspath(location)
    match = _URI.fullmatch(text)
    if match is None or match["scheme"] == "file":
        path = match["path"] if match else text
        return fs.LocalFileSystem(), os.path.abspath(Path(path).expanduser())  # noqa: PTH100
    path = match["path"].rstrip("/")
    options = dict(parse_qsl(match["options"] or ""))
    if match["scheme"] in ("s3", "s3a"):
        if match["user"]:
            options |= {"access_key": match["user"], "secret_key": unquote(match["secret"])}
        for name, variables in (
            ("endpoint_override", ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")),
            ("region", ("AWS_REGION", "AWS_DEFAULT_REGION")),
        ):
            if value := next(filter(None, map(os.environ.get, variables)), None):
                options.setdefault(name, value)
        return _s3(path.partition("/")[0], **options), path
    if match["scheme"] in ("gs", "gcs"):
        return _gcs(**options), path
    raise RefusedError(f"Cannot open {redact(text)}: expected a local path, s3:// or gs://.")


def stat(location: str | os.PathLike[str]) -> Stat | None:
    """None if no file or object is there. Raises StorageError if storage cannot tell."""
    return stat_on(*resolve(location))


def stat_on(filesystem: fs.FileSystem, path: str) -> Stat | None:
    info = retry(lambda: filesystem.get_file_info(path), f"find {path}")
    if not info.is_file:
        return None
    modified = info.mtime_ns if filesystem.type_name == "local" else info.mtime_ns // 10**9
    return Stat(info.size, info.mtime_ns / 1e9, f"{info.size}-{modified}")


@lru_cache
def _s3(bucket: str, anonymous: str = "", **options: str) -> fs.FileSystem:
    if "endpoint_override" not in options and "region" not in options:
        options["region"] = retry(lambda: fs.resolve_s3_region(bucket), f"find s3://{bucket}")
    return fs.S3FileSystem(
        anonymous=anonymous.lower() == "true",
        connect_timeout=5,
        request_timeout=20,
        allow_delayed_open=True,
        retry_strategy=fs.AwsDefaultS3RetryStrategy(max_attempts=5),
        **options,
    )


@lru_cache
def _gcs(anonymous: str = "", **options: str) -> fs.FileSystem:
    from datetime import timedelta

    options.pop("region", None)
    return fs.GcsFileSystem(
        anonymous=anonymous.lower() == "true", retry_time_limit=timedelta(seconds=15), **options
    )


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
                raise StorageError(redact(f"Could not {what}: {error}. {_advice(error)}")) from None
        time.sleep(0.1 * 2**attempt * random.uniform(0.5, 1))


def _may_pass(error: OSError) -> bool:
    if _FROM_STORAGE.search(str(error)):
        return not _DENIED.search(str(error))
    return error.errno in _PASSING_ERRNOS


def _advice(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return "The disk is full. Free some space and run the same command again to resume."
    if isinstance(error, PermissionError) or _DENIED.search(str(error)):
        return "Check the path, the credentials and their permissions, then run it again."
    return "Run the same command again to resume."
