"""When `tally diff --fail-above` gives a verdict, and on what."""

from __future__ import annotations

import json
from pathlib import Path

import pytest
from harness import failure, run, tally
from profiles import GOLDEN_2, GOLDEN_2_TEXT, fields, write_flat_profile, write_text_profile

JIT = ["module [jit] [jit]", "gap uncounted_code [jit] 1"]


def gate(*argv: object) -> int:
    return tally("diff", *argv, "--fail-above", 5, status=None).returncode


@pytest.mark.parametrize(
    "lines, in_new, in_old",
    [
        (["module [vdso] [vdso]", "gap uncounted_code [vdso] 1"], (0, 1), (0, 1)),
        (JIT, (2, 1), (0, 2)),
        (["gap uncounted_process * 1 sudo"], (2, 1), (0, 2)),
        (["gap still_running * 1"], (2, 1), (0, 2)),
        (["gap missing_input * 1 a.tally"], (2, 1), (0, 2)),
        (["gap own_fault app 1"], (2, 1), (0, 2)),
        (["gap unexplained * 1"], (2, 2), (2, 2)),
        (["gap cut_off * 3"], (0, 1), (0, 1)),
        (["gap cut_off * 1500"], (2, 2), (2, 2)),
        (["gap stacks_lost * 1"], (0, 1), (0, 1)),
        (["recording ab 1 0 0"], (0, 1), (0, 1)),
        (["recording ab 1 0 SIGSEGV"], (2, 2), (2, 2)),
        (["runs 2"], (2, 2), (2, 2)),
    ],
)
def test_a_verdict_needs_evidence(lines: list[str], in_new: tuple[int, int], in_old: tuple[int, int]) -> None:
    """Each pair has the exit status for the same work, and for twice the work."""
    plain = [write_flat_profile(f"plain{count}", {"f": count}) for count in (1000, 2000)]
    marked = [write_flat_profile(f"marked{count}", {"f": count}, *lines) for count in (1000, 2000)]
    assert (gate(plain[0], marked[0]), gate(plain[0], marked[1])) == in_new
    assert (gate(marked[0], plain[0]), gate(marked[0], plain[1])) == in_old
    assert [gate(plain[0], new, "--allow-inexact") for new in marked] == [0, 1]


def test_no_verdict_says_why() -> None:
    old, new = write_flat_profile("old", {"f": 9}), write_flat_profile("new", {"f": 1}, *JIT)
    assert "new: [jit] ran uncounted" in failure("diff", old, new, "--fail-above", 1)
    result = json.loads(tally("diff", old, new, "--fail-above", 1, "--format", "json", status=2).stdout)
    assert (result["passed"], result["old"]["exact"], result["new"]["exact"]) == (None, True, False)
    assert "[jit]" in result["no_verdict"]


def benchmarks(name: str, counts: dict[str, int], *lines: str) -> Path:
    """`main` calls each function in a region of its name. `lines` follow the last one's frame."""
    frames, parts = [], []
    for index, (symbol, count) in enumerate(counts.items(), 2):
        frames.append(f"frame 1 app:{16 * index:#x} 1 {count}")
        parts += [f"region {symbol} 1 0 0", f"part {symbol}", "module app /app", f"block 0x10 {count} lengths 1"]
    stacks = ["thread 1 1 thread t", "frame 0 app:0x10 1 1", *frames]
    return write_flat_profile(name, {"main": 1, **counts}, *stacks, *lines, *parts, build_id=name)


@pytest.mark.parametrize("each", [["--each", "bench_*"], ["--each-region"]])
def test_each_benchmark_is_judged_alone(each: list[str]) -> None:
    old = benchmarks("old", {"bench_large": 10**6, "bench_small": 100, "bench_gone": 7})
    new = benchmarks("new", {"bench_new": 9, "bench_large": 10**6, "bench_small": 200})
    assert gate(old, new) == 0
    result = json.loads(tally("diff", old, new, *each, "--fail-above", 5, "--format", "json", status=1).stdout)
    assert fields(result["benchmarks"], "name", "old_instructions", "new_instructions", "result") == [
        ("bench_small", 100, 200, "failed"),
        ("bench_gone", 7, None, "vanished"),
        ("bench_new", None, 9, "new"),
        ("bench_large", 10**6, 10**6, "passed"),
    ]
    markdown = tally("diff", old, new, *each, "--fail-above", 5, "--format", "markdown", status=1).stdout
    page = run("cmark-gfm", "-e", "table", input=markdown).stdout
    assert "<strong>Failed: 1 of 2 benchmarks" in page and "<code>bench_small</code></td>" in page
    fewer = benchmarks("fewer", {"bench_large": 10**6})
    assert (gate(fewer, new, *each), gate(new, fewer, *each)) == (0, 1)


