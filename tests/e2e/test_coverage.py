"""Coverage beside gcov's, in optimised builds, and by the rules with which lcov 2 checks a tracefile."""

from __future__ import annotations

import json
import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from harness import report, run, tally

GOOGLETEST = Path("/usr/src/googletest/googletest")


@dataclass
class File:
    lines: Counter[int] = field(default_factory=Counter)
    starts: dict[str, int] = field(default_factory=dict)
    calls: Counter[str] = field(default_factory=Counter)
    branches: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))


def check_as_lcov2_does(file: File) -> None:
    """Neither Debian 12 nor conda-forge has lcov 2. These are the conditions on which its versions 2.0 to 2.5 fail."""
    assert set(file.starts.values()) <= set(file.lines) and set(file.starts) == set(file.calls)
    starts = sorted({line for name, line in file.starts.items() if "{lambda(" not in name})
    for start, end in zip(starts, [*starts[1:], 2**32]):
        was_called = any(file.calls[name] for name, line in file.starts.items() if line == start)
        assert was_called == any(count for line, count in file.lines.items() if start <= line < end), start
    for line, ways in file.branches.items():
        assert line in file.lines and bool(file.lines[line]) == any(ways), line


def export(*argv: object) -> dict[str, File]:
    """By the name of each source file."""
    files: dict[str, File] = {}
    for record in tally("export", "--format", "lcov", "-o", "-", *argv).stdout.splitlines():
        kind, _, rest = record.partition(":")
        fields = rest.split(",")
        if kind == "SF":
            assert os.path.isabs(rest)
            file = files[Path(rest).name] = File()
        elif kind == "FN":
            assert fields[1] not in file.starts
            file.starts[fields[1]] = int(fields[0])
        elif kind == "FNDA":
            file.calls[fields[1]] = int(fields[0])
        elif kind == "DA":
            file.lines[int(fields[0])] = int(fields[1])
        elif kind == "BRDA":
            file.branches[int(fields[0])].append(int(fields[3].replace("-", "0")))
        elif kind == "end_of_record":
            check_as_lcov2_does(file)
    return files


def read_gcov() -> dict[str, File]:
    """Sums the data files of all programs. A template's instances are summed branch by branch."""
    files: dict[str, File] = defaultdict(File)
    for text in run("gcov", "--json-format", "--stdout", "-b", *Path().glob("*.gcda")).stdout.splitlines():
        for source in json.loads(text)["files"]:
            file = files[Path(source["file"]).name]
            file.calls.update({function["name"]: function["execution_count"] for function in source["functions"]})
            for line in source["lines"]:
                file.lines[line["line_number"]] += line["count"]
                ways = file.branches[line["line_number"]]
                ways += [0] * (len(line["branches"]) - len(ways))
                for index, branch in enumerate(line["branches"]):
                    ways[index] += branch["count"]
    return files


def share_taken(file: File) -> float:
    ways = [way for line in file.branches.values() for way in line]
    return sum(way > 0 for way in ways) / len(ways)


def calls_by_symbol(file: File) -> set[tuple[str, int]]:
    """Without lambdas, which tally names by their place. A constructor's two symbols count as one."""
    return {(name.replace("C2E", "C1E"), calls) for name, calls in file.calls.items() if not name.startswith("_ZZ")}


def test_googletest_samples_agree_with_gcov() -> None:
    """gcov and tally watch the very same runs of three test programs, which each link their own copy of googletest."""
    compiler = ["g++", "-O0", "-g", "--coverage", "-fno-exceptions", f"-I{GOOGLETEST}", f"-I{GOOGLETEST}/include"]
    run(*compiler, "-c", GOOGLETEST / "src/gtest-all.cc", GOOGLETEST / "src/gtest_main.cc")
    for n in (1, 2, 4):
        sample = GOOGLETEST / f"samples/sample{n}"
        run(*compiler, f"{sample}.cc", f"{sample}_unittest.cc", "gtest-all.o", "gtest_main.o", "-o", f"test{n}")
    tally("record", "--", "sh", "-c", "./test1 --gtest_repeat=2; ./test2 --gtest_output=xml; ./test4 --gtest_shuffle")
    ours, theirs = export("--module", "test?"), read_gcov()

    for name in ("sample1.cc", "sample2.cc", "sample4.cc"):
        lines = sorted(theirs[name].lines)[:-1]  # gcov's own start-up code is on the last line
        assert set(lines) <= set(ours[name].lines)
        assert [n for n in lines if bool(ours[name].lines[n]) != bool(theirs[name].lines[n])] == []
        assert {line: sorted(ways) for line, ways in ours[name].branches.items()} == {
            line: sorted(ways) for line, ways in theirs[name].branches.items() if ways}

    got, expected = ours["gtest.cc"], theirs["gtest.cc"]
    # gcov also lists labels and parameters, which have no code, and it counts each return to a line within a statement.
    common = expected.lines.keys() & got.lines.keys()
    assert len(common) > 0.97 * len(expected.lines) > 2000
    assert sum(bool(got.lines[line]) == bool(expected.lines[line]) for line in common) > 0.998 * len(common)
    assert sum(got.lines[line] == expected.lines[line] for line in common) > 0.96 * len(common)
    assert len(calls_by_symbol(expected)) > 300 and calls_by_symbol(expected) <= calls_by_symbol(got)
    assert abs(share_taken(got) - share_taken(expected)) < 0.02


