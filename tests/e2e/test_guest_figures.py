"""What `report --by thread` says of firmware besides its instructions, and the window of --from and --until."""

from __future__ import annotations

import re
from pathlib import Path

import pytest
from guests import BOARDS, Board, callers, calls, calls_in_stacks, gaps, record, source_line, stacks, threads, total
from harness import failure, report, run, tally
from perfetto import replayed_weights

MILLISECOND = 1_000_000


def test_each_cause_of_a_shared_trap_entry_has_a_row() -> None:
    BOARDS["rv32"].build("cases/rv32_causes.c", "-O2", "-fno-optimize-sibling-calls")
    record(BOARDS["rv32"].qemu())
    rows = {name: row for name, row in threads().items() if row["kind"] == "interrupt"}
    assert {name: (row["thread"], row["count"]) for name, row in rows.items()} == {
        "trap_entry [timer]": (7, 200), "trap_entry [software]": (3, 70), "trap_entry [ecall]": (11, 30)}
    # The handlers call spin, of 82 instructions, once, three times and never.
    for cause, spins in (("timer", 1), ("software", 3), ("ecall", 0)):
        row = rows[f"trap_entry [{cause}]"]
        assert 82 * spins <= row["least"] <= row["greatest"] < 82 * (spins + 1)


@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_the_longest_critical_section_and_the_time_asleep(board: str) -> None:
    BOARDS[board].build("figures.c", "-O2")
    record(BOARDS[board].qemu())
    startup = threads()["startup"]
    assert (startup["longest_masked"], startup["longest_masked_at"].split("+")[0]) == (203, "critical")
    assert startup["sleeps"] == 20
    assert 19.9 * MILLISECOND < startup["sleep_ns"] < 20.1 * MILLISECOND


def line_of(board: Board, address: str) -> str:
    return source_line(run(board.gcc.replace("gcc", "addr2line"), "-e", "prog", address).stdout)


@pytest.mark.parametrize("name", ["m3", "rv32"])
def test_a_critical_section_is_placed_in_the_caller_of_its_helpers(name: str) -> None:
    board = BOARDS[name]
    board.build("figures.c", "-O2", "-DHELPERS")
    record(board.qemu())
    assert "the longest stretch begins" in line_of(board, threads()["startup"]["longest_masked_at"])


@pytest.mark.parametrize("name, style", [
    ("m0", "v6"), ("m3", "stack"), ("a32", "stack"), ("a64", "stack"), ("a64", "banked"), ("rv32", "stack"),
    ("rv32", "interrupt_stack")])
def test_stack_use_is_what_the_firmware_finds_by_painting(name: str, style: str) -> None:
    BOARDS[name].build("tasks.c", "-O2", f"-DSTYLE_{style}", "-DPAINTS")
    record([*BOARDS[name].qemu(), "-chardev", "file,id=out,path=used.txt", "-semihosting-config", "chardev=out"])
    rows = threads()
    for job, painted in zip(("job_b", "job_c"), map(len, Path("used.txt").read_text().split()), strict=True):
        # The last words that a function reserves need not be written.
        assert 0 <= rows[job]["stack_bytes"] - painted <= 16, job
    assert all(row["stack_bytes"] < 1024 for row in rows.values())
    assert not gaps()


@pytest.mark.parametrize("name", ["m3", "rv32"])
def test_a_crash_shows_the_faulting_line_and_its_stack(name: str) -> None:
    board = BOARDS[name]
    board.build("figures.c", "-O2", "-DCRASH")
    record(board.qemu())
    startup = threads()["startup"]
    assert (startup["faults"], startup["stack"][-2:]) == (1, ["main", "bad_store"])
    assert "the faulting line" in line_of(board, startup["faults_at"])
    said = re.search(r"startup last faulted at bad_store\S* \((.*)\).*main > bad_store",
                     tally("report", "--by", "thread").stdout)
    assert said and "the faulting line" in source_line(said[1])


@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_from_and_until_count_only_what_lies_between(board: str) -> None:
    BOARDS[board].build("figures.c", "-O2")
    record(BOARDS[board].qemu())
    whole = stacks()
    record(BOARDS[board].qemu(), "--from", "measured", "--until", "cool_down", "--trace")
    part = stacks()
    (main,) = callers(part, "measured")
    inside = {stack: n for stack, n in whole.items() if stack.startswith(f"{main};measured")}
    assert {stack: n for stack, n in part.items() if stack.startswith(f"{main};")} == inside
    assert (calls()["measured"], calls()["nap"], calls()["delay"], calls()["warm_up"]) == (1, 10, 11, 0)
    assert [row["count"] for row in report("thread") if row["kind"] == "interrupt"] == [10]
    assert threads()["startup"]["sleeps"] == 10
    assert not gaps()
    tally("export", "--format", "perfetto", "-o", "trace.pb")
    assert replayed_weights("trace.pb") == part


def test_tasks_that_began_before_from_keep_their_frames_and_names() -> None:
    BOARDS["m3"].build("tasks.c", "-O2", "-DSTYLE_stack")
    record(BOARDS["m3"].qemu(), "--from", "late_main", "--instruction-limit", 100_000)
    assert {name for name, row in threads().items() if row["kind"] == "task"} == {"job_b", "job_c", "late_main"}
    assert callers(stacks(), "work") == {"task_main;job_b", "task_main;job_c", "late_main;job_d"}
    assert total() == 100_000 and calls_in_stacks() == calls()


def test_a_window_that_cannot_open_is_an_error() -> None:
    board = BOARDS["m3"]
    board.build("figures.c", "-O2")
    assert "no --guest file has a function" in failure(
        "record", "--guest", "prog", "--from", "measure", "--", *board.qemu(), status=125)
    assert "nothing was counted" in record(board.qemu(), "--from", "bad_store", status=125).stderr
    assert "ended before it reached bad_store" in record(board.qemu(), "--until", "bad_store").stderr
    assert "need --guest" in failure("record", "--from", "main", "--", "true", status=125)
