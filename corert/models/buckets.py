"""Models in s3:// or gs://, copied into the cache once for each version of their files."""

import json
import posixpath
import shutil
import tempfile
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeVar

from corert import cache
from corert.errors import CorertError, RefusedError
from corert.models.layout import (
    SUBFOLDERS,
    choose_graph,
    external_files,
    needed_files,
    settings_folder,
)
from corert.storage.filesystem import kind_of, locate, retry

T = TypeVar("T")

_COPY_BYTES = 16 << 20


def fetch_from_bucket(uri: str) -> tuple[Path, str]:
    """The local copy's path, and the URI without the credentials that it may hold."""
    model = _StoredModel(uri)
    try:
        return model.copy(), model.where
    except FileNotFoundError:
        raise RefusedError(f"The model {model.where} does not exist. Check --model.") from None


class _StoredModel:
    def __init__(self, uri: str) -> None:
        self._store, self._path = locate(uri)
        self.where = f"{uri.partition(':')[0]}://{self._path}"
        self._root = self._path
        self._identities: dict[str, str] = {}
        """By name below the root."""

    def copy(self) -> Path:
        kind = self._try(lambda: kind_of(self._store, self._path))
        if kind is None:
            raise FileNotFoundError(self._path)
        if kind == "file":
            self._root = str(settings_folder(self._path))
        for folder in self._list(self._root):
            if any(fnmatchcase(posixpath.basename(folder), one) for one in SUBFOLDERS):
                self._list(folder)
        names = list(self._identities)
        graph = self._name(self._path) if kind == "file" else choose_graph(names, self.where)
        with tempfile.TemporaryDirectory(prefix="corert-model-") as temporary:
            early = Path(temporary)
            weights = self._external_data(graph, early) if graph else []
            needed = sorted({*needed_files(names, graph), *weights})

            def build(target: Path) -> None:
                for name in needed:
                    (target / name).parent.mkdir(parents=True, exist_ok=True)
                    if (early / name).exists():
                        shutil.move(early / name, target / name)
                    else:
                        self._download(name, target / name)

            return cache.entry("models", self._key(needed), build) / (graph or "")

    def _external_data(self, graph: str, early: Path) -> list[str]:
        """Those of the files that the graph names which exist. May leave the graph in `early`."""

        def build(target: Path) -> None:
            (early / graph).parent.mkdir(exist_ok=True)
            self._download(graph, early / graph)
            (target / "names.json").write_text(json.dumps(external_files(early / graph)))

        noted = cache.entry("external-data", self._key([graph]), build) / "names.json"
        beside = posixpath.dirname(graph)
        names = [posixpath.join(beside, name) for name in json.loads(noted.read_text())]
        for folder in {posixpath.dirname(name) for name in names} - {beside}:
            self._list(f"{self._root}/{folder}")
        return [name for name in names if name in self._identities]

    def _list(self, folder: str) -> list[str]:
        """Notes the folder's files, and gives its subfolders."""
        entries = self._try(lambda: self._store.list(folder, deep=False))
        self._identities |= {self._name(path): s.identity for path, s in entries.files.items()}
        return entries.folders

    def _download(self, name: str, target: Path) -> None:
        path = f"{self._root}/{name}"

        def download() -> str | None:
            with self._store.open(path) as source, target.open("wb") as copy:
                shutil.copyfileobj(source, copy, _COPY_BYTES)
            found = self._store.stat(path)
            return found and found.identity

        if self._try(download) != self._identities[name]:
            raise CorertError(f"The model {self.where} changed while it was read. Run it again.")

    def _key(self, names: list[str]) -> str:
        server = getattr(self._store, "endpoint", None)
        return repr((server, self._root, [(name, self._identities[name]) for name in names]))

    def _name(self, path: str) -> str:
        return path[len(self._root) + 1 :]

    def _try(self, action: Callable[[], T]) -> T:
        return retry(action, f"read the model {self.where}")
