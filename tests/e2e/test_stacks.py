"""Call stacks and timelines of native programs. test_cases.py has the hard programs."""

from __future__ import annotations

import re
import signal
from collections import Counter
from pathlib import Path

import pytest
from harness import PROGRAMS, failure, report, run, tally
from native import build, build_text, gap_kinds, notes, record
from perfetto import collapsed_weights, read_tracks, replayed_weights
from stack_sums import misplaced_instructions

# Each of 2^12 bit patterns takes a path of its own.
BRANCHING = """
#define FN __attribute__((noipa))
FN int leaf(int v) { return v + 1; }
int walk(int bits, int depth);
FN int left(int bits, int depth) { return walk(bits >> 1, depth - 1) + 1; }
FN int right(int bits, int depth) { return walk(bits >> 1, depth - 1) + 2; }
FN int walk(int bits, int depth) {
  return (depth == 0 ? leaf(bits) : bits & 1 ? left(bits, depth) : right(bits, depth)) + 3;
}
int main(void) { for (int bits = 0; bits < 4096; bits++) walk(bits, 12); }
"""


def stacks() -> Counter[str]:
    tally("export", "--format", "collapsed", "-o", "stacks.txt")
    return collapsed_weights("stacks.txt")


def self_weights() -> Counter[str]:
    weights: Counter[str] = Counter()
    for stack, weight in stacks().items():
        weights[stack.rpartition(";")[2]] += weight
    return weights


def flat_weights() -> Counter[str]:
    return Counter({row["name"]: row["instructions"] for row in report("function", "--module", "prog")})


def test_inclusive_counts_equal_callgrinds() -> None:
    source = """
    #define FN __attribute__((noipa))
    FN long gcd(long a, long b) { while (b) { long r = a % b; a = b; b = r; } return a; }
    FN long totient(long n) { long count = 0; for (long i = 1; i <= n; i++) count += gcd(n, i) == 1; return count; }
    FN long steps(long n) { long count = 0; for (; n > 1; count++) n = n & 1 ? 3 * n + 1 : n / 2; return count; }
    FN long mixed(long n) { return steps(totient(n)) + gcd(n, 360); }
    long (*volatile jobs[])(long) = {totient, steps, mixed};
    int main(void) { long sum = 0; for (int n = 1; n < 200; n++) sum += jobs[n % 3](n); return sum == 0; }
    """
    program = build_text(source)
    run("valgrind", "-q", "--tool=callgrind", "--callgrind-out-file=oracle", program)
    listing = run("callgrind_annotate", "--inclusive=yes", "--threshold=100", "oracle").stdout
    expected = {name: int(n.replace(",", ""))
                for n, name in re.findall(r"^ *([\d,]+) .*\?:(\w+) \[", listing, re.MULTILINE)}
    record("--stacks", "--", program)
    found = {row["name"]: row["inclusive"] for row in report("function", "--module", "prog")}
    for name in ("main", "gcd", "totient", "steps", "mixed"):
        assert found[name] == expected[name], name


@pytest.mark.parametrize("name",
                         ["tail_calls", "longjmp", "signal_async", "signal_moves_pc", "computed_goto", "fork_tree"])
def test_each_functions_stacks_weigh_what_it_ran(name: str) -> None:
    record("--stacks", "--", build(PROGRAMS / f"cases/{name}.c", "-Wl,-z,now"))
    weights = self_weights()
    # Other modules have start-up code and stubs of the same names.
    own = {function: n for function, n in flat_weights().items() if re.fullmatch(r"[a-z]\w*", function)}
    assert {function: weights[function] for function in own} == own


@pytest.mark.parametrize("name", ["longjmp", "signal_altstack", "fibers_ucontext", "fibers_migrate", "fork_tree",
                                  "signal_moves_pc", "die_sigkill", "vfork_spawn", "signal_async"])
def test_a_replayed_trace_gives_the_stacks_weights(name: str) -> None:
    # The replay is in Python, so the busiest program gets less to do.
    source = (PROGRAMS / f"cases/{name}.c").read_text().replace("i < 3000000", "i < 30000")
    record("--trace", "--", build_text(source, "-pthread"), status=None)
    tally("export", "--format", "perfetto", "-o", "trace")
    # Only collapsed stacks start with the name of the program, if there are several.
    expected: Counter[str] = Counter()
    for stack, weight in stacks().items():
        expected[stack.partition(";")[2] if name == "vfork_spawn" else stack] += weight
    assert replayed_weights("trace") == expected


def test_a_function_that_boost_runs_on_top_of_a_fiber_keeps_the_fibers_frames() -> None:
    program = build_text("""
        #include <boost/context/fiber.hpp>
        using boost::context::fiber;
        extern "C" {
        __attribute__((noipa)) void on_top() {}
        __attribute__((noipa)) void resumed() {}
        __attribute__((noipa)) void body(fiber &back) {
          for (int i = 0; i < 10; i++) { back = std::move(back).resume(); resumed(); }
        }
        }
        int main() {
          fiber other = fiber([](fiber &&back) { body(back); return std::move(back); }).resume();
          while (other) other = std::move(other).resume_with([](fiber &&back) { on_top(); return std::move(back); });
        }""", "-lboost_context", "-lstdc++", suffix=".cc")
    record("--stacks", "--", program)
    for leaf in (";on_top", ";resumed"):
        weights = {stack: weight for stack, weight in stacks().items() if stack.endswith(leaf)}
        assert sum(weights.values()) == 10 and all(";body;" in stack for stack in weights)
    assert gap_kinds() == set() and misplaced_instructions() == {}


