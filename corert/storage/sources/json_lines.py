"""JSON Lines. The schema comes from every line, and a bad line costs one row."""

import codecs
import json
import re
from collections import Counter
from collections.abc import Generator, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from corert.errors import RefusedError
from corert.storage.sources.base import Handle, Layout, Rows, UnreadableFileError
from corert.storage.sources.damage import empty_layout, refusing_damage
from corert.storage.sources.json_types import (
    MOST_DEPTH,
    MisfitError,
    fit,
    paths_in,
    settle,
    storable,
    type_of,
    without_dates,
)
from corert.storage.sources.text_blocks import (
    NOT_UTF8,
    Block,
    cut_blocks,
    read_blocks,
    read_head,
    splits_of,
    survey_blocks,
)

_MOST_KEYS = 10_000
_KEY = re.compile(rb'"([^"\\]*+)":')
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_NOT_OPENING = bytes(set(range(256)) - set(b"[{\n"))
_MOST_OPENINGS = 1000


def describe(handle: Handle) -> Layout:
    if not handle.file.size:
        return empty_layout(handle)
    seen: dict[str, Counter[pa.DataType]] = {}
    keys: set[tuple[str, ...]] = set()
    blocks = []
    with refusing_damage(handle, f"{handle.options.encoding} JSON Lines"):
        head = read_head(handle, 1 << 16)
        start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
        _refuse_document(handle, head[start:])
        for block, found in survey_blocks(
            handle, cut_blocks(handle, start, 1), partial(_survey, handle)
        ):
            blocks.append(block)
            for name, kinds in found.items():
                seen.setdefault(name, Counter()).update(kinds)
                keys.update(path for kind in kinds for path in paths_in(kind, (name,)))
            if len(keys) > _MOST_KEYS:
                raise _too_many_keys(handle)
    rows = sum(block.rows for block in blocks)
    if not rows:
        return empty_layout(handle)
    if not seen:
        problem = next(_objects(head[start:], 1), (0, {}, None))[2] or "has no keys"
        raise UnreadableFileError(
            f"{handle.file.name} holds no JSON objects: its first line {problem}."
        )
    schema = pa.schema({name: storable(settle(kinds)) for name, kinds in seen.items()})
    return Layout(schema, rows, splits_of(blocks), blocks)


def read(
    handle: Handle, layout: Layout, columns: list[str], split: int
) -> Generator[Rows, None, None]:
    schema = pa.schema([layout.schema.field(name) for name in columns])
    with refusing_damage(handle, f"{handle.options.encoding} JSON Lines"):
        for block, text in read_blocks(handle, layout.index[split:]):
            table = _parse(text, schema) if block.clean else None
            yield _parse_by_line(handle, block, text, schema) if table is None else Rows(table)


def _refuse_document(handle: Handle, head: bytes) -> None:
    if re.match(rb"\s*(\[|\{[ \t]*[\r\n])", head):
        raise RefusedError(
            f"{handle.file.name} is a JSON array or indented JSON, and corert reads one object "
            "on each line. Convert it: `jq -c '.[]'` for an array, `jq -c .` for objects."
        )


def _too_many_keys(handle: Handle) -> RefusedError:
    return RefusedError(
        f"{handle.file.name} has thousands of different keys, and each would become a column. "
        "If they are data, such as ids, write that object as a list or as a string."
    )


