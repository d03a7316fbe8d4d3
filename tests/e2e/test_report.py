"""`tally report` and the collapsed export, on profiles whose counts are known."""

from __future__ import annotations

import csv
import io
import os
import pty
import subprocess
from pathlib import Path

import pytest
from harness import TALLY, failure, report, run, tally
from profiles import GOLDEN, GOLDEN_TEXT, fields, write_flat_profile

STEP = "demo::step(int)"
ODD_NAMES = ['=cmd|"x",y', "+1", " @a", "new\nline\x1b[31m", "bad\udcff", "semi;colon", "é"]


def collapsed(*argv: object) -> dict[str, int]:
    lines = tally("export", "--format", "collapsed", *argv, "-o", "-").stdout.splitlines()
    weights = {stack: int(weight) for stack, weight in (line.rsplit(" ", 1) for line in lines)}
    assert len(weights) == len(lines)
    return weights


def on_terminal(*argv: object, **environment: str) -> str:
    reader, writer = pty.openpty()
    with subprocess.Popen([TALLY, *map(str, argv)], stdout=writer, env={"TERM": "xterm", **environment}):
        os.close(writer)
        output = b""
        try:
            while chunk := os.read(reader, 4096):
                output += chunk
        except OSError:  # the end of a terminal's output
            os.close(reader)
    return output.decode()


def test_functions() -> None:
    assert fields(report("function", GOLDEN), "address", "name", "symbol", "calls", "instructions", "inclusive") == [
        ("0x1000", "main", "main", 2, 88, 155),
        ("0x1040", STEP, "_ZN4demo4stepEi", 20, 61, 63),
        ("0x1900", "0x1900", None, 3, 6, 6),
        ("0x2000", "exit", "exit", 2, 4, 4),
        ("0x1800", f"{STEP} (.cold)", "_ZN4demo4stepEi.cold", 1, 2, 2),
    ]


def test_modules_include_those_that_ran_uncounted() -> None:
    assert not any(row["exact"] for row in report("module", GOLDEN)), "its processes were still running"
    Path("ended").write_text(GOLDEN_TEXT.read_text().replace("gap still_running", "# gap"))
    assert fields(report("module", "ended"), "module", "build_id", "instructions", "exact") == [
        ("/opt/app", "0a1b2c3d", 157, True),
        ("/lib/libc.so.6", None, 4, True),
        ("[vdso]", None, 0, False),
    ]


def test_overlapping_blocks_add_up() -> None:
    rows = report("instruction", GOLDEN, "--function", "demo::step")
    assert {row["address"]: row["count"] for row in rows} == {
        "0x1040": 21,
        "0x1042": 21,
        "0x1048": 19,
        "0x1800": 1,
        "0x1804": 1,
    }


def test_branches_are_taken_jumps_and_calls() -> None:
    assert fields(
        report("branch", GOLDEN, "--module", "app"), "from", "to_module", "to", "kind", "indirect", "count"
    ) == [
        ("0x100b", "/opt/app", "0x1040", "call", False, 20),
        ("0x1013", "/opt/app", "0x1009", "jump", False, 18),
        ("0x1015", "/lib/libc.so.6", "0x2000", "call", True, 2),
        ("0x1042", "/opt/app", "0x1800", "jump", False, 1),
    ]


def test_threads_and_interrupts() -> None:
    assert fields(
        report("thread", GOLDEN), "thread", "name", "instructions", "stack", "count", "least", "mean", "greatest"
    ) == [
        (7, "app", 155, ["main", "exit"], None, None, None, None),
        (15, "SysTick", 6, [], 3, 2, 2, 2),
    ]


def test_trees() -> None:
    assert fields(report("top-down", GOLDEN, "--depth", 2), "depth", "name", "inclusive", "instructions") == [
        (0, "main", 155, 88),
        (1, STEP, 57, 57),
        (1, "[folded]", 6, 0),
        (1, "exit", 4, 4),
        (0, "0x1900", 6, 6),
    ]
    assert fields(report("bottom-up", GOLDEN, "--function", "demo::*"), "depth", "name", "instructions", "calls") == [
        (0, STEP, 63, 20),
        (1, "main", 57, 18),
        (1, "[folded]", 6, 2),
        (2, "main", 6, 2),
    ]
    assert fields(report("top-down", GOLDEN, "--top", 3), "name") == [("main",), (STEP,), ("0x1900",)]


def test_callers_and_callees() -> None:
    callers = report("callers", GOLDEN, "--function", STEP)
    assert fields(callers, "caller_name", "calls", "inclusive") == [("main", 18, 57), ("[folded]", 2, 6)]
    assert fields(report("callees", GOLDEN, "--function", "main", "--top", 1), "callee_name") == [(STEP,)]
    flat = write_flat_profile("flat", {"f": 9, "g": 5}, "call 0x10 0x20 5")
    assert fields(report("callers", flat, "--function", "g"), "caller_name", "calls") == [("f", 5)]


