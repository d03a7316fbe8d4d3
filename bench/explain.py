#!/usr/bin/env python3
"""How long `report --inlines` and `diff --by line` take beside `report --by line`, on whole runs of cc1plus.

    bench/explain.py [OLD NEW [OPTION...]]

With two profiles, it times those instead, and passes the options on. Needs packages/bench.txt.
"""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path

from files import CXX_SOURCE, TALLY, measure, run


def compare(old: Path, new: Path, *options: str) -> None:
    base = measure(TALLY, "report", new, "--by", "line", *options, repeats=3)
    print(f"  {'report --by line':20}{base}")
    commands: dict[str, list[object]] = {"report --inlines": ["report", new, "--inlines"],
                                         "diff --by line": ["diff", old, new, "--by", "line"]}
    for name, words in commands.items():
        cost = measure(TALLY, *words, *options, repeats=3)
        print(f"  {name:20}{cost}; {cost.wall / base.wall:.2f} times as long", flush=True)


def compare_compiler_runs() -> None:
    compiler = run("g++", "-print-prog-name=cc1plus").strip()
    for flags in (list[str](), ["--stacks"]):
        for side, source in (("old", CXX_SOURCE), ("new", CXX_SOURCE.replace("int", "long"))):
            unit = run("g++", "-E", "-x", "c++", "-", stdin=source)
            run(TALLY, "record", *flags, "-o", side, "--", compiler, "-quiet", "-fpreprocessed", "-O2", "-o", "unit.s",
                stdin=unit)
        print("with stacks" if flags else "without stacks")
        compare(Path("old"), Path("new"))


if __name__ == "__main__":
    profiles = [Path(name).resolve() for name in sys.argv[1:3]]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if profiles:
            compare(profiles[0], profiles[1], *sys.argv[3:])
        else:
            compare_compiler_runs()
