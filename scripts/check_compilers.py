"""Usage: scripts/check_compilers.py BUILD [FILE...]

Checks that the sources (by default all) compile with the current GCC and clang of conda-forge, and with their newer C
and C++ libraries. It takes the compile commands from BUILD, and generates no code, which saves most of the time.
"""

from __future__ import annotations

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tidy import flags_by_file

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ["gxx=16", "clangxx=23", "sysroot_linux-64=2.39"]
COMPILERS = ["x86_64-conda-linux-gnu-g++", "x86_64-conda-linux-gnu-clang++"]
# The libraries that tally uses are still the system's.
SYSTEM_HEADERS = ["-idirafter", "/usr/include", "-idirafter", "/usr/include/x86_64-linux-gnu"]


def findings(compiler: Path, file: Path, flags: list[str]) -> str:
    command = [str(compiler), *flags, *SYSTEM_HEADERS, "-w", "-fsyntax-only", str(file)]
    result = subprocess.run(command, capture_output=True, text=True)
    return "" if result.returncode == 0 else f"== {compiler.name} {file}\n{result.stderr}"


def main() -> int:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    flags = flags_by_file(Path(sys.argv[1]))
    files = [Path(name).resolve() for name in sys.argv[2:]] or [file for file in flags if file.suffix == ".cc"]
    prefix = subprocess.check_output([ROOT / "scripts/conda-env", "compilers", *PACKAGES], text=True).strip()
    jobs = [(Path(prefix, "bin", name), file, flags[file]) for file in files for name in COMPILERS]
    failures = 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for text in pool.map(lambda job: findings(*job), jobs):
            print(text, end="", flush=True)
            failures += bool(text)
    print(f"{failures} of {len(jobs)} compilations failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
