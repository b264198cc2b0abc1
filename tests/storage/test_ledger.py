"""The ledger's format and cost. tests/job/test_crashes.py drives it through edits and crashes."""

import json
from unittest.mock import patch

import pyarrow as pa
import pytest

from corert import RefusedError
from corert.storage.folder import Folder
from corert.storage.lease import Lease
from corert.storage.ledger import LOG, Ledger
from corert.storage.records import Extent, Part, Settings

SETTINGS = Settings({"task": "raw"}, pa.schema([]), pa.schema([("y", "float")]), "m", "m", "key")


class CountingFolder(Folder):
    written = 0

    def put(self, name, content, durable=True):
        self.written += len(content)
        super().put(name, content, durable=False)


def fill(folder, count):
    with Lease(folder) as lease, patch("os.fsync"):
        return record_parts(Ledger.read(folder, lease), count)


def record_parts(ledger, count):
    ledger.record(settings=[SETTINGS])
    for number in range(count):
        extent = Extent(f"/in/{number}", str(number), "1-1", 5, 0, 5)
        ledger.record(
            add=[Part(str(number), f"part-{number}", "key", (extent,), 0, 9, False, True)]
        )
        ledger.compact()
    return ledger


def test_the_cost_is_linear_and_snapshots_lose_nothing(tmp_path):
    large = CountingFolder(tmp_path)
    written = fill(large, 400)
    assert len(large.files(LOG)) < 20
    read = Ledger.read(large)
    assert (list(read.parts.items()), read.current) == (list(written.parts.items()), SETTINGS)
    # Each commit pays for at most 9 KB of snapshots. The last snapshot alone is far larger.
    assert large.written / 400 < 9000 < max(info.size for info in large.files(LOG).values()) / 4


def test_later_formats_are_refused_but_new_fields_are_not(tmp_path):
    fill(Folder(tmp_path), 1)
    last = max((tmp_path / LOG).iterdir())
    change = json.loads(last.read_text())
    change["add"][0]["novel"] = change["novel"] = 1
    last.write_text(json.dumps(change))
    assert Ledger.read(Folder(tmp_path)).visible[0].rows == 5
    last.write_text(json.dumps(change | {"format": 2}))
    with pytest.raises(RefusedError, match="Upgrade"):
        Ledger.read(Folder(tmp_path))


def test_no_flipped_bit_gives_a_part_that_was_not_recorded(tmp_path):
    parts = fill(Folder(tmp_path), 2).parts
    middle = sorted((tmp_path / LOG).iterdir())[1]
    sound, kept = middle.read_bytes(), set()
    for place in range(len(sound)):
        middle.write_bytes(sound[:place] + bytes([sound[place] ^ 1]) + sound[place + 1 :])
        read = Ledger.read(Folder(tmp_path)).parts
        assert read in (parts, {"1": parts["1"]})
        kept.add(len(read))
    assert 1 in kept
