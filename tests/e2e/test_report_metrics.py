"""`tally report` on metrics, processes, regions, snapshots and folded stacks, with profiles whose counts are known."""

from __future__ import annotations

from pathlib import Path

import pytest
from harness import failure, report, tally
from profiles import GOLDEN, GOLDEN_2, GOLDEN_2_TEXT, fields, write_flat_profile, write_text_profile

STEP = "demo::step(int)"
JIT = "JS:*warm app.js:7"
CPU_TIME = "metric cpu_ns nanoseconds sampled samples 1000 per_function"


def edited(name: str, *changes: tuple[str, str]) -> Path:
    text = GOLDEN_2_TEXT.read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    Path(name).write_text(text)
    return Path(name)


def test_each_metric_is_a_field_with_its_inclusive_value() -> None:
    rows = report("function", GOLDEN_2, "--metric", "cpu_ns")
    assert fields(rows[:3], "name", "cpu_ns", "inclusive_cpu_ns", "instructions", "inclusive_syscalls") == [
        (STEP, 6_000_000, 6_000_000, 96, 11),
        (JIT, 2_000_000, 2_000_000, 0, 0),
        ("main", 1_000_000, 9_000_000, 25, 11),
    ]
    assert all(row["inclusive"] == row["inclusive_instructions"] for row in rows)
    assert fields(report("module", GOLDEN_2), "module", "cpu_ns", "exact") == [
        ("/opt/app-1.2", 7_000_000, True),
        ("[jit]", 2_000_000, False),
    ]
    for view in ("function", "module", "thread", "process", "top-down"):
        assert sum(row["cpu_ns"] for row in report(view, GOLDEN_2)) == 9_000_000, view
    rows = report("instruction", GOLDEN_2, "--metric", "syscalls", "--top", 1)
    assert fields(rows, "address", "count", "syscalls") == [("0x1042", 12, 11)]
    assert fields(report("callers", GOLDEN_2, "--function", "step", "--top", 1), "inclusive_wait_ns") == [(3_000_000,)]
    assert fields(report("bottom-up", GOLDEN_2, "--metric", "peak_bytes"), "name", "peak_bytes") == [("main", 4096)]


@pytest.mark.parametrize("metric, flag", [("wait_ns", "--time"), ("leaked_bytes", "--heap"), ("cost", "--simulate")])
def test_a_missing_metric_names_its_flag(metric: str, flag: str) -> None:
    assert flag in failure("report", GOLDEN, "--metric", metric)
    assert flag in failure("report", GOLDEN, "--sort", metric)
    assert flag in failure("diff", GOLDEN, GOLDEN, "--metric", metric)


def test_the_default_report_keeps_a_slow_function_with_few_instructions() -> None:
    counts = {"chase": 100, **{f"f{i}": 10_000 + i for i in range(50)}}
    profile = write_flat_profile("timed", counts, CPU_TIME, "at 0x10 cpu_ns 900000000", "at 0x20 cpu_ns 100000000")
    text = tally("report", profile).stdout
    assert "cpu_ns: ~1.00 s (sampled, 1,000 samples)" in text
    assert [line.split()[:6] for line in text.splitlines() if "chase" in line] == [
        ["100", "<0.1%", "~900", "ms", "90.0%", "~9,000,000"]
    ]
    assert "1,000 samples" in tally("report", profile, "--format", "json").stderr


def test_sort_by_any_number() -> None:
    assert fields(report("function", GOLDEN_2, "--sort", "inclusive", "--top", 2), "name") == [("main",), (STEP,)]
    assert fields(report("thread", GOLDEN_2, "--sort", "greatest"), "name") == [("SysTick",), ("app",)]
    assert "inclusive_syscalls" in tally("report", GOLDEN_2, "--sort", "inclusive_syscalls").stdout
    assert "sort by one of" in failure("report", GOLDEN_2, "--sort", "name")
    assert "--metric" in failure("report", GOLDEN_2, "--by", "top-down", "--sort", "calls")


