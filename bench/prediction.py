#!/usr/bin/env python3
"""How well `cost`, and instructions alone, predict what a change does to the time. Needs packages/bench.txt.

    bench/prediction.py [--runs N]

It prints each change as the ratio of new to old, then each predictor's mean error. The last predictor has the weights
that fit the other changes best, for each change in turn, so it is never judged on what it was fitted to.
"""

from __future__ import annotations

import itertools
import json
import math
import statistics
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import pgo
from record import HERE, TALLY, Bench, Words, main, row, table

# Of a first-level miss, a last-level miss and a misprediction, in instructions.
Weights = tuple[int, int, int]
COST: Weights = (20, 150, 75)
CANDIDATES = list(itertools.product((0, 5, 10, 20, 40), (0, 25, 50, 100, 150, 300, 600), (0, 10, 20, 40, 75, 150)))
SMALL_CHANGES = {
    "a matrix summed by columns, then by rows": "matrix",
    "an array of structures, then a structure of arrays": "fields",
    "a list in random order, then in order of address": "list",
    "a branch on random data, then on sorted data": "branch",
    "binary search, then a hash table": "lookup",
    "a plain transposition, then one in tiles": "transpose",
}
QUERY = ("create table t as select value k, value * 7919 % 20011 v from generate_series(1, 20000); {}"
         "select sum((select max(k) from t where v = value)) from generate_series(1, 300)")


@dataclass
class Change:
    time: float
    events: list[list[int]]  # old and new

    def predicted(self, weights: Weights) -> float:
        old, new = (sum(count * weight for count, weight in zip(side, (1, *weights))) for side in self.events)
        return new / old

    def error(self, weights: Weights) -> float:
        return abs(math.log(self.predicted(weights) / self.time))


def best_weights(changes: list[Change]) -> Weights:
    return min(CANDIDATES, key=lambda weights: sum(change.error(weights) for change in changes))


class Prediction(Bench):
    PARTS: ClassVar = ["compare"]

    def changes(self) -> Iterator[tuple[str, Words, Words]]:
        script = self.workload("lua", 0.2)[1:]
        gcc = pgo.build(self.lua, "gcc", "gcc")
        for flag in ("-O0", "-Os"):
            yield f"Lua at `{flag}`, then at `-O2`", [pgo.build(self.lua, flag, "gcc", flag), *script], [gcc, *script]
        yield "Lua by GCC, then by clang", [gcc, *script], [pgo.build(self.lua, "clang-19", "clang-19"), *script]
        zstd = ["zstd", "--single-thread", "-c", self.workload("zstd", 0.2)[-1]]
        yield "zstd at level 9, then 3", [*zstd, "-9"], [*zstd, "-3"]
        xz = ["xz", "-c", self.workload("xz", 0.3)[-1]]
        yield "xz with binary trees, then hash chains", [*xz, "--lzma2=mf=bt4"], [*xz, "--lzma2=mf=hc4"]
        scan, indexed = (["sqlite3", ":memory:", QUERY.format(index)] for index in ("", "create index i on t(v);"))
        yield "SQLite with no index, then with one", scan, indexed
        self.once(["gcc", "-O2", "-fno-if-conversion", HERE / "workloads/mains/changes.c", "-o", "changes"])
        for name, word in SMALL_CHANGES.items():
            yield name, ["./changes", word, "old"], ["./changes", word, "new"]

    def events(self, argv: Words) -> list[int]:
        self.once([TALLY, "record", "--simulate", "--no-tuning", "--", *argv])
        words = [str(TALLY), "report", "--by", "module", "--format", "json"]
        modules = json.loads(subprocess.check_output(words, cwd=self.folder, stderr=subprocess.DEVNULL))
        groups = (["instructions"], ["i1_misses", "d1_misses"], ["ll_misses"], ["mispredicts"])
        return [sum(module[metric] for module in modules for metric in group) for group in groups]

    def compare(self) -> None:
        table("change", "time", "`cost`", "instructions")
        changes = []
        for name, old, new in self.changes():
            before, after = self.least(old, new)
            changes.append(change := Change(after.seconds / before.seconds, [self.events(old), self.events(new)]))
            row(name, change.time, change.predicted(COST), change.predicted((0, 0, 0)))
        errors = {
            "instructions": [change.error((0, 0, 0)) for change in changes],
            "`cost`": [change.error(COST) for change in changes],
            f"fitted weights, {best_weights(changes)} for all":
                [change.error(best_weights([other for other in changes if other is not change])) for change in changes],
        }
        table("predictor", "off by, geometric mean", "at worst")
        for name, values in errors.items():
            row(name, math.exp(statistics.mean(values)), math.exp(max(values)))


if __name__ == "__main__":
    main(Prediction, __doc__)
