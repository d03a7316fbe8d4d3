"""Runtimes that know their own code by its addresses or its bytes, or that leave little room on their stacks."""

from __future__ import annotations

from pathlib import Path

import pytest
from harness import run
from native import build_text, calls, notes, record

WORKER = "__attribute__((noipa)) void work(void) {}\nint main(void) { work(); }\n"


def test_mono_runs_with_its_precompiled_code_left_out() -> None:
    Path("hello.cs").write_text("""
        class Hello {
          static void Main() {
            object none = null;
            try { none.ToString(); } catch (System.NullReferenceException) { System.Console.WriteLine("caught"); }
          }
        }""")
    run("mcs", "hello.cs")
    run("mono", "--aot", "hello.exe")
    assert record("--", "mono", "hello.exe").stdout == "caught\n"
    assert "hello.exe.so ran uncounted" in notes() and "Mono reads" in notes() and calls("mono_main") == 1


def test_valgrind_runs_as_it_is() -> None:
    assert record("--", "valgrind", "-q", "echo", "checked").stdout == "checked\n"
    assert "valgrind reads its code" in notes()


@pytest.mark.parametrize("mark", ["char g_dacTable;", '__attribute__((section("__managedcode"))) void run(void) {}'])
def test_dotnet_is_left_out(mark: str) -> None:
    record("--", build_text(f"{mark}\n{WORKER}"))
    assert "prog ran uncounted" in notes() and ".NET" in notes()


def test_a_graalvm_image_gets_original_return_addresses() -> None:
    # It finds them in a way that no analysis follows.
    program = build_text("""
        __attribute__((section(".svm_heap"))) char heap[8];
        extern char etext[];
        __attribute__((noipa)) char *word_at(char **place, long index) { return place[index]; }
        __attribute__((noipa)) int is_original(long one) { return word_at(__builtin_frame_address(0), one) < etext; }
        int main(int argc, char **argv) { return !is_original(argc); }""")
    record("--", program)
    assert calls("is_original") == 1


def test_a_program_saved_with_its_heap_runs_as_it_is() -> None:
    # `unexec` leaves such a second .data section. Without randomisation, the heap starts at the program's end.
    program = build_text("""
        #include <unistd.h>
        __attribute__((section("saved"))) char objects[8] = {1};
        extern char end[];
        int main(void) { return (char *)sbrk(0) - end >= 4096; }""", "-no-pie")
    run("objcopy", "--rename-section", "saved=.data", program)
    record("--", "setarch", "-R", program)
    assert "saved together with its heap" in notes()


@pytest.mark.parametrize("linking", ["-static", "-Wl,--no-export-dynamic"])
def test_ocaml_is_known_without_its_symbols(linking: str) -> None:
    # The collector runs while the frames of `build` are open, and looks their return addresses up.
    Path("prog.ml").write_text("""
        let rec build n = if n = 0 then (Gc.compact (); [])
                          else let cell = ref n in let rest = build (n - 1) in cell :: rest
        let () = print_int (List.fold_left (fun sum cell -> sum + !cell) 0 (build 100))""")
    run("ocamlopt", "prog.ml", "-ccopt", f"-s {linking}", "-o", "prog")
    assert record("--", "./prog").stdout == "5050"
    assert notes() == ""


@pytest.mark.parametrize("flags", [[], ["--stacks"]])
def test_the_header_below_a_stack_of_ocaml_5_is_not_overwritten(flags: list[str]) -> None:
    # `descend` has the check that ocamlopt emits, and calls through a pointer where the stack would grow.
    program = build_text(r"""
        asm("descend: lea -0x148(%rsp), %r10; cmp 0x28(%r14), %r10; jb 1f; call descend; ret\n"
            "1: call *%rdx; ret\n"
            "grow: ret\n"
            "run_on: push %r14; push %rbx; mov %rsp, %rbx; mov %rdi, %r14; mov %rsi, %rsp; lea grow(%rip), %rdx\n"
            "call descend; mov %rbx, %rsp; pop %rbx; pop %r14; ret");
        void run_on(char **state, char *top);
        char memory[8192] __attribute__((aligned(16)));
        int main(void) {
          char *header = memory + 1024;
          run_on((char *[6]){[5] = header}, memory + sizeof memory);
          for (char *byte = memory; byte < header + 64; byte++) if (*byte) return 1;
        }""")
    record(*flags, "--", program)


def test_a_fiber_of_ocaml_5_starts_with_that_room() -> None:
    program = build_text("""
        long caml_fiber_wsz = 64;
        __attribute__((noipa)) long caml_alloc_stack(void) { return caml_fiber_wsz; }
        int main(void) { return caml_alloc_stack() - 64; }""")
    record("--", program, status=512 // 8)


def test_generated_code_that_holds_the_bytes_of_syscall_by_chance_retires_nothing() -> None:
    # Read as those of `syscall(SYS_mprotect, ...)`, the arguments would name all of memory.
    program = build_text(r"""
        #include <string.h>
        #include <sys/mman.h>
        __attribute__((noipa)) void work(void) {}
        int main(void) {
          void *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
          memcpy(code, "\xb8\x0f\x05\x00\x00\xc3", 6);  // mov eax, 0x50f; ret
          ((void (*)(long, long, long))code)(0, 0, 1L << 47);
          work();
        }""")
    record("--", program)
    assert calls("work") == 1 and "writable" not in notes()
