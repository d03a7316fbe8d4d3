"""Inlined functions as rows and frames, the inclusive cost of a line, and PLT stubs folded into their targets."""

from __future__ import annotations

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import pytest
from harness import failure, report, run, tally
from views import build, line_of, number

Row = dict[str, Any]
SOURCE = "inlined.cc"


def record(*flags: str, compiler: str = "g++") -> None:
    build(SOURCE, "-g", "-O1", compiler=compiler)
    tally("record", *flags, "--", "./prog")


def short(name: str) -> str:
    return name.partition("(")[0]


def functions(*flags: object) -> dict[str, Row]:
    return {short(row["name"]): row for row in report("function", "--module", "prog", *flags)}


def total(rows: list[Row]) -> int:
    return sum(row["instructions"] for row in rows)


def lines() -> dict[int, Row]:
    return {row["line"]: row for row in report("line", "--module", "prog") if row["file"].endswith(SOURCE)}


def by_symbolizer() -> Counter[str]:
    """The instructions of each innermost function, as LLVM's own tool names it."""
    rows = report("instruction", "--module", "prog")
    found = run("llvm-symbolizer-19", "--obj=prog", "--output-style=JSON", "--functions=short",
                input="\n".join(row["address"] for row in rows)).stdout
    counts: Counter[str] = Counter()
    for row, line in zip(rows, found.splitlines()):
        counts[json.loads(line)["Symbol"][0]["FunctionName"]] += row["count"]
    return counts


@pytest.mark.parametrize("compiler", ["g++", "clang++-19"])
def test_rows_and_frames(compiler: str) -> None:
    record("--stacks", compiler=compiler)
    rows, expected = functions("--inlines"), by_symbolizer()
    for name in ("text::mix", "wrap", "descend", "shared", "spin"):
        assert rows[name]["instructions"] == expected[name.rpartition(":")[2]] > 0
    assert total(report("function", "--inlines")) == total(report("function"))
    # One row has the inlined copies and the one that was called.
    assert (rows["text::mix"]["calls"], rows["text::mix"]["inlined"]) == (1, False)
    assert (rows["wrap"]["calls"], rows["wrap"]["inlined"], rows["wrap"]["address"]) == (0, True, None)
    assert rows["wrap"]["inclusive"] == rows["once"]["inclusive"] - rows["once"]["instructions"]
    assert rows["wrap"]["inclusive"] > rows["spin"]["inclusive"] + 3000
    assert rows["wrap"]["inclusive_exact"] and rows["text::mix"]["inclusive_exact"]
    assert all(row["inclusive"] == rows[name]["inclusive"] for name, row in functions().items() if name != "text::mix")

    callers = {short(row["caller_name"]): row for row in report("callers", "--inlines", "--function", "mix")}
    assert set(callers) == {"wrap", "shared", "main"} and all(row["exact"] for row in callers.values())
    assert sum(row["inclusive"] for row in callers.values()) == rows["text::mix"]["inclusive"]

    stacks = tally("export", "--format", "collapsed", "--inlines", "-o", "-").stdout.splitlines()
    assert sum(int(line.rpartition(" ")[2]) for line in stacks) == total(report("function"))
    assert any(re.search(r";once\(\);wrap[^;]*;spin\(long\) \d+$", line) for line in stacks)
    tally("export", "--format", "callgrind", "--inlines", "-o", "callgrind.out")
    shown = run("callgrind_annotate", "--inclusive=yes", "--threshold=100", "--auto=no", "callgrind.out").stdout
    assert re.search(rf"^ *{rows['wrap']['inclusive']:,} .*{SOURCE}:wrap", shown, re.MULTILINE)


def test_what_the_stacks_cannot_tell_is_marked() -> None:
    record("--stacks")
    tree = report("top-down", "--inlines", "--focus", "once")
    assert [(row["depth"], short(row["name"])) for row in tree if row["exact"]][:2] == [(0, "once"), (1, "wrap")]
    # `left` and `right` use `shared` very differently, and the stacks have only the sum of each call.
    under_left = functions("--inlines", "--focus", "left")
    assert under_left["left"]["exact"] and not under_left["shared"]["exact"] and not under_left["text::mix"]["exact"]
    assert total(list(under_left.values())) == functions()["left"]["inclusive"]
    assert "~" in tally("report", "--inlines", "--focus", "left").stdout
    assert functions("--inlines", "--focus", "main")["shared"]["exact"]
    assert not functions("--inlines")["descend"]["inclusive_exact"]
    tally("diff", "profile.tally", "profile.tally", "--focus", "wrap", "--fail-above", 0)
    for flags in (["--focus", "descend"], ["--inlines", "--each", "descend"]):
        assert "inlined code" in failure("diff", "profile.tally", "profile.tally", *flags, "--fail-above", 0)