def cover(source: str, *command: str, name: str = "prog.cc") -> tuple[File, dict[str, int]]:
    """Also returns the number of each line that ends in a comment, by that comment."""
    Path(name).write_text(source)
    run(*command, name, "-o", "prog")
    tally("record", "--", "./prog")
    marks = {match[1]: n for n, line in enumerate(source.splitlines(), 1) if (match := re.search(r"// (.+)", line))}
    return export("--module", "prog")[name], marks


INLINED = """#include <stdio.h>
struct Pair { long first, second; };
long second_of(const Pair* pair) {
  return pair->second;  // getter
}
long scaled(long n) {
  long doubled = n * 2;  // folded
  if (n == 12345)
    puts("rare");  // rare
  return doubled + 1;
}
volatile long sink;
Pair pair;
int main() {
  for (int i = 0; i < 50; i++) {
    pair.second = sink;
    sink = second_of(&pair);
    sink = scaled(sink) & 7;
  }
}
"""


def test_an_inlined_function_counts_its_calls_and_one_that_vanished_is_not_listed() -> None:
    file, marks = cover(INLINED, "g++", "-O2", "-g")
    assert dict(file.calls) == {"main": 1, "_Z6scaledl": 50} and marks["getter"] not in file.lines


@pytest.mark.parametrize("compiler", ["g++", "clang++-19"])
def test_a_line_that_was_optimised_away_is_never_not_run(compiler: str) -> None:
    file, marks = cover(INLINED, compiler, "-O2", "-g")
    assert dict(file.lines).get(marks["folded"]) != 0 and dict(file.lines)[marks["rare"]] == 0


@pytest.mark.parametrize("flags", ["-O0", "-O2"])
def test_the_copies_of_a_condition_are_one_branch(flags: str) -> None:
    source = """volatile int sink, yes = 1, no = 0;
    template <int n> [[gnu::always_inline]] inline void store(int wanted) {
      if (wanted)  // condition
        sink = n;
    }
    int main() { store<1>(yes); store<1>(yes); store<2>(no); }
    """
    file, marks = cover(source, "g++", flags, "-g")
    assert sorted(file.branches[marks["condition"]]) == [1, 2]


def test_the_report_says_what_the_export_says() -> None:
    file, marks = cover(INLINED, "g++", "-O2", "-g")
    [row] = [row for row in report("coverage") if row["file"].endswith("/prog.cc")]
    ways = [way for line in file.branches.values() for way in line]
    for key, counts in [("lines", file.lines.values()), ("functions", file.calls.values()), ("branches", ways)]:
        done = "branches_taken" if key == "branches" else f"{key}_run"
        assert (row[key], row[done]) == (len(counts), sum(count > 0 for count in counts))
    assert str(marks["rare"]) in row["not_run"] and row["optimised_away"] > 0
    assert re.search(rf"{row['lines_run']}/{row['lines']} .*prog\.cc", tally("report", "--by", "coverage").stdout)


def test_annotate_marks_a_line_that_was_optimised_away() -> None:
    cover("int main(int count, char**) {\n  int one = 1;\n  return count - one;\n}\n", "g++", "-O2", "-g")
    assert re.search(r"optimised away +2 +int one", tally("annotate", "--function", "main", "--source").stdout)


def test_functions_inside_others_that_never_ran() -> None:
    source = """int main(int count, char**) {
      auto unused = [count] {  // lambda
        return count;
      };
      struct Local { static int never() { return 2; } };
      return count > 5 ? unused() + Local::never() : 0;
    }
    """
    file, marks = cover(source, "g++", "-g")
    assert file.calls == {"main": 1, "main::{lambda(...)}::operator()": 0, "_ZZ4mainEN5Local5neverEv": 0}
    assert file.starts["main::{lambda(...)}::operator()"] == marks["lambda"]


@pytest.mark.parametrize("compiler, linker", [("gcc", "bfd"), ("clang-19", "lld")])
def test_a_function_that_the_linker_dropped_never_ran(compiler: str, linker: str) -> None:
    source = "int unused(int n) {\n  return n + 1;  // dropped\n}\nint main(void) { return 0; }\n"
    file, marks = cover(source, compiler, "-g", "-ffunction-sections", "-Wl,--gc-sections", f"-fuse-ld={linker}",
                        name="prog.c")
    assert dict(file.calls) == {"main": 1, "unused": 0} and dict(file.lines)[marks["dropped"]] == 0


def test_folded_functions_are_named_in_a_warning() -> None:
    source = ("int one(int n) { return n * 3; }\nint two(int n) { return n * 3; }\n"
              "int main(void) { return one(0) + two(0); }\n")
    cover(source, "gcc", "-g", "-ffunction-sections", "-fuse-ld=gold", "-Wl,--icf=all", name="prog.c")
    assert "such as one and two" in tally("export", "--format", "lcov", "-o", "out").stderr
