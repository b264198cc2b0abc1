"""Later runs over pictures: those behind a column of paths, and those in a folder."""

import os
import shutil
import time

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import corert
from tests.columns import tiny
from tests.commands import write


class Album:
    def __init__(self, folder):
        self.folder, self.out = folder / "pictures", folder / "out"
        self.input = folder / "in.parquet"
        self.options = {"model": tiny.viewer(folder / "model", 2), "quiet": True, "max_errors": 9}
        self.folder.mkdir()
        for number in range(5):
            self.paint(number, 10 * number)

    def paint(self, number, level):
        """Size and time are always the same."""
        Image.new("L", (4, 4), level).save(self.folder / f"{number}.bmp")
        os.utime(self.folder / f"{number}.bmp", (1e9, 1e9))

    def list(self, numbers):
        write(self.input, pa.table({"path": [f"{number}.bmp" for number in numbers]}))
        self.options["allow"] = self.folder

    def score(self, **options):
        self.report = corert.score(self.input, self.out, **self.options | options)
        return [y and round(np.mean(y) * 255) for y in self.report.to_arrow()["y"].to_pylist()]


@pytest.fixture
def album(tmp_path):
    return Album(tmp_path)


@pytest.mark.parametrize("rewritten", [False, True])
def test_a_picture_that_changes_behind_its_path_is_scored_again(album, rewritten):
    album.list(range(5))
    assert album.score() == [0, 10, 20, 30, 40]
    album.paint(3, 200)
    if rewritten:
        album.list(range(5))
    assert (album.score(), album.report.scored) == ([0, 10, 20, 200, 40], 1)
    assert (album.score(), album.report.scored) == ([0, 10, 20, 200, 40], 0)


def test_paths_that_a_function_makes_are_followed_too(album):
    def paths(rows):
        return pa.table({"path": [f"{number}.bmp" for number in rows["number"].to_pylist()]})

    write(album.input, pa.table({"number": [1, 2]}))
    album.options |= {"allow": album.folder, "preprocess": paths}
    album.score()
    album.paint(1, 99)
    assert album.score() == [99, 20]


def test_a_late_or_mended_picture_is_scored_and_a_deleted_one_keeps_its_result(album):
    album.list([1, 2, 7])
    (album.folder / "2.bmp").write_text("cut short")
    assert album.score() == [10, None, None]
    assert (album.score(), album.report.scored) == ([10, None, None], 0)
    (album.folder / "1.bmp").unlink()
    album.paint(2, 22)
    album.paint(7, 77)
    for _ in range(2):
        assert album.score() == [10, 22, 77]
        assert "1 row no longer exist" in str(album.report)


def test_a_deleted_picture_keeps_its_result_when_the_table_grows(album):
    album.list([1, 2])
    album.score()
    (album.folder / "1.bmp").unlink()
    album.list([1, 2, 3])
    assert album.score() == [10, 20, 30]


def test_a_wrong_allow_costs_no_result(album):
    album.list([1, 2])
    album.score()
    assert album.score(allow=album.options["model"]) == [10, 20]


def test_without_hashes_a_newer_picture_is_scored_again(album):
    album.list(range(3))
    album.score()
    shutil.rmtree(album.out / "_corert/hashes")
    time.sleep(0.05)
    album.paint(1, 111)
    assert (album.score(), album.report.scored) == ([0, 111, 20], 1)


def test_renamed_pictures_are_not_doubled_and_expired_ones_stay(album):
    album.input = album.folder
    album.score()
    (album.folder / "0.bmp").unlink()
    (album.folder / "1.bmp").rename(album.folder / "8.bmp")
    shutil.copy(album.folder / "2.bmp", album.folder / "9.bmp")
    (album.folder / "2.bmp").unlink()
    assert album.score(vanished="keep") == [0, 30, 40, 10, 20]
    album.paint(10, 0)
    assert album.score(vanished="keep") == [0, 30, 40, 10, 20, 0]
