"""Counts and stacks of firmware, across CPUs, compilers and ways to switch tasks."""

from __future__ import annotations

import os
import re
import shlex
from collections import Counter

import pytest
from guests import (BOARDS, SOURCES, callers, calls, instruction_counts, is_exact, oracle_counts, record, stacks,
                    symbol_addresses, under, with_oracle)
from harness import report, run, tally
from perfetto import read_tracks, replayed_weights


@pytest.mark.parametrize("name", ["m3_exact", "m3_tasks", "rv32_tasks", "rv64_exact"])
def test_counts_and_stacks_are_those_in_the_header(name: str) -> None:
    source = SOURCES / f"{name}.c"

    def header(key: str) -> list[str]:
        return re.findall(rf"^// {key}: (.*)$", source.read_text(), re.MULTILINE)

    run("sh", "-ec", header("build")[0], env={**os.environ, "SRC": str(source)})
    record(shlex.split(header("run")[0]))
    functions = {row["name"]: row for row in report("function")}
    for key, field in (("calls", "calls"), ("self", "instructions")):
        for function, count in map(str.split, header(key)):
            assert functions[function][field] == int(count), (function, field)
    found = [f";{stack};" for stack in stacks()]
    for chain in header("stack"):
        assert any(f";{chain};" in stack for stack in found), chain
    for caller, callee in (pair.split(";") for pair in header("never")):
        assert not any(re.search(f";{caller};(.*;)?{callee};", stack) for stack in found), (caller, callee)
    assert is_exact()


def job_weights(weights: Counter[str], prefix: str) -> Counter[str]:
    """Without the pauses, in which only tasks yield."""
    return Counter({stack: n for stack, n in under(weights, prefix).items() if ";maybe_pause;" not in stack})


def check_tasks(board: str, style: str, flags: str) -> None:
    BOARDS[board].build("tasks.c", f"-DSTYLE_{style}", *flags.split()[1:], clang=flags.startswith("clang"))
    assert "warning" not in record(with_oracle(BOARDS[board].qemu()), "--trace").stderr.replace(": warning: nic", "")
    assert instruction_counts() == oracle_counts()
    weights = stacks()
    (main,) = callers(weights, "main")
    for job in "abcd":
        alone = job_weights(weights, f"{main};main;job_{job}")
        assert len(alone) > 10
        assert job_weights(weights, f"{'late' if job == 'd' else 'task'}_main;job_{job}") == alone
    assert {stack.rpartition(";work;")[2] for stack in callers(weights, "landed")} == {"escape"}
    assert not any("main" in stack for stack in callers(weights, "count_tick"))
    assert len([row for row in report("thread") if row["kind"] == "task"]) == 4
    tally("export", "--format", "perfetto", "-o", "trace.pb")
    assert replayed_weights("trace.pb") == weights


@pytest.mark.parametrize("board, style, flags", [
    ("m0", "v6", "gcc -Os"),
    ("m0", "function", "clang -O2"),
    ("m0", "longjmp", "gcc -O2"),
    ("m0", "low", "gcc -Os -ffixed-r8 -ffixed-r9 -ffixed-r10 -ffixed-r11"),
    ("m3", "stack", "gcc -O2"),
    ("m3", "stack", "gcc -O2 -DSHARES_CODE"),
    ("m3", "helpers", "clang -Os"),
    ("m3", "longjmp", "gcc -O0"),
    ("m4", "tcb", "clang -O0"),
    ("rv32", "stack", "gcc -Os -msave-restore"),
    ("rv32", "stack", "gcc -O2 -DSHARES_CODE"),
    ("rv32", "inline", "gcc -O2"),
    ("rv32", "mixed", "clang -O2"),
    ("rv32i", "function", "gcc -O0"),
    ("rv64", "tcb", "clang -Os"),
    ("rv64", "inside", "gcc -O2"),
    ("rv64", "longjmp", "clang -O1"),
])
def test_a_task_has_the_stacks_that_its_job_has_alone(board: str, style: str, flags: str) -> None:
    check_tasks(board, style, flags)


@pytest.mark.parametrize("board", ["m3", "rv32", "rv64"])
def test_only_faulting_instructions_do_not_count(board: str) -> None:
    BOARDS[board].build("faults.c", "-O2")
    record(with_oracle(BOARDS[board].qemu()))
    faulting = symbol_addresses("faulting_")
    assert instruction_counts() == Counter({at: n for at, n in oracle_counts().items() if at not in faulting})
    weights = stacks()
    assert [stack.split(";")[-2:] for stack in callers(weights, "recovered")] == [["main", "attempt"]]
    assert not any("main" in stack for name in ("count_fault", "callback") for stack in callers(weights, name))
    assert (calls()["count_fault"], calls()["recovered"], calls()["refused"]) == (1000, 200, 200)
    assert is_exact()
    assert not [row for row in report("thread") if row["kind"] == "task"]


def test_interrupts_show_their_costs_and_have_tracks_in_real_time() -> None:
    BOARDS["m3"].build("tasks.c", "-O2", "-DSTYLE_stack")
    record(BOARDS["m3"].qemu(), "--trace", "--instruction-rate", 50_000_000)
    tick = next(row for row in report("thread") if row["name"] == "systick_handler")
    assert (tick["kind"], tick["thread"], tick["count"]) == ("interrupt", 15, calls()["count_tick"])
    assert tick["least"] == tick["greatest"] == tick["instructions"] / tick["count"]
    tally("export", "--format", "perfetto", "-o", "trace.pb")
    tracks = read_tracks("trace.pb")
    assert Counter(track.name for track in tracks) == Counter(row["name"] for row in report("thread"))
    assert all(end > begin for track in tracks for _, begin, end in track.slices)
    (ticks,) = [track for track in tracks if track.name == "systick_handler"]
    lengths = [end - begin for name, begin, end in ticks.slices if name == ticks.name]
    assert lengths == [20 * tick["least"]] * tick["count"]
