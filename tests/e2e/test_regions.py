"""Regions, and steering a running recording. tests/programs/cases/regions has the plain cases."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

import pytest
from harness import TALLY, eventually, failure, report, run, tally
from native import build_text, calls, gap_kinds, notes, record

SPIN = r"""
void spin(long n) __asm__("spin");  /* 2n + 2 instructions */
__asm__(".text; .globl spin; .type spin, @function; spin: nop; 1: dec %rdi; jnz 1b; ret; .size spin, . - spin");
"""


def with_header(text: str, *flags: str) -> str:
    return build_text("#include <tally.h>\n" + SPIN + text, "-I", tally("--include-dir").stdout.strip(), *flags)


def spins(*flags: object) -> int:
    return sum(row["instructions"] for row in report("function", *flags) if row["name"] == "spin")


@pytest.mark.parametrize("flags", [[], ["--tune"], ["--returns", "original"]], ids=["untuned", "tuned", "swapped"])
def test_every_way_out_of_a_function_ends_its_region(flags: list[str]) -> None:
    program = build_text(SPIN + r"""
        #include <csetjmp>
        #define STEP extern "C" __attribute__((noipa)) void
        static jmp_buf back;
        STEP by_tail_call() { spin(100); }
        STEP by_exception() { spin(200); throw 1; }
        STEP by_longjmp() { spin(300); longjmp(back, 1); }
        int main() {
          for (volatile int i = 0; i < 1000; i = i + 1) {
            by_tail_call(), spin(7);
            try { by_exception(); } catch (int) { spin(7); }
            setjmp(back) ? spin(7) : by_longjmp();
          }
        }""", "-lstdc++", suffix=".cc")
    for _ in range(2 if "--tune" in flags else 1):
        tally("record", *flags, "--region", "by_*", "--", program)
    inclusive = {row["name"]: row["inclusive"] for row in report("function")}
    for row in report("region"):
        assert (row["count"], row["instructions"]) == (1000, inclusive[row["name"]])
    assert [spins("--region", f"by_{way}") for way in ("tail_call", "exception", "longjmp")] == [202_000, 402_000,
                                                                                                 602_000]
    assert gap_kinds() == set()


def test_a_region_follows_a_goroutine_whose_stack_grows() -> None:
    Path("prog.go").write_text("""
        package main
        //go:noinline
        func deep(n int) int { var pad [100]int; if n == 0 { return 0 }; pad[n%100] = n; return deep(n-1) + pad[7] }
        //go:noinline
        func serve() int { return deep(2000) }
        func main() { done := make(chan int); go func() { done <- serve() }(); <-done; deep(500) }""")
    run("go", "build", "-o", "prog", "prog.go")
    record("--region", "main.serve", "--", "./prog")
    assert [row["count"] for row in report("region")] == [1]
    within = {row["name"]: row["inclusive"] for row in report("function", "--region", "main.serve")}
    assert within["main.deep"] == next(row["inclusive"] for row in report("function", "--focus", "main.serve")
                                       if row["name"] == "main.deep")


def test_a_region_has_every_metric_and_a_forked_child_stays_in_it() -> None:
    record("--time", "--heap", "--simulate", "--", with_header("""
        #include <stdlib.h>
        #include <sys/wait.h>
        #include <unistd.h>
        void *volatile kept;
        int main(void) {
          kept = malloc(11);
          tally_begin("both");
          kept = malloc(700);
          int child = fork();
          spin(child ? 1000 : 5000);
          tally_end();
          spin(30);
          wait(0);
        }"""))
    region, = report("region")
    assert (region["count"], region["allocated_bytes"], spins("--region", "both")) == (1, 700, 12_004)
    assert region["syscalls"] > 0 and region["branches"] >= 6000 and region["cost"] > region["instructions"]


def test_unbalanced_and_recursive_regions() -> None:
    record("--", with_header("""
        void recurse(int n) { tally_begin("r"); spin(10); if (n) recurse(n - 1); tally_end(); }
        int main(void) { tally_end(); recurse(999); tally_begin("open"); spin(50); }"""))
    assert {row["name"]: row["count"] for row in report("region")} == {"r": 1, "open": 1}
    assert (spins("--region", "r"), spins("--region", "open")) == (22_000, 102)


def test_a_glob_that_matches_nothing_is_reported() -> None:
    assert "'no_such*' matches no function" in record("--region", "no_such*", "--", "true").stderr


def test_client_requests_under_record() -> None:
    result = record("--paused", "--", build_text(SPIN + r"""
        #include <valgrind/callgrind.h>
        int main(void) {
          spin(1000);
          CALLGRIND_START_INSTRUMENTATION;
          spin(2000);
          CALLGRIND_ZERO_STATS;
          spin(4000);
          CALLGRIND_DUMP_STATS_AT("first");
          spin(8000);
          CALLGRIND_TOGGLE_COLLECT;
          spin(16000);
          return RUNNING_ON_VALGRIND;
        }"""))
    assert "profile.tally.1" in result.stderr and (spins("profile.tally.1"), spins()) == (8002, 16_002)


def test_a_dump_of_running_threads_is_whole_or_says_how_far_off_it_is() -> None:
    program = build_text(SPIN + r"""
        #include <fcntl.h>
        #include <unistd.h>
        __attribute__((noipa)) void request(void) { spin(500); }
        int main(void) {
          alarm(120);
          creat("serving", 0600);
          while (access("enough", F_OK)) request();
          creat("computing", 0600);
          spin(-1);
        }""")
    with subprocess.Popen([TALLY, "record", "--", program]) as recorder:
        try:
            eventually(Path("serving").exists)
            # On a busy machine the thread may not get to its next system call in time.
            eventually(lambda: not tally("control", recorder.pid, "dump", "held").stderr and not gap_kinds("held"))
            assert spins("held") == 1002 * calls("request", "held") > 0
            Path("enough").touch()
            eventually(Path("computing").exists)
            tally("control", recorder.pid, "dump", "running")
            assert "may be off by" in notes("running")
            assert "no running recording" in failure("control", os.getpid(), "stop")
        finally:
            recorder.terminate()


def test_only_the_recordings_own_user_can_control_it() -> None:
    with subprocess.Popen([TALLY, "record", "--", "sh", "-c", "touch started; exec sleep 100"]) as recorder:
        try:
            eventually(Path("started").exists)
            tally("control", recorder.pid, "zero")
            # Only root can become another user, and that user may have no way to tally's file but a descriptor.
            with open(TALLY, "rb") as program:
                if os.geteuid() == 0:
                    result = run(f"/proc/self/fd/{program.fileno()}", "control", recorder.pid, "stop", status=2,
                                 user=65534, pass_fds=[program.fileno()])
                    assert "no running recording" in result.stderr
        finally:
            recorder.terminate()
