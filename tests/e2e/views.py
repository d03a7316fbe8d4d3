"""Building the programs that views are tested on, and reading what `tally annotate` prints."""

from __future__ import annotations

import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness import PROGRAMS, report, run, tally

SOURCES = PROGRAMS / "views"
Place = tuple[str, int]


def build(source: str, *flags: object, compiler: str = "", output: str = "prog") -> None:
    """Compile a copy of the source in the current folder, where a test may move or change it."""
    for name in (source, "shapes.h"):
        if not Path(name).exists():
            shutil.copy(SOURCES / name, name)
    run(compiler or ("gcc" if source.endswith(".c") else "g++"), "-O2", *flags, source, "-o", output)


def record(source: str, *record_flags: str, flags: str = "-g") -> None:
    build(source, *flags.split())
    tally("record", *record_flags, "--", "./prog")


def line_of(comment: str, source: str = "shapes.c") -> int:
    lines = (SOURCES / source).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"// {comment}"))


def own_functions(*files: object) -> dict[str, dict[str, Any]]:
    return {row["name"]: row for row in report("function", *files, "--module", "prog")}


def line_totals() -> dict[Place, int]:
    rows = report("line", "--module", "prog")
    return {(Path(row["file"]).name, row["line"]): row["instructions"] for row in rows if row["file"]}


def number(text: str) -> int:
    return int(text.replace(",", ""))


@dataclass
class Instruction:
    address: int
    count: int
    text: str
    remark: str
    loop_depth: int
    chain: list[Place]  # innermost first
    inlined: list[str]  # innermost first
    notes: list[str] = field(default_factory=list)


@dataclass
class Listing:
    name: str
    text: str
    facts: dict[str, str]
    instructions: list[Instruction]

    def only(self, pattern: str) -> Instruction:
        [found] = [row for row in self.instructions if re.search(pattern, f"{row.text} ; {row.remark}")]
        return found


def read_instructions(table: str) -> list[Instruction]:
    heading, *lines = table.splitlines()
    address_end = heading.index("address") + len("address")
    margin = lines[0].index("B0:")
    rows: list[Instruction] = []
    chain: list[Place] = []
    names: list[str] = []
    for line in lines:
        figures, marks, rest = line[:address_end].split(), line[address_end:margin], line[margin:]
        level = (len(rest) - len(rest.lstrip())) // 2 - 1
        rest = rest.strip()
        if figures:
            text, _, remark = rest.partition(" ; ")
            del chain[level:]
            rows.append(Instruction(int(figures[-1], 16), number(figures[0]) if len(figures) > 1 else 0,
                                    " ".join(text.split()), remark, marks.count("|"), chain[::-1],
                                    names[:max(len(chain) - 1, 0)][::-1]))
        elif rest.startswith("inlined "):
            names[level - 1:] = [rest.removeprefix("inlined ")]
        elif rest.startswith(("->", "unwind:")):
            rows[-1].notes.append(" ".join(rest.split()))
        elif level >= 0:
            place = re.match(r"(\S+):(\d+)", rest)
            chain[level:] = [(place[1], int(place[2])) if place else ("", 0)]
    return rows


def read_listing(text: str) -> Listing:
    header, table, *_, statistics = text.strip("\n").split("\n\n")
    name, *facts = header.splitlines()
    return Listing(name, text, {line[:16].strip(): line[16:] for line in facts + statistics.splitlines()},
                   read_instructions(table))


def annotate_all(*argv: object, **options: Any) -> list[Listing]:
    return [read_listing(text) for text in tally("annotate", *argv, **options).stdout.split("\n\n\n")]


def annotate(function: str, *argv: object, **options: Any) -> Listing:
    listings = annotate_all("--function", function, *argv, **options)
    return next((listing for listing in listings if listing.name == function), listings[0])


def record_with_metrics() -> int:
    """Records shapes.c, and adds 300 misses at the multiplication in `often` and 9 ms of CPU time in `seldom`.

    Returns the address of that multiplication.
    """
    record("shapes.c", "--stacks")
    multiply = annotate("often").only("imul").address
    lines = tally("dump").stdout.splitlines()

    def add_after(pattern: str, *added: str) -> None:
        index = next(index for index, line in enumerate(lines) if re.search(pattern, line))
        lines[index + 1:index + 1] = added

    add_after("^runs", "metric cpu_ns nanoseconds sampled samples 9 per_function", "metric d1_misses count modelled")
    seldom = own_functions()["seldom"]["address"]
    add_after("^module prog", f"at {multiply:#x} d1_misses 300", f"at {seldom} cpu_ns 9000000")
    add_after(r"frame .* 750 \d+ .*# often", "value d1_misses 300")
    add_after("frame .*# seldom", "value cpu_ns 9000000")
    Path("profile.tally").write_text("\n".join(lines) + "\n")
    return multiply


def write_two_programs() -> None:
    """Writes two.txt. Both programs have a `main`, and the first has two functions named `work`."""
    lines = []
    programs = {"a": [("main", 1), ("work", 20), ("work", 3)], "b": [("main", 4)]}
    for process, (program, functions) in enumerate(programs.items()):
        lines.append(f"module {program} /{program} build_id 0{process}")
        frames = [f"thread {process + 1} {process + 1} thread {program} {program}"]
        for index, (name, count) in enumerate(functions):
            address = f"{16 * index + 16:#x}"
            lines += [f"function {address} 1 1 {name}", f"block {address} {count} lengths 1"]
            frames.append(f"frame {min(index, 1)} {program}:{address} 1 {count}")
        lines += frames
    Path("two.txt").write_text("\n".join(["tally-profile 2", *lines, "end\n"]))
