import csv
import io
from datetime import date

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from corert.errors import RefusedError
from corert.storage.sources import open_source, text_blocks
from tests.storage.sources.reading import read, read_text

CLEAN = 'id,text,stars\n007,"café, hot",1\n008,NA,2\n009,"say ""hi""",3\n'
ROWS = list(csv.DictReader(io.StringIO(CLEAN)))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.csv"


def rewritten(**dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(csv.reader(io.StringIO(CLEAN)))
    return text.getvalue()


SAVED = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN[:-1],
    "empty rows": "\n" + CLEAN.replace("2\n", "2\n\n  \n,,\n") + ",,\n\n",
    "empty rows from Excel": CLEAN.replace("2\n", "2\n,,\n").replace("\n", "\r\n"),
    "semicolons": rewritten(delimiter=";"),
    "tabs": rewritten(delimiter="\t"),
    "bars": rewritten(delimiter="|"),
    "all quoted": rewritten(quoting=csv.QUOTE_ALL),
    "backslashes": CLEAN.replace('""hi""', r"\"hi\""),
    "separator line": "sep=;\n" + rewritten(delimiter=";"),
    "title": "Reviews, March\n\n" + rewritten(delimiter=";"),
    "spreadsheet title": "Reviews,,\n,,\n" + CLEAN,
    "export details": "Report: reviews\nExported: today\n" + CLEAN,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on rows": CLEAN.replace("\n", ",\n").replace("stars,", "stars"),
    "spaces in the header": CLEAN.replace("id,text,stars", "id ,text ,stars "),
    "spaces after separators": 'id, text, stars\n007, "café, hot", 1\n008, NA, 2\n'
    '009, "say ""hi""", 3\n',
}


@pytest.mark.parametrize("way", SAVED)
def test_the_ways_that_people_save_it(path, way):
    assert read_text(path, SAVED[way]) == (ROWS, [None] * 3)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_named_and_can_be_given(path, encoding):
    assert read_text(path, CLEAN.encode(encoding), encoding=encoding)[0] == ROWS
    try:
        message = read(path)[1][0]
    except RefusedError as error:
        message = str(error)
    assert "--encoding" in message


def test_a_short_row_is_an_error_with_its_line(path):
    rows, errors = read_text(path, '\ufeffid,text,n\n007,"a\nb",1\n008,short\n009,NA,3\n1,2,3,4\n')
    assert [row["text"] for row in rows] == ["a\nb", "short", "NA", "2"]
    assert rows[0]["id"] == "007"
    assert errors == [
        None,
        "a.csv: line 4 has 2 field(s), expected 3",
        None,
        "a.csv: line 6 has 4 field(s), expected 3",
    ]


@pytest.mark.parametrize("later", ["plain", '"quoted"'])
def test_an_open_quote_swallows_no_other_row(path, monkeypatch, later):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 64)
    lines = [f"{i},{later}" for i in range(60)]
    lines[20] = '20,"never closed'
    rows, errors = read_text(path, "id,text\n" + "\n".join(lines))
    assert [row["id"] for row in rows] == [str(i) for i in range(60)]
    assert [(i, "line 22 has a quote" in e) for i, e in enumerate(errors) if e] == [(20, True)]


def test_quotes_that_are_text(tmp_path):
    texts = ['"Hi," she said', '5" disk', '"opens', "between", 'closes"', '"whole"']
    content = "id\ttext\n" + "".join(f"{i}\t{text}\n" for i, text in enumerate(texts))
    rows, errors = read_text(tmp_path / "a.tsv", content)
    assert ([row["text"] for row in rows], any(errors)) == (texts, False)
    rows, _ = read_text(tmp_path / "a.tsv", 'id\ttext\n1\t"if x:\n\treturn ""a"""\n2\tb\n')
    assert [row["text"] for row in rows] == ['if x:\n\treturn "a"', "b"]


def test_one_column_keeps_its_commas(path):
    rows, _ = read_text(path, 'text\nfine\nwell, maybe\n""\n"a, b"\n')
    assert [row["text"] for row in rows] == ["fine", "well, maybe", "", "a, b"]


