#!/usr/bin/env python3
"""Profile files beside their peers: merging against merge-fdata, size against callgrind, report against
callgrind_annotate. Needs packages/bench.txt.

    bench/files.py [merge] [size] [report]
"""

from __future__ import annotations

import argparse
import os
import random
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

TALLY = Path(os.environ.get("TALLY", Path(__file__).resolve().parents[1] / "build/tally")).resolve()
MERGE_FDATA = "/usr/lib/llvm-22/bin/merge-fdata"

SQL_RUNNER = """
#include <sqlite3.h>
#include <stdio.h>
int main(void) {
  sqlite3* db;
  sqlite3_open(":memory:", &db);
  for (char line[4096]; fgets(line, sizeof line, stdin);)
    if (sqlite3_exec(db, line, 0, 0, 0) != SQLITE_OK) return fprintf(stderr, "%s\\n", sqlite3_errmsg(db)), 1;
  return sqlite3_close(db);
}
"""

SQL_STATEMENTS = [
    "CREATE INDEX IF NOT EXISTS by_b ON t(b);",
    "CREATE INDEX IF NOT EXISTS by_c ON t(c, b);",
    "SELECT sum(b), avg(d) FROM t WHERE a % {k} = 0;",
    "SELECT c, count(*) FROM t GROUP BY c HAVING count(*) > {k} ORDER BY 2 DESC;",
    "SELECT * FROM t WHERE c LIKE '%{k}%' ORDER BY d LIMIT {n};",
    "SELECT count(*) FROM t x JOIN t y ON x.a = y.b WHERE x.d < {n};",
    "SELECT DISTINCT substr(c, 1, {k}), upper(c) FROM t WHERE b BETWEEN {k} AND {n};",
    "SELECT a, sum(b) OVER (ORDER BY a ROWS {k} PRECEDING) FROM t;",
    "SELECT json_group_array(c) FROM t WHERE b IN (SELECT a FROM t WHERE d > {n});",
    "SELECT b FROM t WHERE a < {n} UNION SELECT a FROM t WHERE b < {n};",
    "SELECT date(b * 86400, 'unixepoch'), printf('%.2f', d) FROM t LIMIT {n};",
    "UPDATE t SET d = d * 1.5, c = c || '{n}' WHERE b % {k} = 1;",
    "DELETE FROM t WHERE b > {n} AND a % {k} = 0;",
    "INSERT OR REPLACE INTO t SELECT a * {k}, b, c, d FROM t LIMIT {n};",
]

CXX_SOURCE = """
#include <vector>
std::vector<int> primes(int limit) {
  std::vector<int> found;
  for (int n = 2; n < limit; n++) {
    bool is_prime = true;
    for (int p : found) is_prime &= n % p != 0;
    if (is_prime) found.push_back(n);
  }
  return found;
}
"""


@dataclass(frozen=True, order=True)
class Cost:
    wall: float
    cpu: float
    peak_mib: float

    def __str__(self) -> str:
        return f"{self.wall:7.3f} s, {self.cpu:7.3f} s CPU, {self.peak_mib:6.1f} MiB"


def run(*argv: object, stdin: str = "") -> str:
    result = subprocess.run([str(word) for word in argv], input=stdin, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        raise SystemExit(f"{argv[:3]}: exit {result.returncode}\n{result.stderr[-2000:]}")
    return result.stdout


def measure(*argv: object, repeats: int = 5) -> Cost:
    """The fastest run. GNU time gives the memory, since a child of this process would count Python's as well."""

    def once() -> Cost:
        start = time.perf_counter()
        child = subprocess.Popen(
            ["/usr/bin/time", "-f", "%M", "-o", "peak", *map(str, argv)],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = status
        if status != 0:
            raise SystemExit(f"{argv[:3]} failed")
        return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, int(Path("peak").read_text()) / 1024)

    return min(once() for _ in range(repeats))


def compare(name: str, ours: Cost, peer_name: str, peer: Cost) -> None:
    print(f"  {name:20}{ours}\n  {peer_name:20}{peer}")
    print(f"  {peer.wall / ours.wall:.1f} times faster; {peer.cpu / ours.cpu:.1f} times less CPU time", flush=True)


def sql_script(seed: int) -> str:
    """Each run has its own data and its own mix of statements, so runs differ in which code they reach."""
    dice = random.Random(seed)
    statements = dice.choices(SQL_STATEMENTS, k=dice.randint(4, 24))
    return "\n".join(
        [
            "CREATE TABLE t(a INTEGER PRIMARY KEY, b, c TEXT, d REAL);",
            f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {dice.randint(50, 2000)}) "
            f"INSERT INTO t SELECT i, i * {dice.randint(3, 9999)} % 1009, hex(i * i % 331), i / 7.0 FROM n;",
            *(statement.format(k=dice.randint(2, 9), n=dice.randint(10, 900)) for statement in statements),
            "",
        ]
    )