def test_a_trace_has_a_track_for_each_fiber_and_obeys_its_limits() -> None:
    program = build(PROGRAMS / "cases/fibers_ucontext.c")
    record("--trace", "--", program)
    tally("export", "--format", "perfetto", "-o", "trace")
    assert sum("fiber" in track.name for track in read_tracks("trace")) == 4
    record("--trace", "--trace-min", "1000", "--", program)
    tally("export", "--format", "perfetto", "-o", "trace")
    assert "timeline is not complete" in notes() and not any("resumed" in stack for stack in replayed_weights("trace"))
    record("--trace", "--trace-limit", "4K", "--", build(PROGRAMS / "cases/tail_calls.c"))
    assert "timeline is not complete" in notes() and Path("profile.tally").stat().st_size < 64 * 1024


@pytest.mark.parametrize("limit", [["--max-nodes", "2000"], ["--max-depth", "12"]])
def test_past_a_limit_stacks_fold_and_totals_hold(limit: list[str]) -> None:
    program = build_text(BRANCHING)
    record("--stacks", "--", program)
    whole = report("function", "--module", "prog")
    result = record("--stacks", *limit, "--", program)
    assert result.stderr.count("folded") == 1 and "folded" in notes()
    assert all(row["exact"] for row in report("module"))
    rows = report("function", "--module", "prog")
    assert [(row["name"], row["inclusive"]) for row in rows if row["name"] != "_start"] == [
        (row["name"], row["inclusive"]) for row in whole if row["name"] != "_start"]
    folded = [stack for stack in stacks() if "[folded]" in stack]
    assert folded and all(stack.startswith("_start;") for stack in folded) and len(stacks()) < 8000


def test_a_tree_that_outgrows_its_window_keeps_exact_totals() -> None:
    program = build_text(BRANCHING.replace("4096", "131072").replace("12)", "17)"))
    totals = []
    for limit in ([], ["--max-nodes", "2000"]):
        record("--stacks", *limit, "--", program)
        assert gap_kinds() == ({"stacks_folded"} if limit else set())
        totals.append({row["name"]: (row["calls"], row["instructions"], row["inclusive"])
                       for row in report("function", "--module", "prog") if row["name"] != "_start"})
    assert totals[0] == totals[1] and totals[0]["leaf"][0] == 131072


def test_past_the_limit_of_contexts_a_fiber_loses_its_outer_frames() -> None:
    record("--stacks", "--max-contexts", "1", "--", build(PROGRAMS / "cases/fibers_ucontext.c"))
    assert "--max-contexts" in notes() and self_weights()["resumed"] == flat_weights()["resumed"]


@pytest.mark.parametrize("flag", ["--max-depth", "--max-nodes", "--max-contexts"])
def test_limits_must_be_positive(flag: str) -> None:
    assert "positive" in failure("record", "--stacks", flag, "0", "--", "true", status=125)


def test_a_crash_shows_where_it_was() -> None:
    record("--stacks", "--", build(PROGRAMS / "cases/die_segv.c"), status=-signal.SIGSEGV)
    (thread,) = report("thread")
    assert (thread["name"], thread["stack"][-2:]) == ("prog", ["main", "visit"]) and notes() == ""


def test_each_thread_has_its_row() -> None:
    record("--stacks", "--", build(PROGRAMS / "cases/threads_short.c", "-pthread"))
    assert len({row["thread"] for row in report("thread")}) == 2001


def test_a_stripped_function_that_is_only_jumped_to_has_a_frame() -> None:
    # `work` also jumps into the middle of its cold part, as a cold part jumps into the middle of its function.
    source = """
    __attribute__((noipa, cold)) void rare(int n) {}
    __attribute__((noipa)) int leaf(int n) { return n + 1; }
    __attribute__((noinline)) static int work(int n) {
      if (n == 7) rare(1);
      n = leaf(n);
      if (n == 9) rare(2);
      return leaf(n) + n;
    }
    __attribute__((noipa)) int outer(int n) { return work(n * 3); }
    int main(void) { for (int n = 0; n < 100; n++) outer(n); }
    """
    build_text(source, output="full")
    assert len(set(re.findall(r"<work\.cold\+?\w*>", run("objdump", "-d", "full").stdout))) > 1
    run("strip", "full", "-o", "prog")
    record("--stacks", "--", "./prog")
    assert "main;outer;work;leaf " in tally("export", "--format", "collapsed", "--search-dir", ".", "-o", "-").stdout


def test_recursion_from_two_places_takes_one_node_for_each_depth() -> None:
    source = """
    __attribute__((noipa)) long fib(int n) {
      if (n < 2) return n;
      volatile long a = fib(n - 1), b = fib(n - 2);
      return a + b;
    }
    int main(void) { return fib(25) != 75025; }
    """
    record("--stacks", "--max-nodes", "2000", "--", build_text(source))
    assert gap_kinds() == set()
    assert sum(stack.endswith("fib") for stack in stacks()) == 25
    assert self_weights()["fib"] == flat_weights()["fib"]
