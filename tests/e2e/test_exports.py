"""Each viewer's own program reads the export, and prints tally's numbers."""

from __future__ import annotations

import os
import re
from collections import Counter
from pathlib import Path

import pytest
from harness import failure, report, run, tally
from perfetto import collapsed_weights, replayed_weights
from profiles import GOLDEN, GOLDEN_2
from views import (annotate, build, line_of, line_totals, number, own_functions, record, record_with_metrics,
                   write_two_programs)

FUNCTIONS = ["main", "dispatch", "often", "seldom", "descend"]


def total(*argv: object) -> int:
    return sum(row["instructions"] for row in report("module", *argv))


def callgrind_totals(*flags: str) -> Counter[str]:
    # From above the sources it would shorten the paths of functions but not of callees, and list some twice.
    Path("elsewhere").mkdir(exist_ok=True)
    options = ["--threshold=100", "--auto=no", "--show-percs=no", *flags]
    result = run("callgrind_annotate", *options, "../out", cwd="elsewhere")
    assert result.stderr == ""
    totals: Counter[str] = Counter()
    for count, name in re.findall(r"^ *([\d,]+)  (?:\S*?:)?(.+?)(?: \[.*\])?$", result.stdout, re.M):
        totals[name] += number(count)
    return totals


def pprof(*flags: str) -> str:
    environment = {**os.environ, "GOTOOLCHAIN": "local", "PPROF_TMPDIR": "."}
    return run("go", "tool", "pprof", "-symbolize=none", "-nodefraction=0", *flags, "out", env=environment).stdout


def pprof_top(*flags: str) -> dict[str, tuple[int, int]]:
    rows = re.findall(r"^ *(\d+) +\S+% +\S+% +(\d+) +\S+%  (.+)$", pprof("-top", *flags), re.M)
    return {name: (int(flat), int(cumulative)) for flat, cumulative, name in rows}


def lcov_records(file: str) -> list[str]:
    [section] = [part for part in Path("out").read_text().split("end_of_record") if f"/{file}\n" in part]
    return section.split()


def test_callgrind_totals() -> None:
    record("shapes.c", "--stacks")
    tally("export", "--format", "callgrind", "-o", "out")
    own, inclusive, expected = callgrind_totals(), callgrind_totals("--inclusive=yes"), own_functions()
    assert own.pop("PROGRAM TOTALS") == sum(own.values()) == total()
    for name in FUNCTIONS:
        assert (own[name], inclusive[name]) == (expected[name]["instructions"], expected[name]["inclusive"])


def test_callgrind_lines_calls_and_jumps() -> None:
    record("shapes.c", "--stacks")
    tally("export", "--format", "callgrind", "--module", "prog", "-o", "out")
    assert callgrind_totals()["PROGRAM TOTALS"] == total("--module", "prog")
    text = run("callgrind_annotate", "--show-percs=no", "--threshold=100", "out").stdout
    inner = line_totals()["shapes.c", line_of("inner")]
    assert re.search(rf"^ *{inner:,} +sink = j;", text, re.M)
    assert re.search(r"// indirect\n *4,500  => \S*:often \(750x\)", text)
    assert re.search(r"^jcnd=[19]00/1000 ", Path("out").read_text(), re.M)


def test_callgrind_without_stacks_says_so() -> None:
    record("frames.cc")
    assert "record with --stacks" in tally("export", "--format", "callgrind", "-o", "out").stderr
    totals = callgrind_totals()
    assert all(totals[name] == row["instructions"] for name, row in own_functions().items() if "sort" in name)
    assert re.search(r"step \(\d+x\)", run("callgrind_annotate", "--tree=calling", "--threshold=100", "out").stdout)


def test_pprof_with_stacks() -> None:
    record("shapes.c", "--stacks")
    tally("export", "--format", "pprof", "-o", "out")
    top, calls, expected = pprof_top(), pprof_top("-sample_index=calls"), own_functions()
    assert sum(flat for flat, _ in top.values()) == total()
    for name in FUNCTIONS:
        assert top[name] == (expected[name]["instructions"], expected[name]["inclusive"])
        assert calls[name][0] == expected[name]["calls"]
    assert re.search(r"500 +500 +\d+: +sink = j;", pprof("-sample_index=lines", "-list=dispatch"))


def test_pprof_without_stacks_has_inline_chains() -> None:
    record("shapes.c")
    tally("export", "--format", "pprof", "--module", "prog", "-o", "out")
    assert pprof_top()["square (inline)"] == (751, 751)
    flat = {name: counts[0] for name, counts in pprof_top("-noinlines").items()}
    assert flat == {name: row["instructions"] for name, row in own_functions().items()}


