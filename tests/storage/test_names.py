from hypothesis import given, settings
from hypothesis import strategies as st

from corert.storage.filesystem import redact
from corert.storage.names import order_key, part_name, rank_files


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.tuples(*[st.integers(0, 10**20)] * 2, st.integers(0, 10**11)), unique=True))
def test_parts_sort_by_the_numbers_in_their_inputs_names_and_then_by_row(places):
    names = [f"day{day}/file-{file}.csv" for day, file, _ in sorted(places)]
    parts = [
        part_name(name, "v", place[2]) for name, place in zip(names, sorted(places), strict=True)
    ]
    assert parts == sorted(set(parts))
    assert names == sorted(names, key=order_key)


DEEP = "exported-" * 30


def add_parts(parts, new):
    """As a run does. `parts` has each file's part. Gives how many were written anew."""
    names = sorted([*parts, *new], key=order_key)
    ranks, misplaced = rank_files((name, parts.get(name)) for name in names)
    if misplaced:
        again = [name for name in parts if parts[name] in misplaced]
        for name in again:
            del parts[name]
        return len(again) + add_parts(parts, [*new, *again])
    parts |= {name: part_name(name, "v", 0, ranks.get(name, "")) for name in new}
    assert sorted(parts, key=parts.get) == names
    assert max(len(part.encode()) for part in parts.values()) <= 255
    return 0


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.integers(0, 99), unique=True), st.integers(1, 5), st.integers(0, 3))
def test_long_names_keep_their_order_from_run_to_run(numbers, per_run, unranked):
    names = [f"{DEEP}/{number % 3}/{number}.parquet" for number in numbers]
    parts = {name: part_name(name, "v", 0) for name in names[:unranked]}
    for start in range(unranked, len(names), per_run):
        add_parts(parts, names[start : start + per_run])


def test_daily_files_with_long_names_move_no_part():
    parts = {f"{DEEP}/a/0.csv": part_name(f"{DEEP}/a/0.csv", "v", 0)}
    for day in range(1, 40):
        assert add_parts(parts, [f"{DEEP}/{region}/{day}.csv" for region in "ab"]) == 0


def test_short_names_need_no_rank():
    assert rank_files([("a.csv", None), ("a.csv", None), ("b.csv", None)]) == ({}, set())


def test_only_hive_folders_are_mirrored():
    assert part_name("a/k=1/b/_c.csv", "v", 0).startswith("a/k=1/part-b--_c.csv-")
    assert "/" not in part_name("a/b/c=1.csv", "v", 0)
    assert len(part_name("é1" * 120, "v", 0).encode()) < 255


def test_redaction(monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "0123456789")
    text = "s3://key:se/cret@b/k https://h/x?X-Amz-Signature=abc&size=1 0123456789"
    assert redact(text) == "s3://b/k https://h/x?X-Amz-Signature=***&size=1 ***"
