"""Whether the first record of a CSV file names its columns, or is a row."""

import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from corert.errors import RefusedError
from corert.storage.sources.csv_records import Record

_MISSING = {"", "na", "n/a", "#n/a", "null", "none", "nan", "\\n", "?", "-"}
_SHAPES = {
    "date": re.compile(r"\d{4}-\d\d(-\d\d)?([\sT][\d.,:\sZ+-]+)?|\d+/\d+/\d+(\s[\d.:]+)?"),
    "number": re.compile(r"[-+]?[$€£]?(\.?\d[\d.,:/\sTZ+-]*(e[-+]?\d+)?|inf(inity)?)%?", re.I),
    "truth": re.compile(r"true|false", re.I),
    "address": re.compile(r"\w+://\S+|\S+\.[A-Za-z]\w{1,3}"),
    "digest": re.compile(r"[0-9a-f-]{16,}", re.I),
}
_USUAL_NAMES = re.compile(
    r"""(?:
    abstract|address|answer|article|author|body|brand|caption|category|categories|chunk|city|claim
    |class|code|col|column|comment|content|context|country|customer|data|date|desc|description|doc
    |document|email|feature|feedback|field|file|filename|filepath|full|headline|href|hypothesis|id
    |image|img|index|input|instruction|item|key|keyword|label|lang|language|line|link|location
    |message|msg|name|note|output|paragraph|passage|path|photo|phrase|picture|post|premise|product
    |prompt|queries|query|question|rating|raw|remark|reply|response|review|sample|score|sentence
    |sentiment|sequence|sms|snippet|source|statement|status|story|string|subject|summary|tag|target
    |term|text|ticket|time|title|topic|transcript|tweet|txt|type|uri|url|user|utterance|value|word|x
    |bio|complaint|definition|essay|excerpt|lyric|mail|narrative|opinion|overview|plot|quote|request
    |smile|synopsis|testimonial|transcription|translation|verbatim
    |avis|beschreibung|bewertung|comentario|commentaire|frase|inhalt|kommentar|satz|tekst|testo
    |texte|texto|titel|titre|текст|文本|内容|评论|テキスト|本文
    )s?""",
    re.VERBOSE,
)
_DOTTED_WORDS = re.compile(r"\w+(\.\w+)+")
_UNIT = re.compile(
    r"[(\[].*[)\]]|\S{1,3}|\S*[/%°²³$€£]\S*|(year|month|week|day|hour|minute|second|unit)s?", re.I
)


class Verdict(NamedTuple):
    is_header: bool
    doubt: str | None = None
    """For a header that might as well be a row."""


def judge_first_record(file: str, table: list[Record]) -> Verdict:
    """It refuses a first record that is neither plainly a header nor plainly a row."""
    names = [field.strip() for field in table[0].fields]
    rows = [[field.strip() for field in record.fields] for record in table[1:]]
    rows = [row for row in rows if len(row) >= len(names) and row != names]
    columns = [[row[index] for row in rows] for index in range(len(names))]
    # pandas numbers the columns that have no names, and leaves its index unnamed.
    named = [name for name in names if name]
    if named == [str(number) for number in range(max(2, len(named)))]:
        if (
            len(names) <= 3
            and all(names)
            and rows
            and all("".join(row).isdecimal() for row in rows)
        ):
            raise RefusedError(_doubt(file, names))
        return Verdict(True)
    if names == ["0"] and rows and _usual_shape(columns[0]) != "number":
        return Verdict(True)
    pairs = [(name, cells) for name, cells in zip(names, columns, strict=True) if _is_filled(name)]
    # Each cell is like those below it, or stands over numbers, dates or paths and is none.
    shapes = [(_own_shape(name, cells), _usual_shape(cells)) for name, cells in pairs]
    alike = sum(own == usual is not None if rows else own in _SHAPES for own, usual in shapes)
    unlike = sum(usual in _SHAPES and own != usual for own, usual in shapes)
    repeated = any(name in cells for name, cells in pairs if not _shape(name))
    usual_names = [_is_usual_name(name, cells) for name, cells in pairs]
    has_sentence = any(map(_is_sentence, names))
    is_named = any(usual_names) and (all(usual_names) or not (repeated or has_sentence))
    is_numbered = names[:3] == ["0", "1", "2"] and not "".join(columns[0]).isdecimal()
    has_index = not names[0] and all(names[1:]) and all(columns[0])
    if unlike > alike or (_counts_up(names) and (is_named or unlike or is_numbered)):
        return Verdict(True)
    if (is_named or has_index) and (unlike or not alike):
        return Verdict(True)
    if alike and not unlike:
        return Verdict(False)
    doubt = _doubt(file, names)
    if len(names) == 1 and any(_is_usual_name(cell, []) for cell in columns[0][:3]):
        doubt += " If it is a title, give --skip-rows."
    if alike or has_sentence:
        raise RefusedError(doubt)
    is_plain = any(_is_word_over_sentences(name, cells) for name, cells in pairs)
    return Verdict(True, None if is_plain else doubt)