def test_each_needs_a_match() -> None:
    old = benchmarks("old", {"f": 1})
    assert "either profile" in failure("diff", old, old, "--each", "absent")
    flat = write_flat_profile("flat", {"f": 1})
    assert "--stacks" in failure("diff", flat, old, "--each", "f")
    assert "--region" in failure("diff", flat, flat, "--each-region")


@pytest.mark.parametrize("option", ["--focus", "--each"])
def test_only_uncounted_code_under_a_benchmark_stops_its_verdict(option: str) -> None:
    profile = benchmarks("mixed", {"pure": 100, "jitted": 100}, "frame 2 [jit]:0x10 1 0", *JIT)
    assert [gate(profile, profile, option, name) for name in ("pure", "jitted")] == [0, 2]


def test_a_region_or_thread_that_entered_no_uncounted_code_gets_a_verdict() -> None:
    assert [gate(GOLDEN_2, GOLDEN_2, "--thread", thread) for thread in ("SysTick", "app")] == [0, 2]
    assert gate(GOLDEN_2, GOLDEN_2, "--region", "get") == 0
    assert "[jit] ran uncounted, but only outside" in tally("report", GOLDEN_2, "--region", "get").stdout


@pytest.mark.parametrize("option", ["--focus", "--each"])
def test_a_gate_on_stacks_needs_their_frames(option: str) -> None:
    whole = benchmarks("whole", {"f": 1000})
    assert gate(whole, benchmarks("lost", {"f": 1000}, "gap stacks_lost * 1"), option, "f") == 2
    assert [gate(whole, benchmarks("some", {"f": 1000}, f"frame 0 * 0 {n}"), option, "f") for n in (50, 51)] == [0, 2]
    folded = benchmarks("folded", {"f": 1000}, "frame 1 *calls 1 500", "folded * app:0x20 1 500 500")
    assert gate(whole, folded, option, "f") == 1

    Path("old").write_text(whole.read_text().replace("tally-profile 2", "tally-profile 1"))
    assert "record old again" in failure("diff", "old", whole, option, "f", "--fail-above", 5)
    assert (gate("old", "old", option, "f"), gate("old", whole)) == (0, 0)
    assert "in 1 of the 2 runs" in tally("merge", "old", whole, "-o", "mixed").stderr
    assert gate("mixed", "mixed", option, "f") == 2


def test_a_gate_on_another_metric() -> None:
    Path("new").write_text(GOLDEN_2_TEXT.read_text().replace("cpu_ns 4000000", "cpu_ns 5000000"))
    assert [gate(GOLDEN_2, "new", "--metric", metric) for metric in ("cpu_ns", "wait_ns")] == [1, 0]
    result = json.loads(tally("diff", GOLDEN_2, "new", "--metric", "cpu_ns", "--format", "json").stdout)
    changes = fields(result["functions"], "name", "cpu_ns_change", "instructions_change")
    assert changes == [("demo::step(int)", 10**6, 0)]
    assert round(result["percent"]) == 11 and "new: cpu_ns is sampled, 9 samples" in result["notes"]

    tally("merge", "new", write_flat_profile("bare", {"f": 1}), "-o", "half")
    tally("merge", "new", "new", "-o", "both")
    assert "did not record cpu_ns" in failure("diff", "both", "half", "--metric", "cpu_ns", "--fail-above", 5)


def test_ir_and_machine_instructions_are_kept_apart() -> None:
    ir = write_text_profile("ir", "module app /app architecture llvm_ir", "block 0x10 5 lengths 1")
    machine = write_flat_profile("machine", {"f": 5})
    for command in (["diff"], ["report"], ["merge", "-o", "sum"]):
        assert " IR " in failure(*command, ir, machine)
