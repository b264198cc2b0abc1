"""Checks parts against their checksums."""

from collections.abc import Iterable
from functools import partial

from xxhash import xxh3_64

from corert.errors import RefusedError
from corert.storage.filesystem import retry
from corert.storage.folder import Folder
from corert.storage.records import Part

_BLOCK_BYTES = 4 << 20


def refuse_damaged(folder: Folder, parts: Iterable[Part]) -> None:
    """Somebody may have edited a part on purpose, so corert does not delete it by itself."""

    def checksum(part: Part) -> str:
        digest = xxh3_64()
        with folder.open(part.stored_name) as file:
            while block := file.read(_BLOCK_BYTES):
                digest.update(block)
        return digest.hexdigest()

    def is_damaged(part: Part) -> bool:
        return retry(partial(checksum, part), f"read {folder}/{part.stored_name}") != part.checksum

    checked = [part for part in parts if part.checksum]
    for part, damaged in zip(checked, folder.each(is_damaged, checked), strict=True):
        if damaged:
            raise damaged_part(folder, part.stored_name)


def damaged_part(folder: Folder, name: str) -> RefusedError:
    return RefusedError(
        f"{folder}/{name} is damaged, or has been changed since corert wrote it. "
        "Move it away, and its rows will be scored again."
    )
