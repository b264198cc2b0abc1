import os
from pathlib import Path

import pytest

from corert.storage.filesystem import stat
from corert.storage.identity import content_mark, object_stat, same_version
from tests.job.kit import Job


def test_a_rewrite_that_keeps_size_and_time_is_scored_and_a_chmod_is_not(tmp_path):
    job, marks = Job(tmp_path), set()
    file = Path(job.input, "a.parquet")
    for ids in (range(100, 200), range(200, 300)):
        job.write(file.name, ids, compression="none", use_dictionary=False)
        os.utime(file, (1e9, 1e9))
        marks.add((file.stat().st_size, file.stat().st_mtime_ns, file.stat().st_ino))
        assert job.score().scored == 100
        job.check(ids)
    assert len(marks) == 1
    file.chmod(0o400)
    assert job.score().scored == 0
    job.check(range(200, 300))


def test_a_move_keeps_the_content_mark(tmp_path):
    (tmp_path / "a").write_text("rows")
    before = stat(tmp_path / "a").identity
    after = stat((tmp_path / "a").rename(tmp_path / "b")).identity
    assert content_mark(before) == content_mark(after)
    marks = [
        content_mark(object_stat(4, *rest).identity) for rest in ((1, "1", "x"), (9, "2", "x"))
    ]
    assert marks[0] == marks[1] != content_mark(object_stat(4, 1, "1", "y").identity)


@pytest.mark.parametrize(
    ("stored", "now", "same"),
    [
        ("5-100", "5-100+7", True),
        ("5-100", "5-1000+7", False),
        ("5-100", "5-100#ab-2", True),
        ("5-100+7", "5-100+8", False),
        ("5-100#ab", "5-100#cd", False),
        ("5-100#md5@1", "5-200#md5@1", True),
        ("5-100#md5@1", "5-100#md5@2", False),
        ("5-100#", "5-200#", False),
    ],
)
def test_stored_identities_of_every_form(stored, now, same):
    assert same_version(stored, now) == same
