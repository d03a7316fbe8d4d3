#!/usr/bin/env python3
"""Recording beside perf, valgrind, BOLT, uftrace and the compilers' own counters. Needs packages/bench.txt.

    bench/record.py [--runs N] [programs] [relinked] [compilers] [traces] [fixed] [scaling]

`programs` and `fixed` compare the least wall times, with all cores. Elsewhere a slowdown is the median ratio of
CPU times, and the slow peers run once, on a tenth of the input.
"""

from __future__ import annotations

import argparse
import fcntl
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import pgo
from workloads.others import OTHERS
from workloads.training import TRAINING
from workloads.workloads import ENV, WORKLOADS

HERE = Path(__file__).resolve().parent
TALLY = Path(os.environ.get("TALLY", HERE.parent / "build/tally")).resolve()
BOLT = ["/usr/lib/llvm-22/bin/llvm-bolt", "-instrument", "-strict", "--no-threads", "--instrumentation-file=run.fdata"]
CALLGRIND = ["valgrind", "-q", "--tool=callgrind", "--dump-instr=yes", "--collect-jumps=yes", "--callgrind-out-file=cg"]
CACHEGRIND = ["valgrind", "-q", "--tool=cachegrind", "--cache-sim=no", "--trace-children=yes",
              "--cachegrind-out-file=cg"]
PERF = ["perf", "record", "-q", "-N", "-e", "cpu-clock"]
RECORD = [TALLY, "record", "--"]
STACKS = [TALLY, "record", "--stacks", "--"]
SMALL = 0.1

Words = Sequence[object]


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    mebibytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.mebibytes:,.0f} MiB"


def table(*header: str) -> None:
    print()
    row(*header)
    row(*["---"] * len(header))


def row(*cells: object) -> None:
    texts = [f"{cell:.2f}x" if isinstance(cell, float) else str(cell) for cell in cells]
    print("| " + " | ".join(texts) + " |", flush=True)