def test_focus() -> None:
    assert fields(report("function", GOLDEN, "--focus", "demo::*"), "name", "calls", "instructions") == [(STEP, 20, 63)]
    assert fields(report("module", GOLDEN, "--focus", "exit", "--module", "libc*"), "instructions") == [(4,)]
    assert fields(report("thread", GOLDEN, "--focus", "demo::step"), "instructions", "stack") == [
        (63, ["main", "exit"])
    ]


def test_several_files_are_summed_and_the_default_is_profile_tally() -> None:
    assert "tally record" in failure("report")
    write_flat_profile("profile.tally", {"f": 3})
    assert fields(report("function"), "instructions") == [(3,)]
    assert fields(report("function", "profile.tally", "profile.tally"), "instructions") == [(6,)]


@pytest.mark.parametrize(
    "view", ["function", "module", "thread", "instruction", "branch", "callers", "top-down"]
)
def test_every_report_names_what_ran_uncounted(view: str) -> None:
    assert "[vdso] ran uncounted" in tally("report", GOLDEN, "--by", view).stdout
    for form in ("json", "csv"):
        result = tally("report", GOLDEN, "--by", view, "--format", form)
        assert "[vdso] ran uncounted" in result.stderr and "uncounted" not in result.stdout


def test_lines_refuse_another_build() -> None:
    assert "build id" in failure("report", write_flat_profile("flat", {"f": 1}, path=str(TALLY)), "--by", "line")


def test_only_text_is_cut_by_default() -> None:
    profile = write_flat_profile("many", {f"f{i}": 1000 * i for i in range(1, 101)})
    text = tally("report", profile).stdout
    assert "5,050,000 instructions" in text and "and 70 more" in text and "f70\n" not in text
    assert "f1\n" in tally("report", profile, "--top", 0).stdout
    assert len(report("function", profile)) == 100
    assert fields(report("function", profile, "--top", 2), "name") == [("f100",), ("f99",)]


def test_a_terminal_gets_colour_and_lines_that_fit() -> None:
    profile = write_flat_profile("long", {"é" * 300: 5})
    assert "\x1b[" in on_terminal("report", profile)
    assert max(map(len, on_terminal("report", profile, COLUMNS="60", NO_COLOR="1").splitlines())) == 60
    piped = tally("report", profile).stdout
    assert "\x1b" not in piped and "é" * 300 in piped


def test_symbols_stay_text() -> None:
    profile = write_flat_profile("odd", {name: 100 - i for i, name in enumerate(ODD_NAMES)}, path="/=\x1b[2J")
    assert [row["name"] for row in report("function", profile)] == [
        name.replace("\udcff", "\\xff") for name in ODD_NAMES
    ]
    rows = csv.DictReader(io.StringIO(tally("report", profile, "--format", "csv").stdout))
    assert [row["name"] for row in rows] == [
        '\'=cmd|"x",y',
        "'+1",
        "' @a",
        "new\\x0aline\\x1b[31m",
        "bad\\xff",
        "semi;colon",
        "é",
    ]
    assert "\x1b" not in tally("report", profile).stdout
    stacks = collapsed(profile)
    assert len(stacks) == len(ODD_NAMES) and not any(";" in stack for stack in stacks)


@pytest.mark.parametrize(
    "options, advice",
    [
        (["--focus", "f"], "--stacks"),
        (["--by", "thread"], "--stacks"),
        (["--by", "top-down"], "--stacks"),
        (["--by", "branch", "--focus", "f"], "--function"),
        (["--module", "libz*"], "--by module"),
        (["--function", "g"], "no function"),
        (["--by", "colour"], "bottom-up"),
        (["--top", "-1"], "--top"),
    ],
)
def test_a_request_that_cannot_be_met(options: list[str], advice: str) -> None:
    assert advice in failure("report", write_flat_profile("flat", {"f": 1}), *options)


def test_collapsed_stacks_load_in_flamegraph() -> None:
    assert collapsed(GOLDEN) == {
        "main": 88,
        f"main;{STEP}": 57,
        f"main;[folded];{STEP}": 6,
        "main;exit": 4,
        "0x1900": 6,
    }
    assert collapsed(GOLDEN, "--module", "libc*") == {"main;exit": 4}
    tally("export", "--format", "collapsed", GOLDEN, "-o", "stacks")
    graph = run("perl", "/usr/share/perl5/Devel/NYTProf/flamegraph.pl", "stacks")
    assert "main (155 samples" in graph.stdout and graph.stderr == ""