def test_flamegraph_reads_collapsed_stacks() -> None:
    record("shapes.c", "--stacks")
    tally("export", "--format", "collapsed", "-o", "out")
    result = run("perl", "/usr/share/perl5/Devel/NYTProf/flamegraph.pl", "--minwidth=0", "out")
    titles = {name: number(count) for name, count in re.findall(r"<title>(.*?) \(([\d,]+) ", result.stdout)}
    assert "Ignored" not in result.stderr and titles["all"] == total()
    assert titles["dispatch"] == own_functions()["dispatch"]["inclusive"]


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_lcov_of_an_optimised_build(compiler: str) -> None:
    build("shapes.c", "-g", compiler=compiler)
    tally("record", "--", "./prog")
    tally("export", "--format", "lcov", "-o", "out")
    records = lcov_records("shapes.c")
    for comment, count in [("indirect", 1000), ("often", 751), ("seldom", 250), ("never", 0), ("unreached", 0)]:
        assert f"DA:{line_of(comment)},{count}" in records
    assert {"FNDA:751,often", "FNDA:0,never", "FNDA:21,descend", "FNF:6", "FNH:5"} <= set(records)
    assert "FNDA:751,square" in lcov_records("shapes.h")
    for comment, ways in [("tenth", ["100", "900"]), ("guard", ["0", "1"])]:
        assert sorted(row.split(",")[3] for row in records if row.startswith(f"BRDA:{line_of(comment)},")) == ways

    summary = run("genhtml", "--branch-coverage", "-o", "coverage", "out")
    assert summary.stderr == "" and "(7 of 8 functions)" in summary.stdout
    [page] = Path("coverage").rglob("shapes.c.gcov.html")
    assert re.search(r"1000 : +handlers\[i % 4\]", page.read_text())


def test_lcov_of_an_unoptimised_build_agrees_with_gcov() -> None:
    build("shapes.c", "-O0", "--coverage", output="counted")
    run("./counted")
    theirs = run("gcov", "-t", next(Path().glob("*.gcda"))).stdout.split("Source:shapes.h")[0]
    counts = re.findall(r"^ *(\d+)\*?: *(\d+):", theirs.replace("#####", "0"), re.M)
    expected = {f"DA:{line},{count}" for count, line in counts}
    record("shapes.c", flags="-O0 -g")
    tally("export", "--format", "lcov", "-o", "out")
    assert len(expected) > 20 and expected <= set(lcov_records("shapes.c"))


def test_lcov_of_cxx_is_read_by_genhtml() -> None:
    record("frames.cc")
    tally("export", "--format", "lcov", "-o", "out")
    assert run("genhtml", "--branch-coverage", "-o", "coverage", "out").stderr == ""
    assert "FNDA:7,step" in lcov_records("frames.cc")


def test_without_debug_info() -> None:
    record("shapes.c", flags="-s")
    assert "build it with -g" in tally("export", "--format", "callgrind", "-o", "out").stderr
    assert callgrind_totals()["PROGRAM TOTALS"] == total()
    good = Path("out").read_bytes()
    assert "build it with -g" in failure("export", "--format", "lcov", "-o", "out")
    assert "no module matches" in failure("export", "--format", "pprof", "--module", "absent", "-o", "out")
    assert "--format order" in failure("export", "--format", "pprof", "--call-graph", "-o", "out")
    assert Path("out").read_bytes() == good


def test_profile_of_the_compiler_plugin() -> None:
    build("shapes.c", "-g", *tally("plugin", "--count").stdout.split(), compiler="clang-19")
    run("./prog", env={**os.environ, "TALLY_OUTPUT": "profile.tally"})
    tally("export", "--format", "lcov", "-o", "out")
    assert {f"DA:{line_of('inner')},500", f"DA:{line_of('never')},0", "FNDA:751,often"} <= set(lcov_records("shapes.c"))
    tally("export", "--format", "callgrind", "-o", "out")
    assert callgrind_totals()["dispatch"] == own_functions()["dispatch"]["instructions"]
    tally("export", "--format", "pprof", "-o", "out")
    assert pprof_top()["dispatch"][0] == own_functions()["dispatch"]["instructions"]
    assert "sink = j;" in tally("annotate", "--function", "dispatch").stdout
    tally("html", "-o", "out.html")
    assert "sink = j;" in Path("out.html").read_text()


def test_every_metric_reaches_each_viewer() -> None:
    record_with_metrics()
    tally("export", "--format", "callgrind", "--metric", "d1_misses", "-o", "out")
    assert "events: d1_misses Ir cpu_ns\n" in Path("out").read_text()
    assert callgrind_totals("--show=d1_misses")["often"] == 300
    assert callgrind_totals("--show=d1_misses", "--inclusive=yes")["main"] == 300
    assert callgrind_totals("--show=cpu_ns", "--sort=cpu_ns", "--inclusive=yes")["dispatch"] == 9000000

    tally("export", "--format", "pprof", "--metric", "d1_misses", "-o", "out")
    top = pprof_top()
    assert (top["often"], top["dispatch"]) == ((300, 300), (0, 300))
    assert pprof_top("-sample_index=d1_misses_by_line")["square (inline)"] == (300, 300)
    assert re.search(r"9ms +100% +100% +9ms +100% +seldom", pprof("-top", "-sample_index=cpu_ns"))

    stacks = tally("export", "--format", "collapsed", "--metric", "cpu_ns", "-o", "-").stdout
    assert re.fullmatch(r"\S+;dispatch;seldom 9000000\n", stacks)
    assert "leave out --metric" in failure("export", "--format", "lcov", "--metric", "cpu_ns", "-o", "out")
    assert "--thread" in failure("export", "--format", "lcov", "--thread", "prog", "-o", "out")


