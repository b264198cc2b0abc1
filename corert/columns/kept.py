"""Which input columns go to the output, beside the results."""

from collections.abc import Sequence

import pyarrow as pa

from corert.columns.arrays import is_text
from corert.columns.selection import expand, listed
from corert.errors import RefusedError

ERROR = pa.field("error", pa.string(), metadata={"corert": "error"})
"""Its metadata tells it from a user's own column of that name, when an output becomes an input."""


def has_earlier_errors(schema: pa.Schema) -> bool:
    """Whether `error` is a column that corert wrote, as its own or the table's metadata shows."""
    index = schema.get_field_index(ERROR.name)
    marks = (schema.metadata, schema.field(index).metadata) if index >= 0 else ()
    return any(b"corert" in (metadata or {}) for metadata in marks)


def kept_columns(
    patterns: Sequence[str] | None, schema: pa.Schema, image_columns: Sequence[str]
) -> list[str]:
    """In the input's order. By default all but those of the image columns that hold bytes."""
    if patterns is None:
        kept = [f.name for f in schema if f.name not in image_columns or is_text(f.type)]
    else:
        # The output has an `error` in any case, which takes over that of an earlier job.
        named = [one for one in patterns if one and (one != ERROR.name or one in schema.names)]
        chosen = {name for pattern in named for name in expand(pattern, schema, "--keep")}
        kept = [name for name in schema.names if name in chosen]
    if repeated := {name for name in kept if schema.get_field_index(name) < 0}:
        raise RefusedError(
            f"The input has several columns named {listed(sorted(repeated))}. "
            "Rename them, or choose others with --keep."
        )
    return kept


def check_names(kept: Sequence[str], results: Sequence[str]) -> None:
    """DuckDB and Spark ignore letter case, so names that differ only in it collide too."""
    taken = {"error"}
    for name in results:
        if name.casefold() in taken:
            raise RefusedError(
                f"Two result columns would be named {name!r}. "
                "Rename them with --output-prefix, or choose with --model-output."
            )
        taken.add(name.casefold())
    for name in kept:
        if name.casefold() == "error":
            raise RefusedError(
                f"The input has a column {name!r}, and the output has its own `error`. Rename the "
                "input's column, or leave it out by naming the others with --keep."
            )
        if name.casefold() in taken:
            raise RefusedError(
                f"The input already has a column {name!r}. Rename the results with "
                "--output-prefix, such as --output-prefix predicted_, or leave that column out "
                "by naming the others with --keep."
            )


def check_partition_keys(keys: Sequence[str], results: Sequence[str]) -> None:
    """The output mirrors folders named key=value, and readers show a key in place of a column."""
    taken = {name.casefold() for name in results}
    for key in keys:
        if key.casefold() in taken:
            prefix = "Rename the results with --output-prefix, such as --output-prefix predicted_"
            remedy = "Rename" if key.casefold() == ERROR.name else f"{prefix}, or rename"
            raise RefusedError(
                f"The output would lie in folders named {key}=..., and its readers would show that "
                f"key in place of the result {key!r}. {remedy} the folders."
            )