def test_headers(path):
    assert read_text(path, "1,a\n2,b\n")[0][0] == {"column0": "1", "column1": "a"}
    assert read_text(path, "1,a\n2,b\n", header="n, t")[0][0] == {"n": "1", "t": "a"}
    assert read_text(path, "x,a\ny,b\n", header="no")[0][0] == {"column0": "x", "column1": "a"}
    assert read_text(path, "0,1\n0.5,2\n1.5,3\n")[0][0] == {"0": "0.5", "1": "2"}
    assert list(read_text(path, "y,0,1\n1,0.5,2\n0,1.5,3\n")[0][0]) == ["y", "0", "1"]
    assert list(read_text(path, ",a,a\n0,x,y\n")[0][0]) == ["column0", "a", "a_2"]
    assert read_text(path, "id,text\n") == read_text(path, "") == ([], [])


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        ("text\nwell, maybe\nyes, sure\n", "--delimiter none"),
        ("It broke after a week.\nI love it.\n", "--header no"),
        ("0,1\n1,0\n1,1\n", "--header no"),
        ("0.5,1.5,oops\n1.5,2.5,3\n2.5,1,4\n", "--header no"),
        ("Details,,Values,\nid,text,a,b\n1,x,2,3\n", "--skip-rows 1"),
        ("name,text\nann,a,b\nbob,c,d\n", "--skip-rows 0"),
    ],
)
def test_what_is_ambiguous_is_refused(path, content, advice):
    with pytest.raises(RefusedError, match=advice):
        read_text(path, content)


def test_types_that_the_user_gives(path):
    content = "id;f1;day\n007; 1,5;2026-01-31\n8;NA;\n9;1.23;2026-01-31\n10;2;31/01/2026\n"
    rows, errors = read_text(path, content, type=("f*=float32", "day=date"), decimal="comma")
    assert rows[:2] == [
        {"id": "007", "f1": 1.5, "day": date(2026, 1, 31)},
        {"id": "8", "f1": None, "day": None},
    ]
    assert errors[:2] == [None, None]
    assert "'1.23' is not a float" in errors[2]
    assert "'31/01/2026'" in errors[3]
    assert "--decimal comma" in read(path, type=("f1=float64",))[1][0]
    for wrong, message in (("f1=real", "COLUMN=TYPE"), ("g*=int8", "fits no column")):
        with pytest.raises(RefusedError, match=message):
            read(path, type=(wrong,))


def test_an_endless_record_is_refused(path, monkeypatch):
    monkeypatch.setattr(text_blocks, "MOST_RECORD_BYTES", 1 << 20)
    with pytest.raises(RefusedError, match="line 3: a record of over"):
        read_text(path, 'id,text\n1,a\n2,"' + "open\n" * 1_000_000)


@settings(
    max_examples=60,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(st.lists(st.text("ab é,;\t\"'\\\n\r#", max_size=8), min_size=1, max_size=30), st.booleans())
def test_whatever_python_writes_comes_back(path, monkeypatch, texts, short_row):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 32)
    content = io.StringIO()
    rows = [[str(i), text] for i, text in enumerate(texts)]
    csv.writer(content).writerows([["id", "text"], *rows] + [["9"]] * short_row)
    found, errors = read_text(path, content.getvalue())
    assert [row["text"] for row in found] == texts + [None] * short_row
    assert sum(map(bool, errors)) == short_row


def test_the_news_sample_has_no_header(shared_data):
    with (shared_data / "news.csv").open(newline="") as file:
        expected = list(csv.reader(file))
    table, errors = read(shared_data / "news.csv")
    assert [list(row.values()) for row in table.to_pylist()] == expected
    assert not any(errors)


def test_long_texts_do_not_decide_the_separator(path):
    text = "a;b;c;d\n" * 300
    rows, _ = read_text(path, "id,text\n" + "".join(f'{i},"{text}"\n' for i in range(3)))
    assert [row["text"] for row in rows] == [text] * 3


def layout_of(path, content):
    path.write_text(content)
    source = open_source(path)
    return source.describe(source.list().files[0])


WRITERS = {
    "pyarrow": pyarrow.csv.write_csv,
    "pandas": lambda table, path: table.to_pandas().to_csv(path, index=False),
    "polars": lambda table, path: pl.from_arrow(table).write_csv(path),
}


