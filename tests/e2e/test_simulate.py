"""record --simulate. tests/programs/cases/simulate compares plain loads and branches with cachegrind."""

from __future__ import annotations

import pytest
from harness import PROGRAMS, failure, report, run
from native import build, build_text, gap_kinds, record

# Each function touches 64 lines that nothing has touched before.
WAYS = r"""
#include <immintrin.h>
#include <string.h>
#define WAY __attribute__((noipa)) void
static _Alignas(4096) char area[8][8192];
__thread _Alignas(64) char own[8192];
static volatile long sink;
WAY fills(char *to, long count) { __asm__ volatile("rep stosb" : "+D"(to), "+c"(count) : "a"(0) : "memory"); }
WAY copies(char *to, char *from, long count) { __asm__ volatile("rep movsq" : "+D"(to), "+S"(from),
    "+c"(count) : : "memory"); }
WAY scans(char *text, long count) { __asm__ volatile("repe scasb" : "+D"(text), "+c"(count) : "a"(0) : "memory",
    "cc"); }
WAY crosses(char *from) {
  for (int i = 0; i < 32; i++) __asm__ volatile("movdqu %0, %%xmm0" : : "m"(from[128 * i + 56]) : "xmm0");
}
WAY revisits(char *from) {
  for (int i = 0; i < 64; i++) __asm__ volatile("movb %0, %%cl" : : "m"(from[64 * i]) : "rcx");
}
WAY gathers(int *from) {
  const __m256i lines = _mm256_setr_epi32(0, 16, 32, 48, 64, 80, 96, 112), half = _mm256_setr_epi32(-1, 0, -1, 0, -1,
      0, -1, 0);
  for (int i = 0; i < 16; i++) sink = _mm256_cvtsi256_si32(_mm256_mask_i32gather_epi32(half, from + 128 * i, lines,
      half, 4));
}
WAY thread_local_data(void) {
  for (long i = 0; i < 64; i++) __asm__ volatile("movb %%fs:own@tpoff(%0), %%cl" : : "r"(64 * i) : "rcx");
}
int main(void) {
  fills(area[0], 4096);
  copies(area[1], area[2], 256);
  scans(area[3], 4096);
  crosses(area[4]);
  revisits(area[4]);
  gathers((int *)area[5]);
  for (int round = 0; round < 2; round++) memset(area, 1, sizeof area);
  sink = own[8000];
  thread_local_data();
}
"""


@pytest.mark.parametrize("flags", [[], ["--no-fast-paths"], ["--stacks"]], ids=["in_line", "by_calls", "stacks"])
def test_every_way_to_touch_memory(flags: list[str]) -> None:
    record("--simulate", *flags, "--", build_text(WAYS, "-mavx2", "-fno-builtin"))
    rows = {row["name"]: row for row in report("function")}
    # A function may also miss on its return address, or on a constant.
    for name, misses in {"fills": 64, "copies": 64, "scans": 64, "crosses": 32, "revisits": 0, "gathers": 64,
                         "thread_local_data": 64}.items():
        assert 0 <= rows[name]["d1_misses"] - misses <= 4, name
    assert (rows["fills"]["writes"], rows["copies"]["writes"], rows["scans"]["reads"]) == (4096, 256, 4097)


# Each function goes round some lines of one set. With LRU, one line more than the set holds makes every access miss.
ROUNDS = r"""
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
static _Alignas(1 << 16) char area[2][1 << 22];
#define WALK(name) __attribute__((noipa)) void name(char *from, long lines, long apart) { \
  for (int round = 0; round < 100; round++) \
    for (long i = 0; i < lines; i++) __asm__ volatile("movb %0, %%cl" : : "m"(from[i * apart]) : "rcx"); }
WALK(fits)
WALK(overflows)
int main(int count, char **words) {
  long ways = atol(words[1]), apart = atol(words[2]);
  if (fork() != 0) return wait(0) < 0;
  fits(area[0], ways, apart);
  overflows(area[1], ways + 1, apart);
}
"""


@pytest.mark.parametrize("flags", [[], ["--no-fast-paths"]], ids=["in_line", "by_calls"])
@pytest.mark.parametrize(("sets", "ways", "line"), [(64, 8, 64), (64, 12, 64), (256, 1, 32), (16, 4, 16), (1, 64, 128)])
def test_a_set_keeps_its_last_lines(sets: int, ways: int, line: int, flags: list[str]) -> None:
    shape = f"{sets * ways * line},{ways},{line}"
    record("--simulate", f"--D1={shape}", f"--I1={shape}", *flags, "--", build_text(ROUNDS), ways, sets * line)
    rows = {row["name"]: row for row in report("function")}
    # The return address may miss too.
    assert 0 <= rows["fits"]["d1_misses"] - ways <= 1
    assert 0 <= rows["overflows"]["d1_misses"] - 100 * (ways + 1) <= 1
    assert rows["overflows"]["i1_misses"] <= 128 // line + 1


@pytest.mark.parametrize("case", ["redzone_flags", "signal_async", "switch_tables", "fibers_ucontext", "fork_tree",
                                  "longjmp", "signal_altstack"])
def test_the_probes_change_no_behaviour(case: str) -> None:
    program = build(PROGRAMS / f"cases/{case}.c", "-pthread")
    assert record("--simulate", "--", program).stdout == run(program).stdout
    assert gap_kinds() == set()


@pytest.mark.parametrize("shape", ["32768", "32768,8,48", "30000,8,64", "32768,0,64", "-1,8,64", "32768,8,64,1",
                                   "1073741824,1,64"])
def test_a_geometry_that_makes_no_sense(shape: str) -> None:
    assert "--D1" in failure("record", "--simulate", f"--D1={shape}", "--", "true", status=125)
