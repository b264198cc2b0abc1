"""Telling a damaged file from failing storage."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from corert.storage.filesystem import is_storage_failure
from corert.storage.sources.base import Handle, UnreadableFileError


@contextmanager
def refusing_damage(handle: Handle, kind: str) -> Iterator[None]:
    """Turns a decoder's complaint into a refusal. Storage errors pass, to be retried."""
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeError, OSError) as error:
        if is_storage_failure(error) or isinstance(error, FileNotFoundError):
            raise
        reason = " ".join(str(error).split()).rstrip(".")
        raise UnreadableFileError(
            f"{handle.file.name} cannot be read as {kind}: {reason}. "
            "Mend the file, or leave it out of the input."
        ) from None
