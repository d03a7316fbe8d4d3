"""How a guest's run starts and ends: images, limits, signals and bad input."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path
from typing import IO

import pytest
from guests import (BOARDS, QUIET, SOURCES, calls, instruction_counts, is_exact, oracle_counts, record, stacks, total,
                    with_oracle)
from harness import TALLY, failure, report, run, tally
from perfetto import replayed_weights

M3 = BOARDS["m3"]
OPENSBI = "/usr/lib/riscv64-linux-gnu/opensbi/generic/fw_jump.elf"
U_BOOT = "/usr/lib/u-boot/qemu-riscv64_smode/uboot.elf"
MICROPYTHON = "/usr/share/firmware-microbit-micropython/firmware.hex"
CONSOLE = "-nic none -display none -monitor none -serial stdio".split()


def start(*argv: object) -> subprocess.Popen[bytes]:
    command = [str(word) for word in ("timeout", "--foreground", 300, TALLY, "record", *argv)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, start_new_session=True)


def read_until(stream: IO[bytes] | None, text: bytes) -> None:
    seen = b""
    while not seen.endswith(text):
        assert stream is not None and (byte := stream.read(1)), seen[-500:]
        seen += byte


def converse(guest: subprocess.Popen[bytes], *script: tuple[bytes, bytes]) -> None:
    """Wait for each prompt, and answer it."""
    assert guest.stdin is not None
    for prompt, answer in script:
        read_until(guest.stdout, prompt)
        guest.stdin.write(answer)


def wait_for_profile() -> None:
    Path("profile.tally").unlink(missing_ok=True)
    deadline = time.monotonic() + 120
    while not Path("profile.tally").exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def endless(kind: str) -> list[str]:
    if kind == "program":
        run("aarch64-linux-gnu-gcc", "-O2", "-w", "-static", SOURCES / "program.c", "-o", "prog")
        return ["qemu-aarch64", "./prog", "endless"]
    BOARDS["rv32"].build("endless.c", "-O2", *(["-DSLEEP"] if kind == "sleeping" else []))
    return BOARDS["rv32"].qemu(icount="")


def test_micropython_agrees_with_the_oracle() -> None:
    qemu = ["qemu-system-arm", "-M", "microbit", *CONSOLE, "-device", f"loader,file={MICROPYTHON}"]
    with start("--guest", MICROPYTHON, "--", *with_oracle(qemu)) as guest:
        converse(guest, (b">>> ", b"1//0\r"), (b">>> ", b"sum(range(3000))\r"), (b"4498500", b""))
        os.killpg(guest.pid, signal.SIGINT)
    assert instruction_counts() == oracle_counts()
    assert [row["module"] for row in report("module")] == [MICROPYTHON]
    assert {row["kind"] for row in report("thread")} == {"thread", "interrupt"}
    assert all(frame.startswith("0x") for stack in stacks() for frame in stack.split(";"))
    assert is_exact()


def test_opensbi_with_u_boot_agrees_with_the_oracle() -> None:
    qemu = ["qemu-system-riscv64", "-M", "virt", *CONSOLE, "-icount", "shift=4", "-bios", OPENSBI, "-kernel", U_BOOT]
    with start("--guest", OPENSBI, "--guest", U_BOOT, "--", *with_oracle(qemu)) as guest:
        converse(guest, (b"autoboot", b"\r"), (b"=> ", b"poweroff\r"))
        guest.communicate()
    assert guest.returncode == 0
    # OpenSBI finds out what the CPU has by reading registers that may not exist.
    faulted = oracle_counts() - instruction_counts()
    listing = run("riscv64-unknown-elf-objdump", "-d", OPENSBI).stdout.splitlines()
    assert set(faulted) <= {int(line.split(":")[0], 16) for line in listing if "\tcsr" in line}
    assert instruction_counts() + faulted == oracle_counts()
    assert sum(faulted.values()) == sum(row["count"] for row in report("thread") if "expected_trap" in row["name"])
    assert {row["module"] for row in report("module")} == {OPENSBI, U_BOOT, "[guest]"}
    assert stacks() and is_exact()
    # OpenSBI keeps only a few labels, which must not take in the functions that follow them.
    assert all(row["calls"] > 0 for row in report("function") if row["module"] == OPENSBI and row["symbol"])


@pytest.mark.parametrize("board, guest", [("m3", "prog.bin"), ("m3", "prog.hex"), ("rv32", "prog.bin"),
                                          ("rv64", "prog.bin@0x80000000"), ("m0", "stripped")])
def test_images_without_symbols_have_hex_frames(board: str, guest: str) -> None:
    BOARDS[board].build("tasks.c", "-O2", "-DSTYLE_v6" if board == "m0" else "-DSTYLE_stack")
    record(BOARDS[board].qemu())
    counts, threads = instruction_counts(), report("thread")
    address = {row["name"]: row["address"] for row in report("function")}
    objcopy = BOARDS[board].gcc.replace("gcc", "objcopy")
    code = ["-j", ".vectors", "-j", ".boot", "-j", ".text", "-j", ".rodata"]
    form = {"bin": [*code, "-O", "binary"], "hex": ["-O", "ihex"]}.get(guest[5:8], ["--strip-all"])
    run(objcopy, *form, "prog", guest.split("@")[0])
    record(BOARDS[board].qemu(), guest=guest)
    assert instruction_counts() == counts
    assert Counter(row["instructions"] for row in report("thread")) == Counter(row["instructions"] for row in threads)
    assert calls()[address["landed"]] == 2 * (38 + 100 + 125 + 25)
    chain = ";".join(address[name] for name in ("task_main", "job_b", "work", "escape", "landed"))
    assert chain in stacks()


@pytest.mark.parametrize("kind", ["firmware", "program"])
def test_the_instruction_limit_is_exact(kind: str) -> None:
    record(endless(kind), "--instruction-limit", 123_457, "--trace")
    assert total() == 123_457 and is_exact()
    tally("export", "--format", "perfetto", "-o", "trace.pb")
    assert replayed_weights("trace.pb") == stacks()


@pytest.mark.parametrize("kind", ["firmware", "sleeping", "program"])
def test_the_time_limit_ends_a_run(kind: str) -> None:
    assert "warning" not in record(endless(kind), "--time-limit", 1.5).stderr
    assert stacks() and is_exact()
    assert "main" in report("thread")[0]["stack"] or kind == "program"


@pytest.mark.parametrize("kind", ["firmware", "sleeping", "program"])
def test_a_running_guest_is_written_at_intervals_and_on_ctrl_c(kind: str) -> None:
    with start("--guest", "prog", "--interval", 0.1, "--", *endless(kind)) as guest:
        wait_for_profile()
        wait_for_profile()
        Path("profile.tally").rename("early.tally")
        os.killpg(guest.pid, signal.SIGINT)
    early = report("module", "early.tally")
    assert not any(row["exact"] for row in early)
    assert 0 < sum(row["instructions"] for row in early) <= total()
    assert stacks() and is_exact()


def test_a_profile_is_private_holds_no_arguments_and_says_how_the_run_ended() -> None:
    M3.build("tasks.c", "-O2", "-DSTYLE_stack")
    qemu = [*M3.qemu(), "-name", "secret"]
    record(qemu)
    assert Path("profile.tally").stat().st_mode & 0o777 == 0o600
    assert "secret" not in tally("dump").stdout
    assert [(row["name"], row["exit"]) for row in report("process")] == [("prog", 0)]
    record(qemu, "--keep-arguments")
    assert [row["command"] for row in report("process")] == [qemu]


def state_of(process: int) -> str:
    return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0]


def test_signals_for_tally_reach_qemu_and_a_stopped_qemu_stops_tally() -> None:
    command = [str(TALLY), "record", "--guest", "prog", "--interval", "0.1", "--time-limit", "200", "--"]
    with subprocess.Popen([*command, *endless("program")], start_new_session=True) as front:
        try:
            wait_for_profile()
            qemu = report("process")[0]["process"]
            os.kill(qemu, signal.SIGSTOP)
            assert os.WIFSTOPPED(os.waitpid(front.pid, os.WUNTRACED)[1])
            front.send_signal(signal.SIGCONT)
            while state_of(qemu) == "T":
                time.sleep(0.01)
            front.send_signal(signal.SIGUSR1)
            assert front.wait(120) == -signal.SIGUSR1
        finally:
            if front.returncode is None:
                os.killpg(front.pid, signal.SIGKILL)
    assert [row["exit"] for row in report("process")] == ["SIGUSR1"]


def test_a_refused_guest_is_ended_even_behind_a_script() -> None:
    BOARDS["rv32"].build("endless.c", "-O2")
    M3.build("endless.c", "-O2", output="other")
    Path("start").write_text('#!/bin/sh\ntimeout 200 qemu-system-riscv32 "$@"\nexit\n')
    Path("start").chmod(0o755)
    started = time.monotonic()
    assert "not code for the riscv32 CPU" in refusal("./start", *BOARDS["rv32"].qemu()[1:], guest="other")
    assert time.monotonic() - started < 200  # a QEMU that lived on would have kept the pipes open


def test_a_guest_that_makes_qemu_abort_has_a_profile() -> None:
    M3.build("endless.c", "-O2", "-DLOCK_UP")
    record(["prlimit", "--core=0", *M3.qemu()], status=-signal.SIGABRT)
    assert report("thread")[0]["stack"][-2:] == ["main", "stop"]
    assert report("thread")[0]["faults_at"].startswith("stop+")


def inclusive_counts() -> dict[str, int]:
    return {row["name"]: row["inclusive"] for row in report("function")}


@pytest.mark.parametrize("flag, value", [("--max-contexts", 1), ("--max-nodes", 20), ("--max-depth", 4),
                                         ("--trace-limit", "4K")])
def test_past_a_limit_it_warns_and_keeps_counting(flag: str, value: object) -> None:
    M3.build("tasks.c", "-O2", "-DSTYLE_stack")
    record(M3.qemu())
    counts, inclusive = instruction_counts(), inclusive_counts()
    assert record(M3.qemu(), "--trace", flag, value).stderr.count(flag) == 1
    assert instruction_counts() == counts and inclusive_counts() == inclusive and is_exact()
    assert any("[folded]" in stack for stack in stacks()) == (flag in ("--max-nodes", "--max-depth"))
    assert ("[other tasks]" in [row["name"] for row in report("thread")]) == (flag == "--max-contexts")


def test_every_view_reads_a_guest_profile() -> None:
    M3.build("tasks.c", "-O2", "-DSTYLE_stack")
    record(M3.qemu())
    whole = total()
    M3.build("endless.c", "-O2")  # the profile outlives its firmware
    assert "mrs" in tally("annotate", "--function", "pendsv_handler").stdout
    assert sum(row["instructions"] for row in report("line")) == whole
    tally("merge", "profile.tally", "profile.tally", "-o", "twice.tally")
    assert [2 * row["instructions"] for row in report("thread")] == [
        row["instructions"] for row in report("thread", "twice.tally")]
    tally("diff", "profile.tally", "twice.tally", "--fail-above", 50, "--allow-inexact", status=1)
    for name, text in (("callgrind", f"summary: {whole}"), ("lcov", "switch_arm.h")):
        assert text in tally("export", "--format", name, "-o", "-").stdout
    tally("html", "-o", "page.html")
    assert "systick_handler" in Path("page.html").read_text()


def refusal(*command: object, guest: str = "prog", status: int = 125) -> str:
    """tally's one line, among whatever QEMU has said."""
    Path("profile.tally").write_text("old")
    stderr = record([str(word) for word in command], guest=guest, status=status).stderr
    assert Path("profile.tally").read_text() == "old"
    (line,) = [line for line in stderr.splitlines() if line.startswith("tally: ")]
    return line