def bench_merge(count: int, exported: int) -> None:
    # One static program, so that the profiles and BOLT's files cover the same code.
    run("gcc", "-O2", "-static", "-Wl,--emit-relocs", "-o", "sql", "-x", "c", "-", "-lsqlite3", "-lm", stdin=SQL_RUNNER)
    Path("runs").mkdir()

    def record(seed: int) -> None:
        run(TALLY, "record", "-o", f"runs/{seed}.tally", "--", "./sql", stdin=sql_script(seed))
        if seed < exported:
            run(TALLY, "export", "--format", "bolt", f"runs/{seed}.tally", "-o", f"{seed}.fdata")

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(record, range(count)))
    # An export takes ten times as long as a run. merge-fdata does the same work for a file that it has seen before.
    seeds = [i % exported for i in range(count)]
    print(f"Merging {count:,} profiles of SQLite, each of a different script; merge-fdata repeats {exported:,} of them")
    commands = [
        [str(TALLY), "merge", "runs", "-o", "sum.tally"],
        [MERGE_FDATA, *(f"{seed}.fdata" for seed in seeds), "-o", "sum.fdata"],
    ]
    # They take turns, so that a machine whose speed drifts slows both.
    turns = [[measure(*command, repeats=1) for command in commands] for _ in range(7)]
    ours, theirs = min(turn[0] for turn in turns), min(turn[1] for turn in turns)
    compare("tally merge", ours, "merge-fdata", theirs)
    run(TALLY, "merge", *(f"runs/{seed}.tally" for seed in seeds), "-o", "sum.tally")
    run(TALLY, "export", "--format", "bolt", "sum.tally", "-o", "ours.fdata")
    if sorted(Path("ours.fdata").read_text().splitlines()) != sorted(Path("sum.fdata").read_text().splitlines()):
        raise SystemExit("the two sums differ")
    print("  Their sums of the same runs are equal.\nThe same files, each named several times")
    for times in (1, 2, 5, 10):
        cost = measure(TALLY, "merge", *["runs"] * times, "-o", "sum.tally", repeats=3)
        print(f"  {times * count:6,} inputs       {cost}", flush=True)


@cache
def profile_with_both(name: str) -> tuple[Path, Path]:
    Path("unit.cc").write_text(CXX_SOURCE)
    run("g++", "-E", "unit.cc", "-o", "unit.ii")
    command = {
        "sqlite3": ["sqlite3", ":memory:", *sql_script(1).splitlines()],
        "python3": [
            "/usr/bin/python3",
            "-c",
            "import json, re; json.dumps([re.split(r'\\d', str(i)) for i in range(9999)])",
        ],
        "cc1plus": [
            run("g++", "-print-prog-name=cc1plus").strip(),
            "-quiet",
            "-fpreprocessed",
            "-O2",
            "unit.ii",
            "-o",
            "unit.s",
        ],
    }[name]
    ours, theirs = Path(f"{name}.tally"), Path(f"{name}.callgrind")
    run(TALLY, "record", "-o", ours, "--", *command)
    run(
        "valgrind",
        "--tool=callgrind",
        "--dump-instr=yes",
        "--collect-jumps=yes",
        f"--callgrind-out-file={theirs}",
        *command,
    )
    return ours, theirs


def bench_size() -> None:
    print("Size, beside callgrind --dump-instr=yes --collect-jumps=yes")
    for name in ("sqlite3", "python3", "cc1plus"):
        ours, theirs = (file.stat().st_size for file in profile_with_both(name))
        print(f"  {name:10}{ours:12,} B{theirs:14,} B   1/{theirs / ours:.1f}", flush=True)


def bench_report() -> None:
    ours, theirs = profile_with_both("cc1plus")
    print("The hottest functions of cc1plus")
    compare(
        "tally report",
        measure(TALLY, "report", ours),
        "callgrind_annotate",
        measure("callgrind_annotate", "--auto=no", theirs, repeats=1),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help="merge, size or report (default: all)")
    parser.add_argument("--profiles", type=int, default=1000, help="how many to merge")
    parser.add_argument("--exported", type=int, default=50, help="how many of them to export for merge-fdata")
    args = parser.parse_args()
    exported = min(args.exported, args.profiles)
    parts = {"merge": lambda: bench_merge(args.profiles, exported), "size": bench_size, "report": bench_report}
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for part in args.parts or parts:
            parts[part]()


if __name__ == "__main__":
    main()
