"""Parquet as DuckDB reads it, and the merge job on a real Dask scheduler with two workers."""

from __future__ import annotations

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Callable, Iterator

import pytest
from harness import ROOT, TALLY, failure, report, run, tally
from profiles import GOLDEN, GOLDEN_2, write_flat_profile

JOB = TALLY.with_name("tally-dask-merge")


@pytest.fixture
def duckdb(monkeypatch: pytest.MonkeyPatch) -> str:
    program = run(ROOT / "scripts/conda-env", "duckdb", "duckdb-cli=1.5").stdout.strip() + "/bin/duckdb"
    monkeypatch.setenv("TALLY_DUCKDB", program)
    return program


def query(duckdb: str, sql: str) -> list[list[str]]:
    return [[str(value) for value in row.values()] for row in json.loads(run(duckdb, "-json", "-c", sql).stdout)]


@pytest.mark.conda
def test_parquet_holds_the_counts_and_labels(duckdb: str) -> None:
    tally("export", "--format", "parquet", GOLDEN, "-o", "golden")
    assert query(
        duckdb, "SELECT sum(instructions), max(inclusive), any_value(labels['host']) FROM 'golden/functions.parquet'"
    ) == [["161", "155", "web-1,wéb 2"]]
    assert query(
        duckdb, "SELECT from_function, to_function, count FROM 'golden/branches.parquet' WHERE indirect ORDER BY 1"
    ) == [["exit", "None", "4"], ["main", "exit", "2"]]


@pytest.mark.conda
def test_parquet_keeps_odd_text_and_large_counts(duckdb: str) -> None:
    name = "'); DROP TABLE t; --\"\n"
    tally("export", "--format", "parquet", write_flat_profile("odd", {name: 2**64 - 2}), "-o", "it's")
    assert query(duckdb, "SELECT name, instructions, cardinality(labels) FROM 'it''s/functions.parquet'") == [
        [name, str(2**64 - 2), "0"]
    ]
    assert query(duckdb, "SELECT count(*) FROM 'it''s/branches.parquet'") == [["0"]]


@pytest.mark.conda
def test_parquet_holds_every_metric(duckdb: str) -> None:
    tally("export", "--format", "parquet", GOLDEN_2, "-o", "golden")
    fields = ["name", "instructions", "inclusive", "cpu_ns", "inclusive_cpu_ns", "syscalls", "inclusive_peak_bytes"]
    assert sorted(query(duckdb, f"SELECT {', '.join(fields)} FROM 'golden/functions.parquet'")) == sorted(
        [str(row[field]) for field in fields] for row in report("function", GOLDEN_2))


@pytest.mark.conda
def test_parquet_has_a_table_for_labels_that_are_too_many_to_repeat(duckdb: str) -> None:
    profile = write_flat_profile("sum", {"f": 1}, "label release 1.1", *(f"label host web-{i}" for i in range(2000)))
    assert "'host', are only in labels.parquet" in tally("export", "--format", "parquet", profile, "-o", "t").stderr
    assert query(duckdb, "SELECT labels['release'], cardinality(labels) FROM 't/functions.parquet'") == [["1.1", "1"]]
    assert query(duckdb, "SELECT count(*) FROM 't/labels.parquet' WHERE key = 'host'") == [["2000"]]


def test_parquet_without_duckdb() -> None:
    profile = write_flat_profile("flat", {"f": 1})
    assert "TALLY_DUCKDB" in failure("export", "--format", "parquet", profile, "-o", "out", env={"PATH": ""})


@pytest.mark.conda
def test_the_documented_queries(duckdb: str) -> None:
    for host, release, parse in (("a", "1.0", 100), ("b", "1.0", 300), ("c", "1.1", 500)):
        profile = write_flat_profile(
            host,
            {"main": 10, "parse": parse},
            f"call 0x10 0x20 {parse} indirect",
            f"label host {host}",
            f"label release {release}",
        )
        tally("export", "--format", "parquet", profile, "-o", f"tables/{host}")
    queries = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/fleet.md").read_text(), re.DOTALL)
    assert [query(duckdb, sql)[0] for sql in queries] == [
        ["parse", "900", "3"],
        ["parse", "200.0", "500.0", "300.0"],
        ["main", "0x10", "parse", "900", "100.0"],
    ]


def wait_until(condition: Callable[[], Any]) -> None:
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def start(monkeypatch: pytest.MonkeyPatch) -> Iterator[Callable[..., subprocess.Popen[bytes]]]:
    """Starts Python with these arguments, and kills it at the end of the test."""
    # The limit on connecting stays short: a worker may spend all of it on a peer that was killed.
    for limit in ("COMM__TIMEOUTS__TCP", "SCHEDULER__WORKER_TTL"):
        monkeypatch.setenv(f"DASK_DISTRIBUTED__{limit}", "600s")
    with ExitStack() as stack:

        def start_python(*argv: object) -> subprocess.Popen[bytes]:
            process = stack.enter_context(subprocess.Popen([sys.executable, *map(str, argv)]))
            stack.callback(process.kill)
            return process

        yield start_python


