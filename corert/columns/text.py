"""Feeds a model from a column of texts, or from two columns as pairs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from corert.columns.arrays import is_bytes, is_text, plain
from corert.columns.batch import BadRowError, Batch, Findings
from corert.columns.options import ScoringOptions
from corert.columns.selection import expand_in_order, listed, only_column, require_type
from corert.columns.tokenizer import TextEncoder, position_limit, usual_limit
from corert.errors import ModelError, RefusedError
from corert.models import ModelFiles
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
        inputs: Sequence[TensorSpec],
        schema: pa.Schema,
    ) -> None:
        self.columns = expand_in_order(patterns, schema) or [only_column(schema, is_text, "text")]
        if len(self.columns) > 2:
            raise RefusedError(
                f"A text model takes one column, or two as a pair, not {listed(self.columns)}."
            )
        for name in self.columns:
            require_type(schema, name, lambda kind: is_text(kind) or is_bytes(kind), "text")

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
        self.padded = self._width is not None

        limit = _choose_limit(options.max_length, files, self._width)
        self._encoder = TextEncoder(files, len(self.columns), limit)
        self._prefix = _default_prompt(files) if options.prefix is None else options.prefix
        self._lower = bool(files.settings("sentence_bert_config.json").get("do_lower_case"))
        self._deduplicate = options.deduplicate
        self.settings: dict[str, Any] = {
            "tokenizer": files.source_digest or self._encoder.digest,
            "max_length": limit,
            "prefix": self._prefix,
            "lower_case": self._lower,
        }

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
                feeds[name] = (np.arange(len(tokens)) - starts).astype(dtype)
            elif role != "mask":
                feeds[name] = np.array(tokens if role == "tokens" else segments, dtype)
        if self._width is None:
            return Batch(rows, feeds, lengths)
        real = np.arange(self._width) < lengths[:, None]
        for name, (role, dtype) in self._inputs.items():
            padded = np.full(real.shape, self._encoder.padding_id * (role == "tokens"), dtype)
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


def _choose_limit(wanted: int | None, files: ModelFiles, width: int | None) -> int | None:
    if wanted is None:
        return min(filter(None, (usual_limit(files), width)), default=None)
    most = width or position_limit(files)
    if most is not None and wanted > most:
        raise RefusedError(f"--max-length is {wanted}, but the model takes at most {most} tokens.")
    return wanted


def _default_prompt(files: ModelFiles) -> str:
    config = files.settings("config_sentence_transformers.json")
    return (config.get("prompts") or {}).get(config.get("default_prompt_name")) or ""
