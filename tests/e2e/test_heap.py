"""record --heap with each allocator. tests/programs/cases/time/heap.py has each way to allocate."""

from __future__ import annotations

import re
from pathlib import Path

import pytest
from harness import report, run
from native import build_text, record

METRICS = ("allocations", "allocated_bytes", "peak_bytes", "leaked_bytes")
PROGRAM = r"""
#include <cstdlib>
#include <new>
#include <thread>
#define STEP extern "C" __attribute__((noipa)) void
struct alignas(256) Wide { char bytes[512]; };
static void *kept[4000];
STEP makes(int first) { for (int i = first; i < first + 1000; i++) kept[i] = i % 2 ? malloc(24) : realloc(calloc(2,
    4), 24); }
STEP objects() { delete new Wide; delete[] new (std::nothrow) char[1000000]; }
STEP fails() { try { kept[0] = new char[size_t{1} << 50]; } catch (const std::bad_alloc&) {} }
int main() {
  std::thread threads[4];
  for (int i = 0; i < 4; i++) threads[i] = std::thread(makes, 1000 * i);
  for (std::thread& thread : threads) thread.join();
  objects();
  for (int i = 0; i < 3000; i++) free(kept[i]);
  if (getenv("FAILS")) fails();
  objects();
}
"""
LIBRARIES = "/usr/lib/x86_64-linux-gnu/"
ALLOCATORS = {"glibc": [], "static_glibc": ["-static"], "jemalloc": ["-ljemalloc"],
              "static_jemalloc": [LIBRARIES + "libjemalloc_pic.a"],
              "tcmalloc": [LIBRARIES + "libtcmalloc_minimal.so.4"],
              "mimalloc": [LIBRARIES + "libmimalloc.so.2"]}


def figures(name: str) -> list[int]:
    return next([row[f"inclusive_{metric}"] for metric in METRICS] for row in report("function") if row["name"] == name)


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_each_allocator(allocator: str, monkeypatch: pytest.MonkeyPatch) -> None:
    # mimalloc's `new` aborts where the others throw.
    if allocator != "mimalloc":
        monkeypatch.setenv("FAILS", "1")
    record("--heap", "--", build_text(PROGRAM, "-O1", "-fno-builtin", "-fno-allocation-dce", *ALLOCATORS[allocator],
                                      "-lstdc++", "-lm", "-pthread", suffix=".cc"))
    assert figures("makes") == [6000, 4000 * 24 + 2000 * 8, 4000 * 24, 1000 * 24]
    assert figures("objects") == [4, 2 * 1_000_512, 1_000_000, 0]


def test_rust_with_an_allocator_of_its_own() -> None:
    Path("prog.rs").write_text("""
        use std::alloc::{GlobalAlloc, Layout};
        static mut ARENA: [u64; 1 << 16] = [0; 1 << 16];
        static mut USED: usize = 0;
        struct Bump;
        unsafe impl GlobalAlloc for Bump {
            unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
                USED += (layout.size() + 7) / 8;
                (std::ptr::addr_of_mut!(ARENA) as *mut u64).add(USED - (layout.size() + 7) / 8) as *mut u8
            }
            unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
        }
        #[global_allocator]
        static BUMP: Bump = Bump;
        #[no_mangle] #[inline(never)]
        fn grows() -> Vec<u8> { let mut bytes = Vec::with_capacity(100); bytes.reserve_exact(3000); bytes }
        fn main() { std::mem::forget(grows()); grows(); }""")
    run("rustc", "prog.rs")
    record("--heap", "--", "./prog")
    assert figures("grows") == [4, 6200, 6000, 3000]


def test_a_forked_child_does_not_count_its_parents_blocks() -> None:
    record("--heap", "--", build_text("""
        #include <stdlib.h>
        #include <sys/wait.h>
        #include <unistd.h>
        __attribute__((noipa)) void *before(void) { return malloc(1000); }
        __attribute__((noipa)) void *after(void) { return malloc(5000); }
        int main(void) { void *block = before(); if (fork() == 0) return free(block), !after(); wait(0); }"""))
    assert figures("before") == [1, 1000, 0, 1000] and figures("after") == [1, 5000, 5000, 5000]


def test_a_real_program_agrees_with_memcheck() -> None:
    command = ["sqlite3", ":memory:", "create table t as select value, hex(value) from generate_series(1, 2000)"]
    summary = run("valgrind", "--undef-value-errors=no", *command).stderr
    usage = re.findall(r"([\d,]+) allocs, .* frees, ([\d,]+) bytes", summary)[0]
    record("--heap", "--", *command)
    assert tuple(f"{sum(row[metric] for row in report('module')):,}" for metric in METRICS[:2]) == usage
