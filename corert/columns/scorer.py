"""Scorer: an Arrow table in, the kept columns and the results out."""

from collections.abc import Callable
from dataclasses import fields
from difflib import get_close_matches
from typing import Any

import pyarrow as pa

from corert.columns.bound import BoundScorer
from corert.columns.options import ScoringOptions
from corert.errors import RefusedError


class Scorer:
    """Scores tables with one model. The keyword arguments are the fields of ScoringOptions.

    It is picklable, and threads may share it: the model is opened where it is first used.
    """

    def __init__(self, model: Any, **options: Any) -> None:
        known = [field.name for field in fields(ScoringOptions)]
        for name in options.keys() - known:
            advice = "".join(
                f" Did you mean {near!r}?" for near in get_close_matches(name, known, 1)
            )
            raise RefusedError(f"Scorer has no option {name!r}.{advice}")
        self.options = ScoringOptions(model=model, **options)
        self._bound: BoundScorer | None = None

    @classmethod
    def from_options(cls, options: ScoringOptions) -> "Scorer":
        return cls(**vars(options.scoring_options()))

    def bind(self, schema: pa.Schema, sample: Callable[[], pa.Table] | None = None) -> BoundScorer:
        """Check the model and every setting against the input's schema, and compile the model.

        `sample` gives the input's first rows. It is called only where a preprocess or postprocess
        function is set, to learn the types of the columns that it makes.
        """
        return BoundScorer(self.options, schema, sample)

    def __call__(self, rows: Any) -> Any:
        """A record batch gives a record batch. Any other table gives a pyarrow Table."""
        try:
            table = rows if isinstance(rows, pa.Table) else pa.table(rows)
        except (TypeError, ValueError) as error:
            raise RefusedError(
                f"Scorer takes an Arrow table, a data frame or a dict of columns, and this "
                f"{type(rows).__name__} does not convert. In Ray Data, set batch_format='pyarrow'."
            ) from error
        bound = self._bound
        if bound is None or not bound.input_schema.equals(table.schema):
            bound = self._bound = self.bind(table.schema, lambda: table)
        scored = bound(table)
        if isinstance(rows, pa.RecordBatch):
            columns = [column.combine_chunks() for column in scored.columns]
            return pa.RecordBatch.from_arrays(columns, schema=scored.schema)
        return scored

    def __getstate__(self) -> dict[str, Any]:
        """A copy may land on another machine, where the model's files lie elsewhere."""
        return {"options": self.options, "_bound": None}

    def __repr__(self) -> str:
        return f"Scorer({self.options.model!r})"
