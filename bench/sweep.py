#!/usr/bin/env python3
"""Rewrites every x86-64 program and library that Debian's packages installed, and counts the refusals by cause.

    bench/sweep.py [PACKAGE...]

It runs none of them, and exits 1 if tally crashed or hung on any.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TALLY = Path(os.environ.get("TALLY", Path(__file__).resolve().parents[1] / "build/tally"))


def is_linked_code(path: Path) -> bool:
    if path.is_symlink() or not path.is_file() or not os.access(path, os.R_OK) or "/lib/debug/" in str(path):
        return False
    with path.open("rb") as file:
        head = file.read(20)
    return head[:5] == b"\x7fELF\x02" and head[16:20] in (b"\x02\0\x3e\0", b"\x03\0\x3e\0")


def outcome(path: Path) -> str:
    command = [str(TALLY), "instrument", str(path), "-o", "/dev/null"]
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=900)
    except subprocess.TimeoutExpired:
        return f"FAILED: {path} hung"
    if result.returncode == 2:
        return "refused: " + re.sub(r"[\d.]+ [KMG]iB", "N", result.stderr.partition(f"{path}: ")[2].strip())
    return "rewritten" if result.returncode == 0 else f"FAILED: {path} ended with {result.returncode}"


def main() -> int:
    installed = subprocess.check_output(["dpkg-query", "-W", "-f", "${binary:Package}\n"], text=True).split()
    packages = sys.argv[1:] or installed
    listed = subprocess.check_output(["dpkg-query", "-L", *packages], text=True, errors="replace").splitlines()
    files = sorted({path.resolve() for path in map(Path, listed) if is_linked_code(path)})
    print(f"{len(files)} files, {sum(file.stat().st_size for file in files) >> 20} MiB", flush=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        outcomes = Counter(pool.map(outcome, files))
    for text, count in outcomes.most_common():
        print(f"{count:6}  {text}")
    return int(any(text.startswith("FAILED") for text in outcomes))


if __name__ == "__main__":
    sys.exit(main())
