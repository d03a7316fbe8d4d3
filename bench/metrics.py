#!/usr/bin/env python3
"""Time, the heap, the cache model, regions and the stand-in, each beside its peer. Needs packages/bench.txt.

    bench/metrics.py [--runs N] [--only WORKLOAD]... [costs] [truth] [allocations] [model] [standin] [regions]

Slowdowns are measured as in bench/record.py. tally is tuned on a tenth of the input, and timed on all of it.
"""

from __future__ import annotations

import json
import re
import statistics
import subprocess
from collections import Counter
from pathlib import Path
from typing import Any, ClassVar

from record import SMALL, TALLY, Bench, Words, main, row, table

GEOMETRY = ["--I1=32768,8,64", "--D1=32768,8,64", "--LL=8388608,16,64"]
REGIONS = r"""
#include <stdlib.h>
#include <tally.h>
int main(int count, char **words) {
  for (long i = atol(words[count - 1]); i > 0; i--) tally_begin("a region"), tally_end();
}
"""


def percent(part: float, whole: float) -> str:
    return f"{100 * part / whole:.1f}%"


def change(ours: float, theirs: float) -> str:
    return f"{100 * (ours / theirs - 1):+.1f}%"


class Metrics(Bench):
    PARTS: ClassVar = ["costs", "truth", "allocations", "model", "standin", "regions"]

    def report(self, view: str) -> list[dict[str, Any]]:
        words = [str(TALLY), "report", "--by", view, "--format", "json"]
        return list(json.loads(subprocess.check_output(words, cwd=self.folder, stderr=subprocess.DEVNULL)))

    def total(self, metric: str) -> int:
        return sum(module[metric] for module in self.report("module"))

    def tuned(self, name: str, *flags: str) -> Words:
        self.once([TALLY, "record", "--tune", *flags, "--", *self.workload(name, SMALL)])
        return [TALLY, "record", *flags, "--", *self.workload(name)]

    def costs(self) -> None:
        table("workload", "`--stacks`", "`--time`", "`--time --no-stacks`", "`--heap`", "heaptrack")
        rows = []
        for name in self.names:
            argv = self.workload(name)
            ours = [self.tuned(name, *flags.split()) for flags in ("--stacks", "--time", "--time --no-stacks")]
            # A stripped static program has no allocator that either tool can find.
            heap = [self.tuned(name, "--heap"), ["heaptrack", "-o", "heap", *argv]] if name != "busybox" else []
            rows.append(self.medians(argv, *ours, *heap))
            row(name, *rows[-1])
        row("geometric mean", *(statistics.geometric_mean(ratios[i] for ratios in rows if i < len(ratios))
                                for i in range(max(map(len, rows)))))

    def perf_shares(self, argv: Words) -> Counter[tuple[str, int]]:
        """Samples by file and offset in it. Time in the kernel belongs to the instruction that entered it."""
        self.once(["perf", "record", "-q", "-e", "cpu-clock", "-F", 10000, "-g", "--user-callchains", "-N", *argv])
        script = subprocess.check_output(["perf", "script", "-F", "ip,dso", "--max-stack", "1"], cwd=self.folder,
                                         text=True)
        return Counter((file, int(offset, 16)) for offset, file in re.findall(r"(\w+) \((.*)\)", script))

    def truth(self) -> None:
        table("workload", "misplaced by `--time --no-stacks`", "by `--time`", "by instruction counts",
              "by a second perf")
        for name in self.names:
            samples = [self.perf_shares(self.workload(name)) for _ in range(2)]
            self.once(self.tuned(name, "--time"))
            with_stacks = self.report("function")
            self.once(self.tuned(name, "--time", "--no-stacks"))
            functions = self.report("function")
            truth, again = (by_function(one, functions) for one in samples)
            row(name, *(percent(distance(truth, shares), 1) for shares in (
                shares_of(functions, "cpu_ns"), shares_of(with_stacks, "cpu_ns"), shares_of(functions, "instructions"),
                again)))

    def allocations(self) -> None:
        table("workload", "tally's allocations", "memcheck's", "tally's bytes", "memcheck's")
        for name in (name for name in self.names if name in ("lua", "sqlite", "zstd", "xz")):
            argv = self.workload(name, SMALL)
            self.once(["valgrind", "--log-file=memcheck", "--undef-value-errors=no", *argv])
            usage = re.findall(r"usage: ([\d,]+) allocs, .* frees, ([\d,]+) bytes",
                               (self.folder / "memcheck").read_text())
            self.once([TALLY, "record", "--heap", "--", *argv])
            row(name, f"{self.total('allocations'):,}", usage[0][0], f"{self.total('allocated_bytes'):,}", usage[0][1])

    def model(self) -> None:
        table("workload", "`--simulate`", "cachegrind", "D1 misses", "last-level misses", "I1 misses", "mispredictions")
        rows = []
        for name in self.names:
            argv = self.workload(name)
            cachegrind = ["valgrind", "-q", "--tool=cachegrind", "--branch-sim=yes", *GEOMETRY,
                          "--cachegrind-out-file=cg"]
            rows.append(self.together([argv, self.tuned(name, "--simulate"), [*cachegrind, *argv]]))
            header = dict(re.findall(r"(?m)^(events|summary): (.*)", (self.folder / "cg").read_text()))
            theirs = dict(zip(header["events"].split(), map(int, header["summary"].split())))
            row(name, *rows[-1], *(change(self.total(metric), sum(theirs[event] for event in events.split()))
                                   for metric, events in (("d1_misses", "D1mr D1mw"), ("ll_misses", "ILmr DLmr DLmw"),
                                                          ("i1_misses", "I1mr"), ("mispredicts", "Bcm Bim"))))
        row("geometric mean", *map(statistics.geometric_mean, zip(*rows)))

    def standin(self) -> None:
        table("workload", "times faster than callgrind", "than `cachegrind --cache-sim=no`")
        for name in self.names:
            argv = self.workload(name)
            gains = []
            for tool in (["--tool=callgrind"], ["--tool=cachegrind", "--cache-sim=no"]):
                self.once([TALLY, "record", "--tune", *(["--stacks"] * (len(tool) == 1)), "--",
                           *self.workload(name, SMALL)])
                # The stand-in's recorder is nobody's child, so these are wall times.
                ours = min(self.once([TALLY, "valgrind", *tool, *argv]) for _ in range(self.runs))
                gains.append(self.once(["valgrind", *tool, *argv]).seconds / ours.seconds)
            row(name, *gains)

    def regions(self) -> None:
        table("a region's begin and end", "in a small program", "beside libLLVM", "with `--stacks`")
        (self.folder / "regions.c").write_text(REGIONS)
        build = ["gcc", "-O2", "-I", subprocess.check_output([TALLY, "--include-dir"], text=True).strip(), "regions.c"]
        self.once([*build, "-o", "small"])
        self.once([*build, "-o", "large", "-Wl,--no-as-needed", "/usr/lib/llvm-19/lib/libLLVM.so.19.1"])
        rounds = 10_000_000
        cells = []
        for words in (["--", "./small"], ["--", "./large"], ["--stacks", "--", "./small"]):
            none, many = self.least(*([TALLY, "record", *words, count] for count in (0, rounds)))
            cells.append(f"{(many.seconds - none.seconds) / rounds * 1e9:.0f} ns")
        row("time", *cells)


