"""The planner's count of a block's rows, against both of the parsers that may read it later."""

import random
from dataclasses import replace

import pyarrow as pa
import pyarrow.csv
import pytest

from corert.storage.sources.csv_records import NO_DELIMITER, Grammar
from tests.storage.sources.reading import read_text

GRAMMARS = [
    Grammar(","),
    Grammar(",", backslash=True),
    Grammar(" "),
    Grammar("\t"),
    Grammar("\t", quoted=False),
    Grammar(NO_DELIMITER),
]


def odd_texts(grammar, count):
    generator = random.Random(0)
    pieces = ["a", "é", " ", "\t", "\\", "\0", "\ufeff", '"', '""', '"a"', '"\n"', '"\r""\n"']
    pieces += ["\r", "\r\n", *["\n", grammar.delimiter] * 4]
    for _ in range(count):
        yield "".join(generator.choices(pieces, k=generator.randint(1, 9))).encode()


def arrow_rows(grammar, text, width):
    """Those of this width, and how many others there are."""
    names, others = list(map(str, range(width))), []
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(use_threads=False, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=grammar.delimiter,
            quote_char=grammar.quoted and '"',
            newlines_in_values=True,
            invalid_row_handler=lambda row: others.append(row) or "skip",
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    return [list(row.values()) for row in table.to_pylist()], len(others)


@pytest.mark.parametrize("grammar", GRAMMARS, ids=repr)
def test_a_plain_block_has_the_same_rows_for_both_parsers(grammar):
    plain = 0
    for text in odd_texts(grammar, 3000):
        if count := grammar.count_plain(text):
            records = [record for record in grammar.records(text) if not record.blank]
            assert len(records) == count, text
            assert not any(record.problem for record in records), text
            width = len(records[0].fields)
            fitting = [record.fields for record in records if len(record.fields) == width]
            assert arrow_rows(grammar, text, width) == (fitting, count - len(fitting)), text
            plain += 1
        elif count == 0:
            assert all(record.blank for record in grammar.records(text)), text
    assert plain > 300


@pytest.mark.parametrize("grammar", [*GRAMMARS, replace(GRAMMARS[0], padded=True)], ids=repr)
def test_a_block_is_cut_only_where_a_record_ends(grammar):
    for text in odd_texts(grammar, 2000):
        ends = [0, *(record.end for record in grammar.records(text + b'\n"\n'))]
        assert grammar.whole(text + b"\n") in ends, text


def test_doubled_quotes_among_backslashed_ones_lose_no_row(tmp_path):
    filler = f"1,{'x' * 200}\n" * 6000
    content = 'id,text\n0,"say \\"hi\\", ok"\n' + filler + '2,"a""\nb"\nshort\n3,last\n'
    rows, _ = read_text(tmp_path / "a.csv", content)
    assert rows[-1] == {"id": "3", "text": "last"}


def test_a_byte_order_mark_at_the_start_of_a_block_is_text(tmp_path):
    rows, _ = read_text(tmp_path / "a.csv", "text\n\ufeff\nb\n")
    assert rows == [{"text": "\ufeff"}, {"text": "b"}]
