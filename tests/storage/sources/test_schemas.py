from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corert.errors import RefusedError
from corert.storage.sources import conform, unify_schemas
from tests.storage.sources.reading import read


def test_null_string_and_large_string_make_one_column(tmp_path):
    pq.write_table(pa.table({"id": [1], "note": pa.nulls(1)}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"note": ["b"], "id": [2]}), tmp_path / "b.parquet")
    large = pa.array(["c"], pa.large_string())
    pq.write_table(pa.table({"note": large, "id": [3]}), tmp_path / "c.parquet")
    pq.write_table(pa.table({"id": [4]}), tmp_path / "d.parquet")
    assert read(tmp_path)[0].to_pydict() == {"id": [1, 2, 3, 4], "note": [None, "b", "c", None]}
    with pytest.raises(RefusedError, match=r"d\.parquet has no column 'note'"):
        read(tmp_path, required=["note"])


def test_different_kinds_are_refused_by_name(tmp_path):
    pq.write_table(pa.table({"id": [7]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"id": ["007"]}), tmp_path / "b.parquet")
    with pytest.raises(RefusedError, match=r"b\.parquet: column 'id' is string"):
        read(tmp_path)


def test_fixed_types_stand():
    fixed = pa.schema({"a": pa.int32()})
    later = pa.schema({"b": pa.string(), "a": pa.int64()})
    assert unify_schemas([later], fixed) == pa.schema({"a": pa.int32(), "b": pa.string()})


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (pa.array([1, None]), pa.int8()),
        (pa.array([1.0, None]), pa.int64()),
        (pa.array([0.5, float("nan"), None]), pa.float32()),
        (pa.array(["a", None]).dictionary_encode(), pa.large_string()),
        (pa.array(["a", None]), pa.dictionary(pa.int8(), pa.string())),
        (pa.array(["a"], pa.string_view()), pa.string()),
        (pa.array([[1], None], pa.large_list(pa.int8())), pa.list_(pa.int64())),
        (pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())), pa.map_(pa.string(), pa.int64())),
        (pa.array([Decimal("1.5")]), pa.decimal128(9, 1)),
    ],
)
def test_casts_that_keep_the_values(values, kind):
    cast = conform(pa.table({"a": values}), pa.schema({"a": kind}))["a"]
    assert cast.type == kind
    assert all(a == b or a != a for a, b in zip(values.to_pylist(), cast.to_pylist(), strict=True))


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (pa.array([2**53 + 1]), pa.float64()),
        (pa.array([0.1]), pa.float32()),
        (pa.array([1.5]), pa.int64()),
        (pa.array([300]), pa.int8()),
        (pa.array([7]), pa.string()),
        (pa.array(["x"]), pa.null()),
        (pa.array([[0.1]]), pa.list_(pa.float32())),
        (pa.array([{"a": 1, "b": 2}]), pa.struct({"a": pa.int64()})),
        (pa.array([1], pa.timestamp("ns")), pa.timestamp("us")),
        (pa.array([1], pa.timestamp("s")), pa.timestamp("s", "UTC")),
    ],
)
def test_casts_that_would_lose_something(values, kind):
    with pytest.raises(RefusedError, match=r"late\.parquet: column 'a'"):
        conform(pa.table({"a": values}), pa.schema({"a": kind}), "late.parquet")