def test_system_calls() -> None:
    profile = edited("two", ("syscalls 11 write\n", "syscalls 11 write\nat 0x1100 syscalls 2 read\n"),
                     ("2 8  # tick\n", "2 8\nvalue syscalls 2 read\n"))
    assert fields(report("syscall", profile), "name", "count", "errors", "cpu_ns", "wait_ns") == [
        ("write", 11, 1, 2_000_000, 3_000_000),
        ("read", 2, 0, 0, 0),
    ]
    assert fields(report("syscall", profile, "--focus", "tick"), "name", "count") == [("read", 2)]
    assert fields(report("top-down", profile, "--syscall", "read"), "name", "syscalls") == [("tick", 2)]
    assert "--time" in failure("report", GOLDEN, "--by", "syscall")


def test_folded_functions_keep_their_totals_and_the_rest_is_marked() -> None:
    functions = {row["name"]: row for row in report("function", GOLDEN_2)}
    assert [functions[name]["inclusive"] for name in ("main", STEP, "flush")] == [124, 96, 11]
    assert [functions[name]["inclusive_exact"] for name in ("main", "flush")] == [True, False]  # its time is not
    assert fields(report("callers", GOLDEN_2, "--function", "step"), "caller_name", "calls", "inclusive") == [
        ("main", 11, 88),
        ("flush", 1, 8),
    ]
    rows = report("bottom-up", GOLDEN_2, "--function", "step")
    assert fields(rows, "name", "instructions", "calls", "exact")[:2] == [
        (STEP, 96, 12, False),
        ("main", 88, 11, False),
    ]
    assert fields(report("top-down", GOLDEN_2, "--depth", 2), "name", "exact")[:3] == [
        ("main", True),
        (STEP, True),
        ("[folded]", False),
    ]
    assert fields(report("function", GOLDEN_2, "--focus", "step"), "name", "instructions", "exact") == [
        (STEP, 88, False),
        ("[folded]", 8, False),
    ]


@pytest.mark.parametrize("view", ["function", "callers", "callees", "top-down", "bottom-up"])
def test_lost_frames_mark_every_view(view: str) -> None:
    stacks = ["thread 1 1 thread t", "frame 0 app:0x10 1 9", "frame 1 app:0x20 1 5"]
    whole = write_flat_profile("whole", {"f": 9, "g": 5}, *stacks)
    lost = write_flat_profile("lost", {"f": 9, "g": 5}, *stacks, "gap stacks_lost * 1")
    field = "inclusive_exact" if view == "function" else "exact"
    assert {row[field] for row in report(view, whole)} == {True}
    assert "~" not in tally("report", whole, "--by", view).stdout
    assert {row[field] for row in report(view, lost)} == {False} and "~5" in tally("report", lost, "--by", view).stdout


def test_the_calls_of_a_function_are_those_of_its_callers() -> None:
    flat = write_flat_profile("flat", {"above": 1, "below": 1, "handler": 1}, "fall 0x10 0x20 1")
    for profile in (flat, GOLDEN_2):
        for function in report("function", profile):
            callers = report("callers", profile, "--function", function["address"])
            assert sum(row["calls"] for row in callers) == function["calls"], function["name"]


def test_one_thread() -> None:
    assert fields(report("function", GOLDEN_2, "--thread", "Sys*"), "name", "instructions", "calls") == [("tick", 8, 2)]
    rows = report("function", GOLDEN_2, "--thread", 7)
    assert fields(rows[:3], "name", "instructions", "calls", "exact") == [
        (STEP, 96, 12, True),
        ("main", 25, 1, True),
        ("flush", 3, 1, True),
    ]
    assert "--by thread" in failure("report", GOLDEN_2, "--thread", "absent")
    assert "whole functions" in failure("report", GOLDEN_2, "--thread", 7, "--by", "instruction")


def test_figures_of_threads() -> None:
    assert fields(report("thread", GOLDEN_2), "switches", "stack_bytes", "stack_bytes_at", "cpu", "program") == [
        (3, 256, f"{STEP}+0x2", None, "app"),
        (None, None, None, None, "app"),
    ]
    assert fields(report("thread", GOLDEN_2, GOLDEN_2, "--top", 1), "switches", "stack_bytes") == [(6, 256)]


