#!/usr/bin/env python3
"""The CPU time of `tally record --guest` over that of plain QEMU. Needs the packages in packages/test.txt."""

from __future__ import annotations

import argparse
import os
import resource
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/e2e"))
from guests import BOARDS, SOURCES, total  # noqa: E402
from harness import TALLY, run  # noqa: E402

FIRMWARE_TARGET = 1.5
PROGRAM_TARGET = 2.5


def firmware(board: str, icount_shift: int, source: str, flags: str) -> list[str]:
    BOARDS[board].build(source, "-O2", *flags.split())
    return BOARDS[board].qemu(icount=f"shift={icount_shift},sleep=off")


def program(cpu: str, source: str, flags: str) -> list[str]:
    run(f"{cpu}-linux-gnu-gcc", "-O2", *flags.split(), SOURCES / source, "-o", "prog")
    return [f"qemu-{cpu}", "-L", f"/usr/{cpu}-linux-gnu", "./prog"]


# Each of these builds its guest, and returns the command that runs it.
GUESTS: dict[str, Callable[[], list[str]]] = {
    "Cortex-M0, mix": partial(firmware, "m0", 0, "mix.c", "-DSCALE=2000"),
    "Cortex-M3, mix": partial(firmware, "m3", 0, "mix.c", "-DSCALE=2000"),
    "A32, mix": partial(firmware, "a32", 0, "mix.c", "-DSCALE=2000"),
    "AArch64, mix": partial(firmware, "a64", 0, "mix.c", "-DSCALE=2000"),
    "RV32, mix": partial(firmware, "rv32", 0, "mix.c", "-DSCALE=2000"),
    "RV64, mix": partial(firmware, "rv64", 0, "mix.c", "-DSCALE=2000"),
    "Cortex-M3, tasks": partial(firmware, "m3", 5, "cases/m3_tasks.c", "-DSCALE=100"),
    "RV32, tasks": partial(firmware, "rv32", 5, "cases/rv32_tasks.c", "-DSCALE=100"),
    "Cortex-M3, calls": partial(firmware, "m3", 0, "tasks.c", "-DSCALE=200 -DSTYLE_stack -DPERIOD=250"),
    "RV32, calls": partial(firmware, "rv32", 0, "tasks.c", "-DSCALE=200 -DSTYLE_stack -DPERIOD=200"),
    "Linux AArch64, mix": partial(program, "aarch64", "mix.c", "-DSCALE=4000"),
    "Linux RV64, mix": partial(program, "riscv64", "mix.c", "-DSCALE=4000"),
    "Linux AArch64, threads": partial(program, "aarch64", "mix.c", "-DSCALE=2000 -DTHREADS=2"),
    "Linux RV64, threads": partial(program, "riscv64", "mix.c", "-DSCALE=2000 -DTHREADS=2"),
    "Linux AArch64, library": partial(program, "aarch64", "library_calls.c", "-DSCALE=150"),
    "Linux RV64, library": partial(program, "riscv64", "library_calls.c", "-DSCALE=150"),
}


def cpu_seconds(command: list[str]) -> float:
    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = used()
    run(*command)
    return used() - before


def meets_target(name: str, repeats: int) -> bool:
    plain = GUESTS[name]()
    recorded = [str(TALLY), "record", "--guest", "prog", "--", *plain]
    pairs = [(cpu_seconds(plain), cpu_seconds(recorded)) for _ in range(repeats)]
    base, cost = min(pair[0] for pair in pairs), min(pair[1] for pair in pairs)
    target = PROGRAM_TARGET if name.startswith("Linux") else FIRMWARE_TARGET
    print(f"{name:24}{total():>14,}{base:9.2f}{cost:9.2f}{cost / base:8.2f}x{target:8.2f}x", flush=True)
    return cost / base <= target


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="runs of each command; the best counts")
    parser.add_argument("--only", default="", help="only the guests with this in their name")
    args = parser.parse_args()
    print(f"{'guest':24}{'instructions':>14}{'QEMU s':>9}{'tally s':>9}{'ratio':>9}{'target':>9}")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        results = [meets_target(name, args.repeats) for name in GUESTS if args.only in name]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