def test_callgrind_has_the_totals_of_folded_calls_and_the_cost_of_each_site() -> None:
    tally("export", "--format", "callgrind", GOLDEN_2, "-o", "out")
    inclusive = callgrind_totals("--show=Ir", "--inclusive=yes")
    expected = {row["name"]: row["inclusive"] for row in report("function", GOLDEN_2) if row["inclusive"]}
    assert {name: inclusive[name] for name in expected} == expected and "flush" in expected
    assert re.search(r"^calls=10 0x1040 0\n0x100b 0 80 6000000 ", Path("out").read_text(), re.M)
    assert "hold [folded] frames" in tally("export", "--format", "collapsed", GOLDEN_2, "-o", "out").stderr


def test_callgrind_of_some_modules_keeps_what_the_others_called() -> None:
    Path("prog.c").write_text("#include <stdlib.h>\nint order(const void* a, const void* b) { return a < b; }\n"
                              "int main(void) { char v[9] = {0}; order(v, v); qsort(v, 9, 1, order); }\n")
    run("gcc", "prog.c", "-o", "prog")
    tally("record", "--stacks", "--", "./prog")
    tally("export", "--format", "callgrind", "--module", "prog", "-o", "out")
    assert callgrind_totals("--inclusive=yes")["order"] == own_functions()["order"]["inclusive"]


@pytest.mark.parametrize("profile", [GOLDEN, GOLDEN_2], ids=["version1", "version2"])
def test_every_kind_of_row_is_exported(profile: Path) -> None:
    tally("export", "--format", "collapsed", profile, "-o", "out")
    assert sum(collapsed_weights("out").values()) == total(profile)
    tally("export", "--format", "pprof", profile, "-o", "out")
    assert sum(flat for flat, _ in pprof_top().values()) == total(profile)
    tally("export", "--format", "callgrind", profile, "-o", "out")
    assert callgrind_totals("--show=Ir")["PROGRAM TOTALS"] == total(profile)
    tally("export", "--format", "perfetto", profile, "-o", "out")
    assert replayed_weights("out")
    tally("html", profile, "-o", "out.html")


def test_a_part_of_a_profile() -> None:
    for part, weight in [(["--thread", "SysTick"], 8), (["--region", "get"], 20)]:
        tally("export", "--format", "collapsed", GOLDEN_2, *part, "-o", "stacks")
        tally("export", "--format", "callgrind", GOLDEN_2, *part, "-o", "out")
        assert sum(collapsed_weights("stacks").values()) == callgrind_totals("--show=Ir")["PROGRAM TOTALS"] == weight


def test_programs_are_roots_and_functions_of_one_name_stay_apart() -> None:
    write_two_programs()
    tally("export", "--format", "collapsed", "two.txt", "-o", "out")
    assert collapsed_weights("out") == {"a;main": 1, "a;main;work": 20, "a;main;work (0x30 in a)": 3, "b;main": 4}
    tally("export", "--format", "pprof", "two.txt", "-o", "out")
    assert pprof_top() == {"work": (20, 20), "work (0x30 in a)": (3, 3), "main": (4, 4), "main (a)": (1, 24)}
    assert pprof_top("-tagroot=program")["a"] == (0, 24)


def test_pprof_has_the_line_of_each_call_site() -> None:
    record("shapes.c", "--stacks")
    call = annotate("dispatch").only("2 targets").address
    text = re.sub(r"(frame .* 750 \d+)( site \w+)?(  # often)", rf"\1 site {call:#x}\3", tally("dump").stdout)
    Path("sites.txt").write_text(text)
    tally("export", "--format", "pprof", "sites.txt", "-o", "out")
    assert re.search(r"\. +[\d.]+k? +\d+: +handlers\[i % 4\]", pprof("-list=dispatch"))


def test_perfetto_keeps_the_innermost_frame_of_a_deep_stack() -> None:
    Path("prog.c").write_text("void leaf(void) {}\nvoid down(int n) { if (n) down(n - 1); leaf(); }\n"
                              "int main(void) { down(700); }\n")
    run("gcc", "prog.c", "-o", "prog")
    tally("record", "--trace", "--", "./prog")
    tally("export", "--format", "perfetto", "-o", "out")
    weights = replayed_weights("out")
    assert max(stack.count(";") for stack in weights) == 509
    for name in ("leaf", "down"):
        own = sum(weight for stack, weight in weights.items() if stack.endswith(f";{name}"))
        assert own == own_functions()[name]["instructions"]
