"""Feeds a model from a column of texts, or from two columns as pairs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from corert.columns.arrays import is_bytes, is_text, plain
from corert.columns.batch import BadRowError, Batch, Findings
from corert.columns.defaults import Defaults
from corert.columns.options import ScoringOptions
from corert.columns.selection import expand_in_order, listed, only_column, require_type
from corert.columns.tokenizer import TextEncoder
from corert.errors import ModelError, RefusedError
from corert.models import ModelFiles
from corert.models.architecture import first_position, position_limit
from corert.models.sentence import TextSettings
from corert.runtime.program import TensorSpec

ROLES = {
    "input_ids": "tokens",
    "attention_mask": "mask",
    "input_mask": "mask",
    "token_type_ids": "segments",
    "segment_ids": "segments",
    "position_ids": "positions",
}
_CHARACTERS_PER_BATCH = 1 << 18
_ROWS_PER_BATCH = 4096


class TextReader:
    def __init__(
        self,
        options: ScoringOptions,
        patterns: Sequence[str],
        files: ModelFiles,
        defaults: Defaults,
        inputs: Sequence[TensorSpec],
        schema: pa.Schema,
    ) -> None:
        self.columns = text_columns(patterns, schema)
        roles = {spec.name: ROLES.get(spec.name) for spec in inputs}
        if len(inputs) == 1:
            roles = {inputs[0].name: "tokens"}
        if None in roles.values() or "tokens" not in roles.values():
            raise ModelError(
                f"corert cannot make the inputs {listed(roles)} from text. It can make "
                f"{listed(ROLES)}. Export the model with those names, without a key-value cache."
            )
        self._inputs = {spec.name: (roles[spec.name], spec.dtype) for spec in inputs}
        self.mask = next((name for name, role in roles.items() if role == "mask"), None)
        shape = next(spec.shape for spec in inputs if roles[spec.name] == "tokens")
        self._width = shape[-1] if shape and isinstance(shape[-1], int) else None
        text, as_written = defaults.text, defaults.tokenizer_as_written
        assert text is not None
        limit = choose_limit(options.max_length, files, text, self._width)
        if text.padded and self._width is None:
            self._width = limit
        self.padded = self._width is not None
        self._encoder = TextEncoder(files, len(self.columns), limit, as_written, text)
        self._prefix = choose_prefix(options, text)
        self._lower = text.lower_case and as_written
        self._first_position = 0 if as_written else first_position(files)
        # Padding that only fills a graph's fixed width must not show. The library's own may.
        self._pads_left = text.padded and self._encoder.pads_left
        self._masks_padding = not text.padded or _masks_padding(files)
        self._deduplicate = options.deduplicate
        # The digest of an export covers all of its tokenizer's files.
        others = None if files.source_digest else self._encoder.settings or None
        self.settings: dict[str, Any] = {
            "tokenizer": files.source_digest or self._encoder.digest,
            "tokenizer_settings": others,
            "max_length": limit,
            "prefix": self._prefix,
            "lower_case": text.lower_case,
            "padded": text.padded or None,
        }

    def prefix_tokens(self) -> int:
        return self._encoder.prefix_tokens(self._prefix) if self._prefix else 0

    def batches(self, table: pa.Table, findings: Findings) -> Iterator[Batch]:
        sides = [_read_texts(table, name, findings) for name in self.columns]
        sides[0] = [self._prefix + text for text in sides[0]]
        if self._lower:
            sides = [[text.lower() for text in side] for side in sides]
        texts = list(zip(*sides, strict=True))
        rows, characters = [], 0
        for row in findings.distinct(texts if self._deduplicate else range(len(texts))):
            rows.append(row)
            characters += sum(map(len, texts[row]))
            if characters >= _CHARACTERS_PER_BATCH or len(rows) == _ROWS_PER_BATCH:
                yield from self._encode(np.array(rows), texts, findings)
                rows, characters = [], 0
        if rows:
            yield from self._encode(np.array(rows), texts, findings)

    def _encode(
        self, rows: np.ndarray, texts: list[tuple[str, ...]], findings: Findings
    ) -> Iterator[Batch]:
        try:
            tokens, segments, counts, cut = self._encoder.encode(
                [texts[row] for row in rows.tolist()]
            )
        except BadRowError as error:
            if len(rows) == 1:
                findings.fail(rows, str(error))
            for half in np.array_split(rows, 2) if len(rows) > 1 else ():
                yield from self._encode(half, texts, findings)
        else:
            findings.count("texts_cut", rows[cut])
            yield self._batch(rows, tokens, segments, counts, findings)

    def _batch(
        self,
        rows: np.ndarray,
        tokens: list[int],
        segments: list[int],
        counts: list[int],
        findings: Findings,
    ) -> Batch:
        lengths = np.array(counts)
        findings.fail(rows[lengths == 0], "The text has no tokens.")
        rows, lengths = rows[lengths > 0], lengths[lengths > 0]
        feeds = {}
        for name, (role, dtype) in self._inputs.items():
            if role == "positions":
                starts = np.repeat(np.cumsum(lengths) - lengths, lengths)
                feeds[name] = (np.arange(len(tokens)) - starts + self._first_position).astype(dtype)
            elif role != "mask":
                feeds[name] = np.array(tokens if role == "tokens" else segments, dtype)
        if self._width is None:
            return Batch(rows, feeds, lengths)
        real = np.arange(self._width) < lengths[:, None]
        real = real[:, ::-1] if self._pads_left else real
        for name, (role, dtype) in self._inputs.items():
            filler = {"tokens": self._encoder.padding_id, "mask": not self._masks_padding}
            padded = np.full(real.shape, filler.get(str(role), 0), dtype)
            if role == "positions" and not self._masks_padding:
                feeds[name] = padded + np.arange(self._width, dtype=dtype)
                continue
            padded[real] = feeds.get(name, 1)
            feeds[name] = padded
        return Batch(rows, feeds)


def _read_texts(table: pa.Table, name: str, findings: Findings) -> list[str]:
    """A bad row fails, and is given as an empty text."""
    texts: list[Any] = []
    for chunk in table[name].chunks:
        try:
            texts += plain(chunk).to_pylist()
        except UnicodeDecodeError:
            texts += plain(chunk).cast(pa.large_binary()).to_pylist()
    for row, text in enumerate(texts):
        if type(text) is str:
            continue
        texts[row] = ""
        if text is None:
            findings.fail(row, f"Column {name!r} is null.")
            continue
        try:
            texts[row] = text.decode()
        except UnicodeDecodeError:
            findings.fail(row, f"Column {name!r} is not UTF-8 text.")
    return texts


def text_columns(patterns: Sequence[str], schema: pa.Schema) -> list[str]:
    columns = expand_in_order(patterns, schema) or [only_column(schema, is_text, "text")]
    if len(columns) > 2:
        raise RefusedError(
            f"A text model takes one column, or two as a pair, not {listed(columns)}."
        )
    for name in columns:
        require_type(schema, name, lambda kind: is_text(kind) or is_bytes(kind), "text")
    return columns


def choose_limit(
    wanted: int | None, files: ModelFiles, text: TextSettings, width: int | None
) -> int | None:
    if wanted is None:
        return min(filter(None, (text.max_length, width)), default=None)
    most = width or position_limit(files)
    if most is not None and wanted > (most := most if width else max(most, text.max_length or 0)):
        raise RefusedError(f"--max-length is {wanted}, but the model takes at most {most} tokens.")
    return wanted


def choose_prefix(options: ScoringOptions, text: TextSettings) -> str:
    if options.prompt_name is None:
        return text.prompt if options.prefix is None else options.prefix
    if options.prompt_name not in text.prompts:
        raise RefusedError(
            f"--prompt-name {options.prompt_name!r} is not among the model's prompts, which are "
            f"{listed(text.prompts)}. Give the prompt's own text with --prefix."
        )
    return text.prompts[options.prompt_name]


def _masks_padding(files: ModelFiles) -> bool:
    from corert.columns.tokenizer_classes import gives_input

    return gives_input(files, "attention_mask")