def _doubt(file: str, names: list[str]) -> str:
    return (
        f"The first line of {file} may be a row and not a header: {','.join(names)[:60]!r}. "
        "Give --header no if it is a row, or --header yes."
    )


def is_row_of_units(table: list[Record]) -> bool:
    """Whether the first record has units over columns of numbers, and nothing else."""
    first, *rows = ([field.strip() for field in record.fields] for record in table)
    rows = [row for row in rows if len(row) == len(first)]
    filled = [index for index, cell in enumerate(first) if _is_filled(cell)]
    return (
        len(first) > 1
        and len(rows) > 1
        and bool(filled)
        and all(_UNIT.fullmatch(first[i]) and _shape(first[i]) not in _SHAPES for i in filled)
        and all(_usual_shape([row[index] for row in rows]) == "number" for index in filled)
    )


def _is_filled(cell: str) -> bool:
    return cell.lower() not in _MISSING


def _shape(cell: str) -> str | None:
    """What the values of one column have in common, where they are not free text."""
    if len(cell) > 300:
        return None
    for name, pattern in _SHAPES.items():
        if pattern.fullmatch(cell):
            return name
    numbered, count = re.subn(r"\d+", "#", cell)
    return numbered if count else None


def _own_shape(name: str, cells: list[str]) -> str | None:
    """Of a cell in the first record. `image.url` is no file's name, unless the cells end so."""
    if _DOTTED_WORDS.fullmatch(name) and _USUAL_NAMES.fullmatch(ending := _ending(name)):
        return _shape(name) if ending in map(_ending, cells) else None
    return _shape(name)


def _ending(cell: str) -> str:
    return cell.rpartition(".")[2].lower()


def _usual_shape(cells: list[str]) -> str | None:
    shapes = Counter(map(_shape, filter(_is_filled, cells[:20])))
    return next((shape for shape, count in shapes.items() if 2 * count > shapes.total()), None)


def _is_usual_name(name: str, cells: list[str]) -> bool:
    shape = _own_shape(name, cells)
    if shape in _SHAPES or (shape and shape == _usual_shape(cells)):
        return False
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    known = [bool(_USUAL_NAMES.fullmatch(word)) for word in words]
    if re.fullmatch(r"\w+", name):
        return any(known) or ("_" in name and not any("_" in cell for cell in cells))
    return bool(known) and all(known) and not name.endswith((".", "!", "?"))


def _counts_up(names: list[str]) -> bool:
    """Whether the numbers among them rise in even steps, as years and wavelengths do."""
    numbers = [float(name) for name in names if re.fullmatch(r"[0-9]{1,8}(\.[0-9]+)?", name)]
    steps = {round(b - a, 6) for a, b in pairwise(numbers)}
    if len(numbers) == 2:
        return steps == {1} and numbers[0].is_integer()
    return len(steps) == 1 and min(steps) > 0


def _is_word_over_sentences(name: str, cells: list[str]) -> bool:
    """One word in lower case, over texts of several words that mostly start with a capital."""
    texts = list(filter(_is_filled, cells))
    return (
        name.isidentifier()
        and name.islower()
        and all(" " in text for text in texts)
        and 2 * sum(text[0].isupper() for text in texts) > max(2, len(texts))
    )


def _is_sentence(name: str) -> bool:
    return len(name.split()) > 5 or (" " in name and name.endswith((".", "!")))