def test_processes_are_a_tree() -> None:
    profile = write_text_profile(
        "make",
        "process 1 0 0 make 10 2",
        'process 2 1 1 make 1 ""',
        "process 2 1 2 cc 100 0 cc a.c",
        'process 3 1 3 make 1 ""',
        "process 3 1 4 cc 50 1 cc b.c",
        "process 4 3 5 cc1 900 SIGSEGV",
        "process 2 1 6 rm 5 0",
    )
    assert fields(report("process", profile), "depth", "name", "process", "parent", "inclusive", "exit", "command") == [
        (0, "make", 1, None, 1067, 2, None),
        (1, "make", 3, 1, 951, None, None),
        (2, "cc", 3, 1, 950, 1, ["cc", "b.c"]),
        (3, "cc1", 4, 3, 900, "SIGSEGV", None),
        (1, "make", 2, 1, 101, None, None),
        (2, "cc", 2, 1, 100, 0, ["cc", "a.c"]),
        (1, "rm", 2, 1, 5, 0, None),
    ]
    assert fields(report("process", profile, "--sort", "instructions", "--top", 2), "instructions") == [(900,), (100,)]


def test_regions() -> None:
    rows = report("region", GOLDEN_2)
    assert fields(rows, "name", "count", "instructions", "least", "mean", "greatest", "cpu_ns") == [
        ("serve", 1, 30, 30, 30, 30, 1_000_000),
        ("get", 2, 20, 8, 10, 12, 1_000_000),
    ]
    assert fields(report("function", GOLDEN_2, "--region", "get"), "name", "instructions", "inclusive", "calls") == [
        (STEP, 16, 16, 2),
        ("main", 4, 20, 0),
    ]
    assert sum(row["count"] for row in report("instruction", GOLDEN_2, "--region", "*")) == 30
    assert "--by region" in failure("report", GOLDEN_2, "--region", "absent")
    assert "tally.h" in failure("report", GOLDEN, "--by", "region")


def snapshot(number: int, requests: int, *, run: str = "ab", since: int = 0) -> Path:
    code = ["module app /app", f"function 0x10 2 {requests} handle", f"block 0x10 {requests * 7} lengths 1",
            "function 0x20 1 1 main", f"block 0x20 {500 + requests // 2} lengths 1"]
    stacks = [f"thread 1 1 thread name{number}", f"frame 0 app:0x20 1 {500 + requests // 2}",
              f"frame 1 app:0x10 {requests} {requests * 7}"]
    head = [f"recording {run} {number} {since}", "metric peak_bytes bytes exact peak", f"region r {requests} 7 7"]
    return write_text_profile(f"{run}{number}", *head, *code, "at 0x10 peak_bytes 9", *stacks, "part r", *code[:3])


def test_the_cost_of_one_request_between_two_snapshots() -> None:
    early, late = snapshot(1, 10), snapshot(2, 50)
    rows = report("function", late, "--since", early, "--per", "handle")
    assert fields(rows, "name", "calls", "instructions", "inclusive") == [("handle", 1, 7, 7), ("main", 0, 0.5, 7.5)]
    assert "peak_bytes" not in rows[0]
    rows = report("region", late, "--since", early)
    assert fields(rows, "count", "instructions", "least", "mean") == [(40, 280, None, 7)]
    assert "written after" in failure("report", early, "--since", late)
    assert "another run" in failure("report", late, "--since", snapshot(1, 10, run="cd"))
    assert "zero" in failure("report", snapshot(4, 5, since=3), "--since", early)
    assert "not called" in failure("report", late, "--since", early, "--per", "main")


def test_snapshots_are_summed_only_if_they_do_not_overlap() -> None:
    early, late = snapshot(1, 10), snapshot(2, 50)
    assert "ab1 and ab2 hold snapshots of one run" in failure("merge", late, early, "-o", "sum")
    assert fields(report("function", late, late, "--function", "handle"), "calls") == [(100,)]
    tally("merge", late, "--since", early, "-o", "window")
    assert fields(report("function", early, "window", "--function", "handle"), "calls") == [(50,)]
    assert "snapshots" in failure("report", late, "window")