def test_a_file_that_is_not_the_running_code_is_refused() -> None:
    M3.build("endless.c", "-O2")
    M3.build("endless.c", "-O1", output="other")
    BOARDS["rv32"].build("endless.c", "-O2", output="riscv")
    assert "other does not match the code" in refusal(*M3.qemu(), guest="other")
    assert "not code for the thumb CPU" in refusal(*M3.qemu(), guest="riscv")
    Path("zeros").write_bytes(bytes(4096))
    assert "zeros does not match the code" in refusal(*M3.qemu(), guest="zeros@0")
    assert "does not match any code" in record(M3.qemu(), "--instruction-limit", 999, guest="zeros", status=125).stderr
    assert "missing" in refusal(*M3.qemu(), guest="missing")
    assert "FILE@ADDRESS" in refusal(*M3.qemu(), guest="prog@here")
    Path("cut.hex").write_text(":10000000004000205589\n")
    assert "damaged" in refusal(*M3.qemu(), guest="cut.hex")


def test_unsupported_machines_are_refused() -> None:
    BOARDS["rv32"].build("endless.c", "-O2")
    assert "not supported" in refusal("qemu-x86_64", "/bin/true")
    assert "did not load tally's plugin" in refusal("true")
    assert "before it ran any guest code" in refusal(*BOARDS["rv32"].qemu(kernel="missing"))
    assert "No such file" in refusal("qemu-missing", status=127)
    assert "Permission denied" in refusal(SOURCES / "endless.c", status=126)
    M3.build("endless.c", "-O2")
    assert "not code for the aarch64 CPU" in refusal("qemu-system-aarch64", "-M", "virt", "-cpu", "max", *QUIET)
    assert "cannot write" in failure("record", "--guest", "prog", "-o", "no/such", "--", *M3.qemu(), status=125)
    assert "need --guest" in failure("record", "--time-limit", 1, "--", "true", status=125)