def test_dask_gives_the_bytes_of_a_local_merge(start: Callable[..., subprocess.Popen[bytes]]) -> None:
    start(
        "-m",
        "distributed.cli.dask_scheduler",
        "--host",
        "127.0.0.1",
        "--port",
        0,
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        "scheduler.json",
    )
    for i in range(40):
        text = write_flat_profile("text", {"f": i, "g": i % 3}, f"label run {i}", build_id=f"0{i % 2}")
        os.makedirs("runs", exist_ok=True)
        tally("merge", text, *([GOLDEN] if i == 7 else []), "-o", f"runs/{i}.tally")
    tally("merge", "runs", "-o", "local")
    wait_until(lambda: Path("scheduler.json").exists() and Path("scheduler.json").read_text().endswith("}"))
    address = json.loads(Path("scheduler.json").read_text())["address"]
    workers = [
        start(
            "-m",
            "distributed.cli.dask_worker",
            address,
            "--host",
            "127.0.0.1",
            "--nthreads",
            1,
            "--no-nanny",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
            "--local-directory",
            Path.cwd(),
        )
        for _ in range(2)
    ]

    # Each worker waits in its third merge, so that the one to be killed has results to lose and work in hand.
    Path("paused-tally").write_text(
        f"""#!/bin/sh
        cd '{Path.cwd()}' && printf . >>calls.$PPID
        while [ "$(cat calls.$PPID)" = ... ] && [ ! -e go ]; do sleep 0.05; done
        exec '{TALLY}' "$@"
    """
    )
    Path("paused-tally").chmod(0o755)
    job = start(
        JOB, "runs", "-o", "survived", "--scheduler", address, "--fan-in", 2, "--tally", Path("paused-tally").absolute()
    )
    calls = [Path(f"calls.{worker.pid}") for worker in workers]
    try:
        wait_until(lambda: any(file.exists() and file.read_text() == "..." for file in calls))
        next(worker for worker, file in zip(workers, calls) if file.exists() and file.read_text() == "...").kill()
    finally:
        Path("go").touch()
    assert job.wait(600) == 0
    assert Path("survived").read_bytes() == Path("local").read_bytes()
    assert sum(len(file.read_text()) for file in calls) > 20 + 10 + 5 + 3 + 2 + 1

    for name in "xyz":
        Path(f"runs/{name}.tally").write_text("damaged")
    options = ["--scheduler", address, "--tally", TALLY, "--fan-in", 2, "--send", "--weighted", "3,runs", "-o", "sent"]
    assert re.search(r"runs/[xyz].tally is not", run(sys.executable, JOB, *options, status=2).stderr)
    assert run(sys.executable, JOB, *options, "--skip-bad", "--sum-threads").stderr.count("skipped") == 3
    tally("merge", "--weighted", "3,runs", "--skip-bad", "--sum-threads", "-o", "local")
    assert Path("sent").read_bytes() == Path("local").read_bytes()


def test_the_documented_cluster_uses_tls(start: Callable[..., subprocess.Popen[bytes]]) -> None:
    [recipe] = re.findall(r"```sh\n(# Once.*?)```", (ROOT / "docs/fleet.md").read_text(), re.DOTALL)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    recipe = re.sub(r"\bhead\b", "127.0.0.1", recipe).replace("8786", str(port)).replace("/shared/runs", "runs")
    keys, variable, *commands = [line for line in recipe.splitlines() if not line.startswith("#")]
    run("sh", "-c", keys)
    scheduler, worker, job = [line.replace("$tls", variable.split('"')[1]).split() for line in commands]
    start("-m", "distributed.cli.dask_scheduler", *scheduler[2:])
    start("-m", "distributed.cli.dask_worker", *worker[2:], "--host", "127.0.0.1", "--no-nanny",
          "--local-directory", ".")

    for i, name in enumerate(["plain", 'odd "name\\ caf\udce9']):
        write_flat_profile(f"runs/{name}.tally", {"f": i + 1})
    run(sys.executable, JOB, *job[1:], "--tally", TALLY)
    tally("merge", "runs", "--sum-threads", "-o", "local")
    assert Path("all.tally").read_bytes() == Path("local").read_bytes()
    run(sys.executable, JOB, "all.tally", *job[1:], "--tally", TALLY)  # a running total
    assert report("function", "all.tally")[0]["instructions"] == 6

    # A client that trusts the cluster, but whose own certificate the cluster does not know, is turned away.
    run("sh", "-c", keys.replace("dask.", "stranger."))
    stranger = ["--tally", TALLY, "--tls-cert", "stranger.pem", "--tls-key", "stranger.key", "-o", "refused"]
    run(sys.executable, JOB, *job[1:], *stranger, status=2,
        env={**os.environ, "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s"})
    assert not Path("refused").exists()
