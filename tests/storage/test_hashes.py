from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from corert.storage.hashes import hash_rows

COLUMNS = [
    pa.array(["a", "", None, "ab", "é"]),
    pa.array(["a", "", None, "ab", "b"], pa.large_string()),
    pa.array(["a", "", None, "a" * 30, "b"], pa.string_view()),
    pa.array(["a", "", None, "ab", "b"]).dictionary_encode(),
    pa.array([0.0, -0.0, None, float("nan"), 1.0], pa.float32()),
    pa.array([True, False, None]),
    pa.array([date(2020, 1, 1), None, date(1970, 1, 1)]),
    pa.array([Decimal("1.5"), None, Decimal(0)]),
    pa.array([[1, 2], [], None, [None], [0], [1], [2, 1]]),
    pa.array([[1, 2], None, [0, 0], [2, 1]], pa.list_(pa.int8(), 2)),
    pa.array([[["a"], ["b"]], [["a", "b"]], [["ab"]], [[]], []]),
    pa.array([{"bytes": b"x", "path": None}, {"bytes": None, "path": "x"}, None, {}]),
    pa.array([[("a", 1)], [("a", 2)], [], None], pa.map_(pa.string(), pa.int8())),
]


def hashes(**columns):
    return [bytes(row) for row in hash_rows(pa.table(columns))]


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: str(column.type))
def test_different_rows_differ_however_they_are_sliced(column):
    whole = hashes(x=column)
    assert len(set(whole)) == len(column)
    assert [hashes(x=column[row : row + 1])[0] for row in range(len(column))] == whole
    assert hashes(x=pa.chunked_array([column[1:], column[:0], column[:1]])) == whole[1:] + whole[:1]


def test_text_cannot_slide_from_one_column_to_the_next():
    assert len(set(hashes(a=["ab", "a", "c"], b=["c", "bc", "ab"]))) == 3


def test_the_method_is_the_one_that_stored_outputs_used():
    import struct

    from xxhash import xxh3_128_digest

    expected = xxh3_128_digest(b"\1" + xxh3_128_digest(b"text") + b"\1" + struct.pack("<d", 2.5))
    assert hashes(a=["text"], b=[2.5]) == [expected]
