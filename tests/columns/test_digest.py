"""A changed function is noticed, and only a changed one."""

import functools
import importlib
import json
import linecache
import os
import subprocess
import sys

import pytest

from corert import RefusedError, Scorer
from corert.columns.digest.first_format import first_format_digest
from corert.columns.functions import find_function, function_digest
from tests.job.kit import Job, table_of

RULES = '''
import dataclasses, enum, functools, logging, re, threading
from pathlib import Path
from typing import NamedTuple
import numpy as np
from . import tables
from .tables import OFFSET

HERE = Path(__file__).parent
MODEL = str(HERE / "v1.bin")
LOG, LOCK = logging.getLogger(__name__), threading.Lock()
STOP = {"the", "a", "an", "of"}
WEIGHTS = np.array([1.5, 2.5])
squeeze = re.compile(" +").sub
first, second = (lambda x: x + 10), (lambda x: x + 20)

class Mode(enum.Enum):
    FAST = "quick"

class Pair(NamedTuple):
    left: int = 31

@dataclasses.dataclass(frozen=True)
class Scale:
    factor: int = 41
    extra: list = dataclasses.field(default_factory=lambda: [51])

    @property
    def doubled(self):
        return self.factor * 61

    def __call__(self, x):
        return x * self.doubled + 71

def times(by):
    def decorate(function):
        return lambda x: function(x) * by
    return decorate

@times(81)
@functools.lru_cache
def helper(x, power=91):
    return helper(x - 1) ** power if x else 101

def unused():
    return 111

def tag(rows: object):
    """Says what it does."""
    from .late import late
    with LOCK:
        LOG.debug(f"{len(rows):>{OFFSET}} rows for {MODEL!r}")
    total = [helper(x) + tables.size(x) for x in rows if x not in STOP]
    return total, WEIGHTS, squeeze, first, Mode.FAST, Pair(), Scale()(1), late()
'''
FILES = {
    "__init__.py": "from .rules import tag\n",
    "rules.py": RULES,
    "tables.py": "OFFSET = 121\nUNUSED = 131\nSIZES = {}\nSIZES['a'] = 141\nsize = SIZES.get\n",
    "late.py": "def late():\n    return 151\n",
}
CHANGES = [(str(number), "7") for number in (31, 41, 51, 61, 71, 81, 91, 101, 121, 141, 151)]
CHANGES += [("v1.bin", "v2.bin"), ('"of"', '"to"'), ("2.5", "2.6"), ('" +"', '"_+"')]
CHANGES += [("x + 10", "x - 10"), ("quick", "slow"), ("not in STOP", "in STOP")]
SAME = [("111", "7"), ("131", "7"), ("Says what", "Tells what"), ("def tag", "# Note\n\ndef tag")]
SAME += [("rows: object", "rows"), ("total = [", "total = [\n")]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts the package in a new folder, with an edit, and gives its function."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] == "shop"]:
            del sys.modules[name]

    def install(place, edit=("", "")):
        folder = tmp_path / str(len(list(tmp_path.iterdir()))) / place
        (folder / "shop").mkdir(parents=True)
        assert any(edit[0] in text for text in FILES.values())
        for name, text in FILES.items():
            (folder / "shop" / name).write_text(text.replace(*edit))
        forget()
        monkeypatch.setattr(sys, "path", [str(folder), *sys.path])
        return importlib.import_module("shop").tag

    yield install
    forget()


def calling(function):
    return lambda rows: function(rows)


@pytest.mark.parametrize(
    ("place", "wrap"),
    [("mine", functools.partial), ("site-packages", functools.partial), ("site-packages", calling)],
    ids=["own", "installed", "called"],
)
def test_each_change_is_noticed_and_nothing_else(install, place, wrap):
    def digest(edit):
        return function_digest(wrap(install(place, edit)))

    before = digest(("", ""))
    assert [edit for edit in CHANGES if digest(edit) == before] == []
    assert [edit for edit in SAME if digest(edit) != before] == []


def test_a_renamed_local_and_the_lambda_beside_it_are_no_change(install):
    edits = [("", ""), ("total", "sums"), ("x + 20", "x + 21")]
    assert len({function_digest(install("mine", edit)) for edit in edits}) == 1


def test_another_process_with_other_bytecode_gives_the_same_digest(install):
    """CORERT_TEST_PYTHON may name another version of Python, which needs NumPy."""
    function = install("mine")
    python = os.environ.get("CORERT_TEST_PYTHON", sys.executable)
    script = "import shop, corert.columns.functions as f; print(f.function_digest(shop.tag))"
    path = os.pathsep.join([sys.path[0], str(os.getcwd())])  # noqa: PTH109
    environment = os.environ | {"PYTHONPATH": path, "PYTHONHASHSEED": "1"}
    said = subprocess.check_output([python, "-OO", "-c", script], env=environment, text=True)
    assert said.strip() == function_digest(function)


