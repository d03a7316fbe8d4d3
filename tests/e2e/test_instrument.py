"""Stand-alone copies, and the raw profiles that they write."""

from __future__ import annotations

import gzip
import os
import random
import re
import subprocess
from pathlib import Path

import pytest
from harness import PROGRAMS, ROOT, failure, report, run, tally
from native import build, build_text, calls, notes, record

LIBC = "/lib/x86_64-linux-gnu/libc.so.6"
LIBRARY = "int NAME(int v) { return v + 1; }"


def test_the_copy_is_the_same_for_any_number_of_threads() -> None:
    for threads in ("1", "5"):
        summary = tally("instrument", LIBC, "-o", threads, env={**os.environ, "TALLY_THREADS": threads}).stdout
    assert Path("1").read_bytes() == Path("5").read_bytes()
    for line in ("functions", "in blocks", "on edges", "jump tables", "other indirect calls"):
        assert re.search(rf"^ *[1-9][\d,]*  {line}", summary, re.MULTILINE), line


def test_runs_never_overwrite_each_other() -> None:
    tally("instrument", build(PROGRAMS / "cases/ifunc.c"), "-o", "copy")
    Path("prog").unlink()
    runs = [subprocess.Popen("./copy", env={"TALLY_OUTPUT": "same.tally"}, stdout=subprocess.DEVNULL) for _ in range(8)]
    assert [process.wait() for process in runs] == [0] * 8
    Path("copy").unlink()
    assert calls("step_fast", *Path().glob("same*.tally")) == 8 * 200


def test_the_default_name_and_every_reader() -> None:
    tally("instrument", "--stacks", build(PROGRAMS / "cases/link_modes.c", "-g"), "-o", "copy")
    run("./copy", "word", env={})
    (raw,) = Path().glob("copy.*.tally")
    exactness = {Path(row["module"]).name: row["exact"] for row in report("module", raw)}
    assert exactness["prog"] and not exactness["libc.so.6"]
    assert "word" not in tally("dump", raw).stdout
    run("./copy", "word", env={"TALLY_KEEP_ARGUMENTS": "1", "TALLY_OUTPUT": "kept"})
    assert "word" in tally("dump", "kept").stdout
    assert "fib" in tally("annotate", raw).stdout
    tally("html", raw, "-o", "page.html")
    tally("diff", raw, raw, "--fail-above", "0", "--allow-inexact")
    assert "main;fib;fib " in tally("export", "--format", "collapsed", raw, "-o", "-").stdout


def test_libraries_count_without_their_program() -> None:
    for name in ("first", "second"):
        build_text(LIBRARY.replace("NAME", name), "-shared", "-fPIC", output=f"{name}.so")
        tally("instrument", f"{name}.so", "-o", f"lib{name}.so")
    script = (
        "import ctypes, threading\n"
        "def use(name):\n"
        "    function = getattr(ctypes.CDLL(f'./lib{name}.so'), name)\n"
        "    for i in range(5000): assert function(i) == i + 1\n"
        "threads = [threading.Thread(target=use, args=[name]) for name in ['first', 'second'] * 2]\n"
        "[thread.start() for thread in threads]; [thread.join() for thread in threads]\n"
    )
    assert run("/usr/bin/python3", "-c", script, env={"TALLY_OUTPUT": "run.tally"}).stderr == ""
    assert (calls("first", "run.tally"), calls("second", "run.tally")) == (10_000, 10_000)


def test_a_counting_library_joins_a_recording() -> None:
    build_text(LIBRARY.replace("NAME", "first"), "-shared", "-fPIC", output="first.so")
    tally("instrument", "first.so", "-o", "libfirst.so")
    program = build_text("int first(int);\nint main(void) { return first(first(-2)); }",
                         "-L.", "-lfirst", "-Wl,-rpath,.")
    record("--", program)
    assert calls("first") == 2 and notes() == ""


def test_an_output_that_cannot_be_written_does_not_stop_the_program() -> None:
    program = build(PROGRAMS / "cases/fork_tree.c")
    tally("instrument", program, "-o", "copy")
    result = run("./copy", env={"TALLY_OUTPUT": "missing/out"})
    assert result.stdout == run(program).stdout and "counts are not kept" in result.stderr


