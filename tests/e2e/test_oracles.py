"""Counts beside those of single-stepping and of callgrind, and the fast code beside the plain code."""

from __future__ import annotations

import os
import random
import re
from collections import Counter
from pathlib import Path

import pytest
from harness import PROGRAMS, report, run, tally
from native import build, build_text, instruction_counts, notes, record

SQL = (
    "create table t as with recursive n(i) as (select 1 union all select i + 1 from n where i < {rows}) "
    "select i, hex(i * 7919 % 1009) s from n; create index by_s on t(s); "
    "select count(*), sum(length(s)) from t where s like '%33%'; select s, max(i) from t group by s limit 3"
)
STYLES = [[], ["--no-fast-paths"], ["--stacks"], ["--returns", "original"], ["--stacks", "--returns", "original"]]


@pytest.fixture(scope="module")
def stepper(tmp_path_factory: pytest.TempPathFactory) -> Path:
    program = tmp_path_factory.mktemp("oracle") / "single_step"
    run("gcc", "-O2", PROGRAMS / "oracle/single_step.c", "-o", program)
    return program


def random_program(seed: int) -> str:
    """Functions with tangled control flow, live flags and a live red zone. A budget in r15 ends their loops."""
    rng = random.Random(seed)
    functions, blocks = 7, 9
    lines = [".text", ".globl _start", "_start: mov $1, %ebx", "mov $40, %r14d", "0: mov $60, %r15d", "call f0",
             "dec %r14d", "jnz 0b", "movzbl %bl, %edi", "mov $60, %eax", "syscall"]
    tables = [".section .rodata"]
    for f in range(functions):
        lines += [f".type f{f}, @function", f"f{f}:"]
        for b in range(blocks):
            here, later = f".L{f}_{b}", [f".L{f}_{n}" for n in range(b + 1, blocks + 1)]
            callee = rng.randrange(f + 1, functions + 1)
            lines += [f"{here}:", *rng.choices(["adc $7, %rbx", "rol $5, %rbx", "imul $77, %rbx, %rbx", "inc %rbx",
                                                "lea 3(%rbx,%rbx,4), %rbx", "nop"], k=rng.randrange(4))]
            targets = rng.choices(later, k=4)
            index = ["mov %ebx, %eax", "shr $9, %eax", "and $3, %eax"]
            tables += [".p2align 3", f"{here}_absolute: .quad {', '.join(targets)}",
                       f"{here}_relative: .long {', '.join(f'{t} - {here}_relative' for t in targets)}"]
            lines += rng.choice([
                [f"j{rng.choice(['c', 'z', 's', 'p', 'o', 'l'])} {targets[0]}"],
                ["add $0x61c88647, %rbx", f"jp {targets[0]}", f"js {targets[1]}"],
                ["dec %r15", f"jg .L{f}_{rng.randrange(b + 1)}"],
                ["dec %r15", "jle 1f", f"call f{rng.randrange(f + 1)}", "1:"],
                [f"call f{callee}"],
                [f"mov $f{callee}, %ecx", "call *%rcx"],
                ["test $64, %bl", f"jz f{callee}"],
                ["test $32, %bl", f"jz .L{callee}_{rng.randrange(blocks)}"],
                [*index, f"jmp *{here}_absolute(,%rax,8)"],
                [*index, f"lea {here}_relative(%rip), %rdx", "movslq (%rdx,%rax,4), %rax",
                 "add %rdx, %rax", "jmp *%rax"],
                ["mov %rbx, -8(%rsp)", "lea 1f(%rip), %rax", "jmp *%rax", "1: adc -8(%rsp), %rbx"],
                ["mov %ebx, %ecx", "and $3, %ecx", f"jrcxz {later[0]}", "1: inc %rbx", "loop 1b"],
                [],
            ])
        lines += [f".L{f}_{blocks}:", "ret" if rng.random() < 0.8 else "nop", f".size f{f}, . - f{f}"]
    last = [f".type f{functions}, @function", f"f{functions}:",
            *(f".L{functions}_{b}: inc %rbx" for b in range(blocks))]
    return "\n".join([*lines, *last, "ret", *tables, ""])


