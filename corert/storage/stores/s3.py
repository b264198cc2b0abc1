"""S3, and servers that speak its protocol.

Arrow's client moves the data, since it needs no GIL. botocore does what that client cannot: it
lists ETags, follows a bucket to its region, and deletes without leaving a folder marker.
"""

import errno
import os
import random
import re
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import IO, Any

import botocore.session
import pyarrow as pa
from botocore import UNSIGNED, exceptions
from botocore.config import Config
from botocore.handlers import add_expect_header
from botocore.utils import parse_timestamp
from pyarrow import fs

from corert.storage.identity import Stat, object_stat, version_of
from corert.storage.stores import base
from corert.storage.stores.base import Entries, failure, no_bucket, prefix_of, split

_ONE_REQUEST_BYTES = 4 << 20
_COPY_BYTES = 1 << 20
_NOT_IMPLEMENTED = "NotImplemented"
_WRONG_REGION = re.compile("HTTP status (301|400)")
_PASSING = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.CredentialRetrievalError,
)


@dataclass(frozen=True)
class S3:
    endpoint: str | None = None
    region: str | None = None
    """Where to ask first. The answer says where the bucket is."""
    anonymous: bool = False
    access_key: str | None = field(default=None, repr=False)
    secret_key: str | None = field(default=None, repr=False)
    scheme = "s3://"

    def stat(self, path: str) -> Stat | None:
        if not split(path)[1]:
            return None
        try:
            with self.open(path) as file:
                about = {name: value.decode() for name, value in file.metadata().items()}
                return _stat(file.size(), _time(about["Last-Modified"]), about.get("ETag", ""))
        except FileNotFoundError:
            return None

    def is_folder(self, path: str) -> bool:
        return any(page.get("Contents") for page in self._pages(path, MaxKeys=1))

    def list(self, folder: str, deep: bool = True) -> Entries:
        entries, bucket = Entries(), split(folder)[0]
        for page in self._pages(folder, **({} if deep else {"Delimiter": "/"})):
            for one in page.get("Contents", ()):
                if not one["Key"].endswith("/"):
                    stat = _stat(one["Size"], one["LastModified"], one.get("ETag", ""))
                    entries.files[f"{bucket}/{one['Key']}"] = stat
            below = page.get("CommonPrefixes", ())
            entries.folders += [f"{bucket}/{one['Prefix'][:-1]}" for one in below]
        return entries

    def open(self, path: str) -> pa.NativeFile:
        client = _client(self)
        try:
            return client.arrow(path).open_input_file(path)
        except OSError as error:
            if _WRONG_REGION.search(str(error)):  # The bucket was made anew elsewhere.
                client.regions.pop(split(path)[0], None)
            raise

    def read(self, path: str) -> pa.Buffer:
        with self.open(path) as file:
            return file.read_buffer()

    def write(self, path: str, content: IO[bytes]) -> None:
        size = content.seek(0, os.SEEK_END)
        content.seek(0)
        try:
            if size <= _ONE_REQUEST_BYTES:
                _client(self).call("put_object", path, Body=content.read())
                return
            with _client(self).arrow(path).open_output_stream(path, compression=None) as file:
                shutil.copyfileobj(content, file, _COPY_BYTES)
        except FileNotFoundError:
            raise no_bucket(split(path)[0]) from None

    def copy(self, path: str, to: str) -> None:
        bucket, key = split(path)
        _client(self).call("copy_object", to, CopySource={"Bucket": bucket, "Key": key})

    def delete(self, path: str, only: Stat | None = None) -> None:
        condition = {"IfMatch": f'"{version_of(only.identity)}"'} if only else {}
        try:
            with suppress(FileExistsError, FileNotFoundError):
                _client(self).call("delete_object", path, **condition)
        except OSError as error:
            if not only or _NOT_IMPLEMENTED not in str(error):
                raise
            self.delete(path)  # Not every server has conditional requests.

    def _pages(self, folder: str, **options: Any) -> Iterator[dict[str, Any]]:
        bucket, options["Prefix"] = prefix_of(folder)
        with suppress(FileNotFoundError):
            while True:
                page = _client(self).call("list_objects_v2", bucket, **options)
                yield page
                if not page.get("IsTruncated"):
                    return
                options["ContinuationToken"] = page["NextContinuationToken"]


