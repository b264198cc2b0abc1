import json

import pytest

from corert.errors import RefusedError
from corert.storage.sources import text_blocks
from tests.storage.sources.reading import read_text


@pytest.fixture(params=[16, 1 << 20], ids=["small blocks", "one block"])
def path(tmp_path, monkeypatch, request):
    """Values must not depend on which lines happen to be parsed together."""
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", request.param)
    return tmp_path / "a.jsonl"


def column(path, *values):
    rows, errors = read_text(path, "".join(json.dumps({"a": value}) + "\n" for value in values))
    return [row["a"] for row in rows], [row for row, error in enumerate(errors) if error]


def test_a_late_key_a_long_line_and_a_last_line_cut_off(tmp_path):
    rows = [{"id": i, "text": "t"} for i in range(1000)]
    rows[899]["late"], rows[10]["text"] = True, "x" * 5_000_000
    found, errors = read_text(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows))[:-5])
    assert found[:999] == [{"late": None} | row for row in rows[:999]]
    assert not any(errors[:999])
    assert "line 1000 is not valid JSON" in errors[999]


@pytest.mark.parametrize(
    "values",
    [
        ["2026-01-31", "2026-01-31T10:00:00Z"],
        [{"when": ["2026-01-31"]}, None],
        [2**53 + 1, None],
        [None, 1, 2.5],
        [[], [1], None, [2.5, None]],
        [None, [None], [{"b": "é😀"}]],
        [[[None]], None, [[None, None], []]],
    ],
    ids=str,
)
def test_values_come_back_as_written(path, values):
    assert column(path, *values) == (values, [])


def test_mixed_values(path):
    assert column(path, 1, "b", True, 2**70) == (["1", "b", "true", str(2**70)], [])
    assert column(path, {}, {}) == (["{}", "{}"], [])
    assert column(path, [1.5], "oops", [2.5], ["x"]) == ([[1.5], None, [2.5], None], [1, 3])
    assert column(path, 0.5, 2**53 + 1) == ([0.5, None], [1])


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b"null", "not a JSON object"),
        (b"[1]", "not a JSON object"),
        (b'{"a": "caf\xe9"}', "--encoding"),
        (b'{"a": "\\ud83d"}', "surrogate"),
        (b'{"a": "\\udc00"}', "surrogate"),
        (b'{"a": "x"}{"a": "y"}', "not valid JSON"),
        (b'{"a": "x"} null', "not valid JSON"),
        (b'{"b": ' + b"[" * 100 + b"]" * 100 + b"}", "nested more than"),
        (b'{"b": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "nested more than"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_line_costs_one_row(path, line, problem):
    rows, errors = read_text(path, b'\xef\xbb\xbf{"a": "x"}\r\n\r\n' + line + b'\r\n{"a": "y"}')
    assert rows == [{"a": "x"}, {"a": None}, {"a": "y"}]
    assert (errors[0], errors[2]) == (None, None)
    assert errors[1].startswith("a.jsonl: line 3 ")
    assert problem in errors[1]


@pytest.mark.parametrize("content", ['[{"a": 1}, {"a": 2}]', '{\n  "a": 1\n}\n', "id,text\n1,a\n"])
def test_what_is_not_json_lines_is_refused(path, content):
    with pytest.raises(RefusedError, match=r"a\.jsonl .*object"):
        read_text(path, content)


def test_data_used_as_keys_is_refused(path):
    with pytest.raises(RefusedError, match="thousands of different keys"):
        column(path, *({f"user{i}": 1} for i in range(10_001)))
