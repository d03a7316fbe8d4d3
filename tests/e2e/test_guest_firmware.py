"""Counts and stacks of firmware, across CPUs, compilers and ways to switch tasks."""

from __future__ import annotations

import os
import re
import shlex
from collections import Counter
from functools import partial
from pathlib import Path

import pytest
from guests import (BOARDS, SOURCES, callers, calls, calls_in_stacks, gaps, instruction_counts, oracle_counts, record,
                    stacks, symbol_addresses, threads, under, with_oracle)
from harness import report, run, tally
from perfetto import read_tracks, replayed_weights


def read_header(source: Path, key: str) -> list[str]:
    return re.findall(rf"^// {key}: (.*)$", source.read_text(), re.MULTILINE)


@pytest.mark.parametrize("source, build", [
    pytest.param(source, build, id=f"{source.stem}-{number}") for source in sorted((SOURCES / "cases").glob("*.c"))
    for number, build in enumerate(read_header(source, "build"), 1)])
def test_counts_stacks_and_tasks_are_those_in_the_header(source: Path, build: str) -> None:
    header = partial(read_header, source)
    run("sh", "-ec", build, env={**os.environ, "SRC": str(source)})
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

    rows = report("thread")
    for kind in ("task", "interrupt"):
        for count in header(f"{kind}s"):
            assert sum(row["kind"] == kind for row in rows) == int(count), kind
    for name, *fields in map(str.split, header("thread")):
        (row,) = [row for row in rows if row["name"] == name]
        for field, bounds in (field.split("=") for field in fields):
            least, _, most = bounds.partition("..")
            assert int(least) <= row[field] <= int(most or least), (name, field)
    assert not gaps() and calls_in_stacks() == calls()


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
        (entry,) = callers(weights, f"job_{job}") - {f"{main};main"}
        assert entry.removeprefix("launch;") == f"{'late' if job == 'd' else 'task'}_main"
        assert job_weights(weights, f"{entry};job_{job}") == alone
    assert {stack.rpartition(";work;")[2] for stack in callers(weights, "landed")} == {"escape"}
    assert not any("main" in stack for stack in callers(weights, "count_tick"))
    tasks = {name for name, row in threads().items() if row["kind"] == "task"}
    assert tasks == {"job_a", "job_b", "job_c", "late_main"}
    assert not gaps() and calls_in_stacks() == calls()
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
    ("a32", "stack", "gcc -O2"),
    ("a32", "longjmp", "gcc -O1"),
    ("t32", "longjmp", "gcc -O0"),
    ("t32", "stack", "gcc -O2"),
    ("r5", "stack", "gcc -Os"),
    ("a64", "stack", "gcc -O2"),
    ("a64", "banked", "gcc -O0"),
    ("a64", "longjmp", "gcc -O2"),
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


@pytest.mark.parametrize("board", ["m3", "a32", "a64", "rv32", "rv64"])
def test_only_faulting_instructions_do_not_count(board: str) -> None:
    BOARDS[board].build("faults.c", "-O2")
    record(with_oracle(BOARDS[board].qemu()))
    faulting = symbol_addresses("faulting_")
    assert instruction_counts() == Counter({at: n for at, n in oracle_counts().items() if at not in faulting})
    weights = stacks()
    assert [stack.split(";")[-2:] for stack in callers(weights, "recovered")] == [["main", "attempt"]]
    assert threads()["startup"]["faults"] == 1000
    assert not any("main" in stack for name in ("count_fault", "callback") for stack in callers(weights, name))
    assert (calls()["count_fault"], calls()["recovered"], calls()["refused"]) == (1000, 200, 200)
    assert not gaps()
    assert not [row for row in report("thread") if row["kind"] == "task"]


@pytest.mark.parametrize("icount", ["shift=5,sleep=off", ""], ids=["in_turns", "in_parallel"])
@pytest.mark.parametrize("name, source, flag", [
    ("rv64", "cores.c", "-O2"), ("rv64", "cores.c", "-DBY_CALL"), ("a32", "cores_arm.c", "-O2"),
    ("a64", "cores_arm.c", "-mno-outline-atomics")])
def test_tasks_keep_their_stacks_as_they_move_between_cores(name: str, source: str, flag: str, icount: str) -> None:
    board = BOARDS[name]
    board.build(source, "-O2", flag)
    record([*board.qemu(icount=icount), "-smp", "3"], "--trace")
    weights = stacks()
    (main,) = callers(weights, "main")

    def work(entry: str) -> dict[str, int]:
        return {stack: n for stack, n in under(weights, f"{entry};job").items() if "give_way" not in stack}

    assert all(work(f"task_{number}") == work(f"{main};main") for number in range(5))
    rows = report("thread")
    tasks = [row for row in rows if row["kind"] == "task"]
    assert sorted(row["name"] for row in tasks) == [f"task_{number}" for number in range(5)]
    assert all(row["switches"] > (row.get("migrations") or 0) for row in tasks)
    if icount:  # in parallel, a busy machine may run one hart alone
        assert all(row["migrations"] for row in tasks)
        interrupted = sorted(row["cpu"] for row in rows if row["kind"] == "interrupt")
        assert interrupted == ([] if flag == "-DBY_CALL" else [0, 1, 2])
    assert "stacks_lost" not in gaps()
    tally("export", "--format", "perfetto", "-o", "trace.pb")
    replayed = replayed_weights("trace.pb")
    assert all(under(replayed, f"{row['name']};job") == under(weights, f"{row['name']};job") for row in tasks)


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
