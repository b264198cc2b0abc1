"""Models in s3:// or gs://, copied into the cache once for each version of their files."""

import posixpath
from pathlib import Path

from pyarrow import fs

from corert import cache
from corert.errors import RefusedError
from corert.models.layout import choose_graph, needed_files, settings_folder
from corert.storage.filesystem import resolve, retry


def fetch_from_bucket(uri: str) -> tuple[Path, str]:
    """The local copy's path, and the URI without the credentials that it may hold."""
    filesystem, path = resolve(uri)
    where = f"{uri.partition(':')[0]}://{path}"
    try:
        return retry(lambda: _copy(filesystem, path, where), f"read the model {where}"), where
    except FileNotFoundError:
        raise RefusedError(f"The model {where} does not exist. Check --model.") from None


def _copy(filesystem: fs.FileSystem, path: str, where: str) -> Path:
    kind = filesystem.get_file_info(path).type
    if kind == fs.FileType.NotFound:
        raise FileNotFoundError(path)
    is_folder = kind == fs.FileType.Directory
    root = path.rstrip("/") if is_folder else str(settings_folder(path))
    files = {posixpath.relpath(file.path, root): file for file in _list(filesystem, root)}
    graph = choose_graph(list(files), where) if is_folder else posixpath.relpath(path, root)
    needed = needed_files(list(files), graph)
    identity = [(name, files[name].size, files[name].mtime_ns) for name in needed]

    def build(target: Path) -> None:
        for name in needed:
            (target / name).parent.mkdir(exist_ok=True)
            fs.copy_files(files[name].path, str(target / name), source_filesystem=filesystem)

    return cache.entry("models", repr((where, identity)), build) / (graph or "")


def _list(filesystem: fs.FileSystem, root: str) -> list[fs.FileInfo]:
    entries = filesystem.get_file_info(fs.FileSelector(root))
    for entry in list(entries):
        if not entry.is_file and (entry.base_name == "onnx" or "_Pooling" in entry.base_name):
            entries += filesystem.get_file_info(fs.FileSelector(entry.path))
    return [entry for entry in entries if entry.is_file]