@pytest.mark.parametrize(
    ("names", "ends"), [(["text"], b"\n"), (["text"], b"\r\n"), (["title", "text"], b"\n")]
)
@pytest.mark.parametrize("writer", WRITERS)
def test_a_row_of_nulls_is_a_row(path, monkeypatch, writer, names, ends):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 16)
    texts = [None, "tent", None, None, *["boots"] * 9, None, "stove"]
    texts += [None, None] if writer == "pyarrow" else []
    WRITERS[writer](pa.table(dict.fromkeys(names, texts)), path)
    rows, errors = read_text(path, path.read_bytes().replace(b"\n", ends))
    assert [row["text"] for row in rows] == [text or "" for text in texts]
    assert not any(errors)


def test_r_on_windows_writes_a_row_of_nulls(path):
    assert len(read_text(path, '"id","text"\r\n1,"a"\r\n,\r\n2,"b"\r\n')[0]) == 3


def test_a_first_null_is_a_row_in_a_file_with_no_header(path):
    rows, _ = read_text(path, '\n"tent"\n\n', header="text")
    assert [row["text"] for row in rows] == ["", "tent", ""]


@pytest.mark.parametrize(
    "content", ["text\na\nb\n\n\n", "text\r\r\na\r\r\nb\r\r\n", "id,text\n1,a\n2,b\n,\n,\n"]
)
def test_padding_is_no_row(path, content):
    assert [row["text"] for row in read_text(path, content)[0]] == ["a", "b"]


@pytest.mark.parametrize(
    "first",
    ["text", "Review", "review text", "reviewBody", "my_column", "Kommentar", "name,city", "a,ID"],
)
def test_usual_names_are_a_header(path, first):
    rest = ",x" * first.count(",")
    layout = layout_of(path, f"{first}\ntent{rest}\nbroke after a week{rest}\n")
    assert (layout.schema.names, layout.rows, layout.doubt) == (first.split(","), 2, None)


@pytest.mark.parametrize(
    "content",
    [
        "cats/1.jpg\ncats/b.png\n",
        "https://example.org/a\nhttps://example.org/b\n",
        "007,tent\n008,boots\n",
        "NA,1.5\n2,2.5\n3,3.5\n",
        "1,5;2,5\n3,5;4,5\n",
        "u17,tent\nu18,boots\n",
        "text 0\ntext 1\n",
        "7,tent\n",
        "7,review\n8,tent\n",
    ],
)
def test_a_first_line_like_the_others_is_a_row(path, content):
    assert layout_of(path, content).rows == content.count("\n")


@pytest.mark.parametrize(
    "content",
    [
        "tent\nboots\n",
        "Excellent\nIt broke after a week.\n",
        "cheap flights\nweather in oslo\n",
        "ann,paris\nbob,rome\n",
        "who won,question\nwe did,answer\nwhy,question\n",
        "hello\n",
    ],
)
def test_a_header_that_may_be_a_row_is_doubted(path, content):
    assert "--header no" in layout_of(path, content).doubt


@pytest.mark.parametrize("note", [r"said \"fine\", and left", r"a disk of 5\"", r"\"a\",\"b\""])
@pytest.mark.parametrize(("separator", "width"), [(",", 2), ("\t", 2), (",", 1)])
def test_a_backslashed_quote_far_beyond_the_sample(path, note, separator, width):
    lines = [["text", "n"], [r'"C:\\dir"', "0"], *[["plain words", "1"]] * 300, [f'"{note}"', "2"]]
    lines += [['"last"', "3"]]
    rows, errors = read_text(path, "".join(separator.join(one[:width]) + "\n" for one in lines))
    texts = [row["text"] for row in rows]
    assert texts == ["C:\\dir", *["plain words"] * 300, note.replace("\\", ""), "last"]
    assert not any(errors)


def test_quotes_that_are_text_far_beyond_the_sample(tmp_path):
    texts = ["x" * 999] * 1100 + ['"opens', "between", 'closes"', '"Hi," she said']
    content = "id\ttext\n" + "".join(f"{i}\t{text}\n" for i, text in enumerate(texts))
    assert [row["text"] for row in read_text(tmp_path / "a.tsv", content)[0]] == texts


def test_a_backslash_that_escapes_nothing_stays(path):
    texts = ["plain"] * 300 + ["a, C:\\dir\\", 'say "hi"']
    pd.DataFrame({"text": texts, "n": 1}).to_csv(path, index=False)
    rows, errors = read_text(path, path.read_text() + '"cut \\"\n')
    assert [row["text"] for row in rows[:-1]] == texts
    assert [bool(error) for error in errors] == [False] * 302 + [True]