def test_the_code_that_runs_counts_and_not_a_file_that_was_edited_since(install, tmp_path):
    loaded = install("mine")
    file = next(tmp_path.glob("*/mine/shop/rules.py"))
    file.write_text(RULES.replace("not in STOP", "in STOP"))
    assert function_digest(loaded) != function_digest(install("mine", ("not in STOP", "in STOP")))


def test_code_from_a_notebook_or_with_no_source(monkeypatch):
    def run(statements, name):
        names = {"__name__": "__main__"}
        for line, statement in enumerate(statements):
            exec(compile("\n" * line + statement, name, "exec"), names)
        return function_digest(names["f"])

    cell = ["import math", "def f(x): return math.sqrt(x) + 1"]
    for name, lines in ("cell-1", cell), ("cell-2", ["# Moved", *cell]):
        monkeypatch.setitem(linecache.cache, name, (0, None, [f"{one}\n" for one in lines], name))
    in_a_file = {"__source__": "\n".join(cell), "__file__": "f.py"}
    exec(compile(in_a_file["__source__"], "f.py", "exec"), in_a_file)
    assert run(cell, "cell-1") == run(["", *cell], "cell-2") == function_digest(in_a_file["f"])
    assert run(cell, "<a>") == run(cell, "<b>") != run([cell[0], cell[1] + "0"], "<a>")


def test_data_may_nest_deeply_and_hold_itself():
    def digest(leaf):
        chain = inner = [leaf]
        for _ in range(5000):
            chain = [chain]
        inner.append(chain)
        return function_digest(lambda rows: chain)

    assert digest(1) == digest(1) != digest(2)


CACHING = """
import collections
SEEN, WORDS, SETTINGS = {}, collections.defaultdict(list), {"limit": 1}
CALLS, MODEL = 0, None

class Memo:
    def note(self, key):
        self.last = key
MEMO = Memo()

def put(cache, key):
    cache[key] = SETTINGS["limit"]

def before(rows, earlier=[]):
    global CALLS, MODEL
    CALLS, MODEL = CALLS + 1, MODEL or Memo()
    for id in rows["id"].to_pylist():
        put(SEEN, id), WORDS[id], MEMO.note(id), earlier.append(id)
    return rows

def after(results):
    return results if CALLS and SEEN else None
"""


def test_a_function_that_fills_caches_is_unchanged_until_it_is_changed(tmp_path):
    job = Job(tmp_path)
    (tmp_path / "caching.py").write_text(CACHING)
    job.options |= {"preprocess": f"{tmp_path}/caching.py:before"}
    job.options |= {"postprocess": f"{tmp_path}/caching.py:after"}
    job.write("b.parquet", range(100, 200))
    job.score(dry_run=True)
    job.score()
    job.write("a.parquet", range(100))
    assert job.score().scored == 100
    job.write("c.parquet", range(200, 210))
    assert json.loads(job.run().stdout)["scored"] == 10
    find_function(job.options["preprocess"], "").resolve().__globals__["SETTINGS"]["limit"] = 2
    with pytest.raises(RefusedError, match="preprocess"):
        job.score()
    job.check(range(210))


def test_a_cache_may_be_handed_to_a_new_callable_for_each_run(tmp_path):
    def note(cache, rows):
        cache.update(rows["id"].to_pylist())
        return rows

    job, cache = Job(tmp_path), set()
    for day in range(3):
        job.write(f"{day}.parquet", range(10 * day, 10 * day + 10))
        assert job.score(preprocess=functools.partial(note, cache)).scored == 10


def test_a_digest_of_the_first_format_stands_until_the_function_changes():
    def scaling(factor):
        return lambda rows: rows * factor

    stored = first_format_digest(scaling(2))
    assert function_digest(scaling(2), stored) == stored
    assert function_digest(scaling(3), stored) == function_digest(scaling(3))


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="that format hashes bytecode")
def test_the_first_format_gives_what_outputs_hold_even_after_the_trial_rows(tmp_path):
    (tmp_path / "memo.py").write_text(MEMO)
    job = Job(tmp_path)
    rows = table_of(range(5, 9))
    scorer = Scorer(job.model, column="f*", preprocess=f"{tmp_path}/memo.py:note")
    stored = {"preprocess": "9a8b253fe22ef71f289a37b4ff6ec818"}  # From corert 0.1.0.
    assert scorer.bind(rows.schema, lambda: rows, stored).fingerprint.items() >= stored.items()


MEMO = """SEEN = {}
def note(rows):
    SEEN.setdefault("first", rows["id"][0].as_py())
    return rows
"""
