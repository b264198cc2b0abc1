"""Scorer: an Arrow table in, the kept columns and the results out."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from corert.columns.bound import BoundScorer
from corert.columns.options import ScoringOptions
from corert.errors import RefusedError

if TYPE_CHECKING:
    from corert.columns.lowered import Lowered
    from corert.precision.choice import Choice


class Scorer:
    """Scores tables with one model. The keyword arguments are the fields of ScoringOptions.

    It is picklable, and threads may share it: the model is opened where it is first used.
    With a tolerance, `sample` is a table of inputs on which the mix is chosen now, for all copies.
    """

    def __init__(self, model: Any, *, sample: Any = None, **options: Any) -> None:
        known = [field.name for field in fields(ScoringOptions)]
        for name in options.keys() - known:
            advice = "".join(
                f" Did you mean {near!r}?" for near in get_close_matches(name, known, 1)
            )
            raise RefusedError(f"Scorer has no option {name!r}.{advice}")
        self.options = ScoringOptions(model=model, **options)
        self._bound: BoundScorer | None = None
        self._lowered: Lowered | None = None
        self._choice: Choice | None = None
        if sample is not None and self.options.may_lower:
            from corert.columns.lowered import choose_for_sample

            table = _as_table(sample)
            self._choice = choose_for_sample(self._bound_to(table), table)

    @property
    def precision(self) -> "Choice | None":
        """What has been chosen for the tolerance or the precision so far, and why."""
        return self._lowered.choice if self._lowered else self._choice

    @classmethod
    def from_options(cls, options: ScoringOptions) -> "Scorer":
        return cls(**vars(options.scoring_options()))

    def bind(
        self,
        schema: pa.Schema,
        sample: Callable[[], pa.Table] | None = None,
        stored: Mapping[str, Any] | None = None,
    ) -> BoundScorer:
        """Check the model and every setting against the input's schema, and compile the model.

        `sample` gives the input's first rows. It is called only where a preprocess or postprocess
        function is set, to learn the types of the columns that it makes. `stored` is the
        fingerprint of an output that is to go on with the defaults that it began with.
        """
        return BoundScorer(self.options, schema, sample, stored)

    def __call__(self, rows: Any) -> Any:
        """A record batch gives a record batch. Any other table gives a pyarrow Table."""
        table = _as_table(rows)
        bound = self._bound_to(table)
        results = self._lowering(bound)(table) if self.options.may_lower else bound.results(table)
        scored = bound.with_kept_columns(table, results)
        if isinstance(rows, pa.RecordBatch):
            columns = [column.combine_chunks() for column in scored.columns]
            return pa.RecordBatch.from_arrays(columns, schema=scored.schema)
        return scored

    def _bound_to(self, table: pa.Table) -> BoundScorer:
        bound = self._bound
        if bound is None or not bound.input_schema.equals(table.schema):
            bound = self._bound = self.bind(table.schema, lambda: table)
        return bound

    def _lowering(self, bound: BoundScorer) -> "Lowered":
        from corert.columns.lowered import Lowered

        lowered = self._lowered
        if lowered is None or lowered.bound is not bound:
            lowered = self._lowered = Lowered(bound, self.precision)
        return lowered

    def __getstate__(self) -> dict[str, Any]:
        """A copy may land on another machine, where the model's files lie elsewhere."""
        return {
            "options": self.options,
            "_choice": self.precision,
            "_bound": None,
            "_lowered": None,
        }

    def __repr__(self) -> str:
        return f"Scorer({self.options.model!r})"


def _as_table(rows: Any) -> pa.Table:
    try:
        return rows if isinstance(rows, pa.Table) else pa.table(rows)
    except (TypeError, ValueError) as error:
        raise RefusedError(
            f"Scorer takes an Arrow table, a data frame or a dict of columns, and this "
            f"{type(rows).__name__} does not convert. In Ray Data, set batch_format='pyarrow'."
        ) from error
