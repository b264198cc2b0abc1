"""The weight store: read-only files named by their content, mapped by every worker on a node."""

import os
import threading
import weakref
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path

import numpy as np

from corert import cache
from corert.runtime import native
from corert.versions import code_version

SHARED_FROM_BYTES = 32_768
"""A smaller constant is not worth a file and a mapping."""

_KIND = "weights"
_lock = threading.Lock()
_mapped: weakref.WeakValueDictionary[str, np.ndarray] = weakref.WeakValueDictionary()
_keys: dict[int, str] = {}


def share(array: np.ndarray) -> tuple[str, np.ndarray]:
    """Put an array in the store. Gives its key, and its bytes as mapped from there."""
    key = key_of(array)
    return key, fetch(key, array.nbytes, lambda: np.ascontiguousarray(array))


def key_of(array: np.ndarray) -> str:
    """A name for an array's bytes in row-major order. A whole stored array is not read again."""
    mapping = _mapping_under(array)
    if mapping is not None and array.flags.c_contiguous and array.nbytes == mapping.nbytes:
        return _keys[id(mapping)]
    return sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).hexdigest()


def packed(
    source: np.ndarray, layout: str, size: int, pack: Callable[[np.ndarray], None]
) -> np.ndarray:
    """`source` in a kernel's own layout. `pack` fills zeroed bytes, on the first call on a node."""

    def make() -> np.ndarray:
        target = native.aligned_bytes(size)
        target.fill(0)
        pack(target)
        if (mapping := _mapping_under(source)) is not None:
            native.core.release_pages(mapping)
        return target

    if size < SHARED_FROM_BYTES:
        return make()
    return fetch(f"{key_of(source)} {layout} {runtime_version()}", size, make)


def runtime_version() -> str:
    """All the code that binds a graph. Some weights are packed by a kernel, and some in Python."""
    return f"{native.BUILD} {code_version('runtime')} {np.__version__}"


def fetch(key: str, size: int, make: Callable[[], np.ndarray]) -> np.ndarray:
    """Map the `size` bytes under `key`. If there are none, first store what `make` gives."""
    with _lock:
        if (known := _mapped.get(key)) is not None:
            return known
    made: list[np.ndarray] = []

    def build(folder: Path) -> None:
        (folder / "data").write_bytes(make().reshape(-1).view(np.uint8).data)
        made.append(_map(folder / "data", size))

    def read() -> np.ndarray:
        folder = cache.entry(_KIND, key, build)
        return made[0] if made else _map(folder / "data", size)

    try:
        mapping = read()
    except (FileNotFoundError, EOFError):
        cache.discard(_KIND, key)
        mapping = read()
    with _lock:
        if _mapped.setdefault(key, mapping) is mapping:
            _keys[id(mapping)] = key
            weakref.finalize(mapping, _keys.pop, id(mapping))
        return _mapped[key]


def _map(path: Path, size: int) -> np.ndarray:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size != size:
            raise EOFError(f"{path} is damaged")
        return native.core.map_file(file.fileno(), size)


def _mapping_under(array: object) -> np.ndarray | None:
    while array is not None:
        if id(array) in _keys and isinstance(array, np.ndarray):
            return array
        array = getattr(array, "base", None)  # as_strided puts a non-array in the chain.
    return None
