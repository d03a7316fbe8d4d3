"""Reports, merges and the documented CI recipe, on profiles from the real recorder."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path

from harness import PROGRAMS, ROOT, TALLY, report, run, tally

SOURCE = PROGRAMS / "files/bench.cc"
FIBONACCI = "demo::fibonacci(int)"
CALLS_PER_ROUND = 177


def record(rounds: int, *options: str) -> str:
    run("g++", "-O1", "-g", f"-DROUNDS={rounds}", "-DSETUP=10", SOURCE, "-o", "bench")
    tally("record", *options, "-o", f"{rounds}.tally", "--", "./bench")
    return f"{rounds}.tally"


def test_all_views_agree_on_the_total() -> None:
    profile = record(3, "--stacks")
    functions = {row["name"]: row for row in report("function", profile)}
    assert functions[FIBONACCI]["calls"] == 3 * CALLS_PER_ROUND
    assert functions[FIBONACCI]["inclusive"] == functions[FIBONACCI]["instructions"]
    total = sum(row["count"] for row in report("instruction", profile))
    for view in ("function", "module", "thread", "line", "file", "top-down"):
        assert sum(row["instructions"] for row in report(view, profile)) == total, view
    lines = {row["line"]: row["instructions"] for row in report("line", profile) if row["file"] == str(SOURCE)}
    assert lines[3] == functions[FIBONACCI]["instructions"]


def test_profiles_outlive_their_binaries() -> None:
    old, new = record(3), record(5)
    os.remove("bench")
    changed = json.loads(tally("diff", old, new, "--format", "json").stdout)["functions"][0]
    assert (changed["name"], changed["calls_change"]) == (FIBONACCI, 2 * CALLS_PER_ROUND)

    tally("merge", old, new, old, "-o", "sum")
    calls = [row["calls"] for row in report("function", "sum", "--function", "demo::fibonacci")]
    assert calls == [6 * CALLS_PER_ROUND, 5 * CALLS_PER_ROUND]
    tally("dump", old, "-o", "old.txt")
    tally("merge", "--weighted", "2,old.txt", new, "-o", "from-text")
    assert Path("from-text").read_bytes() == Path("sum").read_bytes()


def test_the_documented_recipe() -> None:
    recipe = re.search(r"```sh\n(#!/bin/sh\n.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)
    assert recipe
    Path("instruction-gate").write_text(recipe[1])
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run(*git, "init")
    for rounds, setup in ((100, 10), (100, 1_000_000), (101, 10)):
        Path("Makefile").write_text(f"bench:\n\tg++ -O1 -DROUNDS={rounds} -DSETUP={setup} {SOURCE} -o bench\n")
        run(*git, "add", "Makefile")
        run(*git, "commit", "-m", "Change the work")

    Path("Makefile").write_text("bench:\n\tfalse\n")
    run(*git, "commit", "-am", "Break the build")

    environment = {"PATH": f"{TALLY.parent}:{os.environ['PATH']}", "TALLY_CACHE": os.environ["TALLY_CACHE"],
                   "HOME": os.getcwd()}
    run("sh", "instruction-gate", "HEAD", "HEAD", env=environment, status=2)
    assert "| 0 | 0% | passed |" in run("sh", "instruction-gate", "HEAD~3", "HEAD~2", env=environment).stdout
    assert "| +1.00% | failed |" in run("sh", "instruction-gate", "HEAD~3", "HEAD~1", env=environment, status=1).stdout
    assert not Path(".cache").exists() and not Path("gate-tree").exists()
    assert "call" in tally("annotate", "change.tally", "--function", "bench_rounds", env={"TALLY_CACHE": "none"}).stdout


def test_the_documented_recipe_for_google_benchmark() -> None:
    recipe = re.search(r"```sh\n(tally record .*--benchmark_min_time.*)\n(.*)\n```", (ROOT / "docs/ci.md").read_text())
    assert recipe
    environment = {**os.environ, "PATH": f"{TALLY.parent}:{os.environ['PATH']}"}
    for small in (5000, 10000):
        run("g++", "-O1", f"-DSMALL={small}", PROGRAMS / "files/google_benchmark.cc", "-o", "bench", "-lbenchmark")
        run("sh", "-c", recipe[1], env=environment)
        if small == 5000:
            os.rename("new.tally", "old.tally")
            run("sh", "-c", f"{recipe[1]} && {recipe[2]}", env=environment)
    table = run("sh", "-c", recipe[2], env=environment, status=1).stdout
    assert re.findall(r"^\| `(BM_\w+).* \| (passed|failed) \|$", table, re.MULTILINE) == [
        ("BM_Small", "failed"),
        ("BM_Large", "passed"),
    ]
    tally("diff", "old.tally", "new.tally", "--focus", "BM_*", "--fail-above", 1)
