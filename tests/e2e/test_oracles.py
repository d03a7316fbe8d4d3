"""Counts beside those of single-stepping and of callgrind, and the fast code beside the plain code."""

from __future__ import annotations

import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from harness import PROGRAMS, report, run, tally
from native import build, build_text, gap_kinds, instruction_counts, record
from random_programs import RandomC, random_assembly
from stack_sums import misplaced_instructions

SQL = (
    "create table t as with recursive n(i) as (select 1 union all select i + 1 from n where i < {rows}) "
    "select i, hex(i * 7919 % 1009) s from n; create index by_s on t(s); "
    "select count(*), sum(length(s)) from t where s like '%33%'; select s, max(i) from t group by s limit 3"
)
STYLES = [[], ["--no-fast-paths"], ["--stacks"], ["--returns", "original"], ["--stacks", "--returns", "original"]]
C_BUILDS = [
    "gcc -O0 -pie", "gcc -O1 -fno-pie -static", "gcc -O2 -pie", "gcc -O2 -fno-pie -static -fcf-protection",
    "gcc -O3 -static", "gcc -Os -fno-pie -static -fno-asynchronous-unwind-tables",
    "clang-19 -O0 -static", "clang-19 -O1 -pie", "clang-19 -O2 -fno-pie -static", "clang-19 -O3 -pie",
    "clang-19 -Oz -static -fno-asynchronous-unwind-tables", "clang-19 -O2 -static -fno-omit-frame-pointer",
]
# Set TALLY_TEST_SEED to try other random programs.
FIRST_SEED = int(os.environ.get("TALLY_TEST_SEED", 0))

Edge = tuple[int, int, str, bool]  # from, to, kind, and whether it is indirect


def own_cache() -> dict[str, str]:
    """An environment that keeps tuned code from other tests."""
    return {**os.environ, "TALLY_CACHE": "cache"}


@pytest.fixture(scope="module")
def stepper(tmp_path_factory: pytest.TempPathFactory) -> Path:
    program = tmp_path_factory.mktemp("oracle") / "single_step"
    run("gcc", "-O2", PROGRAMS / "oracle/single_step.c", "-o", program)
    return program


@dataclass
class Truth:
    """What single-stepping shows of a program's own code, by link-time address."""

    status: int
    instructions: Counter[int]
    edges: Counter[Edge]
    # Conditional branches to the next instruction, which look the same whether they are taken or not.
    unknowable: set[int]


def single_step(stepper: Path, program: str) -> Truth:
    status = run(stepper, "steps", program, status=None).returncode
    listing = run("objdump", "-d", "--insn-width=15", program).stdout
    code = {int(address, 16): (len(encoding.split()), text)
            for address, encoding, text in re.findall(r"^ +(\w+):\t(.*)\t(.*)$", listing, re.MULTILINE)}
    steps = [int(line, 16) for line in Path("steps").read_text().split()]
    load_address = steps[-1] - int(re.findall(r"^(\w+) <last_instruction>:", listing, re.MULTILINE)[0], 16)
    # The loader's steps all come before the program's.
    steps = [step - load_address for step in steps if step - load_address in code]
    truth = Truth(status, Counter(steps), Counter(), set())
    for (source, target), count in Counter(zip(steps, steps[1:])).items():
        length, text = code[source]
        if not (branch := re.match(r"(?:notrack )?(call|jmp|j\w+|loop) +(\S+)", text)):
            continue
        if branch[1] in ("call", "jmp") or target != source + length:
            truth.edges[source, target, "call" if branch[1] == "call" else "jump", branch[2][0] == "*"] = count
        elif int(branch[2], 16) == target:
            truth.unknowable.add(source)
    return truth


def recorded_edges() -> Counter[Edge]:
    edges: Counter[Edge] = Counter()
    for row in report("branch"):
        if Path(row["module"]).name == "prog":
            edges[int(row["from"], 16), int(row["to"], 16), row["kind"], row["indirect"]] += row["count"]
    return edges


def differences(found: Counter[Any], expected: Counter[Any]) -> list[tuple[Any, int, int]]:
    """The first few keys that are missing, invented or miscounted. pytest takes minutes to compare thousands."""
    return [(key, found[key], expected[key]) for key in sorted(found | expected) if found[key] != expected[key]][:10]


