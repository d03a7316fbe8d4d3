"""`tally diff`, on profiles whose counts are known."""

from __future__ import annotations

import html
import json
import re
from pathlib import Path
from typing import Any

import pytest
from harness import failure, run, tally
from profiles import GOLDEN, GOLDEN_TEXT, write_flat_profile


def diff(*argv: object, status: int = 0) -> dict[str, Any]:
    return dict(json.loads(tally("diff", *argv, "--format", "json", status=status).stdout))


def changes(*argv: object) -> list[tuple[str, int, int, int]]:
    return [
        (row["name"], row["instructions_change"], row["calls_change"], row["taken_branches_change"])
        for row in diff(*argv)["functions"]
    ]


def test_builds_are_paired_by_name() -> None:
    old = write_flat_profile("old", {"f": 10, "g.isra.0": 50, "_ZN1a1r17h0123456789abcdefE": 7, "same": 4, "gone": 3})
    new = write_flat_profile(
        "new",
        {"same.llvm.77": 4, "_ZN1a1r17hfedcba9876543210E": 8, "g": 20, "f": 9, "f.cold": 6},
        "jump 0x40 0x50 2",
        build_id="bb",
        path="/elsewhere",
    )
    assert changes(old, new) == [("g", -30, 0, 0), ("f", 5, 0, 2), ("gone", -3, -1, 0), ("a::r", 1, 0, 0)]
    result = diff(old, new)
    assert (result["old"]["instructions"], result["new"]["instructions"], result["instructions_change"]) == (
        74,
        47,
        -27,
    )


def test_an_outlined_part_adds_no_calls() -> None:
    old = write_flat_profile("old", {"f": 10})
    new = write_flat_profile("new", {"f": 4, "f.part.0": 6}, "call 0x10 0x20 1", build_id="bb")
    assert changes(old, new) == []


def test_code_with_no_name_is_paired_by_address_only_within_one_build() -> None:
    old = write_flat_profile("old", {"f": 1, "": 5})
    assert changes(old, write_flat_profile("rerun", {"f": 1, "": 7})) == [("0x20", 2, 0, 0)]
    assert changes(old, write_flat_profile("unstripped", {"f": 1, "g": 7})) == [("g", 2, 0, 0)]
    rebuilt = write_flat_profile("rebuilt", {"": 7, "f": 1}, build_id="bb")
    assert changes(old, rebuilt) == [("[unnamed code of the program]", 2, 0, 0)]


@pytest.mark.parametrize(
    "old, new, limit, status",
    [
        (1000, 1003, "0.3", 0),
        (1000, 1004, "0.3%", 1),
        (1000, 1000, "0", 0),
        (1000, 1, "0", 0),
        (0, 1, "1000", 1),
        (10**19, 10**19 + 1, "0", 1),
        (10**19, 11 * 10**18, "10", 0),
        (10**19, 11 * 10**18 + 1, "10", 1),
    ],
)
def test_the_gate_is_exact_at_its_limit(old: int, new: int, limit: str, status: int) -> None:
    files = write_flat_profile("old", {"f": old}), write_flat_profile("new", {"f": new})
    assert diff(*files, "--fail-above", limit, status=status)["passed"] == (status == 0)
    assert ("Failed" if status else "Passed") in tally("diff", *files, "--fail-above", limit, status=status).stdout
    tally("diff", *files)


@pytest.mark.parametrize("limit", ["", "-1", "nan", "1e3", "0,5", "."])
def test_a_limit_that_is_no_percentage(limit: str) -> None:
    assert "--fail-above" in failure("diff", GOLDEN, GOLDEN, "--fail-above", limit)


def test_focus_gates_only_what_ran_under_it() -> None:
    ended = GOLDEN_TEXT.read_text().replace("gap still_running", "# gap")
    Path("old").write_text(ended)
    Path("new").write_text(ended.replace("0x1900 3 lengths", "0x1900 30 lengths").replace(" 3 6\n", " 3 60\n"))
    tally("diff", "old", "new", "--fail-above", 5, status=1)
    assert diff("old", "new", "--fail-above", 5, "--focus", "main")["new"]["instructions"] == 155
    assert "renamed or inlined" in failure("diff", GOLDEN, "new", "--focus", "absent")
    assert "--stacks" in failure("diff", GOLDEN, write_flat_profile("flat", {"main": 1}), "--focus", "main")


def test_names_stay_text_in_rendered_markdown() -> None:
    names = ["a|b", "`x` <img src=x>", "[a](http://b) *c*", "operator\\|", "<script>", "line\nbreak"]
    old = write_flat_profile("old", dict.fromkeys(names, 1))
    new = write_flat_profile("new", {name: 100 - i for i, name in enumerate(names)})
    page = run(
        "cmark-gfm",
        "--unsafe",
        "-e",
        "table",
        "-e",
        "autolink",
        input=tally("diff", old, new, "--format", "markdown").stdout,
    )
    shown = re.findall(r"<code>([^<]*)</code></td>\n</tr>", page.stdout)
    assert [html.unescape(name) for name in shown] == [name.replace("\n", "\\x0a") for name in names]
