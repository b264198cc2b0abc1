"""The settings that say how an input is read. Importing this file loads no heavy library."""

from dataclasses import dataclass, field
from typing import Any, Literal

# These change which values come out of the same bytes.
_PARSING = ("type", "header", "delimiter", "encoding", "decimal", "skip_rows")


def _option(default: Any, help: str, metavar: str | None = None) -> Any:
    return field(default=default, metadata={"help": help, "group": "input", "metavar": metavar})


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    format: Literal["parquet", "arrow", "csv", "tsv", "jsonl", "images"] | None = _option(
        None, "Default: what the file names say."
    )
    filter: tuple[str, ...] = _option(
        (),
        "Read only these hive partitions: day=2026-03-01, 'day>=2026-03' or country=DE,FR "
        "(repeat). Other partitions' results are left alone.",
        "KEY=VALUE",
    )
    type: tuple[str, ...] = _option(
        (),
        "The Arrow type of CSV columns, by name or glob: id=int64, 'f*=float32' (repeat). "
        "Default: every column stays text.",
        "COLUMN=TYPE",
    )
    header: str | None = _option(
        None,
        "Whether a CSV file starts with its column names: yes, no (they are column0, column1, "
        "...), or the names for a file that has none: id,title,text. Default: detected.",
        "yes|no|NAMES",
    )
    delimiter: str | None = _option(
        None, "The character between CSV fields; also tab, or none. Default: detected.", "CHARACTER"
    )
    skip_rows: int | None = _option(
        None, "Lines above a CSV file's table. Default: detected.", "LINES"
    )
    decimal: Literal["point", "comma"] | None = _option(
        None,
        "The decimal mark of features that are text, and of columns that --type makes numbers. "
        "With it, thousands separators are read too. Default: point, and no separators.",
    )
    encoding: str = _option(
        "utf-8", "The encoding of CSV and JSON Lines files, such as cp1252 or utf-16.", "NAME"
    )

    def parsing(self) -> dict[str, Any]:
        """The settings given that affect the values read, for a job's fingerprint."""
        default = ReadOptions()
        given = {name: getattr(self, name) for name in _PARSING}
        # A point reads more cells than the default does, but none as another number.
        given["decimal"] = "comma" if self.decimal == "comma" else None
        return {name: value for name, value in given.items() if value != getattr(default, name)}
