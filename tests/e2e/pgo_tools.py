"""What the tests of the optimiser exports and of the compiler plugin share."""

from __future__ import annotations

import re
from pathlib import Path

from harness import PROGRAMS, ROOT, run, tally

SOURCES = PROGRAMS / "pgo"
HOT = [SOURCES / "hot.c", SOURCES / "other.c"]
BOLT = "/usr/lib/llvm-22/bin/llvm-bolt"


def current_gcc() -> str:
    folder = run(ROOT / "scripts/conda-env", "gcc", "gcc_impl_linux-64=16").stdout.strip()
    return f"{folder}/bin/x86_64-conda-linux-gnu-gcc"


def build_and_record(compiler: str, *flags: object, sources: list[Path] = HOT) -> None:
    """Leaves ./app and ./profile.tally."""
    run(compiler, "-O2", *flags, *sources, "-o", "app")
    tally("record", "--", "./app")


def export(form: str, *options: object) -> str:
    """Writes ./out, and returns what tally said."""
    return tally("export", "--format", form, "-o", "out", *options).stderr


def next_command(messages: str) -> str:
    return str(re.findall(r"^tally: next: (.*)$", messages, re.M)[0])


def attributed_percent(messages: str) -> float:
    return float(re.findall(r"attributed [<>]?([\d.]+)%", messages)[0])


def line_of(source: Path, text: str) -> int:
    (line,) = (number for number, line in enumerate(source.read_text().splitlines(), 1) if text in line)
    return line


def addresses(binary: str) -> dict[str, int]:
    rows = (line.split() for line in run("nm", "--defined-only", binary).stdout.splitlines())
    return {name: int(address, 16) for address, _, name in rows}


def ir_function(module: str, name: str) -> str:
    """A function of an LLVM IR file, with the counts written out in place of each reference to them."""
    metadata = dict(re.findall(r"^(!\d+) = (.*)$", module, re.M))
    (body,) = re.findall(rf"^define [^\n]*@{name}\(.*?^}}", module, re.M | re.S)
    return re.sub(r"!prof (!\d+)", lambda found: str(metadata[found[1]]), body)


def entry_count(function: str) -> int | None:
    found = re.search(r'"function_entry_count", i64 (\d+)', function)
    return int(found[1]) if found else None


def branch_weights(function: str) -> list[list[int]]:
    lists = re.findall(r'"branch_weights"((?:, i32 -?\d+)+)', function)
    return [[int(weight) % 2**32 for weight in re.findall(r"i32 (-?\d+)", weights)] for weights in lists]