Shares = dict[tuple[str, int], float]


def shares_of(functions: list[dict[str, Any]], metric: str) -> Shares:
    total = sum(function[metric] for function in functions)
    return {(function["module"], int(function["address"], 16)): function[metric] / total for function in functions}


def by_function(samples: Counter[tuple[str, int]], functions: list[dict[str, Any]]) -> Shares:
    starts: dict[str, list[int]] = {}
    for module, address in sorted(shares_of(functions, "instructions")):
        starts.setdefault(module, []).append(address)
    shifts = {module: code_shift(module) for module in starts if Path(module).exists()}
    shares: Shares = {}
    for (file, offset), count in samples.items():
        address = offset + shifts.get(file, 0)
        key = file, max((start for start in starts.get(file, []) if start <= address), default=0)
        shares[key] = shares.get(key, 0) + count / samples.total()
    return shares


def code_shift(file: str) -> int:
    """From an offset in the file's code to its address."""
    offset, address = re.findall(r"LOAD +(\w+) (\w+) .* E ",
                                 subprocess.check_output(["readelf", "-lW", file], text=True))[0]
    return int(address, 16) - int(offset, 16)


def distance(truth: Shares, other: Shares) -> float:
    return sum(max(share - other.get(key, 0), 0) for key, share in truth.items())


if __name__ == "__main__":
    main(Metrics, __doc__)
