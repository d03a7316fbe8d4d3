"""Linux programs in QEMU's user mode."""

from __future__ import annotations

import re
import signal
from collections import Counter
from pathlib import Path

import pytest
from guests import (SOURCES, callers, calls, calls_in_stacks, gaps, instruction_counts, is_exact, oracle_counts, record,
                    source_line, stacks, with_oracle, with_plugin)
from harness import ROOT, report, run, tally
from perfetto import replayed_weights


@pytest.fixture(params=["aarch64", "riscv64"])
def qemu(request: pytest.FixtureRequest) -> list[str]:
    """The command that runs program.c, linked statically."""
    run(f"{request.param}-linux-gnu-gcc", "-O2", "-w", "-static", SOURCES / "program.c", "-o", "prog")
    return [f"qemu-{request.param}", "./prog"]


def roots(stack_set: set[str]) -> set[str]:
    return {stack.split(";")[0] for stack in stack_set}


def check_threads(qemu: list[str]) -> None:
    assert record(with_oracle([*qemu, "threads"]), status=3).stdout == "done\n"
    assert instruction_counts() == oracle_counts()
    assert (calls()["leaf"], calls()["thread_main"]) == (400_000, 8)
    assert len({row["thread"] for row in report("thread")}) == 9
    assert [stack.split(";")[-3:] for stack in callers(stacks(), "leaf")] == [["start_thread", "thread_main", "spin"]]
    assert is_exact()


def test_threads_are_counted_exactly(qemu: list[str]) -> None:
    check_threads(qemu)


@pytest.mark.conda
def test_a_newer_plugin_interface_counts_the_same() -> None:
    folder = Path(run(ROOT / "scripts/conda-env", "qemu", "qemu-execve-aarch64=10.2").stdout.strip())
    run("aarch64-linux-gnu-gcc", "-O2", "-w", "-static", SOURCES / "program.c", "-o", "prog")
    check_threads([str(folder / "bin/qemu-execve-aarch64"), "./prog"])


def test_signal_handlers_start_stacks_of_their_own(qemu: list[str]) -> None:
    record([*qemu, "signals"], "--trace", status=3)
    assert [calls()[name] for name in ("on_outer", "on_inner", "on_fault", "recovered")] == [100] * 4
    weights = stacks()
    assert roots(callers(weights, "leaf")) == {"_start", "on_inner", "on_outer"}
    assert all(callers(weights, handler) == {""} for handler in ("on_alarm", "on_inner", "on_outer", "on_fault"))
    assert [stack.split(";")[-3:] for stack in callers(weights, "recovered")] == [["main", "signals", "attempt"]]
    assert is_exact()
    tally("export", "--format", "perfetto", "-o", "trace.pb")
    assert replayed_weights("trace.pb") == weights


def own_weights(weights: Counter[str]) -> dict[str, int]:
    """The stacks that end in program.c. The C library's vary, since a signal restarts system calls."""
    own = set(re.findall(r"^FN static \w+ \*?(\w+)", (SOURCES / "program.c").read_text(), re.MULTILINE))
    return {stack: n for stack, n in weights.items() if stack.rpartition(";")[2] in own}


@pytest.mark.parametrize("seed, flags", [(1, []), (2, ["--trace"])])
def test_signals_between_any_two_blocks_change_no_other_stack(qemu: list[str], seed: int, flags: list[str]) -> None:
    def record_pestered(command: list[str]) -> tuple[dict[str, int], Counter[int], Counter[str]]:
        record(with_oracle([*command, "pestered"]), *flags, status=3)
        assert is_exact() and not instruction_counts() - oracle_counts()
        others = Counter(row["kind"] for row in report("thread") if row["kind"] != "interrupt")
        return own_weights(stacks()), oracle_counts() - instruction_counts(), others

    weights, faults, threads = record_pestered(qemu)
    assert sum(faults.values()) == 500 + 600
    found, found_faults, found_threads = record_pestered(with_plugin("pest", qemu, f"-DSEED={seed}"))
    assert min(calls()["on_urgent"], calls()["on_resize"]) > 2000
    assert {stack: found.get(stack) for stack in weights} == weights
    assert set(found) - set(weights) == {
        "on_resize", "on_urgent", "on_urgent;by_table", "on_urgent;by_table;by_pointer",
        "on_urgent;by_table;by_pointer;leaf"}
    assert (found_faults, found_threads) == (faults, threads)


def test_a_signal_is_told_from_a_call_of_its_handler(qemu: list[str]) -> None:
    record(with_oracle(with_plugin("pest", [*qemu, "call_handler"], "-DSEED=1")), status=3)
    assert instruction_counts() == oracle_counts() and not gaps()
    (signals,) = [row["count"] for row in report("thread") if row["name"] == "on_resize"]
    assert signals > 100 and calls()["on_resize"] == 2000 + signals
    assert [stack.split(";")[-2:] for stack in callers(stacks(), "leaf")] == [["main", "call_handler"]]


def test_fibers_have_stacks_of_their_own(qemu: list[str]) -> None:
    record([*qemu, "fibers"], status=3)
    weights = stacks()
    found = {stack.removeprefix("__start_context;") for stack in callers(weights, "leaf")}
    assert found == {"fiber_a;pass;spin", "fiber_b;pass;spin"}
    assert [stack.split(";")[-2:] for stack in callers(weights, "recovered")] == [["main", "fibers"]]
    assert is_exact()


