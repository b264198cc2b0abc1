"""Checks parts against their checksums."""

from collections.abc import Iterable
from functools import partial
from itertools import compress

from xxhash import xxh3_64

from corert.errors import RefusedError
from corert.storage.filesystem import retry
from corert.storage.folder import Folder
from corert.storage.records import Part
from corert.storage.sources.listing import some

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
    if damaged := list(compress(checked, folder.each(is_damaged, checked))):
        raise damaged_parts(folder, [part.stored_name for part in damaged])


def damaged_parts(folder: Folder, names: list[str]) -> RefusedError:
    others = f" So are {some(names[1:], 20)}." if names[1:] else ""
    return RefusedError(
        f"{folder}/{names[0]} is damaged, or has been changed since corert wrote it.{others} "
        "Move it away, and those of its rows that the input still has will be scored again."
    )