def test_a_qemu_that_hides_its_system_registers_says_when_a_count_is_in_doubt() -> None:
    for board, function in (("rv32", b"riscv_csrrw_debug"), ("m3", b"arm_cpu_gdb_read_register")):
        program, *arguments = BOARDS[board].qemu()
        original = Path(shutil.which(program) or program).read_bytes()
        Path(program).write_bytes(original.replace(function + b"\0", function.upper() + b"\0"))
        Path(program).chmod(0o755)
        BOARDS[board].build("tasks.c", "-O2", "-DSTYLE_stack")
        record([program, *arguments])
        expected = stacks()
        record([f"./{program}", *arguments])
        assert stacks() == expected
    BOARDS["rv32"].build("faults.c", "-O2")
    assert "hides the cause of a trap" in record(["./qemu-system-riscv32", *BOARDS["rv32"].qemu()[1:]]).stderr
    assert not is_exact()


def test_an_untested_plugin_interface_is_refused() -> None:
    M3.build("endless.c", "-O2")
    run("gcc", "-w", SOURCES / "future_qemu.c", "-o", "qemu-future")
    assert "plugin interface 99" in refusal("./qemu-future")


def test_a_bootloader_resets_and_starts_a_moved_application() -> None:
    M3.build("bootloader.c", "-O2", output="boot")
    M3.build("bootloader.c", "-O2", "-DAPPLICATION")
    run("arm-none-eabi-objcopy", "-O", "binary", "-j", ".vectors", "-j", ".text", "prog", "prog.bin")
    record([*M3.qemu("boot"), "-device", "loader,file=prog.bin,addr=0x8000"], "--guest", "prog@0x8000", guest="boot")
    assert {Path(row["module"]).name for row in report("module")} == {"boot", "prog"}
    weights = stacks()
    assert {"_start;main;reset_once", "_start;main;application_work"} <= set(weights)
    assert max(stack.count("_start") for stack in weights) == 1
    assert (calls()["reset_once"], calls()["application_work"]) == (2, 1)
    assert is_exact()
