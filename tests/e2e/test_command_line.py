"""What all commands share."""

import pytest
from harness import TALLY, failure, tally


def test_version() -> None:
    assert tally("--version").stdout.startswith("tally 1.")


def test_unknown_command() -> None:
    assert "'frobnicate' is not a command" in failure("frobnicate")


@pytest.mark.parametrize(("words", "way_out"), [
    ("reprot", "did you mean 'report'?"),
    ("sh", "`tally record -- sh`"),
    ("--stacks record", "options go after"),
    ("report --tpo=3", "no option --tpo; did you mean '--top'?"),
    ("report -n 3", "no option -n; see `tally report --help`"),
    ("report --by lines", "did you mean 'line'?"),
    ("report --format xml", "one of text, json, csv"),
    ("report --top", "as in `--top N`"),
    ("merge a b", "-o is required; write `tally merge [OPTIONS] -o OUT"),
    ("diff a", "NEW is required"),
    ("dump a b", "'b' is one argument too many"),
    ("dump .", "holds no files named *.tally"),
    ("annotate main", "`--function main`"),
    ("html -o page.html", "make one with `tally record"),
])
def test_a_slip_is_told_its_way_out(words: str, way_out: str) -> None:
    assert way_out in failure(*words.split())


def test_a_program_in_place_of_a_profile() -> None:
    assert "is a program, not a profile" in failure("report", TALLY)
