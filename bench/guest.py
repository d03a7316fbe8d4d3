#!/usr/bin/env python3
"""The CPU time of `tally record --guest` over that of plain QEMU. Needs the packages in packages/test.txt."""

from __future__ import annotations

import argparse
import os
import resource
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/e2e"))
from guests import BOARDS, total  # noqa: E402
from harness import TALLY, run  # noqa: E402

TARGET = 1.7
GUESTS = {  # board, -icount shift, source, flags
    "Cortex-M0, mix": ("m0", 0, "mix.c", "-DSCALE=2000"),
    "Cortex-M3, mix": ("m3", 0, "mix.c", "-DSCALE=2000"),
    "RV32, mix": ("rv32", 0, "mix.c", "-DSCALE=2000"),
    "RV64, mix": ("rv64", 0, "mix.c", "-DSCALE=2000"),
    "Cortex-M3, tasks": ("m3", 5, "m3_tasks.c", "-DSCALE=100"),
    "RV32, tasks": ("rv32", 5, "rv32_tasks.c", "-DSCALE=100"),
    "Cortex-M3, calls": ("m3", 0, "tasks.c", "-DSCALE=200 -DSTYLE_stack -DPERIOD=250"),
    "RV32, calls": ("rv32", 0, "tasks.c", "-DSCALE=200 -DSTYLE_stack -DPERIOD=200"),
}


def cpu_seconds(command: list[str]) -> float:
    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = used()
    run(*command)
    return used() - before


def measure(name: str, repeats: int) -> float:
    board, shift, source, flags = GUESTS[name]
    BOARDS[board].build(source, "-O2", *flags.split())
    plain = BOARDS[board].qemu(icount=f"shift={shift},sleep=off")
    recorded = [str(TALLY), "record", "--guest", "prog", "--", *plain]
    pairs = [(cpu_seconds(plain), cpu_seconds(recorded)) for _ in range(repeats)]
    base, cost = min(pair[0] for pair in pairs), min(pair[1] for pair in pairs)
    print(f"{name:18}{total():>14,}{base:9.2f}{cost:9.2f}{cost / base:8.2f}x", flush=True)
    return cost / base


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="runs of each command; the best counts")
    parser.add_argument("--only", default="", help="only the guests with this in their name")
    args = parser.parse_args()
    print(f"{'guest':18}{'instructions':>14}{'QEMU s':>9}{'tally s':>9}{'ratio':>9}")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        worst = max(measure(name, args.repeats) for name in GUESTS if args.only in name)
    print(f"worst {worst:.2f}x, target {TARGET}x")
    return 0 if worst <= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
