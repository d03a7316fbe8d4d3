"""The hard programs of tests/programs/cases: behaviour is unchanged, and the counts in each header come out."""

from __future__ import annotations

import os
import re
import shutil
import signal
from bisect import bisect
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import PROGRAMS, Completed, report, run, tally
from native import gap_kinds
from stack_sums import misplaced_instructions

Header = dict[str, list[str]]
Names = dict[tuple[str, int], set[str]]

# Its four billion calls take a minute with stacks, and show nothing that the flat run does not.
FLAT_ONLY = {"count_over_32_bits"}
FAULTS = {"unexplained", "stacks_lost", "own_fault"}


@dataclass
class Case:
    source: Path
    header: Header
    build: str


def all_cases() -> list[object]:
    cases: list[object] = []
    for source in sorted((PROGRAMS / "cases").rglob("*.*")):
        header: Header = defaultdict(list)
        if source.suffix in (".py", ".pyc", ".sh"):
            continue
        for key, value in re.findall(r"^// (\w+): (.*)$", source.read_text(), re.MULTILINE):
            header[key].append(value.strip())
        for number, build in enumerate(header["build"], 1):
            cases.append(pytest.param(Case(source, header, build), id=f"{source.stem}-{number}"))
    return cases


def elf_files(folder: Path) -> list[Path]:
    heads = {path: path.read_bytes()[:17] for path in folder.rglob("*") if path.is_file()}
    return [path for path, head in heads.items() if head[:4] == b"\x7fELF" and head[16] in (2, 3)]


def symbol_names(folder: Path) -> Names:
    names: Names = defaultdict(set)
    for file in elf_files(folder):
        for address, name in re.findall(r"^(\w+) [TtWi] (\S+)$", run("nm", file).stdout, re.MULTILINE):
            names[file.name, int(address, 16)].add(name)
    return names


def check_counts(header: Header, names: Names, profile: Path) -> None:
    functions = report("function", profile)
    for key, field in (("calls", "calls"), ("self", "instructions")):
        for symbol, count in map(str.split, header[key]):
            rows = [
                row
                for row in functions
                if row["symbol"] == symbol
                or symbol in names.get((Path(row["module"]).name, int(row["address"], 16)), ())
            ]
            assert sum(row[field] for row in rows) == int(count), f"{field} of {symbol}"
    if header["uncounted"]:
        assert not all(module["exact"] for module in report("module", profile))
    starts = sorted(address for file, address in names if file == "prog")
    for caller, callee, count in map(str.split, header["edge"]):
        assert int(count) == sum(
            branch["count"]
            for branch in report("branch", profile)
            if Path(branch["module"]).name == Path(branch["to_module"]).name == "prog"
            and callee in names.get(("prog", int(branch["to"], 16)), ())
            and caller in names["prog", starts[bisect(starts, int(branch["from"], 16)) - 1]]
        )


def check_stacks(header: Header, profile: Path) -> None:
    lines = tally("export", "--format", "collapsed", profile, "-o", "-").stdout.splitlines()
    stacks = [line.rsplit(" ", 1)[0].split(";") for line in lines]
    for chain in [] if header["strip"] else header["stack"]:
        assert any(f";{chain};" in f";{line.rsplit(' ', 1)[0]};" for line in lines), chain
    for caller, callee in (pair.split(";") for pair in header["never"]):
        assert not any(caller in stack and callee in stack[stack.index(caller) + 1:] for stack in stacks)


def run_recorded(flags: list[str]) -> tuple[Completed, Path]:
    profile = Path("run.tally").resolve()
    return tally("record", "-o", profile, "--no-tuning", *flags, "--", "./prog", cwd="plain", status=None), profile


def run_tuned(flags: list[str]) -> tuple[Completed, Path]:
    """The second run has the code for busy programs. The cache is apart, so that no other test gets such code."""
    profile = Path("run.tally").resolve()
    command = ["record", "-o", profile, "--tune", *flags, "--", "./prog"]
    env = {**os.environ, "TALLY_CACHE": os.environ["TALLY_CACHE"] + "-tuned"}
    tally(*command, cwd="plain", status=None, env=env)
    return tally(*command, cwd="plain", status=None, env=env), profile


def run_instrumented(flags: list[str]) -> tuple[Completed, Path]:
    shutil.rmtree("copy", ignore_errors=True)
    shutil.copytree("plain", "copy")
    for file in elf_files(Path("plain")):
        tally("instrument", file, "-o", Path("copy", *file.parts[1:]), *flags)
    result = run("./prog", cwd="copy", status=None, env={**os.environ, "TALLY_OUTPUT": "run.%p.tally"})
    tally("merge", *Path("copy").glob("*.tally"), "-o", "run.tally")
    return result, Path("run.tally")


@pytest.mark.parametrize("case", all_cases())
def test_case(case: Case) -> None:
    header = case.header
    Path("plain").mkdir()
    run("sh", "-ec", case.build, cwd="plain", env={**os.environ, "SRC": str(case.source)})
    names = symbol_names(Path("plain"))
    if header["strip"]:
        run("strip", "plain/prog")
    expected = header["exit"][0]
    native = run("./prog", cwd="plain", status=int(expected) if expected.isdigit() else -signal.Signals[expected])

    modes = [(run_recorded, False), (run_recorded, True), (run_instrumented, False), (run_instrumented, True),
             (run_tuned, False), (run_tuned, True)]
    if case.source.parent.name != "cases":
        # These are about what the recorder does for a process, much of which a stand-alone copy leaves to the system.
        modes = [mode for mode in modes if mode[0] is not run_instrumented]
    if case.source.stem in FLAT_ONLY:
        modes = modes[:1]
    elif case.build != header["build"][0]:
        # Other builds of a program differ in how their code is found, which tuning does not change.
        modes = [mode for mode in modes if mode[0] is not run_tuned and mode != (run_instrumented, True)]
    for run_counted, has_stacks in modes:
        print(run_counted.__name__, "with stacks" if has_stacks else "")
        result, profile = run_counted(["--stacks"] if has_stacks else [])
        assert (result.returncode, result.stdout) == (native.returncode, native.stdout), result.stderr
        check_counts(header, names, profile)
        if has_stacks:
            check_stacks(header, profile)
        # musl's siglongjmp goes back into sigsetjmp, whose frame has ended, so the caller is charged for that code.
        resumes_ended_frame = "musl" in case.build and "siglongjmp" in case.source.read_text()
        if has_stacks and run_counted is run_recorded and not resumes_ended_frame:
            assert misplaced_instructions(profile) == {}
        # Stacks that do not sum to the flat counts leave a gap, and so do counters that contradict each other.
        assert gap_kinds(profile) & FAULTS == set(header["gap"])