def test_a_damaged_raw_profile_is_refused_or_read_but_never_crashes() -> None:
    tally("instrument", "--stacks", build(PROGRAMS / "cases/switch_tables.c"), "-o", "copy")
    run("./copy", env={"TALLY_OUTPUT": "raw"})
    whole = Path("raw").read_bytes()
    Path("bad").write_bytes(whole[: len(whole) // 2])
    assert "cut short or damaged" in failure("report", "bad")
    rng = random.Random(1)
    used = [match.start() for match in re.finditer(b"[^\0]", whole)]
    Path("bad").write_bytes(whole)
    with open("bad", "r+b", buffering=0) as bad:
        for place in rng.sample(used, 150):
            os.pwrite(bad.fileno(), bytes([rng.randrange(256)]), place)
            assert tally("report", "bad", status=None).returncode in (0, 2), place
            os.pwrite(bad.fileno(), whole[place:place + 1], place)


def test_a_raw_profile_of_version_1_still_opens() -> None:
    Path("raw").write_bytes(gzip.decompress((ROOT / "tests/golden/raw_version1.tally.gz").read_bytes()))
    assert tally("dump", "raw").stdout == tally("dump", ROOT / "tests/golden/raw_version1.txt").stdout
    assert (calls("on_fault", "raw"), calls("at_once", "raw")) == (200, 40)


def test_bad_input() -> None:
    whole = Path(build(PROGRAMS / "cases/ifunc.c")).read_bytes()
    Path("text").write_text("text")
    Path("cut").write_bytes(whole[:5000])
    Path("arm").write_bytes(whole[:18] + b"\xb7" + whole[19:])
    build(PROGRAMS / "cases/ifunc.c", "-c", output="object")
    build_text("char big[3UL << 30];\nint main(void) { return big[0]; }", "-mcmodel=medium", output="huge")
    tally("instrument", "prog", "-o", "copy")
    Path("out").write_text("good")
    for name, cause in [("text", "not an ELF file"), ("cut", "cut short"), ("arm", "another CPU"),
                        ("missing", "No such"),
                        ("object", "neither a program"), ("huge", "no room for a copy"),
                        ("copy", "already"), (".", "directory")]:
        assert cause in failure("instrument", name, "-o", "out")
    assert "itself" in failure("instrument", "prog", "-o", "./prog")
    assert "cannot write" in failure("instrument", "prog", "-o", "missing/out")
    assert Path("out").read_text() == "good"


def test_an_interpreter_converts_return_addresses_only_after_using_them() -> None:
    build_text("""
        .globl run; .type run, @function
        run: test %edi, %edi; jz 1f; jmp *(%rsi,%rdi,8)
        1: pop %rax; push %rax; jmp *(%rsi,%rdx,8)
        .size run, . - run; .section .note.GNU-stack""", "-shared", suffix=".s")
    listing = tally("annotate", "--binary", "prog", "--instrumented", "--function", "run").stdout
    assert listing.count("looks up and counts the jump's target") == 2
    assert listing.count("leads the return address back") == 1


def lookups_beside(code: str) -> list[str]:
    """How an indirect call is made in a library that also has a function with this code."""
    build_text(f"""
        extern void stop(void);
        void give_up(void) {{ stop(); }}
        int each(int (*step)(int), int x) {{ x = step(x); stop(); return x; }}
        __asm__(".text; .globl check; .type check, @function; check: {code}; .size check, . - check");""",
               "-shared", "-fPIC")
    listing = tally("annotate", "--binary", "prog", "--instrumented", "--function", "each").stdout
    lookups = [line.split(";")[-1] for line in listing.splitlines() if "looks up" in line]
    assert lookups
    return lookups


@pytest.mark.parametrize("code", [
    "cmp $1, %edi; jae 1f; call stop@PLT; .nops 7; 1: je check; ret",
    "cmp $1, %edi; jae 1f; call *%rsi; .nops 7; 1: je check; ret",
    "stc; call stop@PLT; ret",
    "mov $8, %ecx; repz cmpsb; seta %al; ret",
    "test %edi, %edi; pushf; pop %rax; ret",
])
def test_one_function_that_seems_to_pass_flags_costs_the_others_nothing(code: str) -> None:
    assert lookups_beside(code) == lookups_beside("ret")