def test_200000_open_frames() -> None:
    depth = 200_000
    frames = [f"frame {i} app:{0x10 + 0x10 * (i % 2):#x} 1 1" for i in range(depth)]
    text = write_flat_profile(
        "deep", {"f": depth // 2, "g": depth // 2}, "thread 1 1 thread t", *frames[:-1], frames[-1] + " open"
    )
    tally("merge", text, text, "-o", "profile.tally")
    assert fields(report("function"), "name", "inclusive") == [("f", 2 * depth), ("g", 2 * depth - 2)]
    assert len(report("thread")[0]["stack"]) == depth
    assert fields(report("callees"), "inclusive") == [(2 * depth - 2,), (2 * depth - 4,)]
    assert len(report("bottom-up")) == 32
    assert len(tally("report", "--by", "top-down", "--top", 0, "--focus", "g").stdout) < 200 * depth
    stacks = collapsed()
    assert sum(stacks.values()) == 2 * depth and max(stack.count(";") for stack in stacks) <= 1024
    tally("dump", "-o", "again")
    assert Path("again").stat().st_size < 50 * depth


PUSH = "_ZN2ns5StackIiE4pushERKSt6vectorIiSaIiEE"


def test_scopes_may_be_left_out_where_nothing_else_matches() -> None:
    profile = write_flat_profile("scoped", {PUSH: 4, "_ZN2ns3runEv": 3, "run": 2, "_ZN2ns4nameB5cxx11Ev": 1})
    for glob, count in {"push": 4, "Stack::pu*": 4, "ns::Stack::push": 4, "run": 2, "ns::run": 3, "name": 1}.items():
        assert fields(report("function", profile, "--function", glob), "instructions") == [(count,)]
    for glob in ("ush", "Stack", "vector"):
        assert f"matches '{glob}'" in failure("report", profile, "--function", glob)


def test_every_glob_must_match() -> None:
    for command in (["report"], ["report", "--by", "callers"], ["diff", str(GOLDEN)]):
        assert "matches 'absent'" in failure(*command, GOLDEN, "--focus", "main", "--focus", "absent")
    assert "matches 'absent'" in failure("html", GOLDEN, "--function", "absent", "-o", "out.html")


def test_modules_as_people_name_them() -> None:
    library = Path("libz.so.1.2.13").resolve()
    library.touch()
    Path("link").symlink_to(library)
    profile = write_flat_profile("flat", {"f": 1}, path=str(library))
    for name in ("libz", "libz.so", "libz.so.1", "./libz.so.1.2.13", "link"):
        assert fields(report("module", profile, "--module", name), "module") == [(str(library),)]
    assert "no module matches" in failure("report", profile, "--module", "lib")


def test_a_narrow_terminal_keeps_the_names() -> None:
    profile = write_flat_profile("long", {PUSH: 10**12, f"{PUSH}.cold": 2, "_ZN2nslsERNS_1AIiEES2_": 1})
    wide, narrow = (on_terminal("report", profile, COLUMNS=width, NO_COLOR="1") for width in ("72", "44"))
    assert "  ns::Stack<…>::push(…)\r" in wide and "  ns::Stack<…>::push(…) (.cold)\r" in wide
    assert "  ns::operator<<(…)\r" in narrow and "push(…)\r" in narrow
    assert "(no room for: share, calls, module)" in narrow and max(map(len, narrow.splitlines())) <= 44


def test_hot_code_with_no_name_gets_a_hint() -> None:
    assert "app lacks symbols" in tally("report", write_flat_profile("bare", {"": 90, "f": 10})).stdout
    assert "lacks symbols" not in tally("report", write_flat_profile("named", {"": 1, "f": 99})).stdout


def test_a_long_name_keeps_the_functions_own() -> None:
    Path("long.cc").write_text("""#include <map>
#include <string>
#include <vector>
#define APART __attribute__((noipa))
volatile long sink;
using Table = std::map<std::string, std::vector<std::string>>;
namespace a_long_outer_namespace { namespace { namespace binary_operator_parsing_details {
template <typename T> struct AVeryLongClassTemplateName {
  APART std::string tagged(const T&) const { sink = 1; return {}; }
  template <typename U> APART auto deduced(U u) -> decltype(u.size() + sizeof(T)) { return sink = 2; }
  APART bool operator<(const T&) const { return sink = 3; }
  APART void with_lambda(T& t) { [&](const T&) APART { sink = 4; }(t); }
};
}}}
int main() {
  Table t;
  a_long_outer_namespace::binary_operator_parsing_details::AVeryLongClassTemplateName<Table> x;
  x.tagged(t); x.deduced(t); x.with_lambda(t);
  return !(x < t);
}
""")
    run("g++", "-O1", "long.cc", "-o", "prog")
    tally("record", "--", "./prog")
    for width in (50, 70, 100):
        shown = on_terminal("report", "--function", "*AVeryLong*", COLUMNS=str(width), NO_COLOR="1")
        assert max(map(len, shown.splitlines())) <= width
        assert [shown.count(name) for name in ("tagged", "deduced", "operator<", "with_lambda")] == [1, 1, 1, 2], shown
