"""Numbers in text, as a model's features and in the CSV columns that --type makes numbers."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import corert
from tests.columns import tiny
from tests.columns.test_numbers import fed

# A cell, and what it is by default, with --decimal point and with --decimal comma.
CELLS = [
    ("7", 7, 7, 7),
    ("1.5", 1.5, 1.5, None),
    (" -1,5 ", None, None, -1.5),
    ("1,5e2", None, None, 150),
    ("1.234", 1.234, 1.234, 1234),
    ("1,234", None, 1234, 1.234),
    ("0,234", None, None, 0.234),
    ("0.234", 0.234, 0.234, None),
    ("1,234,567.5", None, 1234567.5, None),
    ("\u22121.234.567,5", None, None, -1234567.5),
    ("12,34,567", None, 1234567, None),
    ("1 234", None, 1234, 1234),
    ("1\u202f234,5", None, None, 1234.5),
    ("1'234.5", None, 1234.5, None),
    ("1\u2019234\u2019567", None, 1234567, 1234567),
    ("1234,567.5", None, None, None),
    ("1,23,4", None, None, None),
    ("1 234,567.5", None, None, None),
    ("12 34", None, None, None),
    ("31.12.2026", None, None, None),
]
MARKS = (None, "point", "comma")


@pytest.fixture
def model(tmp_path):
    return tiny.identity(tmp_path / "model", "n", "double", files={"features.json": ["x"]})


def job(folder, model, cells, **options):
    (folder / "in.csv").write_text("id;x\n" + "".join(f"0;{cell}\n" for cell in cells))
    options |= {"header": "yes", "delimiter": ";", "max_errors": "100%", "quiet": True}
    corert.score(folder / "in.csv", folder / "out", model=model, workers=1, **options)
    return pq.read_table(folder / "out")


@pytest.mark.parametrize("decimal", MARKS)
def test_a_cell_means_the_same_alone_and_among_others(model, decimal):
    expected = [row[1 + MARKS.index(decimal)] for row in CELLS]
    assert fed(model, {"x": [row[0] for row in CELLS]}, decimal=decimal)[0] == expected
    scorer = corert.Scorer(model, decimal=decimal)
    assert [scorer(pa.table({"x": [row[0]]}))["y"][0].as_py() for row in CELLS] == expected


@pytest.mark.parametrize("decimal", MARKS)
@pytest.mark.parametrize("types", [(), "x=float64"])
def test_a_job_reads_them_with_or_without_a_type(tmp_path, model, decimal, types):
    table = job(tmp_path, model, [row[0] for row in CELLS], decimal=decimal, type=types)
    assert table["y"].to_pylist() == [row[1 + MARKS.index(decimal)] for row in CELLS]


def test_the_advice_names_just_the_marks_that_read_the_cell(model):
    errors = fed(model, {"x": [row[0] for row in CELLS]})[1]
    for (cell, plain, point, comma), error in zip(CELLS, errors, strict=True):
        if plain is None:
            assert error.startswith(f"Column 'x' holds {cell!r}")
            assert ("--decimal point" in error) == (point is not None)
            assert ("--decimal comma" in error) == (comma is not None)
    assert "has a decimal point" in fed(model, {"x": ["1.5"]}, decimal="comma")[1][0]


def test_whole_numbers_take_separators_too(tmp_path):
    model = tiny.identity(tmp_path / "model", "n", "int64")
    cells = ["9.007.199.254.740.993", "2,0", "2,5"]
    assert fed(model, {"x": cells}, decimal="comma")[0] == [2**53 + 1, 2, None]
    table = job(tmp_path, model, cells[:1], decimal="comma", type="x=int64", column="x")
    assert table["x"].to_pylist() == [2**53 + 1]


def test_an_output_never_mixes_the_two_marks(tmp_path, model):
    assert job(tmp_path, model, ["1.234", "1,234.5"])["y"].to_pylist() == [1.234, None]
    again = job(tmp_path, model, ["1.234", "1,234.5"], decimal="point", retry_errors=True)
    assert again["y"].to_pylist() == [1.234, 1234.5]
    with pytest.raises(corert.RefusedError, match="decimal"):
        job(tmp_path, model, ["1.234"], decimal="comma")
