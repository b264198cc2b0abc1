"""Delta Lake, Iceberg and Hudi tables. Only a table's own log says which of its files count."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import product
from posixpath import dirname
from typing import NamedTuple

from corert.storage.filesystem import in_parallel, requests_at_once, retry
from corert.storage.stores.base import Store

_FOLDERS = {"_delta_log": "Delta Lake", "metadata": "Iceberg", ".hoodie": "Hudi"}
_MARK = re.compile(r"/(?:(_delta_log|\.hoodie)/|(metadata)/[^/]*\.metadata\.json(?:\.gz)?$)")


class Table(NamedTuple):
    root: str
    kind: str


def tables_among(paths: Iterable[str]) -> list[Table]:
    """Those whose logs are among these files."""
    marks = filter(None, map(_MARK.search, paths))
    return sorted({Table(m.string[: m.start()], _FOLDERS[m[1] or m[2]]) for m in marks})


def table_around(store: Store, folders: Iterable[str]) -> Table | None:
    """A table that one of these folders is, or lies in at any depth, also by way of a link."""
    folders = set(folders)
    if not store.scheme:
        folders |= set(map(os.path.realpath, folders))
    roots: set[str] = set()
    for folder in folders:
        while folder and folder not in roots:
            roots.add(folder)
            folder = dirname(folder)

    def look(place: tuple[str, str]) -> Table | None:
        root, name = place
        path = f"{root.rstrip('/')}/{name}"

        def holds_a_log() -> bool:
            # What lies above a job's folders may be closed to its user.
            with suppress(PermissionError):
                if name == "metadata":
                    return bool(tables_among(store.list(path, deep=False).files))
                return store.is_folder(path)
            return False

        found = retry(holds_a_log, f"list {store.scheme}{path}")
        return Table(root, _FOLDERS[name]) if found else None

    places = list(product(sorted(roots), _FOLDERS))
    return next(filter(None, in_parallel(look, places, requests_at_once(store))), None)
