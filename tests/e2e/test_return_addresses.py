"""A `ret` to an original address would leave the copy, and the rest of the run would be missing."""

from __future__ import annotations

import pytest
from harness import run
from native import build_text, calls, gap_kinds, notes, record
from stack_sums import misplaced_instructions

AFTER = "__attribute__((noinline)) void after(void) { asm volatile(\"\"); }\n"


@pytest.mark.parametrize("flags", [[], ["--stacks"]])
@pytest.mark.parametrize("call", ["time(0)", "now()"], ids=["lazy binding", "wrapper"])
def test_the_vdso_returns_into_the_copy_after_a_tail_call_from_another_module(call: str, flags: list[str]) -> None:
    build_text("#include <time.h>\ntime_t now(void) { return time(0); }", "-shared", "-fPIC", "-Wl,-z,now",
               output="libnow.so")
    program = build_text(f"""{AFTER}
        long time(long *), now(void);
        int main(void) {{ for (int i = 0; i < 3; i++) {{ {call}; after(); }} }}""", "./libnow.so", "-Wl,-z,lazy")
    record("--returns", "original", *flags, "--", program)
    assert calls("after") == 3 and gap_kinds() == set()


@pytest.mark.parametrize("linking", [[], ["-fno-pie", "-no-pie"]], ids=["pie", "fixed"])
def test_speculative_load_hardening_finds_the_return_address_that_it_expects(linking: list[str]) -> None:
    build_text(f"{AFTER}int word; int *volatile place = &word; int main(void) {{ after(); return *place; }}")
    run("clang", "-O2", "-mspeculative-load-hardening", *linking, "prog.c", "-o", "prog")
    for flags in [[], ["--returns", "original"], ["--stacks"]]:
        record(*flags, "--", "./prog")
        assert calls("after") == 1 and gap_kinds() == set()
    assert misplaced_instructions() == {}


@pytest.mark.parametrize("flags", [[], ["--stacks"]])
def test_a_return_address_that_a_callee_replaces_leads_into_the_copy(flags: list[str]) -> None:
    program = build_text(AFTER + r"""
        extern char back[];
        __attribute__((noipa)) void redirect(void **place) { *place = back; }
        __attribute__((noipa)) int leave(void) { redirect((void **)__builtin_frame_address(0) + 1); return 0; }
        asm(".globl main; main: push %rax; call leave; ud2; back: call after; pop %rax; xor %eax, %eax; ret");""")
    record(*flags, "--", program)
    assert calls("after") == 1 and gap_kinds() == set()


@pytest.mark.parametrize("start", [[], ["sh", "-c", '"$0"; true']], ids=["command", "child"])
def test_a_process_that_leaves_the_copy_unnoticed_is_named(start: list[str]) -> None:
    # No analysis sees that `store` overwrites the return address of `leave`.
    program = build_text(AFTER + r"""
        __attribute__((noipa)) void store(void **place, long index, void *value) { place[index] = value; }
        asm("leave: push %rax; mov %rsp, %rdi; mov $1, %esi; lea back(%rip), %rdx; call store; pop %rax; ret\n"
            ".globl main; main: push %rax; call leave; back: call after; xor %edi, %edi; call exit");""")
    record("--", *start, program)
    assert "unexplained" in gap_kinds() and "prog returned into its original code" in notes()
    record("--returns", "original", "--", *start, program)
    assert calls("after") == 1 and gap_kinds() == set()
