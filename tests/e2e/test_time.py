"""record --time, and the figures of stat. tests/programs/cases/time has the program's own clocks as an oracle."""

from __future__ import annotations

import json
from pathlib import Path

import pytest
from harness import PROGRAMS, TALLY, failure, report, run, tally
from native import build, build_text, calls, record
from perfetto import read_tracks

TWO_THREADS = r"""
#define _GNU_SOURCE
#include <pthread.h>
#include <time.h>
#include <unistd.h>
static long cpu(void) { struct timespec t; clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return t.tv_sec * 1000000000 + t.tv_nsec; }
__attribute__((noipa)) void divides(void) {
  for (volatile unsigned long x = 3; cpu() < 300000000;) for (int i = 0; i < 2000000; i++) x = -1ul / (x | 3);
}
__attribute__((noipa)) void naps(void) { usleep(200000); }
__attribute__((noipa)) void after_nap(void) { __asm__ volatile(""); }
static void *sleeper(void *unused) { pthread_setname_np(pthread_self(), "sleeper"); naps(); after_nap();
    return unused; }
int main(void) { pthread_t thread; pthread_create(&thread, 0, sleeper, 0); divides(); return pthread_join(thread, 0); }
"""

# Runs a command where perf_event_open is forbidden, as it is in most containers.
WITHOUT_EVENTS = r"""
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int count, char **words) {
  struct sock_filter code[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_perf_event_open,
      0, 1),
                               BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, 2, &(struct sock_fprog){4, code})) return 1;
  return execv(words[1], words + 1);
}
"""


def functions(*flags: object) -> dict[str, dict[str, int]]:
    return {row["name"]: row for row in report("function", *flags)}


@pytest.mark.parametrize("has_events", [True, False], ids=["with_events", "polling"])
def test_time_without_stacks(has_events: bool) -> None:
    launcher = [] if has_events else [build_text(WITHOUT_EVENTS, output="launcher")]
    run(*launcher, TALLY, "record", "--time", "--no-stacks", "--", build_text(TWO_THREADS, "-pthread"))
    rows = functions()
    assert "inclusive" not in rows["divides"]
    assert 220e6 < rows["divides"]["cpu_ns"] < 450e6
    assert sum(row["wait_ns"] for row in report("syscall") if "nanosleep" in row["name"]) >= 190e6


def test_threads_and_order() -> None:
    record("--time", "--", build_text(TWO_THREADS, "-pthread"))
    assert report("function", "--sort", "cpu_ns")[0]["name"] == "divides"
    sleeper = functions("--thread", "sleeper")
    assert "divides" not in sleeper and sleeper["naps"]["inclusive_wait_ns"] >= 190e6
    assert sleeper["naps"]["inclusive_cpu_ns"] < 50e6


def test_a_timeline_has_one_real_clock() -> None:
    record("--time", "--trace", "--", build_text(TWO_THREADS, "-pthread"))
    tally("export", "--format", "perfetto", "-o", "trace")
    starts = {name: time for track in read_tracks("trace") for name, time, _ in track.slices}
    assert starts["main"] < starts["naps"] and 200e6 <= starts["after_nap"] - starts["naps"] < 20e9


def test_a_call_that_a_signal_interrupts_counts_once() -> None:
    record("--time", "--", build_text(r"""
        #include <signal.h>
        #include <sys/time.h>
        #include <unistd.h>
        static void handler(int signal) { getppid(); }
        int main(void) {
          sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler}, 0);
          setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, 0);
          for (int i = 0; i < 5; i++) pause();
        }"""))
    calls = {row["name"]: (row["count"], row["errors"]) for row in report("syscall")}
    assert calls["pause"] == (5, 5) and calls["getppid"][0] == calls["rt_sigreturn"][0] >= 5


def test_stat_as_json() -> None:
    figures = json.loads(tally("stat", "--format", "json", "--time", "--heap", "--", "sleep", "0.1").stderr)
    assert figures["exact"] is True and figures["wall_ns"] >= 100e6 and figures["wait_ns"] >= 90e6
    assert min(figures[name] for name in ("instructions", "calls", "syscalls", "allocations", "max_resident_bytes")) > 0
    assert "seconds passed" in tally("stat", "--", "true").stderr


@pytest.mark.parametrize("flags", ["--no-stacks", "--time --no-stacks --heap", "--paused --trace", "--D1 32768,8,64"])
def test_options_that_do_not_go_together(flags: str) -> None:
    assert flags.split()[0 if "--heap" not in flags else 1] in failure("record", *flags.split(), "--", "true",
                                                                       status=125)
    assert not Path("profile.tally").exists()


@pytest.mark.parametrize("variant", ["-DCHECKS", "-DWAKES"])
def test_a_thread_may_unmap_its_own_stack(variant: str) -> None:
    record("--time", "--", build(PROGRAMS / "cases/truth/exits_without_stack.c", variant))
    assert calls("work") == 2000