def test_a_late_escape_that_leaves_a_quote_open(path, monkeypatch):
    monkeypatch.setattr(text_blocks, "MOST_RECORD_BYTES", 1 << 20)
    path.write_text("id,text\n" + "1,a\n" * 300 + '2,"5\\""\n' + f"3,{'b' * 999}\n" * 4000)
    table, errors = read(path)
    assert (len(table), table["text"][300].as_py(), any(errors)) == (4301, '5"', False)


@pytest.mark.parametrize(
    ("last", "rows"), [("Total,,6", 3), ("Total,,7", 4), ("Shell,,6", 4), ("Total,French oil,6", 4)]
)
def test_totals_are_known_by_their_label_and_their_sum(path, monkeypatch, last, rows):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 8)
    assert layout_of(path, f"name,text,stars\na,x,1\nb,y,2\nc,z,3\n{last}\n").rows == rows
    assert len(read(path)[0]) == rows


def test_a_row_of_units_is_an_error(path):
    _, errors = read_text(path, "text,mass,price\n,kg,$\ntent,2.5,90\nboots,1,60\n")
    assert [error and "line 2" in error for error in errors] == [True, None, None]


@pytest.mark.parametrize(
    "content",
    [
        "word,label\ngood,0\nbad,1\nnice,0\ntotal,1\n",
        "company,a,b\nShell,1,5\nBP,2,2\nEni,0,7\nTotal,3,3\n",
        "question,answer\nwho won,we did\n1+1,2\n2+2,4\n3+3,6\n",
        "zip,phone\nSW1A 1AA,unknown\n10001,555-1234\n10002,555-1235\n10003,555-1236\n",
    ],
)
def test_real_rows_are_neither_totals_nor_units(path, content):
    expected = list(csv.DictReader(io.StringIO(content)))
    assert read_text(path, content) == (expected, [None] * 4)


@pytest.mark.parametrize(
    "columns",
    [
        {"image.url": ["http://a/b.jpg", "http://a/c.jpg"], "label": ["cat", "dog"]},
        {"image.path": ["a/b.jpg", "c.png"]},
        {"Review.Text": ["it broke", "fine tent"]},
        {"store": ["Oslo", "Lima"], "2020-01-01": [5, 2], "2020-02-01": [3, 4]},
        {"country": ["Peru", "Chad"], "2000": [5, 2], "2005": [3, 4], "2010": [9, 1]},
        {"0": [0.5, 0.2], "1": [0.1, 0.7], "2": [0.3, 0.9], "y": ["a", "b"]},
        {"0": ["it broke", "fine tent"]},
        {"word": ["the", "word"], "tag": ["DT", "NN"]},
        {"grievance": ["It broke", "It leaks badly"]},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_the_headers_that_pandas_writes(path, columns):
    layout = layout_of(path, pd.DataFrame(columns).to_csv(index=False))
    assert (layout.schema.names, layout.rows, layout.doubt) == (list(columns), 2, None)


def test_a_sentence_beside_a_usual_name_is_no_header(path):
    with pytest.raises(RefusedError, match="--header no"):
        read_text(path, "The tent is dry but it leaks.,comment\nIt broke,bug\nLove it,praise\n")


def test_a_lone_column_with_nulls_may_end_in_one(path):
    pl.DataFrame({"text": ["tent", None, "boots", None]}).write_csv(path)
    assert read(path)[0]["text"].to_pylist() == ["tent", "", "boots", ""]


@pytest.mark.parametrize(
    ("written", "text"),
    [
        (r'"C:\\dir, D:\\"', "C:\\dir, D:\\"),
        (r"\\host\dir", r"\\host\dir"),
        (r'"a, C:\dir\"', "a, C:\\dir\\"),
        (r'"say ""\\"""', r'say "\\"'),
        ('"a, C:\\dir\\"\n2,"b, c"', "a, C:\\dir\\"),
    ],
)
def test_backslashes_in_sparks_files_with_either_escape(tmp_path, written, text):
    path = tmp_path / "part-00000-0b5c1f6e-7a52-4c1d-9d3e-5f2a8c4b6d10-c000.csv"
    rows, errors = read_text(path, f"id,text\n0,plain\n1,{written}\n")
    assert (rows[1]["text"], any(errors)) == (text, False)
