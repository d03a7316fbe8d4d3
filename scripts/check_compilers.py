"""Usage: scripts/check_compilers.py BUILD [FILE...]

Checks that the sources (by default all) compile with the current GCC and clang of conda-forge, and with their newer C
and C++ libraries. It takes the compile commands from BUILD, and generates no code, which saves most of the time.

GCC sees each file alone, which shows missing includes. clang has the same libraries, so it can take files in groups.
"""

from __future__ import annotations

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tidy import flags_by_file, pack

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ["gxx=16", "clangxx=23", "sysroot_linux-64=2.39"]
# The libraries that tally uses are still the system's.
SYSTEM_HEADERS = ["-idirafter", "/usr/include", "-idirafter", "/usr/include/x86_64-linux-gnu"]


def findings(compiler: Path, files: list[Path], flags: list[str]) -> str:
    command = [str(compiler), *flags, *SYSTEM_HEADERS, "-w", "-fsyntax-only", "-x", "c++", "-"]
    source = "".join(f'#include "{file}"\n' for file in files)
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    if result.returncode == 0:
        return ""
    if len(files) > 1:
        # The cause may be only that two files define the same name.
        return "".join(findings(compiler, [file], flags) for file in files)
    return f"== {compiler.name} {files[0]}\n{result.stderr}"


def main() -> int:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    flags = flags_by_file(Path(sys.argv[1]))
    files = sorted([Path(name).resolve() for name in sys.argv[2:]] or (file for file in flags if file.suffix == ".cc"))
    prefix = subprocess.check_output([ROOT / "scripts/conda-env", "compilers", *PACKAGES], text=True).strip()
    gcc, clang = (Path(prefix, "bin", f"x86_64-conda-linux-gnu-{name}") for name in ("g++", "clang++"))
    jobs = [(clang, unit.files, unit.flags) for unit in pack(files, flags)]
    jobs += [(gcc, [file], flags[file]) for file in files]
    is_clean = True
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for text in pool.map(lambda job: findings(*job), jobs):
            print(text, end="", flush=True)
            is_clean = is_clean and not text
    print(f"Checked {len(files)} files")
    return 0 if is_clean else 1


if __name__ == "__main__":
    sys.exit(main())
