"""`record` and `stat`: what the command sees, how it ends, what is left out, and bad input."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from harness import PROGRAMS, TALLY, eventually, failure, report, run, tally
from native import build, build_text, calls, gap_kinds, notes, record

WORKER = "__attribute__((noipa)) void work(void) {}\nint main(void) { work(); }\n"


@contextmanager
def serving(*argv: str) -> Iterator[subprocess.Popen[str]]:
    """Records tests/programs/record/server.c, from when it first waits."""
    command = [str(TALLY), "record", "--no-tuning", *argv]
    pipe = subprocess.PIPE
    # A shell starts background jobs with SIGINT ignored.
    command = ["env", "--default-signal=INT", *command]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, start_new_session=True) as recorder:
        try:
            assert recorder.stdout and recorder.stdout.readline() == "ready\n"
            yield recorder
        finally:
            if recorder.poll() is None:
                os.killpg(recorder.pid, signal.SIGKILL)


def child_of(process: subprocess.Popen[str]) -> int:
    """The command, whose parent is the recorder."""
    pid = process.pid
    for _ in range(2):
        pid = int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])
    return pid


STATE, USER_TICKS = 0, 11


def status_of(pid: int) -> list[str]:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


@pytest.mark.parametrize("flags", [[], ["-static"], ["-no-pie"]])
@pytest.mark.parametrize("launcher", [[], ["env", "-i", "A=b"], ["sh", "-c", "trap '' USR1; exec \"$0\" \"$@\""]])
def test_the_program_sees_itself_as_it_is(flags: list[str], launcher: list[str]) -> None:
    build(PROGRAMS / "record/identity.c", *flags)
    Path("link").symlink_to("prog")
    command = [*launcher, "./link", "two words", ""]
    assert record("--", *command).stdout == run(*command).stdout
    assert calls("show_file") == 3


def test_input_output_and_status_are_the_commands() -> None:
    result = record("--", "sh", "-c", "tr a-z A-Z | sort; echo trouble >&2; exit 3", input="b\na\n", status=3)
    assert (result.stdout, result.stderr.splitlines()[0]) == ("A\nB\n", "trouble")
    assert {"dash", "tr", "sort"} <= {Path(row["module"]).name for row in report("module") if row["exact"]}
    record("--", "sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)


def test_a_script_runs_as_the_kernel_would_run_it() -> None:
    Path("inner").write_text('#!/bin/sh -e\necho "$0" "$@"; cat /proc/$$/comm\n')
    Path("outer").write_text("#! ./inner one argument\n")
    for script in ("inner", "outer"):
        Path(script).chmod(0o755)
    for command in (["./outer", "x"], ["env", "./outer", "x"]):
        assert record("--", *command).stdout == run(*command).stdout == "./inner one argument ./outer x\nouter\n"


def test_a_build_is_one_profile() -> None:
    build_text(WORKER)
    Path("Makefile").write_text("all: $(shell seq 40)\n$(shell seq 40):\n\t@./prog; true\n")
    record("--", "make", "-s", "-j4")
    assert calls("work") == 40


def test_tally_records_itself() -> None:
    record("-o", "inner.tally", "--", "true")
    assert record("--", TALLY, "report", "inner.tally").stdout == tally("report", "inner.tally").stdout
    assert any("tally::report" in row["name"] for row in report("function", "--module", "tally"))


def test_stat_prints_the_total() -> None:
    program = build_text(WORKER)
    record("--repeatable", "--", program)
    total = sum(row["instructions"] for row in report("module"))
    result = tally("stat", "--repeatable", "--", program)
    assert result.stdout == "" and f" {total:,}  instructions" in result.stderr


def test_children_that_outlive_the_command() -> None:
    build_text(WORKER)
    os.mkfifo("gate")
    record("--", "sh", "-c", "(read line < gate; ./prog; touch done) >/dev/null 2>&1 &")
    assert "still running" in notes() and calls("work") == 0
    Path("gate").write_text("\n")
    eventually(Path("done").exists)
    record("--wait-for-children", "--", "sh", "-c", "(sleep 0.3; ./prog) &")
    assert "still running" not in notes() and calls("work") == 1


def test_a_child_that_is_slow_to_start_is_waited_for() -> None:
    program = build_text(r"""
        #include <signal.h>
        #include <stdio.h>
        #include <unistd.h>
        __attribute__((noipa)) void work(void) {}
        int main(void) {
          kill(getpid(), 0);  // binds the symbol
          const int child = fork();
          if (child == 0) return work(), 0;
          kill(child, SIGSTOP);
          printf("ready\n%d\n", child);
        }""")
    # On one core the parent nearly always stops the child before that has run at all.
    core = str(min(os.sched_getaffinity(0)))
    with serving("--wait-for-children", "--", "taskset", "-c", core, program) as recorder:
        assert recorder.stdout
        child = int(recorder.stdout.readline())
        time.sleep(1)
        with suppress(ProcessLookupError):
            os.kill(child, signal.SIGCONT)
        assert recorder.wait() == 0
    assert calls("work") == 1 and notes() == ""


def test_a_program_that_starts_as_the_command_ends_runs_all_the_same() -> None:
    for n in range(12):
        record("--", "sh", "-c", f"env touch {n} >/dev/null 2>&1 & {'/bin/true; ' * (n % 3)}")
        eventually(Path(str(n)).exists)


def test_interval_shows_a_running_server_and_where_it_is() -> None:
    with serving("--stacks", "--interval", "0.05", "--", build(PROGRAMS / "record/server.c")) as recorder:
        assert recorder.stdin
        for requests in (1, 2):
            eventually(lambda: Path("profile.tally").exists() and calls("work") == 1000 * requests)
            eventually(lambda: "wait_for_request" in report("thread")[0]["stack"])
            assert "still running" in notes()
            print(file=recorder.stdin, end="\n" if requests == 1 else "", flush=True)
        recorder.stdin.close()
        assert recorder.wait() == 0
    assert notes() == ""


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_waiting_program_that_is_stopped_is_exact(how: signal.Signals) -> None:
    with serving("--", build(PROGRAMS / "record/server.c")) as recorder:
        eventually(lambda: status_of(child_of(recorder))[STATE] == "S")
        os.kill(child_of(recorder) if how == signal.SIGKILL else recorder.pid, how)
        assert recorder.wait() == -how
    assert calls("work") == 1000 and notes() == ""


@pytest.mark.parametrize("flags", ["", "--stacks", "--simulate", "--no-fast-paths", "--returns=original"])
def test_a_fault_on_a_branchs_target_shows_the_programs_registers(flags: str) -> None:
    program = build(PROGRAMS / "record/faulting_targets.c")
    assert record(*flags.split(), "--", program).stdout == run(program).stdout
    assert (calls("target"), calls("handle"), gap_kinds()) == (1, 4, set())


def test_a_stopped_recording_does_not_hold_up_the_control_of_another() -> None:
    program = build(PROGRAMS / "record/server.c")
    with serving("-o", "stopped.tally", "--", program) as stopped, serving("--", program) as running:
        os.killpg(stopped.pid, signal.SIGSTOP)
        tally("control", running.pid, "dump", "now.tally", timeout=60)
    assert calls("work", "now.tally") == 1000


def test_a_running_program_that_is_killed_states_its_bound() -> None:
    with serving("--stacks", "--", build(PROGRAMS / "record/server.c"), "spin") as recorder:
        assert recorder.stdin
        recorder.stdin.close()
        eventually(lambda: int(status_of(child_of(recorder))[USER_TICKS]) > 10)
        os.kill(child_of(recorder), signal.SIGKILL)
        assert recorder.wait() == -signal.SIGKILL
    assert "may be off by 1" in notes() and not any(row["exact"] for row in report("module"))
    work = next(row for row in report("function") if row["symbol"] == "work")
    assert work["calls"] > 1000 and abs(work["instructions"] - 2 * work["calls"]) <= 2


def test_what_cannot_be_counted_runs_and_is_named() -> None:
    build_text(WORKER, output="setuid")
    # It must change the user, whoever runs the test.
    if os.geteuid() == 0:
        os.chown("setuid", 65534, -1)
        Path("setuid").chmod(0o4755)
    else:
        Path("setuid").unlink()
        Path("setuid").symlink_to("/usr/bin/passwd")
    Path("old.s").write_text(".globl _start\n_start: mov $1, %eax\nxor %ebx, %ebx\nint $0x80\n")
    run("sh", "-ec", "as --32 old.s -o old.o && ld -m elf_i386 old.o -o old")
    relocated = ".globl f\n.type f, @function\nf: movabs $f, %rax\nret\n.section .note.GNU-stack\n"
    build_text(relocated, "-shared", "-Wl,-z,notext", output="libtext.so", suffix=".s")
    build_text("long f(void);\nint main(void) { return f() != (long)f; }", "-L.", "-ltext", "-Wl,-rpath,$ORIGIN")
    # Not every kernel runs 32-bit programs.
    script = "./setuid --help; echo $?; ./old; echo $?; ./prog; echo $?"
    assert record("--", "sh", "-c", script).stdout == run("sh", "-c", script).stdout
    for reason in ("setuid", "32-bit", "text relocations"):
        assert reason in notes()
    exactness = {Path(row["module"]).name: row["exact"] for row in report("module")}
    names = (Path("setuid").resolve().name, "old", "libtext.so", "dash")
    assert [exactness[name] for name in names] == [False, False, False, True]


@pytest.mark.parametrize("excluded, counted, left_out",
                         [("prog", "libc.so.6", "prog"), ("libc.so*", "prog", "libc.so.6")])
def test_exclude(excluded: str, counted: str, left_out: str) -> None:
    program = build(PROGRAMS / "cases/fork_tree.c")
    assert record("--exclude", excluded, "--", program).stdout == run(program).stdout
    totals = {Path(row["module"]).name: row["instructions"] for row in report("module")}
    assert totals[counted] > 0 and totals[left_out] == 0 and "--exclude" in notes()
    assert calls("work") == (700 if counted == "prog" else 0)


def test_a_program_that_patches_itself_runs_on_and_the_profile_says_so() -> None:
    program = build_text("""
    #include <sys/mman.h>
    int answer(void);
    __asm__(".text\\n.type answer, @function\\nanswer: mov $1, %eax\\nret");
    int main(void) {
      mprotect((void *)((long)answer & -4096), 4096, PROT_READ | PROT_WRITE | PROT_EXEC);
      ((volatile char *)answer)[1] = 7;
      return answer();
    }""")
    assert "made its code writable" in record("--", program, status=7).stderr
    assert gap_kinds() <= {"uncounted_code", "missing_entries"}
    record("--exclude", "prog", "--", program, status=7)


def test_a_limit_on_address_space_is_no_obstacle() -> None:
    program = build(PROGRAMS / "cases/threads_short.c")
    record("--", "sh", "-c", f"ulimit -v 400000; {program}")
    assert calls("work") == 10000


def test_commands_that_cannot_run() -> None:
    whole = Path(build_text(WORKER)).read_bytes()
    files = {"text": b"plain text\n", "cut": whole[:3000], "arm": whole[:18] + b"\xb7" + whole[19:],
             "lost": b"#!/no/such/shell\n"}
    for name, content in files.items():
        Path(name).write_bytes(content)
        Path(name).chmod(0o755)
    for command, status, cause in [("no-such-command", 127, "not found"), ("./lost", 127, "/no/such/shell"),
                                   ("./prog.c", 126, "Permission denied"), (".", 127, "not found"),
                                   ("./", 126, "not a file"),
                                   ("./text", 126, "neither an ELF file"), ("./cut", 126, "cut short"),
                                   ("./arm", 126, "another CPU")]:
        for subcommand in ("record", "stat"):
            assert cause in failure(subcommand, "--", command, status=status)
    assert "no command" in failure("record", status=125)
    assert not Path("profile.tally").exists()


def test_trouble_with_output_or_cache_is_found_before_the_run() -> None:
    Path("file").touch()
    assert "cannot write" in failure("record", "-o", "missing/out", "--", "touch", "ran", status=125)
    assert "TALLY_CACHE" in failure("record", "--", "touch", "ran", status=125,
                                    env={**os.environ, "TALLY_CACHE": "file/x"})
    Path("small").mkdir()
    script = 'mount -t tmpfs -o size=64k,mode=700 none small; TALLY_CACHE=small "$0" record -- touch ran'
    full = run("unshare", "--map-root-user", "--mount", "sh", "-ec", script, TALLY, status=125)
    assert "No space left" in full.stderr and len(full.stderr.splitlines()) == 1
    assert not Path("ran").exists()


def test_a_program_that_is_left_out_has_its_own_name() -> None:
    record("--exclude", "prog", "--", build_text(WORKER))
    assert f"{Path('prog').resolve()} ran uncounted" in notes() and "/rewritten/" not in notes()


def test_code_behind_a_table_that_reads_as_code_is_counted() -> None:
    # As GHC lays it out. The table's last bytes begin an instruction that swallows the code.
    program = build_text("""
        .globl _start; _start: movq $next, -8(%rsp); jmp *-8(%rsp)
        .p2align 3; .byte 0x50, 0x50, 0x50, 0x50, 0x50, 0x50, 0x48, 0xb8
        next: movq $last, -8(%rsp); jmp *-8(%rsp)
        .p2align 3; .byte 0x50, 0x50, 0x50, 0x50, 0x50, 0x50, 0x48, 0xb8
        last: mov $60, %eax; xor %edi, %edi; nop; syscall; ret""", "-nostdlib", "-static", "-s", suffix=".s")
    record("--", program)
    assert sum(row["instructions"] for row in report("module")) == 8 and notes() == ""


def test_code_behind_a_table_keeps_its_red_zone() -> None:
    # The only instructions that use it are swallowed by the tables before them.
    program = build_text("""
        .globl _start; _start: mov $7, %ecx; mov $next, %eax; jmp *%rax
        .p2align 3; .byte 0x50, 0x50, 0x50, 0x50, 0x50, 0x50, 0x48, 0xb8
        next: mov %rcx, -8(%rsp); nop; nop; nop; mov $last, %eax; jmp *%rax
        .p2align 3; .byte 0x50, 0x50, 0x50, 0x50, 0x50, 0x50, 0x48, 0xb8
        last: mov -8(%rsp), %rdi; nop; nop; nop; mov $60, %eax; syscall; ret""",
                         "-nostdlib", "-static", "-s", suffix=".s")
    for flags in [[], ["--stacks"]]:
        tally("record", *flags, "--", program, status=7)


@pytest.mark.parametrize("flags", [[], ["--stacks"]])
def test_a_preempted_function_is_exact_or_the_profile_names_the_way_out(flags: list[str]) -> None:
    program = build(PROGRAMS / "record/preempted.c")
    record("--returns", "original", *flags, "--", program)
    assert calls("yield") > 0 and calls("leaf") == 20_000_000 and gap_kinds() == set()
    record(*flags, "--", program)
    assert "unexplained" in gap_kinds() and "--returns original" in notes()
