import os
import pickle

import pytest

from corert.errors import NotYetError, RefusedError
from corert.storage.sources import open_source
from corert.storage.sources.options import ReadOptions


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"x")
    return root


def names(input, exclude=None, **options):
    return [file.name for file in open_source(input, ReadOptions(**options)).list(exclude).files]


def test_order_is_natural_and_markers_are_skipped(tmp_path):
    data = ["part-2.parquet", "part-10.parquet", "part-11.PARQUET"]
    markers = ["_SUCCESS", ".part-2.parquet.crc", "_temporary/0/a.parquet", "_metadata"]
    listing = open_source(touch(tmp_path, *data, *markers)).list()
    assert [file.name for file in listing.files] == data
    assert listing.notes == []


def test_files_that_are_passed_over_are_named(tmp_path):
    touch(tmp_path, "a.jpg", "_DSC0001.JPG", "labels.csv", "notes.txt", "__MACOSX/._a.jpg")
    listing = open_source(tmp_path).list()
    assert [file.name for file in listing.files] == ["_DSC0001.JPG", "a.jpg"]
    assert "labels.csv, notes.txt" in listing.notes[0]


def test_every_kind_of_picture_that_can_be_decoded_is_read(tmp_path):
    pictures = [f"a.{ending}" for ending in ("avif", "bmp", "gif", "jpeg", "png", "tiff", "webp")]
    assert names(touch(tmp_path, *pictures)) == pictures


def test_two_table_formats_need_a_choice(tmp_path):
    touch(tmp_path, "a.csv", "a.parquet", "about.json")
    with pytest.raises(RefusedError, match=r"several formats.*--format"):
        names(tmp_path)
    assert names(tmp_path, format="csv") == ["a.csv"]


def test_unknown_endings_need_a_format(tmp_path):
    touch(tmp_path, "a.txt", "b.txt")
    with pytest.raises(RefusedError, match=r"a\.txt, b\.txt.*--format"):
        names(tmp_path)
    assert names(tmp_path, format="csv") == ["a.txt", "b.txt"]


def test_hive_writes_parquet_without_an_ending(tmp_path):
    assert names(touch(tmp_path, "000000_0", "000001_0", "README")) == ["000000_0", "000001_0"]


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("*.csv", ["a.csv"]),
        ("**/*.csv", ["a.csv", "x/b.csv", "x/y/c.csv", "z/d.csv"]),
        ("*/?.csv", ["x/b.csv", "z/d.csv"]),
        ("[!az]*", ["x/b.csv", "x/y/c.csv"]),
        ("*.parquet", []),
    ],
)
def test_globs(tmp_path, glob, expected):
    root = touch(tmp_path / "data [old]", "a.csv", "x/b.csv", "x/y/c.csv", "z/d.csv")
    assert names(f"{root}/{glob}") == expected


def test_a_list_names_each_file_once(tmp_path):
    touch(tmp_path, "x/a.csv", "y/a.csv", "z/a.csv")
    assert names([tmp_path / "y", tmp_path / "x/a.csv", tmp_path / "x"]) == ["x/a.csv", "y/a.csv"]


@pytest.mark.parametrize("name", ["nothing", "nothing/*.csv", "a.csv/*"])
def test_a_missing_path_is_refused(tmp_path, name):
    with pytest.raises(NotYetError, match="does not exist"):
        open_source(f"{touch(tmp_path, 'a.csv')}/{name}")


def test_the_output_is_not_input(tmp_path):
    touch(tmp_path, "a.parquet", "out/part.parquet", "outer/b.parquet")
    assert names(tmp_path, exclude=str(tmp_path / "out")) == ["a.parquet", "outer/b.parquet"]


@pytest.mark.parametrize("glob", ["", "*.parquet", "**/*.parquet", "day=1"])
@pytest.mark.parametrize(
    ("kind", "mark"), [("Delta", "_delta_log/0.json"), ("Iceberg", "metadata/v1.metadata.json")]
)
def test_managed_tables_are_refused(tmp_path, kind, mark, glob):
    touch(tmp_path, "a.parquet", "day=1/b.parquet", mark)
    with pytest.raises(RefusedError, match=f"{kind}.*superseded"):
        names(f"{tmp_path}/{glob}")