def _survey(
    handle: Handle, block: Block, text: bytes
) -> tuple[Block, dict[str, Counter[pa.DataType]]]:
    """The block with its rows counted, and for each key how many values have each type."""
    seen: dict[str, Counter[pa.DataType]] = {}
    # Every key becomes a column of every row, so a quick look comes before the parse.
    keys = [_KEY.findall(line) for line in text[: 1 << 16].splitlines()]
    if len({key for line in keys for key in line}) > 1000 + 10 * max(map(len, keys)):
        raise _too_many_keys(handle)
    table = _parse(text, None) if _is_tame(text) else None
    if table is not None and table.num_rows == sum(1 for line in text.splitlines() if line):
        for name, column in zip(table.column_names, table.columns, strict=True):
            kinds = seen.setdefault(name, Counter())
            kinds[without_dates(column.type)] += len(column) - column.null_count
        return block._replace(rows=table.num_rows, clean=True), seen
    rows = 0
    for _, values, _ in _objects(text, block.line):
        rows += 1
        for name, value in values.items():
            seen.setdefault(name, Counter())[type_of(value)] += 1
    return block._replace(rows=rows), seen


def _is_tame(text: bytes) -> bool:
    """Whether Arrow may parse it: it trusts the encoding, and recurses as deep as the text."""
    if max(map(len, text.translate(None, _NOT_OPENING).split(b"\n"))) > _MOST_OPENINGS:
        return False
    try:
        text.isascii() or text.decode()
    except UnicodeDecodeError:
        return False
    return text.startswith(b"{") and not re.search(rb"\n[^{\r\n]", text)


def _parse(text: bytes, schema: pa.Schema | None) -> pa.Table | None:
    """None where the lines need a closer look."""
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(text),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            pyarrow.json.ParseOptions(
                explicit_schema=schema,
                unexpected_field_behavior="infer" if schema is None else "ignore",
            ),
        )
        table.validate(full=True)
        for column in table.columns:
            without_dates(column.type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, RecursionError):
        return None
    return None if any(_may_be_rounded(column) for column in table.columns) else table


def _may_be_rounded(values: pa.ChunkedArray) -> bool:
    """Arrow reads a huge integer, or a large one among fractions, as the nearest float."""
    if pa.types.is_list(values.type):
        return _may_be_rounded(pc.list_flatten(values))
    if pa.types.is_struct(values.type):
        return any(map(_may_be_rounded, values.flatten()))
    return pa.types.is_float64(values.type) and (pc.max(pc.abs(values)).as_py() or 0) >= 2**53


def _objects(text: bytes, line: int) -> Iterator[tuple[int, dict[str, Any], str | None]]:
    """Each line that is not blank: its number, its object, and what is wrong with it."""
    for number, raw in enumerate(text.splitlines(), line):
        if raw.strip():
            try:
                yield number, _load(raw.decode("utf-8-sig")), None
            except UnicodeDecodeError:
                yield number, {}, NOT_UTF8
            except UnicodeEncodeError:
                yield number, {}, "has half of a \\u surrogate pair"
            except json.JSONDecodeError as error:
                yield number, {}, f"is not valid JSON: {error.msg}: character {error.pos + 1}"
            except RecursionError:
                yield number, {}, f"is nested more than {MOST_DEPTH} deep"
            except ValueError as error:
                yield number, {}, str(error)


def _load(line: str) -> dict[str, Any]:
    values = json.loads(line)
    if not isinstance(values, dict):
        raise ValueError("is not a JSON object")
    if line.count("[") + line.count("{") > MOST_DEPTH:
        type_of(values)
    if _SURROGATE.search(line):
        json.dumps(values, ensure_ascii=False).encode()
    return values


def _parse_by_line(handle: Handle, block: Block, text: bytes, schema: pa.Schema) -> Rows:
    kinds = dict(zip(schema.names, schema.types, strict=True))
    columns: dict[str, list[Any]] = {name: [] for name in kinds}
    errors = []
    for number, values, problem in _objects(text, block.line):
        for name, kind in kinds.items():
            try:
                columns[name].append(fit(values.get(name), kind))
            except MisfitError as error:
                columns[name].append(None)
                problem = problem or f"has a wrong {name!r}: {error}"
        errors.append(problem and f"{handle.file.name}: line {number} {problem}")
    table = pa.table(columns, schema=schema)
    return Rows(table, pa.array(errors, pa.string()) if any(errors) else None)
