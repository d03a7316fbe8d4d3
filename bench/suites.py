#!/usr/bin/env python3
"""Runs real test suites from Debian's packages, plain and recorded, and compares their outcomes.

    bench/suites.py [--stacks] [--jobs N] [SUITE[:GLOB]...]

A suite is a list of commands. The outcome of one is its exit status and the names of its failed tests. Where the two
differ, both are run again, and only a difference that stays counts against tally. A profile that reports a fault of
tally's own counts too. All of it runs in a network namespace that has nothing but loopback.
"""

from __future__ import annotations

import argparse
import fnmatch
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

TALLY = Path(os.environ.get("TALLY", Path(__file__).resolve().parents[1] / "build/tally"))
PYTHON = "/usr/bin/python3"
SECONDS = 900
ROUNDS = 3


@dataclass(frozen=True)
class Command:
    name: str
    words: list[str]
    failure: str  # a pattern whose group is the name of a failed test
    folder: Path | None = None  # by default an empty one


def output_of(*words: object) -> str:
    return subprocess.check_output([str(word) for word in words], text=True)


def go(scratch: Path) -> Iterator[Command]:
    source = Path(output_of("go", "env", "GOROOT").strip(), "src")
    for package in ("runtime", "os/exec", "os/signal"):
        program = scratch / (package.replace("/", "_") + ".test")
        output_of("go", "test", "-c", "-o", program, package)
        yield Command(package, [str(program), "-test.short"], r"^ *--- FAIL: (\S+)", source / package)


def cpython(scratch: Path) -> Iterator[Command]:
    for name in output_of(PYTHON, "-m", "test", "--list-tests").split():
        # A network namespace does not confine VSOCK, whose test hangs in many virtual machines.
        yield Command(name, [PYTHON, "-m", "test", "-v", "--ignore", "*VSOCK*", name], r"^(?:FAIL|ERROR): (\S+ \S+)")


def glib(scratch: Path) -> Iterator[Command]:
    for test in sorted(Path("/usr/share/installed-tests/glib").glob("*.test")):
        match = re.search(r"^Exec=(.*)", test.read_text(), re.MULTILINE)
        # GIO's tests want a desktop's services.
        if match and not re.search(r"dbus|portal|gapplication|gsettings|appinfo|network|resolver", test.stem):
            yield Command(test.stem, match[1].split(), r"^not ok \d* ?(\S+)")


def greenlet(scratch: Path) -> Iterator[Command]:
    for test in sorted(Path("/usr/lib/python3/dist-packages/greenlet/tests").glob("test_*.py")):
        yield Command(test.stem, [PYTHON, "-m", "unittest", f"greenlet.tests.{test.stem}"], r"^(?:FAIL|ERROR): (\S+)")


SUITES: dict[str, Callable[[Path], Iterator[Command]]] = {
    "go": go, "cpython": cpython, "glib": glib, "greenlet": greenlet}


def outcome(command: Command, record_flags: list[str] | None) -> frozenset[str]:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+", errors="replace") as log:
        profile = Path(folder, ".tally")
        prefix = [] if record_flags is None else [str(TALLY), "record", "-o", str(profile), *record_flags, "--"]
        status = subprocess.run(["timeout", "-k", "10", str(SECONDS), *prefix, *command.words], stdout=log, stderr=log,
                                stdin=subprocess.DEVNULL, cwd=command.folder or folder).returncode
        log.seek(0)
        facts = {f"exit {status}", *re.findall(command.failure, log.read(), re.MULTILINE)}
        if prefix:
            notes = subprocess.run([TALLY, "report", "--top", "1", profile], capture_output=True, text=True)
            facts.update(re.findall(r".*(?:contradict|fault in tally|tally: cannot).*", notes.stdout + notes.stderr))
        return frozenset(facts)


def compare(command: Command, flags: list[str]) -> str:
    plain: list[frozenset[str]] = []
    recorded: list[frozenset[str]] = []
    for _ in range(ROUNDS):
        plain.append(outcome(command, None))
        recorded.append(outcome(command, flags))
        lasting = frozenset.intersection(*recorded) - frozenset.union(*plain)
        if not lasting:
            return "the same" if plain[0] == recorded[0] else "the same when run again"
    print(f"{command.name} differs when it is recorded: {'; '.join(sorted(lasting))}", flush=True)
    return "DIFFERENT"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suites", nargs="*", default=list(SUITES))
    parser.add_argument("--stacks", action="store_true")
    parser.add_argument("--jobs", type=int, default=2 * (os.cpu_count() or 1))
    options = parser.parse_args()
    if "SUITES_ARE_ISOLATED" not in os.environ:
        os.execvpe("unshare", ["unshare", "--net", *(["--map-root-user"] if os.geteuid() != 0 else []), "sh", "-c",
                               'ip link set lo up && exec "$@"', "sh", sys.executable, *sys.argv],
                   {**os.environ, "SUITES_ARE_ISOLATED": "1"})
    flags = ["--stacks"] if options.stacks else []
    has_difference = False
    for choice in options.suites:
        suite, _, pattern = choice.partition(":")
        with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
            commands = [one for one in SUITES[suite](Path(scratch)) if fnmatch.fnmatch(one.name, pattern or "*")]
            if not commands:
                sys.exit(f"{choice} has no commands; packages/bench.txt lists the packages that hold the suites")
            verdicts = Counter(pool.map(lambda command: compare(command, flags), commands))
        print(f"{choice}: " + ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()), flush=True)
        has_difference |= "DIFFERENT" in verdicts
    return int(has_difference)


if __name__ == "__main__":
    sys.exit(main())
