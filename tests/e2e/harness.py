"""Running tally and other programs from tests."""

from __future__ import annotations

import json
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
TALLY = Path(os.environ.get("TALLY", ROOT / "build/tally"))
PROGRAMS = ROOT / "tests/programs"

Completed = subprocess.CompletedProcess[str]


def run(*argv: object, status: int | None = 0, timeout: float = 600, **options: Any) -> Completed:
    """Run a program, by default in the test's own folder, and check its exit status unless `status` is None."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    result = subprocess.run(
        [str(word) for word in argv], capture_output=True, text=True, errors="replace", timeout=timeout, **options
    )
    assert status in (None, result.returncode), f"{argv}: exit {result.returncode}\n{result.stderr[-4000:]}"
    return result


def tally(*argv: object, **options: Any) -> Completed:
    return run(TALLY, *argv, **options)


def report(view: str, *argv: object) -> list[dict[str, Any]]:
    return list(json.loads(tally("report", *argv, "--by", view, "--format", "json").stdout))


def eventually(holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def failure(*argv: object, status: int = 2, **options: Any) -> str:
    """The one line with which tally fails."""
    lines = tally(*argv, status=status, **options).stderr.splitlines()
    assert len(lines) == 1 and lines[0].startswith("tally: "), lines
    return lines[0]
