"""Names for the code that makes a cache entry. A key holds them, so that no stale entry is used."""

from functools import cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path


@cache
def code_version(*parts: str) -> str:
    """A digest of corert's own source: of files and whole folders, named from the package's top."""
    digest = sha256()
    for part in (Path(__file__).parent / name for name in parts):
        for file in sorted(part.rglob("*.py")) if part.is_dir() else [part]:
            digest.update(file.read_bytes())
    return digest.hexdigest()


@cache
def library_version(name: str) -> str:
    """The version of a library whose package bears its name. Empty if it is not installed.

    Neither the library nor `importlib.metadata` is imported, since a warm start needs neither.
    """
    spec = find_spec(name)
    if spec is None or spec.origin is None:
        return ""
    origin = Path(spec.origin)
    records = sorted(record.name for record in origin.parents[1].glob(f"{name}-*-info"))
    return f"{records} {sha256(origin.read_bytes()).hexdigest()}"