@dataclass
class Bench:
    PARTS: ClassVar = ["programs", "relinked", "compilers", "traces", "fixed", "scaling"]

    folder: Path
    runs: int
    names: list[str]  # of the workloads

    def start(self, argv: Words, name: str) -> subprocess.Popen[bytes]:
        env = {**ENV, "PYTHONHASHSEED": "0", "TALLY_CACHE": str(self.folder / "cache")}
        # A child of this script would start with this script's peak memory.
        command = ["/usr/bin/time", "-o", f"{name}.peak", "-f", "%M", *map(str, argv)]
        with open(self.folder / f"{name}.log", "wb") as log:
            return subprocess.Popen(command, cwd=self.folder, env=env, stdout=subprocess.DEVNULL, stderr=log)

    def cpu_seconds(self, process: subprocess.Popen[bytes], name: str) -> float:
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            raise SystemExit(f"{process.args!r} failed:\n{(self.folder / f'{name}.log').read_text()[-2000:]}")
        return float(usage.ru_utime + usage.ru_stime)

    def once(self, argv: Words) -> Cost:
        start = time.perf_counter()
        self.cpu_seconds(self.start(argv, "once"), "once")
        return Cost(time.perf_counter() - start, int((self.folder / "once.peak").read_text()) / 1024)

    def together(self, commands: Sequence[Words]) -> list[float]:
        """CPU times over the first command's. They share one core, so the machine's slow spells hit all alike."""
        core = max(os.sched_getaffinity(0))
        processes = [self.start(["taskset", "-c", core, *argv], str(n)) for n, argv in enumerate(commands)]
        base, *others = [self.cpu_seconds(process, str(n)) for n, process in enumerate(processes)]
        return [seconds / base for seconds in others]

    def least(self, *commands: Words, warms_up: bool = True) -> list[Cost]:
        """The commands take turns, so that a slow spell of the machine hits all of them."""
        rounds = [[self.once(argv) for argv in commands] for _ in range(self.runs + warms_up)]
        return [min(costs) for costs in zip(*rounds[-self.runs:])]

    def medians(self, plain: Words, *others: Words) -> list[float]:
        rounds = [self.together([plain, *others]) for _ in range(self.runs)]
        return [statistics.median(ratios) for ratios in zip(*rounds)]

    def slowdowns(self, plain: Words, *others: Words) -> list[float]:
        for argv in others:
            if TALLY in argv:
                self.once(argv if "--no-tuning" in argv else [*argv[:2], "--tune", *argv[2:]])
        return self.medians(plain, *others)

    def slowdown_once(self, plain: Words, tool: Words) -> float:
        return self.together([plain, [*tool, *plain]])[0]

    def workload(self, name: str, scale: float = 1) -> list[str]:
        return WORKLOADS[name].prepare(self.folder / f"inputs-{scale}", scale)[0]

    @cached_property
    def linked(self) -> Path:
        self.once([HERE / "workloads/build_relocs.sh", "linked"])
        return self.folder / "linked"

    @cached_property
    def lua(self) -> pgo.Program:
        (self.folder / "lua").mkdir(exist_ok=True)
        return pgo.lua(self.folder / "lua")

    def relinked_command(self, name: str, scale: float = 1) -> list[object]:
        arguments = self.workload(name, scale)[1:]
        inputs = self.folder / f"inputs-{scale}"
        special: dict[str, list[object]] = {"sqlite": [inputs / "mix.sql"], "zstd": [1, inputs / "zstd.log"]}
        return [self.linked / name, *special.get(name, arguments)]

    def program_row(self, name: str) -> list[float]:
        argv = self.workload(name) if name in WORKLOADS else OTHERS[name](self.folder)
        shutil.rmtree(self.folder / "cache", ignore_errors=True)
        untuned = [TALLY, "record", "--no-tuning", "--", *argv]
        self.once(argv)
        first = self.once(untuned)
        for flags in ((), ("--stacks",)):
            self.once([TALLY, "record", "--tune", *flags, "--", *TRAINING[name](self.folder)])
        # Tuning in the background would learn from the input that is timed. It waits for this lock.
        with open(self.folder / "cache/lock", "r+b") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX, 1, 1)
            commands: list[Words] = [argv, [*RECORD, *argv], untuned, [*STACKS, *argv], [*PERF, *argv]]
            plain, *tools = self.least(*commands, warms_up=False)
            shutil.rmtree(self.folder / "cache")
        ratios = [cost.seconds / plain.seconds for cost in (*tools, self.once([*CACHEGRIND, *argv]))]
        row(name, *ratios, f"{plain.seconds:.2f} s", first)
        return ratios

    def programs(self) -> None:
        table("program", "tally", "untuned", "`--stacks`", "perf", "cachegrind", "plain run", "first recording")
        nine, others = ([self.program_row(name) for name in names] for names in (self.names, OTHERS))
        for title, rows in (("the first nine", nine), ("the other 14", others), ("all", nine + others)):
            row(f"**{title}, geometric mean**", *map(statistics.geometric_mean, zip(*rows)), "", "")

    def relinked(self) -> None:
        table("program", "tally", "BOLT", "tally's rewriting", "BOLT's rewriting")
        for name in ("lua", "sqlite", "zstd", "python"):
            program, *arguments = argv = self.relinked_command(name)
            ours = self.least([TALLY, "instrument", program, "-o", "copy"])[0]
            theirs = self.once([*BOLT, program, "-o", "bolted"])
            row(name, *self.slowdowns(argv, [*RECORD, *argv], ["./bolted", *arguments]), ours, theirs)

    def compilers(self) -> None:
        table("Lua built by", "tally", "the compiler's counters", "BOLT", "callgrind")
        arguments, few = self.workload("lua")[1:], self.workload("lua", SMALL)[1:]
        for compiler, flag in (("gcc", "-fprofile-arcs"), ("clang-19", "-fprofile-generate")):
            plain = pgo.build(self.lua, compiler, compiler)
            counting = pgo.build(self.lua, f"{compiler}-counting", compiler, flag)
            self.once([*BOLT, plain, "-o", "bolted"])
            argv = [plain, *arguments]
            row(compiler, *self.slowdowns(argv, [*RECORD, *argv], [counting, *arguments], ["./bolted", *arguments]),
                self.slowdown_once([plain, *few], CALLGRIND))

    def traces(self) -> None:
        table("program", "`--stacks`", "`--trace`", "uftrace", "callgrind")
        for name in ("lua", "sqlite", "zstd"):
            argv = self.relinked_command(name, SMALL)
            ours = self.slowdowns(argv, [*STACKS, *argv], [TALLY, "record", "--trace", "--", *argv])
            uftrace = ["uftrace", "record", "-P", ".", "--no-libcall", "--no-event", "-d", "uftrace"]
            row(name, *ours, self.slowdown_once(argv, uftrace), self.slowdown_once(argv, CALLGRIND))
            shutil.rmtree(self.folder / "uftrace")
        compiler = self.workload("cc1plus")
        table("cc1plus", "plain", "tally", "with `--stacks`")
        row("time, peak memory", *self.least(compiler, [*RECORD, *compiler], [*STACKS, *compiler]))

    def fixed(self) -> None:
        table("run", "plain", "tally", "callgrind")
        costs = self.least(["true"], [*RECORD, "true"], [*CALLGRIND, "true"])
        row("`true`", *(f"{cost.seconds * 1000:.1f} ms" for cost in costs))
        loop = ["sh", "-c", "for i in $(seq 300); do sed 1p /dev/null; done"]
        row("a loop that starts `sed`, for each process",
            *(f"{cost.seconds / 0.3:.1f} ms" for cost in self.least(loop, [*RECORD, *loop])), "")
        sources = next(self.lua.folder.glob("lua-5.4*/src"))
        make = ["make", "-s", "-B", f"-j{os.cpu_count()}", "-C", sources, "posix"]
        plain, recorded = self.least(make, [*RECORD, *make])
        row("parallel build of Lua", f"{plain.seconds:.2f} s", recorded.seconds / plain.seconds, "")

    def scaling(self) -> None:
        table("file", "size", "rewriting", "for each MiB")
        for file in ("/usr/bin/python3.11", self.workload("cc1plus")[0], "/usr/lib/llvm-19/lib/libLLVM.so.19.1"):
            size = Path(file).stat().st_size / 2**20
            cost = self.once([TALLY, "instrument", file, "-o", "/dev/null"])
            each = f"{cost.seconds / size:.3f} s, {cost.mebibytes / size:.0f} MiB"
            row(Path(file).name, f"{size:.0f} MiB", cost, each)
        table("lua", "a run", "a run ten times as long")
        row("time, peak memory", *self.least(*([*RECORD, *self.workload("lua", scale)] for scale in (0.3, 3))))


def main(kind: type[Bench], description: str | None) -> None:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", action="append", choices=list(WORKLOADS), help="one of the workloads")
    parser.add_argument("--folder", type=Path, help="keeps the inputs and the cache, for a later run")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(kind.PARTS):
        parser.error(f"no such part: {' '.join(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        bench = kind((args.folder or Path(scratch)).resolve(), args.runs, args.only or list(WORKLOADS))
        bench.folder.mkdir(exist_ok=True)
        for name in args.parts or kind.PARTS:
            getattr(bench, name)()


if __name__ == "__main__":
    main(Bench, __doc__)