def test_globs_match_inlined_functions() -> None:
    record("--stacks")
    rows = functions("--inlines")
    assert total(report("function", "--focus", "wrap")) == rows["wrap"]["inclusive"]
    assert total(report("function", "--function", "mix")) == rows["text::mix"]["instructions"]
    assert sum(row["count"] for row in report("instruction", "--function", "mix")) == rows["text::mix"]["instructions"]
    assert {short(row["inlined_function"] or "") for row in report("branch", "--inlines", "--function", "once")} == {
        "wrap", "text::mix"}
    # Code that lies in a matching function stays a part of it.
    assert functions("--function", "*") == functions()
    listing = tally("annotate", "--function", "wrap").stdout
    assert listing.startswith("once()\n") and re.search(r"\n  inlines +wrap", listing)
    assert functions("--inlines", "--thread", "prog")["wrap"]["inclusive"] == rows["wrap"]["inclusive"]
    assert "--inlines" in failure("report", "--function", "absent")


def test_without_stacks_and_with_folded_ones() -> None:
    record("--stacks")
    whole = functions("--inlines")
    record()
    assert {name: row["instructions"] for name, row in functions("--inlines").items() if row["instructions"]} == {
        name: row["instructions"] for name, row in whole.items() if row["instructions"]}
    assert [short(row["caller_name"]) for row in report("callers", "--inlines", "--function", "spin")] == ["wrap"]
    assert "inclusive" not in lines()[line_of("mix", SOURCE)]

    record("--stacks")
    whole_lines = lines()
    for limit in (["--max-nodes", "8"], ["--max-depth", "5"]):
        record("--stacks", *limit)
        pairs: list[tuple[Row, Row]] = [(row, whole[name]) for name, row in functions("--inlines").items()]
        pairs += [(row, whole_lines[line]) for line, row in lines().items()]
        assert any(not row["inclusive_exact"] for row, _ in pairs)
        for row, truth in pairs:
            assert row["instructions"] == truth["instructions"]
            assert row["inclusive"] == truth["inclusive"] or not row["inclusive_exact"], row


def test_the_inclusive_cost_of_a_line() -> None:
    record("--stacks")
    rows, by_line = functions("--inlines"), lines()

    def line(comment: str) -> Row:
        return by_line[line_of(comment, SOURCE)]

    for comment, function in (("wrap spins", "spin"), ("once wraps", "wrap"), ("calls once", "once"),
                              ("calls depth", "depth")):
        assert line(comment)["inclusive"] == line(comment)["instructions"] + rows[function]["inclusive"]
        assert line(comment)["inclusive_exact"]
    # Recursion counts once, and the line's own instructions in the outermost frame are not known.
    assert not line("descends")["inclusive_exact"]
    assert 0.7 * rows["depth"]["inclusive"] < line("descends")["inclusive"] < rows["depth"]["inclusive"]

    source = tally("annotate", "--function", "once", "--source").stdout
    shown = re.search(r"([\d,]+) +\S+% +\d+ +wrap\(1000\)", source)
    assert shown and number(shown[1]) == line("once wraps")["inclusive"]
    assert f"[inclusive {line('calls once')['inclusive']:,}]" in tally("annotate", "--function", "main").stdout
    assert re.search(r"~[\d,]+ .*// descends", tally("annotate", "--function", "depth", "--source").stdout)


def test_other_metrics_follow_their_instructions() -> None:
    record("--stacks")
    rows = report("instruction", "--module", "prog", "--function", "once", "--inlines")
    place = next(row["address"] for row in rows if short(row["inlined_function"] or "") == "text::mix")
    start = functions()["once"]["address"]
    metrics = "metric d1_misses count modelled\nmetric cpu_ns nanoseconds sampled per_function"
    text = tally("dump").stdout.replace("\n\nmodule ", f"\n{metrics}\n\nmodule ", 1)
    text = re.sub(r"(?s)(\nmodule prog .*?\n)\n", rf"\1  at {place} d1_misses 7\n  at {start} cpu_ns 900\n\n", text)
    text = re.sub(r"  frame .* # _Z4oncev\n", r"\g<0>    value d1_misses 7\n    value cpu_ns 900\n", text)
    Path("profile.tally").write_text(text)
    named = functions("--inlines")
    for name, own in (("text::mix", 7), ("wrap", 0), ("once", 0)):
        assert (named[name]["d1_misses"], named[name]["inclusive_d1_misses"]) == (own, 7)
    assert lines()[line_of("calls once", SOURCE)]["inclusive_d1_misses"] == 7
    # Time is known for whole functions only, so it cannot be split.
    assert named["once"]["cpu_ns"] == 900 and not named["once"]["exact"] and named["spin"]["exact"]


def test_plt_stubs_fold_into_their_targets() -> None:
    for flags in (["--stacks"], []):
        record(*flags)
        plain = {row["name"]: row for row in report("function")}
        folded = {row["name"]: row for row in report("function", "--fold-plt")}
        assert "strtol@plt" not in folded and total(report("function", "--fold-plt")) == total(report("function"))
        assert folded["strtol"]["instructions"] == plain["strtol"]["instructions"] + plain["strtol@plt"]["instructions"]
        assert folded["strtol"]["calls"] == 50
        callees = report("callees", "--fold-plt", "--inlines", "--function", "atol")
        assert [(row["callee_name"], row["calls"]) for row in callees] == [("strtol", 50)]
    assert "--fold-plt" in failure("report", "--by", "line", "--fold-plt")
