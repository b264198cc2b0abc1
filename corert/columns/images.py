"""Feeds a model from a column of image bytes, Hugging Face image structs, or paths and URLs."""

import hashlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from corert.columns.arrays import is_bytes, is_text, plain, plain_type
from corert.columns.batch import BadRowError, Batch, Findings
from corert.columns.decoding import decode
from corert.columns.fetch import Fetcher
from corert.columns.image_settings import image_settings
from corert.columns.options import ScoringOptions
from corert.columns.pixels import write_pixels
from corert.columns.selection import expand_in_order, listed, only_column, require_type
from corert.errors import ModelError, RefusedError
from corert.models import ModelFiles
from corert.runtime.program import TensorSpec

_BATCH_BYTES = 5 << 20


def holds_images(kind: pa.DataType) -> bool:
    kind = plain_type(kind)
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0 and (
            is_bytes(kind.field("bytes").type) or pa.types.is_null(kind.field("bytes").type)
        )
    return is_bytes(kind)


def image_column(options: ScoringOptions, patterns: Sequence[str], schema: pa.Schema) -> str:
    fits = holds_images if any(map(holds_images, schema.types)) else is_text
    columns = expand_in_order(patterns, schema) or [only_column(schema, fits, "images")]
    if len(columns) > 1:
        raise RefusedError(f"An image model takes one column, not {listed(columns)}.")
    name, expected = columns[0], "image bytes, paths or URLs"
    require_type(schema, name, lambda kind: holds_images(kind) or is_text(kind), expected)
    if is_text(schema.field(name).type) and not options.allow:
        raise RefusedError(
            f"Column {name!r} holds text, which an image model reads as paths or URLs. Say "
            "where they may point: --allow FOLDER, --allow s3://bucket/ or --allow https://host/."
        )
    return name


class ImageReader:
    mask: str | None = None
    padded = False

    def __init__(
        self,
        options: ScoringOptions,
        patterns: Sequence[str],
        files: ModelFiles,
        inputs: Sequence[TensorSpec],
        schema: pa.Schema,
    ) -> None:
        name = image_column(options, patterns, schema)
        self.columns = [name]
        if len(inputs) > 1:
            names = listed(spec.name for spec in inputs)
            raise ModelError(f"An image model must have one input, and this one has {names}.")

        self._input = inputs[0]
        self._channels_first, channels, size = _layout(self._input)
        floats = self._input.dtype.kind == "f"
        if not floats and not np.can_cast(np.uint8, self._input.dtype):
            raise ModelError(
                f"The model's input {self._input.name!r} is {self._input.dtype}, which cannot hold "
                "pixels of 0 to 255. Export it with a float32 or uint8 input."
            )
        self._pixels = image_settings(options, files, channels, size, floats)
        self._levels = self._pixels.levels()
        self._shape = (*self._pixels.crop, channels)
        self._rows = max(1, _BATCH_BYTES // (4 * int(np.prod(self._shape))))
        self._fetcher = Fetcher(options.allow, options.fetch_timeout)
        kind = plain_type(schema.field(name).type)
        self.follows_paths = self._fetcher.reaches_storage and not is_bytes(kind)
        self._max_pixels, self._deduplicate = options.max_pixels, options.deduplicate
        self.settings: dict[str, Any] = {
            f"image_{name}": value for name, value in asdict(self._pixels).items()
        }

    def paths(self, table: pa.Table) -> list[str | None]:
        return [cell if isinstance(cell, str) else None for cell in self._cells(table)]

    def _cells(self, table: pa.Table) -> list[pa.Buffer | str | None]:
        return [cell for chunk in table[self.columns[0]].chunks for cell in _cells(plain(chunk))]

    def batches(self, table: pa.Table, findings: Findings) -> Iterator[Batch]:
        cells = self._cells(table)
        rows = findings.distinct(_keys(cells) if self._deduplicate else range(len(cells)))
        contents = self._fetcher.contents([cells[row] for row in rows])
        for start in range(0, len(rows), self._rows):
            chosen = rows[start : start + self._rows]
            pixels = np.empty((len(chosen), *self._shape), np.float32)
            decoded: list[int] = []
            for row in chosen:
                try:
                    self._write(next(contents)(), pixels[len(decoded)])
                    decoded.append(row)
                except BadRowError as error:
                    findings.fail(row, str(error))
            feed = pixels[: len(decoded)].astype(self._input.dtype, copy=False)
            feed = feed.transpose(0, 3, 1, 2) if self._channels_first else feed
            yield Batch(np.array(decoded, np.int64), {self._input.name: feed})

    def _write(self, content: Any, target: np.ndarray) -> None:
        if content is None:
            raise BadRowError(f"Column {self.columns[0]!r} is null.")
        image = decode(content, self._shape[2], self._max_pixels)
        write_pixels(image, self._pixels, self._levels, target)


def _cells(array: pa.Array) -> list[pa.Buffer | str | None]:
    """For each row a view of its bytes, else its path."""
    if not pa.types.is_struct(array.type):
        if is_bytes(array.type):
            return [cell.as_buffer() if cell.is_valid else None for cell in array]
        return array.to_pylist()
    fields = dict(zip(array.type.names, array.flatten(), strict=True))
    contents = _cells(plain(fields["bytes"]))
    if "path" not in fields or not is_text(fields["path"].type):
        return contents
    cells = zip(contents, fields["path"].to_pylist(), strict=True)
    return [path if content is None else content for content, path in cells]


def _keys(cells: list[pa.Buffer | str | None]) -> list[Hashable]:
    """Only images that have the same size as another are worth hashing."""
    sizes = np.array([cell.size if isinstance(cell, pa.Buffer) else -1 for cell in cells])
    _, places, counts = np.unique(sizes, return_inverse=True, return_counts=True)
    return [
        cell if size < 0 else hashlib.sha256(cell).digest() if shared else size  # type: ignore[arg-type]
        for cell, size, shared in zip(cells, sizes.tolist(), counts[places] > 1, strict=True)
    ]


def _layout(spec: TensorSpec) -> tuple[bool, int, tuple[int, int] | None]:
    """Whether channels come first, how many there are, and the size where the model fixes it."""
    shape = spec.shape or ("rows", 3, "height", "width")
    if len(shape) == 4:
        first = shape[1] in (1, 3) or (isinstance(shape[1], str) and shape[3] not in (1, 3))
        channels, height, width = shape[1:] if first else (shape[3], *shape[1:3])
        if channels in (1, 3) or isinstance(channels, str):
            fixed = isinstance(height, int) and isinstance(width, int)
            return first, 1 if channels == 1 else 3, (int(height), int(width)) if fixed else None
    raise ModelError(
        f"The model's input {spec.name!r} has the shape {list(shape)}, which is not a batch of "
        "grey or RGB images. Check --model and --column."
    )
