"""A run is paused just before each of its writes in turn, while another takes over and ends."""

import itertools
import os
import re
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from unittest.mock import patch

import pyarrow as pa
import pytest

from corert import CorertError
from corert.storage import lease, runs
from corert.storage.folder import Folder
from corert.storage.ledger import Ledger
from corert.storage.output import SUCCESS, Output
from corert.storage.records import Extent, Part, Settings
from tests.job.gcs import gcs_server
from tests.job.s3 import s3_server

SETTINGS = Settings({}, pa.schema([]), pa.schema([]), "m", "m", "key")


def run(folder, who, watched=None):
    """Replaces the output's one part by another with the same name and bytes."""
    with lease.Lease(folder) as held, watched or nullcontext():
        output = Output(folder, held)
        output.recover()
        runs.save_progress(held, {"who": who})
        old = list(output.ledger.parts)
        part = Part(who, "part-a.parquet", "key", (Extent("/a", "a", "1-1", 5, 0, 5),), 0, 4, False)
        folder.put(part.staged_name, b"rows")
        output.commit([part], SETTINGS, visible=False)
        output.swap(old, [who])
        output.sweep()
        with patch("corert.storage.ledger._FILE_WEIGHT", 0):
            output.ledger.compact()
        output.mark(complete=True)
        runs.save_report(held, f'{{"who": "{who}"}}')


def state(folder):
    """Without drafts, and parts that were never committed."""
    files = folder.files()
    return {name: files[name] for name in files if not re.search("/(staging|drafts)/", name)}


@contextmanager
def before_each_write(folder, call):
    """At the last point at which a process can be stopped: before the system call or request."""
    owner, names = (os, ["rename", "replace", "unlink"])
    if folder.remote:
        owner, names = (type(folder.store), ["write", "copy", "delete"])

    def stoppable(write):
        return lambda *arguments, **options: (call(), write(*arguments, **options))[1]

    with ExitStack() as stack:
        for name in names:
            stack.enter_context(patch.object(owner, name, stoppable(getattr(owner, name))))
        yield


@pytest.fixture(params=["disk", "gcs", "s3"])
def new_folder(request, tmp_path):
    if request.param == "disk":
        with patch("os.fsync"):
            yield lambda name: Folder(tmp_path / name)
    elif request.param == "gcs":
        with gcs_server() as bucket:
            yield lambda name: Folder(bucket.uri(name))
    else:
        with s3_server():
            yield lambda name: Folder(f"s3://bucket/{tmp_path.name}/{name}")


def pause_and_take_over(folder, writes):
    """False if the run has no more than that many writes."""
    run(folder, "first")
    count, left = itertools.count(), {}

    def take_over():
        if next(count) == writes:
            with patch.object(lease, "_is_live", return_value=False):
                run(folder, "successor")
            left.update(state(folder))

    in_turn = patch.object(Folder, "each", lambda _, function, items: list(map(function, items)))
    with in_turn, suppress(CorertError):
        run(folder, "paused", before_each_write(folder, take_over))
    if left:
        assert state(folder) == left
        (part,) = Ledger.read(folder).parts.values()
        assert (part.id, part.name in left, SUCCESS in left) == ("successor", True, True)
    return bool(left)


@pytest.mark.parametrize("new_folder", ["disk"], indirect=True)
def test_a_run_that_wakes_changes_nothing_on_a_disk(new_folder):
    paused = next(n for n in itertools.count() if not pause_and_take_over(new_folder(str(n)), n))
    assert paused > 20


@pytest.mark.slow
@pytest.mark.parametrize("new_folder", ["gcs", "s3"], indirect=True)
def test_a_run_that_wakes_changes_nothing_in_a_bucket(new_folder):
    paused = next(n for n in itertools.count() if not pause_and_take_over(new_folder(str(n)), n))
    assert paused > 20


def test_a_late_delete_spares_a_later_version(new_folder):
    folder = new_folder("out")
    with lease.Lease(folder) as paused:
        paused.put(SUCCESS, b"old")
        delete = paused._delete

        def late(*arguments):
            with patch.object(lease, "_is_live", return_value=False), lease.Lease(folder) as other:
                other.put(SUCCESS, b"new")
            delete(*arguments)

        with patch.object(paused, "_delete", late), suppress(CorertError):
            paused.delete([SUCCESS])
        with pytest.raises(CorertError, match="lost its lease"):
            paused.put(SUCCESS, b"late")
    assert (list(folder.files()), folder.get(SUCCESS)) == ([SUCCESS], b"new")


def test_a_renewal_that_was_paused_does_not_bring_the_lease_back(tmp_path):
    folder = Folder(tmp_path)
    with lease.Lease(folder) as paused:
        with patch.object(lease, "_is_live", return_value=False), lease.Lease(folder):
            pass
        paused._write()
        with pytest.raises(CorertError, match="lost its lease"):
            paused.put(SUCCESS, b"")
