"""An output from before `results_version` goes on as it began, or says why it cannot."""

import json

import pytest

from corert import Scorer
from corert.models.layout import IN_EXPORT_DIGEST, matching, needed_files
from tests.columns.first_version import GO_ON, RECORD, WRONG, described

RECORDS = json.loads(RECORD.read_bytes())


def bind(tmp_path, name, stored=True, **changes):
    make, table, options = (GO_ON | WRONG)[name]
    scorer = Scorer(make(tmp_path), **options | changes)
    return scorer.bind(table.schema, stored=RECORDS[name]["fingerprint"] if stored else None), table


@pytest.mark.parametrize("name", GO_ON)
def test_it_goes_on_as_it_began(tmp_path, name):
    bound, table = bind(tmp_path, name)
    now, then = described(bound, table), RECORDS[name]
    assert bound.outdated is None
    assert (now["fingerprint"], now["schema"]) == (then["fingerprint"], then["schema"])
    for column, rows in then["results"].items():
        assert now["results"][column] == [pytest.approx(row, abs=1e-6) for row in rows]


@pytest.mark.parametrize("name", WRONG)
def test_wrong_results_are_outdated(tmp_path, name):
    assert name in bind(tmp_path, name)[0].outdated


@pytest.mark.parametrize("name", ["already activated", "tokens were not", "not its features"])
def test_todays_results_for_those_models_are_not(tmp_path, name):
    first, table = bind(tmp_path, name, stored=False)
    again = Scorer.from_options(first.options).bind(table.schema, stored=first.fingerprint)
    assert first.fingerprint != RECORDS[name]["fingerprint"]
    assert (again.outdated, again.fingerprint) == (None, first.fingerprint)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("normalize", False),
        ("dimensions", 2),
        ("max_length", 5),
        ("pooling", "max"),
        ("prefix", "a"),
    ],
)
def test_a_changed_setting_is_the_one_difference(tmp_path, name, value):
    now = bind(tmp_path, "no Normalize", **{name: value})[0].fingerprint
    then = RECORDS["no Normalize"]["fingerprint"]
    assert [key for key in now | then if now.get(key) != then.get(key)] == [name]


def test_the_digest_of_an_export_covers_the_files_that_it_always_did():
    counted = ["1_Pooling/config.json", "config.json", "model.safetensors", "vocab.json"]
    later = ["2_Dense/config.json", "2_Dense/model.safetensors", "chat_template.jinja"]
    needed = needed_files([*counted, *later], None)
    assert set(needed) == {*counted, *later}
    assert matching(needed, IN_EXPORT_DIGEST) == counted
