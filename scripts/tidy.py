"""Usage: scripts/tidy.py BUILD FILE...

Runs clang-tidy on C++ files, with the compile commands in BUILD. Headers are checked where they are included.

clang-tidy spends nearly all its time in the standard headers, again for each translation unit. So the files of a
folder that have the same flags are checked as one unit, as far as the names that they define do not collide.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

CONFIG = Path(__file__).resolve().parents[1] / ".clang-tidy"
# The formatter puts only what is at namespace scope in the first column.
DEFINITION = re.compile(r"^(?:struct|class|enum class|enum) (\w+)|^\w[^(={\n]*?[ *&](\w+)(?:\(|\[| =|\{|;)", re.M)


@dataclass
class Unit:
    flags: list[str]
    files: list[Path] = field(default_factory=list)
    names: set[str] = field(default_factory=set)


def flags_by_file(build: Path) -> dict[Path, list[str]]:
    flags = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags[Path(entry["file"]).resolve()] = words[1:words.index("-o")]
    return flags


def defined_names(file: Path) -> set[str]:
    return {type_name or other for type_name, other in DEFINITION.findall(file.read_text())}


def pack(files: list[Path], flags: dict[Path, list[str]]) -> list[Unit]:
    units: list[Unit] = []
    for file in files:
        # A file that a custom command compiles borrows the flags of a neighbour, and stays alone.
        if file not in flags:
            units.append(Unit(next(flags[f] for f in flags if f.parent == file.parent) + ["-fno-builtin"], [file]))
            continue
        names = defined_names(file)
        fitting = (u for u in units if u.files[0].parent == file.parent and u.flags == flags[file])
        unit = next((u for u in fitting if not u.names & names), None)
        if unit is None:
            units.append(unit := Unit(flags[file]))
        unit.files.append(file)
        unit.names |= names
    return units


def findings(build: Path, files: list[Path], flags: list[str]) -> str:
    source = build / "units" / f"{files[0].parent.name}-{files[0].name}"
    source.write_text("".join(f'#include "{file}"  // NOLINT(bugprone-suspicious-include)\n' for file in files))
    # Warnings are the build's business, and one file's names would seem to shadow another's.
    command = ["clang-tidy-19", "--quiet", f"--config-file={CONFIG}", str(source), "--", *flags, "-w"]
    result = subprocess.run(command, capture_output=True, text=True)
    if len(files) > 1 and "[clang-diagnostic-error]" in result.stdout:
        print(f"{source.name} does not compile as one unit; checking it in halves", flush=True)
        half = len(files) // 2
        return findings(build, files[:half], flags) + findings(build, files[half:], flags)
    return "" if result.returncode == 0 else result.stdout or result.stderr or f"clang-tidy failed on {source}\n"


def main() -> int:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    build = Path(sys.argv[1]).resolve()
    files = sorted(Path(name).resolve() for name in sys.argv[2:] if name.endswith(".cc"))
    units = sorted(pack(files, flags_by_file(build)), key=lambda unit: -len(unit.files))
    (build / "units").mkdir(exist_ok=True)
    print(f"{len(files)} files in {len(units)} units", flush=True)
    is_clean = True
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for text in pool.map(lambda unit: findings(build, unit.files, unit.flags), units):
            print(text, end="", flush=True)
            is_clean = is_clean and not text
    return 0 if is_clean else 1


if __name__ == "__main__":
    sys.exit(main())