@pytest.mark.parametrize("seed", range(24))
def test_random_programs_agree_with_single_stepping(seed: int, stepper: Path) -> None:
    program = build_text(random_program(seed), "-nostdlib", "-static", suffix=".s")
    status = run(stepper, "steps", program, status=None).returncode
    steps = [int(line, 16) for line in Path("steps").read_text().split()]
    transfers = Counter(zip(steps, steps[1:]))
    own_cache = {**os.environ, "TALLY_CACHE": "cache"}
    stacks = set()
    # The second run of a style has tuned code.
    for style in [style for style in STYLES for _ in range(2)]:
        tally("record", "--tune", *style, "--", program, status=status, env=own_cache)
        assert instruction_counts("prog") == Counter(steps), style
        for branch in report("branch"):
            source, target = int(branch["from"], 16), int(branch["to"], 16)
            # A branch to the next instruction looks the same whether it is taken or not.
            assert branch["count"] == transfers[source, target] or target - source == 2, (style, branch)
        assert notes() == "", style
        if "--stacks" in style:
            stacks.add(tally("report", "--by", "top-down", "--format", "json").stdout)
    assert len(stacks) == 1


@pytest.mark.parametrize("name", ["switch_tables", "computed_goto", "longjmp", "call_pop", "fibers_ucontext"])
def test_compiled_programs_agree_with_single_stepping(name: str, stepper: Path) -> None:
    program = build(PROGRAMS / f"cases/{name}.c", "-no-pie")
    run(stepper, "steps", program)
    record("--", program)
    steps = Counter(int(line, 16) for line in Path("steps").read_text().split())
    assert instruction_counts("prog") == Counter({address: n for address, n in steps.items() if address < 1 << 32})


def test_a_stock_library_agrees_with_callgrind() -> None:
    command = ["sqlite3", ":memory:", SQL.format(rows=500)]
    run("valgrind", "-q", "--tool=callgrind", "--dump-instr=yes", "--dump-line=no", "--skip-plt=no",
        "--compress-pos=no",
        "--compress-strings=no", "--vex-guest-chase=no", "--callgrind-out-file=oracle", *command)
    expected: Counter[int] = Counter()
    module, is_cost_of_call = "", False
    for line in Path("oracle").read_text().splitlines():
        if line.startswith("ob="):
            module = line[3:]
        elif line.startswith("0x") and not is_cost_of_call and "libsqlite3" in module:
            expected[int(line.split()[0], 16)] += int(line.split()[1])
        is_cost_of_call = line.startswith("calls=")
    record("--", *command)
    counted = instruction_counts("libsqlite3")

    # callgrind counts each round of a `rep` instruction.
    library = next(row["module"] for row in report("module") if "libsqlite3" in row["module"])
    listing = run("objdump", "-d", "-j", ".text", "--no-show-raw-insn", library).stdout
    compared = [int(address, 16) for address in re.findall(r"^ +(\w+):\t(?!rep)", listing, re.MULTILINE)]
    assert sum(expected[address] for address in compared) > 1_000_000
    assert [counted[address] for address in compared] == [expected[address] for address in compared]


def library_rows(view: str) -> list[dict[str, object]]:
    rows = report(view, "--module", "libsqlite3*")
    return [{key: value for key, value in row.items() if not key.startswith("inclusive")} for row in rows]


def test_every_way_of_counting_gives_the_same_profile() -> None:
    command = ["sqlite3", ":memory:", SQL.format(rows=40_000)]
    own_cache = {**os.environ, "TALLY_CACHE": "cache"}
    tally("record", "--tune", "--", *command, env=own_cache)
    expected = [library_rows(view) for view in ("function", "instruction", "branch")]
    assert list(Path("cache/rewritten").glob("*.tuned"))
    tally("record", "--", *command, env=own_cache)
    assert [library_rows(view) for view in ("function", "instruction", "branch")] == expected
    for style in STYLES[1:4]:
        record(*style, "--", *command)
        assert [library_rows(view) for view in ("function", "instruction", "branch")] == expected, style


def test_tuned_code_gives_the_same_stacks() -> None:
    command = ["--stacks", "--tune", "--", "sqlite3", ":memory:", SQL.format(rows=40_000)]
    rows = []
    for _ in range(2):
        tally("record", *command, env={**os.environ, "TALLY_CACHE": "cache"})
        assert list(Path("cache/rewritten").glob("*.tuned")) and notes() == ""
        lines = tally("export", "--format", "collapsed", "-o", "-").stdout.splitlines()
        # The C library's counts depend on where memory lies.
        rows.append([line for line in lines if re.search(r";sqlite3\w+(@plt)? \d+$", line)])
    assert len(rows[0]) > 1000 and rows[0] == rows[1]
