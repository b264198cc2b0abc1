import functools
import pickle
import subprocess
import sys

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from corert import RefusedError, Scorer
from corert.columns.functions import find_function, function_digest
from tests.columns import tiny

TABLE = pa.table({"price": ["$1", "$2", "free", "$4"]})
CODE = """
import pyarrow as pa
FACTOR = 2
def number(text):
    return float(text.lstrip("$")) * FACTOR
def parse(table):
    return pa.table({"x": [number(text) for text in table["price"].to_pylist()]})
def triple(x, by=3):
    return x * by
"""


@pytest.fixture
def model(tmp_path):
    return tiny.identity(tmp_path / "model", "n")


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(CODE)
    return tmp_path / "mine.py"


def run_elsewhere(bound, table, folder):
    """In a new process, as on a worker that has none of the user's files."""
    script = (
        "import pickle, sys; f, t = pickle.load(sys.stdin.buffer); print(f(t)['y'].to_pylist())"
    )
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, input=pickle.dumps((bound, table)), cwd=folder).decode()


def test_a_row_that_a_function_fails_on_costs_one_row(model, module):
    def invert(results):
        return {"inverse": [1 / (y - 4) for y in results["y"].to_pylist()]}

    scored = Scorer(model, preprocess="mine:parse", postprocess=invert)(TABLE)
    assert scored.column_names == ["price", "inverse", "error"]
    assert scored["price"] == TABLE["price"]
    assert scored["inverse"].to_pylist() == [-0.5, None, None, 0.25]
    errors = scored["error"].to_pylist()
    assert errors[1].startswith("postprocess failed: ZeroDivisionError")
    assert errors[2].startswith("preprocess failed: ValueError")


def test_preprocess_may_return_polars_text(model):
    def parse(table):
        return pl.DataFrame(table).with_columns(x=pl.col("price").str.slice(1).cast(pl.Float32))

    assert Scorer(model, preprocess=parse)(TABLE)["y"].to_pylist() == [1, 2, None, 4]


def test_postprocess_adds_columns(model):
    def flag(results):
        return results.append_column("high", pc.greater(results["y"], 1))

    scored = Scorer(model, postprocess=flag, output_prefix="p_")(pa.table({"x": [1, None, 2]}))
    assert scored["p_high"].to_pylist() == [False, None, True]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda table: table[:1], "returned 1 rows for 4"),
        (lambda table: None, "must return an Arrow table"),
        (lambda table: table["cost"], "fails on the input's first rows: KeyError"),
        ("mine:absent", "cannot be loaded"),
        ("parse", "module:function"),
    ],
)
def test_a_bad_function_is_refused(model, module, function, message):
    with pytest.raises(RefusedError, match=message):
        Scorer(model, preprocess=function)(TABLE)


def test_a_file_travels_with_the_bound_scorer(model, module):
    bound = Scorer(model, preprocess=f"{module}:parse").bind(TABLE.schema, lambda: TABLE)
    module.unlink()
    assert run_elsewhere(bound, TABLE, model).strip() == "[2.0, 4.0, None, 8.0]"


def test_custom_ops_are_registered_in_each_process_and_fingerprinted(tmp_path, module):
    model = tiny.save(tmp_path / "m", "g (float[n] x) => (float[n] y) { y = acme.Triple(x) }")
    table = pa.table({"x": [1.0, 2.0]})
    scorer = Scorer(model, custom_ops={"acme.Triple": "mine:triple"})
    bound = scorer.bind(table.schema)
    assert run_elsewhere(bound, table, model).strip() == "[3.0, 6.0]"
    module.write_text(CODE.replace("by=3", "by=4"))
    assert scorer.bind(table.schema).fingerprint["custom_ops"] != bound.fingerprint["custom_ops"]


def test_the_digest_follows_what_the_function_uses(module):
    def digest(code):
        module.write_text(code)
        return function_digest(find_function("mine:parse", "--preprocess"))

    assert digest(CODE) == digest("# A comment.\n" + CODE.replace("by=3", "by=4"))
    edits = [("", ""), ("FACTOR = 2", "FACTOR = 3"), ("lstrip", "strip"), ('"x"', '"z"')]
    assert len({digest(CODE.replace(*edit)) for edit in edits}) == len(edits)


def test_the_digest_covers_captured_values():
    def scaling(factor):
        return lambda table: pc.multiply(table, factor)

    class Scale:
        def __init__(self, factor):
            self.factor = factor

        def __call__(self, table):
            return pc.multiply(table, self.factor)

    for make in (scaling, Scale, lambda factor: functools.partial(pc.multiply, factor)):
        assert function_digest(make(2)) == function_digest(make(2)) != function_digest(make(3))
