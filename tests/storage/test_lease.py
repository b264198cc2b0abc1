import os
import sys
import threading
import time

import pytest

from corert import CorertError, RefusedError
from corert.storage.folder import Folder
from corert.storage.lease import Lease, holder
from corert.storage.output import Output
from tests.job.kit import running


def test_a_killed_run_does_not_block_the_next(tmp_path):
    script = (
        "import sys; from corert.storage.lease import *\n"
        "with Lease(Folder(sys.argv[1])): print(flush=True); time.sleep(100)"
    )
    folder = Folder(tmp_path)
    with running([sys.executable, "-c", script, tmp_path]) as other:
        other.stdout.readline()
        assert holder(folder)["pid"] == other.pid
        with pytest.raises(RefusedError, match=f"process {other.pid}"), Lease(folder):
            pass
    assert holder(folder) is None
    with Lease(folder):
        assert holder(folder)["pid"] == os.getpid()
    assert not folder.files()


def test_a_run_that_was_taken_over_cannot_commit(tmp_path):
    folder = Folder(tmp_path)
    with Lease(folder) as paused:
        output = Output(folder, paused)
        os.utime(tmp_path / paused.name, (1, 1))
        with Lease(folder):
            pass
        with pytest.raises(CorertError, match="lost its lease"):
            output.swap([], [])
    assert not folder.files()


def test_a_run_that_slept_goes_on_if_nobody_took_over(tmp_path, monkeypatch):
    with Lease(Folder(tmp_path)) as lease:
        os.utime(tmp_path / lease.name, (1, 1))
        later = time.time() + 3600
        monkeypatch.setattr(time, "time", lambda: later)
        lease.check()
        assert (tmp_path / lease.name).stat().st_mtime > 1


def test_of_runs_that_start_together_never_two_hold_it(tmp_path):
    inside, most, start = [], [], threading.Barrier(4)

    def contend():
        start.wait()
        for _ in range(3):
            try:
                with Lease(Folder(tmp_path)):
                    inside.append(1)
                    time.sleep(0.02)
                    most.append(len(inside))
                    inside.pop()
            except RefusedError:
                continue

    threads = [threading.Thread(target=contend) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert set(most) == {1}
