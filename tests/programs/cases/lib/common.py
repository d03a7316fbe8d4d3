"""What the script cases share: running programs, and reading tally's reports."""
from __future__ import annotations

import json
import os
import signal
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Sequence

TALLY = Path(os.environ["TALLY"])


class Failure(Exception):
    """A check does not hold; the message says how."""

    def __init__(self, message: str, result: Result | None = None) -> None:
        super().__init__(message)
        self.result = result


@dataclass(frozen=True)
class Result:
    status: int  # negative for a signal
    stdout: bytes
    stderr: str
    wall: float
    cpu: float
    peak_mib: float

    def last_words(self) -> str:
        return f"exit {self.status}: {(self.stderr.strip().splitlines() or [''])[-1][:160]}"


def execute(argv: Sequence[object], cwd: Path, env: dict[str, str] | None = None, limit: float = 300) -> Result:
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        start = time.perf_counter()
        child = subprocess.Popen([str(a) for a in argv], cwd=cwd, env=env, stdin=subprocess.DEVNULL,
                                 stdout=out, stderr=err, start_new_session=True)
        timer = threading.Timer(limit, os.killpg, (child.pid, signal.SIGKILL))
        timer.start()
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - start
        timer.cancel()
        child.returncode = os.waitstatus_to_exitcode(status)
        if wall >= limit:
            raise Failure(f"no end after {limit:.0f} s")
        out.seek(0)
        err.seek(0)
        return Result(child.returncode, out.read(), err.read().decode(errors="replace"), wall,
                      usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def succeed(argv: Sequence[object], cwd: Path, env: dict[str, str] | None = None) -> bytes:
    result = execute(argv, cwd, env)
    if result.status:
        raise Failure(f"{Path(str(argv[0])).name} {argv[1]}: {result.last_words()}", result)
    return result.stdout


def report(view: str, *profiles: Path) -> list[dict[str, Any]]:
    text = succeed([TALLY, "report", *profiles, "--by", view, "--format", "json"], profiles[0].parent)
    try:
        return list(json.loads(text))
    except ValueError as error:
        raise Failure(f"report --by {view} is not JSON: {error}") from error
