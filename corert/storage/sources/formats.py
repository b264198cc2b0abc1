"""The table of input formats, and the endings of their files' names."""

import re
from importlib import import_module
from posixpath import basename
from typing import cast

from corert.storage.sources.base import Format

# Format name: the module that reads it, and its endings.
_FORMATS = {
    "parquet": ("parquet", "parquet parq pq pqt"),
    "arrow": ("ipc", "arrow arrows feather ipc"),
    "csv": ("delimited", "csv"),
    "tsv": ("delimited", "tsv tab"),
    "jsonl": ("json_lines", "jsonl ndjson jsonlines json"),
    "images": ("pictures", "jpg jpeg jpe jfif png webp tif tiff bmp gif avif heic heif hif"),
}
_BY_ENDING = {ending: name for name, (_, endings) in _FORMATS.items() for ending in endings.split()}
_CODECS = {"gz": "gzip", "gzip": "gzip", "bz2": "bz2", "zst": "zstd", "zstd": "zstd"}
_CODECS |= {"lz4": "lz4", "br": "brotli", "xz": "xz"}


def reader_of(format_name: str) -> Format:
    return cast(Format, import_module(f"corert.storage.sources.{_FORMATS[format_name][0]}"))


def codec_of(name: str) -> str | None:
    return _CODECS.get(name.rpartition(".")[2].lower())


def ending_of(name: str) -> str:
    """The file's ending in lower case, not counting that of its compression."""
    pieces = basename(name).lower().split(".")[1:]
    if pieces and pieces[-1] in _CODECS:
        pieces.pop()
    return pieces[-1] if pieces else ""


def format_of(name: str) -> str | None:
    ending = ending_of(name)
    if not ending and not codec_of(name) and re.search(r"\d", basename(name)):
        return "parquet"  # Hive, Trino and Athena write numbered files with no ending.
    return _BY_ENDING.get(ending)
