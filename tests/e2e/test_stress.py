"""Random trees of threads, forks, vforks, execs, signals and dlopens, whose true counts the program keeps itself.

STRESS_SECONDS=1800 makes each test go on with further seeds, for that long in all.
"""

from __future__ import annotations

import itertools
import os
import struct
import time
from collections import Counter
from pathlib import Path

import pytest
from harness import PROGRAMS, report
from native import build, gap_kinds, record

FUNCTIONS = ("step", "handler_step", "plugin_step")
MODES = [(), ("--stacks",), ("--trace",), ("--time", "--heap", "--region", "act"), ("--simulate",)]
SEEDS = 3
BUDGET = 120


def check_tree(seed: int, flags: tuple[str, ...], yields: bool) -> None:
    Path("totals").write_bytes(bytes(8 * len(FUNCTIONS)))
    # With this variable, the runtime gives up the CPU at random before each step of its protocol.
    env = {**os.environ, "TALLY_TEST_YIELD": str(seed if yields else 0)}
    result = record("--wait-for-children", *flags, "--", "./tree", "totals", "./plugin.so", seed, BUDGET,
                    env=env, timeout=120)
    assert gap_kinds() == set(), f"seed {seed}: {result.stderr}"
    counted: Counter[str] = Counter()
    for row in report("function"):
        counted[row["symbol"]] += row["calls"]
    truth = struct.unpack("3Q", Path("totals").read_bytes())
    assert tuple(counted[name] for name in FUNCTIONS) == truth, f"seed {seed}"


@pytest.mark.parametrize("yields", [False, True], ids=["quick", "yielding"])
@pytest.mark.parametrize("flags", MODES, ids=lambda flags: "".join(flags).strip("-") or "counts")
def test_random_trees(flags: tuple[str, ...], yields: bool) -> None:
    source = PROGRAMS / "record/random_tree.c"
    build(source, "-pthread", output="tree")
    build(source, "-DPLUGIN", "-shared", "-fPIC", output="plugin.so")
    end = time.monotonic() + float(os.environ.get("STRESS_SECONDS", 0)) / (2 * len(MODES))
    for seed in itertools.count(1):
        check_tree(seed, flags, yields)
        if seed >= SEEDS and time.monotonic() >= end:
            break
    print(f"{seed} trees")
