"""One feature column as numbers: parsed, mapped by category, and checked for missing values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from corert.columns.arrays import from_strings, is_text, null_mask, plain, to_numpy
from corert.columns.batch import Findings
from corert.numerals import numeral_advice, plain_numerals
from corert.takeable import takeable_type

_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$"
_INTEGER = r"^-?\d{1,18}$"
_MISSING = ("", "na", "n/a", "#n/a", "<na>", "null", "none", "\\n")


@dataclass(frozen=True)
class Categories:
    """Values are compared by their text, so that 7 in a Parquet file is "7" in a CSV file."""

    values: tuple[str, ...]
    codes: tuple[float, ...]
    unseen: int | None = None
    """The code that the model has for any other value. Without one, such a value is missing."""

    @classmethod
    def of(cls, mapping: list[Any] | dict[str, float], unseen: int | None = None) -> "Categories":
        codes = mapping.values() if isinstance(mapping, dict) else range(len(mapping))
        return cls(tuple(map(_spell, mapping)), tuple(map(float, codes)), unseen)


@dataclass(frozen=True)
class Feature:
    column: str
    dtype: np.dtype
    missing: float | None
    """What the model is fed for a null. None makes it the row's error."""
    categories: Categories | None = None
    decimal: str | None = None

    def takes_as_it_is(self, kind: pa.DataType) -> bool:
        """Whether no value of this type needs changing, and none but a null can be bad."""
        number = pa.types.is_floating(kind) or pa.types.is_integer(kind)
        return number and self.dtype.kind == "f" and self.categories is None

    def read(self, array: pa.Array, rows: np.ndarray, findings: Findings) -> np.ndarray:
        """A number for each value, in place where possible. `rows` says whose each value is."""
        missing: np.ndarray | None
        array = plain(array)
        if pa.types.is_null(array.type):
            array = array.cast(pa.float32())
        if self.categories is not None:
            values, missing = self._look_up(self.categories, array, rows, findings)
        elif is_text(array.type):
            values, missing = self._parse(array, rows, findings)
        else:
            array = (
                array.cast(pa.float64(), safe=False) if pa.types.is_decimal(array.type) else array
            )
            values, missing = to_numpy(array), null_mask(array)
        if missing is not None and missing.any():
            values = self._fill(values, missing, rows, findings)
        if self.dtype.kind == "f":
            return values
        with np.errstate(invalid="ignore"):
            converted = values.astype(self.dtype, copy=False)
        reason = f"Column {self.column!r} holds a value that is not {self.dtype}, the model's type."
        findings.fail(rows[converted != values], reason)
        return converted

    def _fill(
        self, values: np.ndarray, missing: np.ndarray, rows: np.ndarray, findings: Findings
    ) -> np.ndarray:
        if self.missing is not None:
            return np.where(missing, self.missing, values)
        advice = " --missing nan feeds it to the model as NaN." if self.dtype.kind == "f" else ""
        findings.fail(rows[missing], f"Column {self.column!r} has a null.{advice}")
        return np.where(missing, 0, values)

    def _look_up(
        self, categories: Categories, array: pa.Array, rows: np.ndarray, findings: Findings
    ) -> tuple[np.ndarray, np.ndarray]:
        import pyarrow.compute as pc

        texts = array.cast(pa.string())
        found = pc.index_in(texts, from_strings(categories.values))
        if found.null_count > texts.null_count and categories.unseen is None:
            # In CSV, pandas writes True, and 10.0 for 10 in a column that has gaps.
            other = pc.replace_substring_regex(texts, r"^(-?[0-9]+)\.0$", r"\1")
            lower = pc.ascii_lower(other)
            other = pc.if_else(pc.is_in(lower, from_strings(("true", "false"))), lower, other)
            found = pc.coalesce(found, pc.index_in(other, from_strings(categories.values)))
        unknown = to_numpy(found.is_null())
        missing = to_numpy(array.is_null(nan_is_null=True))
        if unknown.any():
            missing = missing | (unknown & _among(_tidy(texts), _MISSING))
        unseen = unknown & ~missing
        findings.count("unseen_categories", rows[unseen])
        codes = np.array([*categories.codes, categories.unseen or 0])
        values = codes[np.where(unknown, -1, to_numpy(found))]
        if categories.unseen is not None:
            return values, missing
        if self.missing is None:
            findings.fail(rows[unseen], f"Column {self.column!r} holds an unseen category.")
        return values, missing | unseen

    def _parse(
        self, array: pa.Array, rows: np.ndarray, findings: Findings
    ) -> tuple[np.ndarray, np.ndarray | None]:
        import pyarrow.compute as pc

        target = pa.float64() if self.dtype.kind == "f" else pa.int64()
        array = array.cast(takeable_type(array.type)) if array.type != pa.string() else array
        texts = plain_numerals(array, "comma") if self.decimal == "comma" else array
        try:
            numbers = texts.cast(target)
            return to_numpy(numbers), null_mask(numbers)
        except pa.ArrowInvalid:
            texts = plain_numerals(_tidy(array), self.decimal)
        present = to_numpy(texts.is_valid())
        values = np.zeros(len(texts), np.float64 if self.dtype.kind == "f" else np.int64)
        values[_among(texts, ("true",))] = 1
        matches = pc.match_substring_regex(texts, _NUMBER)
        numeric = to_numpy(matches) & present
        parsed = to_numpy(texts.filter(matches).cast(pa.float64()))
        with np.errstate(invalid="ignore"):
            values[numeric] = parsed
        if self.dtype.kind != "f":
            numeric[numeric] = (values[numeric] == parsed) & (np.abs(parsed) < 2**53)
            matches = pc.match_substring_regex(texts, _INTEGER)
            whole = to_numpy(matches) & present
            values[whole] = to_numpy(texts.filter(matches).cast(pa.int64()))
            numeric |= whole
        missing = ~present | _among(texts, _MISSING)
        for place in np.flatnonzero(~(numeric | missing | _among(texts, ("true", "false")))):
            findings.fail(rows[place], self._not_a_number(array[place].as_py()))
        return values, missing

    def _not_a_number(self, text: str) -> str:
        expected = "a number" if self.dtype.kind == "f" else "a whole number"
        advice = numeral_advice(text, self.decimal)
        return f"Column {self.column!r} holds {text[:40]!r}, which is not {expected}{advice}."


def _tidy(texts: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    return pc.ascii_lower(pc.utf8_trim_whitespace(texts))


def _among(texts: pa.Array, words: tuple[str, ...]) -> np.ndarray:
    import pyarrow.compute as pc

    return to_numpy(pc.is_in(texts, from_strings(words).cast(texts.type)))


def _spell(value: Any) -> str:
    """As Arrow spells it when it casts a column to text."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
