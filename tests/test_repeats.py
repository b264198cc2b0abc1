"""A setting that is given twice is never half dropped."""

import argparse

import pytest

from corert import RefusedError, Scorer
from corert.cli_arguments import build_parser
from tests.commands import CHURN, CUSTOMERS, corert, score

COMMANDS = build_parser()._subparsers._group_actions[0].choices


@pytest.mark.parametrize("command", COMMANDS)
def test_each_option_keeps_both_values_or_is_refused_by_name(command):
    parser, refused = COMMANDS[command], 0
    for action in parser._actions:
        if not action.option_strings or isinstance(action, argparse._HelpAction):
            continue
        first, last = action.option_strings[0], action.option_strings[-1]
        twice = [first, last] if action.nargs == 0 else [first, "a=1", f"{last}=b=2"]
        try:
            parsed = parser.parse_args(["path", *twice])
        except RefusedError as error:
            assert str(error).startswith(f"{last} is given twice")
            refused += 1
        else:
            assert getattr(parsed, action.dest) == ["a=1", "b=2"]
    assert refused


def test_a_path_after_two_dashes_is_no_option():
    parsed = build_parser().parse_args(["score", "--json", "--", "--json", "--out"])
    assert parsed.paths == ["--json", "--out"]


@pytest.mark.parametrize("option", ["--type", "--implementations", "--custom-ops", "--state"])
def test_a_key_is_not_given_twice(option, tmp_path):
    said = score(CUSTOMERS, tmp_path, option, "k=a", option, "k=b", status=2).err
    assert f"{option} gives 'k' twice" in said


def test_a_key_is_not_given_twice_elsewhere():
    twice = ["--shape", "x=1x2", "--shape", "x=3x2"]
    assert "'x' twice" in corert("profile", CHURN, *twice, status=2).err
    with pytest.raises(RefusedError, match="'Conv' twice"):
        Scorer(CHURN, implementations=["Conv=gemm", "Conv=direct"])


@pytest.mark.parametrize(
    "lines", ["max-errors: 1\nmax_errors: 2", "type:\n  id: int64\n  id: string"]
)
def test_a_job_file_gives_nothing_twice(lines, tmp_path):
    (tmp_path / "job.yaml").write_text(f"input: a\noutput: b\nmodel: c\n{lines}\n")
    assert "twice" in corert("run", tmp_path / "job.yaml", status=2).err
