"""The planner by itself: from a ledger's parts and an input's files to the rows that are left."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from corert.job.planner import MANY_FILES, Inputs, Remainder, plan_work
from corert.storage.records import Extent, Part, Settings
from corert.storage.sources import InputFile, Layout

NOTHING = pa.schema([])
SETTINGS = Settings({}, NOTHING, NOTHING, "model", "model", "now")
ROWS = 10


def extent(name, start=0, stop=ROWS, identity="1"):
    return Extent(f"/in/{name}", name, identity, ROWS, start, stop)


def part(id, *extents, **changes):
    made = Part(id, id, "now", extents, errors=0, size=1, hashed=True, visible=True)
    return replace(made, **changes)


def plan(parts, files, settings=SETTINGS, described=None, **options):
    """`files` maps each name to its identity."""

    def describe(some):
        if described is not None:
            described.extend(file.name for file in some)
        return [Layout(NOTHING, ROWS)] * len(some)

    listed = {f"/in/{n}": InputFile(n, f"/in/{n}", 1, version) for n, version in files.items()}
    return plan_work(parts, settings, Inputs(listed, describe, **options))


def work(found):
    """Each span as its file, its rows, and where they come from."""
    origins = {(True, False): "read", (False, True): "carried", (True, True): "retried"}
    return [
        (s.extent.name, s.extent.start, s.extent.stop, origins[bool(s.file), bool(s.carried)])
        for s in found.spans
    ]


def ids(parts):
    return sorted(one.id for one in parts)


def test_only_the_missing_rows_are_planned_and_finished_files_are_not_opened():
    parts = [part("a", extent("1")), part("b", extent("2", 2, 4)), part("c", extent("2", 7, 10))]
    described = []
    found = plan(parts, {"10": "1", "2": "1", "1": "1"}, described=described)
    assert work(found) == [("2", 0, 2, "read"), ("2", 4, 7, "read"), ("10", 0, 10, "read")]
    assert (ids(found.standing), found.replaces) == (["a", "b", "c"], False)
    assert sorted(described) == ["10", "2"]


def test_a_changed_file_replaces_its_part_and_carries_the_files_that_share_it():
    found = plan([part("a", extent("1"), extent("2"))], {"1": "1", "2": "2"})
    assert work(found) == [("1", 0, 10, "carried"), ("2", 0, 10, "read")]
    assert (ids(found.obsolete), list(found.reusable)) == (["a"], [""])


def test_parts_of_other_settings_or_of_a_failed_mix_are_not_reused():
    for old in (part("a", extent("1"), settings="before"), part("a", extent("1"))):
        found = plan([old], {"1": "1"}, replace(SETTINGS, mix_number=1))
        assert (work(found), found.obsolete, found.reusable) == ([("1", 0, 10, "read")], [old], {})


def test_an_absent_file_stays_unless_it_is_dropped_or_was_never_shown():
    parts = [part("a", extent("1")), part("b", extent("2")), part("c", extent("3"), visible=False)]
    found = plan(parts, {}, dropped={"/in/2"})
    assert (ids(found.standing), ids(found.obsolete), found.spans) == (["a"], ["b", "c"], [])


def test_a_remainder_carries_just_its_rows_and_no_longer_stands_for_the_file():
    old = part("a", extent("1"), extent("2", 4, 10))
    found = plan([old], {"1": "1"}, remainders={"/in/2": Remainder(np.array([1, 5, 9]), "probes")})
    assert work(found) == [("1", 0, 10, "carried"), ("2", 4, 6, "carried")]
    assert found.spans[1].picks.tolist() == [11, 15]
    rest = part("b", found.spans[1].extent)
    assert work(plan([rest], {"2": "1"})) == [("2", 0, 10, "read")]


def test_a_staged_part_takes_the_place_of_the_visible_one_with_its_rows():
    parts = [part("old", extent("1"), errors=1), part("new", extent("1", 0, 6), visible=False)]
    found = plan(parts, {"1": "1"}, retry_errors=True)
    assert (work(found), ids(found.standing)) == ([("1", 6, 10, "retried")], ["new"])
    assert found.replaces


def test_stale_rows_are_retried_in_their_part_alone():
    parts = [part("a", extent("1", 0, 5)), part("b", extent("1", 5, 10))]
    found = plan(parts, {"1": "1"}, stale={"b": np.array([2])})
    assert (work(found), found.spans[0].stale.tolist()) == ([("1", 5, 10, "retried")], [2])


def test_a_new_file_amid_a_shared_part_has_it_written_anew():
    found = plan([part("a", extent("1"), extent("3"))], dict.fromkeys("123", "1"))
    assert [origin for *_, origin in work(found)] == ["carried", "read", "carried"]


def test_small_files_share_parts_only_when_there_are_many_and_within_a_partition():
    def parts_begun(count):
        names = [f"day={number % 2}/{number}" for number in range(count)]
        return sum(not span.joins for span in plan([], dict.fromkeys(names, "1")).spans)

    assert (parts_begun(MANY_FILES), parts_begun(MANY_FILES + 1)) == (MANY_FILES, 2)


@st.composite
def ledgers(draw):
    """Visible parts that hold no row twice, and then staged ones likewise."""
    parts = []
    for visible in (True, False):
        pieces = []
        for name in "1234":
            cuts = sorted(draw(st.sets(st.integers(0, ROWS), max_size=4)))
            version = draw(st.sampled_from("12"))
            pieces += [extent(name, *ends, version) for ends in zip(cuts, cuts[1:], strict=False)]  # noqa: RUF007
        while pieces:
            count, errors = draw(st.integers(1, 3)), draw(st.integers(0, 1))
            parts.append(part(str(len(parts)), *pieces[:count], visible=visible, errors=errors))
            pieces = pieces[count:]
    return parts


@settings(derandomize=True, max_examples=150, deadline=None)
@given(ledgers(), st.dictionaries(st.sampled_from("12345"), st.sampled_from("12")), st.booleans())
def test_any_plan_covers_each_row_of_the_input_once(parts, files, retry_errors):
    found = plan(
        parts, files, dropped={f"/in/{name}" for name in "1234"}, retry_errors=retry_errors
    )
    extents = [e for one in found.standing for e in one.extents] + [s.extent for s in found.spans]
    rows = sorted((e.name, e.identity, row) for e in extents for row in range(e.start, e.stop))
    assert rows == sorted((*file, row) for file in files.items() for row in range(ROWS))
    assert ids(found.standing + found.obsolete) == ids(parts)
