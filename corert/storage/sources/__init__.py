"""Inputs: which files there are, what they hold, and their rows.

    source = open_source(input, options)
    files = source.list().files
    layouts = [source.describe(file) for file in files]
    schema = unify_schemas(layout.schema for layout in layouts)
    check_file(file.name, layout, schema, required=["text"])
    with source.open(file, layout, schema) as cursor:
        for rows in cursor.read(0, layout.rows): ...

The names load on first use, so that the options can be imported without Arrow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from corert.storage.sources.base import InputFile, Layout, Rows, UnreadableFileError
    from corert.storage.sources.cursor import Cursor
    from corert.storage.sources.listing import Listing
    from corert.storage.sources.schemas import check_file, conform, unify_schemas
    from corert.storage.sources.source import Source, open_source

__all__ = [
    "Cursor",
    "InputFile",
    "Layout",
    "Listing",
    "Rows",
    "Source",
    "UnreadableFileError",
    "check_file",
    "conform",
    "open_source",
    "unify_schemas",
]


def __getattr__(name: str) -> Any:
    if name in __all__:
        for home in ("base", "cursor", "listing", "schemas", "source"):
            module = import_module(f"{__name__}.{home}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