def check_against_single_stepping(stepper: Path, program: str) -> None:
    truth = single_step(stepper, program)
    assert truth.instructions.total() > 300 and len(truth.edges) > 1
    stacks = []
    # The second run of a style has tuned code.
    for style in [style for style in STYLES for _ in range(2)]:
        tally("record", "--tune", *style, "--", program, status=truth.status, env=own_cache())
        assert differences(instruction_counts("prog"), truth.instructions) == [], style
        edges = Counter({edge: count for edge, count in recorded_edges().items() if edge[0] not in truth.unknowable})
        assert differences(edges, truth.edges) == [], style
        assert gap_kinds() == set(), style
        if "--stacks" in style:
            assert misplaced_instructions() == {}, style
            # The loader's work depends on where the kernel has put the stack.
            stacks.append([row for row in report("top-down") if Path(row["module"]).name == "prog"])
    assert stacks[0] and all(rows == stacks[0] for rows in stacks)


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + 24))
def test_random_assembly_agrees_with_single_stepping(seed: int, stepper: Path) -> None:
    check_against_single_stepping(stepper, build_text(random_assembly(seed), "-nostdlib", "-static", suffix=".s"))


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + len(C_BUILDS)))
def test_random_c_agrees_with_single_stepping(seed: int, stepper: Path) -> None:
    Path("prog.c").write_text(RandomC(seed).program())
    run(*C_BUILDS[seed % len(C_BUILDS)].split(), "-w", "-nostdlib", "-ffreestanding", "prog.c", "-o", "prog")
    check_against_single_stepping(stepper, "./prog")


@pytest.mark.parametrize("name", ["switch_tables", "computed_goto", "longjmp", "call_pop", "fibers_ucontext"])
def test_compiled_programs_agree_with_single_stepping(name: str, stepper: Path) -> None:
    program = build(PROGRAMS / f"cases/{name}.c", "-no-pie")
    run(stepper, "steps", program)
    record("--", program)
    steps = Counter(int(line, 16) for line in Path("steps").read_text().split())
    expected = Counter({address: n for address, n in steps.items() if address < 1 << 32})
    assert differences(instruction_counts("prog"), expected) == []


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
    assert [hex(address) for address in compared if counted[address] != expected[address]][:10] == []


def library_counts() -> Counter[Any]:
    """All flat counts of SQLite's library. They repeat: the one random number that it draws decides no branch."""
    counts: Counter[Any] = Counter()
    for row in report("function", "--module", "libsqlite3*"):
        counts["calls", row["address"]] += row["calls"]
    for row in report("instruction", "--module", "libsqlite3*"):
        counts["instruction", row["address"]] += row["count"]
    for row in report("branch", "--module", "libsqlite3*"):
        # Which memcpy a call reaches is the C library's choice, made anew at each start from what the CPU reports.
        target = row["to"] if row["to_module"] == row["module"] else Path(row["to_module"]).name
        counts[row["kind"], row["from"], target, row["indirect"]] += row["count"]
    return counts


def test_every_way_of_counting_gives_the_same_profile() -> None:
    command = ["sqlite3", ":memory:", SQL.format(rows=40_000)]
    tally("record", "--tune", "--", *command, env=own_cache())
    expected = library_counts()
    assert len(expected) > 10_000 and list(Path("cache/rewritten").glob("*.tuned"))
    tally("record", "--", *command, env=own_cache())
    assert differences(library_counts(), expected) == []
    for style in STYLES[1:4]:
        record(*style, "--", *command)
        assert differences(library_counts(), expected) == [], style


def test_tuned_code_gives_the_same_stacks() -> None:
    command = ["--stacks", "--tune", "--", "sqlite3", ":memory:", SQL.format(rows=40_000)]
    rows = []
    for _ in range(2):
        tally("record", *command, env=own_cache())
        assert list(Path("cache/rewritten").glob("*.tuned")) and gap_kinds() == set()
        assert misplaced_instructions() == {}
        lines = tally("export", "--format", "collapsed", "-o", "-").stdout.splitlines()
        # The C library's counts depend on where memory lies.
        rows.append(Counter(line for line in lines if re.search(r";sqlite3\w+(@plt)? \d+$", line)))
    assert len(rows[0]) > 1000 and differences(rows[1], rows[0]) == []