def test_a_fiber_keeps_its_stack_on_another_thread(qemu: list[str]) -> None:
    record([*qemu, "travellers"], status=3)
    assert [(row["name"], row["switches"]) for row in report("thread") if row["kind"] == "fiber"] == [("travel", 5)] * 2
    assert {stack.removeprefix("__start_context;") for stack in callers(stacks(), "leaf")} == {"travel;spin"}
    assert not gaps()


@pytest.mark.parametrize("cpu", ["aarch64", "riscv64"])
def test_a_tail_call_keeps_its_callers_frame_and_a_plt_stub_gives_way(cpu: str) -> None:
    run(f"{cpu}-linux-gnu-gcc", "-O2", "-g", "-Wl,-z,lazy", SOURCES / "tail_calls.c", "-o", "prog")
    record([f"qemu-{cpu}", "-L", f"/usr/{cpu}-linux-gnu", "./prog"])
    weights = Counter({stack.partition(";main;")[2]: n for stack, n in stacks().items() if ";main;" in stack})
    assert callers(weights, "last") == {"first;middle", "ping"}
    assert callers(weights, "pong") == {"ping"}
    assert all(callers(weights, operation) == {"interpret"} for operation in ("add", "subtract", "halt"))
    assert callers(weights, "rand") == {""}
    assert {caller for name in ("strtol", "strtoq", "strtoll") for caller in callers(weights, name)} == {"parse"}
    assert (calls()["ping"], calls_in_stacks()["ping"], calls()["rand"]) == (5100, 5100, 100)

    frames = [line for line in tally("dump").stdout.splitlines() if line.startswith("  frame")]
    sites = [re.findall(r" (\d+) \d+ site (\w+)", line)[0] for line in frames if line.endswith("# first")]
    lines = {count: run(f"{cpu}-linux-gnu-addr2line", "-e", "prog", site).stdout for count, site in sites}
    assert {count: "second site" in source_line(line) for count, line in lines.items()} == {"100": False, "1": True}
    assert sum(line.endswith("# fibonacci") for line in frames) < 1000
    assert not gaps()


def test_children_keep_frames_but_not_counts(qemu: list[str]) -> None:
    assert "/bin/true" in record([*qemu, "forks"], "--trace").stderr
    assert (calls()["leaf"], calls()["child"], calls()["main"]) == (1090, 3, 1)
    weights = stacks()
    assert [stack.split(";")[-2:] for stack in callers(weights, "child")] == [["main", "forks"]]
    assert len({row["process"] for row in report("thread")}) == 4
    assert Counter(row["exit"] for row in report("process")) == {0: 3, None: 1}
    assert is_exact()
    tally("export", "--format", "perfetto", "-o", "trace.pb")
    assert replayed_weights("trace.pb") == weights


def test_a_crash_leaves_a_profile_that_shows_where(qemu: list[str]) -> None:
    record(["prlimit", "--core=0", *qemu, "crash"], status=-signal.SIGSEGV)
    assert report("thread")[0]["stack"][-2:] == ["crash", "bad_store"]
    assert report("thread")[0]["faults_at"].startswith("bad_store+")
    assert calls()["leaf"] == 10 and is_exact()
    assert [row["exit"] for row in report("process")] == ["SIGSEGV"]


def test_an_illegal_instruction_that_kills_the_program_does_not_count(qemu: list[str]) -> None:
    record(["prlimit", "--core=0", *qemu, "illegal"], status=-signal.SIGILL)
    assert [row["instructions"] for row in report("function") if row["name"] == "illegal"] == [1]
    assert not gaps()


def test_a_crash_among_threads_says_that_its_last_block_is_in_doubt(qemu: list[str]) -> None:
    record(["prlimit", "--core=0", *qemu, "threaded_crash"], status=-signal.SIGSEGV)
    assert ["crash", "bad_store"] in [row["stack"][-2:] for row in report("thread")]
    assert gaps() == ["cut_off"]


def test_deep_stacks_are_folded(qemu: list[str]) -> None:
    assert "--max-depth" in record([*qemu, "deep"], "--max-depth", 40, status=3).stderr
    (stack,) = callers(stacks(), "leaf")
    assert stack.startswith("_start;") and "[folded]" in stack and stack.count(";") < 40
    assert calls()["descend"] == 200_001


@pytest.mark.parametrize("arguments, faults", [([], 0), (["from-a-handler"], 20)])
def test_shared_libraries_and_exceptions(arguments: list[str], faults: int) -> None:
    flags = ["-O2", "-fno-optimize-sibling-calls", "-fnon-call-exceptions"]
    run("aarch64-linux-gnu-g++", *flags, SOURCES / "exceptions.cc", "-o", "prog")
    qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "./prog", *arguments]
    record(with_oracle(with_plugin("pest", qemu, "-DSEED=1")))
    modules = {Path(row["module"]).name: row["instructions"] for row in report("module")}
    assert {"prog", "libc.so.6", "libgcc_s.so.1"} <= set(modules)
    assert sum(modules.values()) == sum(oracle_counts().values()) - faults
    weights = stacks()
    assert [stack.split(";")[-2:] for stack in callers(weights, "cleanup")] == [["main", "guarded"]]
    assert [stack.split(";")[-1] for stack in callers(weights, "caught")] == ["main"]
    assert (calls()["thrower"], calls()["cleanup"]) == (80, 20)
    assert is_exact()