@pytest.mark.parametrize(
    "mark", ["_delta_log/0.json", "metadata/00001-a.metadata.json", ".hoodie/hoodie.properties"]
)
def test_no_way_of_naming_a_tables_files_is_taken(tmp_path, mark):
    table = touch(tmp_path / "lake/t", "a.parquet", "x/y/b.parquet", mark)
    touch(tmp_path, "lake/plain/c.parquet", "files/c.parquet", "folders/c.parquet")
    (tmp_path / "files/b.parquet").symlink_to(table / "x/y/b.parquet")
    (tmp_path / "folders/y").symlink_to(table / "x/y")
    ways = ["lake", "lake/*", "lake/t/a.parquet", "lake/t/x/y", "lake/t/x/y/b.parquet"]
    ways += ["lake/*/a.parquet", "files", "files/b.parquet", "folders", "folders/*", "folders/y"]
    for way in ways:
        with pytest.raises(RefusedError, match=f"table {table}"):
            names([tmp_path / "lake/plain/c.parquet", tmp_path / way])
    assert names(tmp_path / "lake/*/c.parquet") == ["plain/c.parquet"]
    assert names(tmp_path / "files/c*") == ["c.parquet"]


def test_a_name_with_a_line_break_is_listed(tmp_path):
    assert names(touch(tmp_path, "a\nb.csv")) == ["a\nb.csv"]


def test_a_name_that_is_not_utf8_is_refused_by_name(tmp_path):
    with pytest.raises(RefusedError, match=r"caf.xe9.*Rename"):
        names(touch(tmp_path, "a.csv", os.fsdecode(b"caf\xe9.csv")))


def test_a_link_back_up_gives_no_file_twice(tmp_path):
    touch(tmp_path, "x/a.csv")
    (tmp_path / "x/up").symlink_to(tmp_path)
    assert names(tmp_path) == ["x/a.csv"]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        (["n=2"], [0]),
        (["n>2"], [1, 2]),
        (["n >= 10", "city=New York,Rome"], [1]),
        (["city!=Oslo"], [1]),
    ],
)
def test_partition_filters(tmp_path, filters, expected):
    files = ["n=02/city=Oslo/a.csv", "n=10/city=New%20York/a.csv", "n=11/city=Oslo/a.csv"]
    source = open_source(touch(tmp_path, *files), ReadOptions(filter=tuple(filters)))
    assert [file.name for file in source.list().files] == [files[i] for i in expected]
    assert [i for i, name in enumerate(files) if source.covers(name)] == expected


def test_a_filter_must_name_a_partition(tmp_path):
    with pytest.raises(RefusedError, match="keys there are: day"):
        names(touch(tmp_path, "day=1/a.csv"), filter=("date=1",))


def test_a_filter_that_matches_nothing_names_the_values(tmp_path):
    touch(tmp_path, *(f"day={day}/a.csv" for day in range(1, 13)))
    with pytest.raises(NotYetError, match=r"day=13 .* day is 1, 2, 3, \.\.\., 9, 10, 11, 12\."):
        names(tmp_path, filter=("day=13",))


def test_a_source_knows_its_places_and_can_look_outside_them(tmp_path):
    touch(tmp_path, "in/a.csv", "in/x/b.csv", "one.csv", "two.csv")
    source = open_source([tmp_path / "in/*.csv", tmp_path / "one.csv"])
    asked = ["in/a.csv", "in/gone.csv", "in/x/b.csv", "one.csv", "two.csv"]
    assert [n for n in asked if not source.includes(f"{tmp_path}/{n}")] == ["in/x/b.csv", "two.csv"]
    assert [n for n in asked if not source.stat(f"{tmp_path}/{n}")] == ["in/gone.csv"]


def test_identity_follows_the_file(tmp_path):
    source = pickle.loads(pickle.dumps(open_source(touch(tmp_path, "a.csv"))))
    (file,) = source.list().files
    assert source.identify(file) == file.identity
    os.utime(file.path, ns=(0, 1))
    assert source.identify(file) != file.identity
    (tmp_path / "a.csv").unlink()
    assert source.identify(file) is None