class _Client:
    def __init__(self, store: S3) -> None:
        self._store = store
        self.regions: dict[str, str] = {}
        session = botocore.session.get_session()
        session.set_config_variable("metadata_service_num_attempts", 3)
        session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_time)
        # With no credentials anywhere, a public bucket can still be read.
        self._anonymous = store.anonymous or not (store.access_key or session.get_credentials())
        self._botocore = session.create_client(
            "s3",
            region_name=store.region,
            endpoint_url=store.endpoint,
            aws_access_key_id=store.access_key,
            aws_secret_access_key=store.secret_key,
            config=Config(
                signature_version=UNSIGNED if self._anonymous else None,
                connect_timeout=base.CONNECT_SECONDS,
                read_timeout=base.READ_SECONDS,
                max_pool_connections=base.CONNECTIONS,
                # Its own waits start at a second.
                retries={"mode": "standard", "total_max_attempts": 1},
                request_checksum_calculation="when_required",
            ),
        )
        self._guess = self._botocore.meta.region_name.replace("aws-global", "us-east-1")
        events = self._botocore.meta.events
        events.unregister("before-call.s3", add_expect_header)
        events.register("response-received.s3", self._note_region)
        self._arrow = cache(self._arrow_in)

    def call(self, operation: str, path: str, **options: Any) -> dict[str, Any]:
        bucket, key = split(path)
        options |= {"Bucket": bucket} | ({"Key": key} if key else {})
        for attempt in range(base.TRIES - 1):
            try:
                return self._call_once(operation, options)
            except OSError as error:
                if error.errno != errno.EIO:
                    raise
            time.sleep(base.FIRST_WAIT_SECONDS * 2**attempt * random.random())
        return self._call_once(operation, options)

    def _call_once(self, operation: str, options: dict[str, Any]) -> dict[str, Any]:
        try:
            return getattr(self._botocore, operation)(**options)
        except exceptions.ClientError as error:
            said = error.response.get("Error", {})
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            message = f"{said.get('Code')}: {said.get('Message')}"
            raise failure("S3", 408 if "RequestTimeout" in message else status, message) from None
        except exceptions.BotoCoreError as error:
            raise _failure(error) from None

    def arrow(self, path: str) -> fs.S3FileSystem:
        bucket = split(path)[0]
        if bucket not in self.regions:
            with suppress(FileNotFoundError):
                self.call("head_object", path)
        return self._arrow(self.regions.get(bucket, self._guess))

    def _note_region(self, response_dict: Any, context: dict[str, Any], **_: Any) -> None:
        if response_dict is None:
            return
        bucket, signed_for = context["input_params"]["Bucket"], context.get("signing", {})
        region = response_dict["headers"].get("x-amz-bucket-region")
        if response_dict["status_code"] in (200, 204, 404):
            region = signed_for.get("region") or region or self.regions.get(bucket, self._guess)
        if region:
            self.regions[bucket] = region

    def _arrow_in(self, region: str) -> fs.S3FileSystem:
        store, endpoint = self._store, self._botocore.meta.endpoint_url
        return fs.S3FileSystem(
            region=region,
            # A profile can name an endpoint too.
            endpoint_override=endpoint if store.endpoint or ".amazonaws." not in endpoint else None,
            anonymous=self._anonymous,
            access_key=None if self._anonymous else store.access_key,
            secret_key=None if self._anonymous else store.secret_key,
            connect_timeout=base.CONNECT_SECONDS,
            request_timeout=base.READ_SECONDS,
            allow_delayed_open=True,
            retry_strategy=fs.AwsDefaultS3RetryStrategy(max_attempts=base.TRIES),
        )


_clients: dict[tuple[int, S3], _Client] = {}
_making = threading.Lock()


def _client(store: S3) -> _Client:
    """One for each process: a forked one must not use its parent's connections."""
    key = os.getpid(), store
    with _making:
        if key not in _clients:
            try:
                _clients[key] = _Client(store)
            except (exceptions.BotoCoreError, ValueError) as error:
                raise _failure(error) from None
        return _clients[key]


def _failure(error: Exception) -> OSError:
    return OSError(errno.EIO if isinstance(error, _PASSING) else errno.EINVAL, str(error))


def _time(text: str) -> datetime:
    """botocore's own parser would take most of a listing's time."""
    return datetime.fromisoformat(text) if text[4:5] == "-" else parse_timestamp(text)


def _stat(size: int, modified: datetime, etag: str) -> Stat:
    return object_stat(size, modified.timestamp(), etag.removeprefix("W/").strip('"'))
