from hypothesis import given, settings
from hypothesis import strategies as st

from corert.storage.filesystem import redact
from corert.storage.names import order_key, part_name


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.tuples(*[st.integers(0, 10**20)] * 2, st.integers(0, 10**11)), unique=True))
def test_parts_sort_by_the_numbers_in_their_inputs_names_and_then_by_row(places):
    names = [f"day{day}/file-{file}.csv" for day, file, _ in sorted(places)]
    parts = [
        part_name(name, "v", place[2]) for name, place in zip(names, sorted(places), strict=True)
    ]
    assert parts == sorted(set(parts))
    assert names == sorted(names, key=order_key)


def test_only_hive_folders_are_mirrored():
    assert part_name("a/k=1/b/_c.csv", "v", 0).startswith("a/k=1/part-b--_c.csv-")
    assert "/" not in part_name("a/b/c=1.csv", "v", 0)
    assert len(part_name("é1" * 120, "v", 0).encode()) < 255


def test_redaction(monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "0123456789")
    text = "s3://key:se/cret@b/k https://h/x?X-Amz-Signature=abc&size=1 0123456789"
    assert redact(text) == "s3://b/k https://h/x?X-Amz-Signature=***&size=1 ***"
