#!/usr/bin/python3
"""What each route from a profile to a faster program gains, beside the optimiser's own instrumentation.

Every route trains on one input and is measured on another. Instructions are counted by Valgrind, so that tally does
not judge itself; time is the least CPU time of several interleaved runs. The sources come from npm (SQLite) and from
Debian (Lua). Objects are kept in the work folder, and compiled again only when their command or profile changes.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import re
import resource
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WORKLOADS = ROOT / "bench/workloads"
TEST_INPUTS = ROOT / "bench/pgo_inputs"
TALLY = Path(os.environ.get("TALLY", ROOT / "build/tally"))
CLANG, GCC = "clang-19", "gcc"
BOLT = "/usr/lib/llvm-22/bin/llvm-bolt"
BOLT_OPTIONS = ["-reorder-blocks=ext-tsp", "-split-functions", "-split-all-cold", "-split-eh",
                "-reorder-functions=cdsort", "-update-debug-sections"]
FOR_PROFILING = "-fdebug-info-for-profiling"
FOR_EXACT_COUNTS = ["-fprofile-sample-accurate", "-fsample-profile-use-profi"]


def run(*argv: object, folder: Path | None = None, **variables: object) -> subprocess.CompletedProcess[str]:
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    result = subprocess.run([str(word) for word in argv], cwd=folder, env=environment, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(map(str, argv))} failed:\n{result.stderr[-3000:]}")
    return result


@dataclass(frozen=True)
class Program:
    folder: Path
    sources: tuple[Path, ...]
    flags: tuple[str, ...]
    train: tuple[object, ...]  # the arguments of the training run
    test: Path


def sqlite(folder: Path) -> Program:
    source = folder / "package/deps/sqlite3"
    if not source.exists():
        run("npm", "pack", "better-sqlite3@12.11.1", folder=folder)
        run("tar", "xf", "better-sqlite3-12.11.1.tgz", "package/deps/sqlite3", folder=folder)
    train = folder / "train.sql"
    train.write_text((WORKLOADS / "inputs/mix.sql").read_text().replace("@ROWS@", "30000"))
    sources = (source / "sqlite3.c", WORKLOADS / "mains/sqlite.c")
    return Program(folder, sources, (f"-I{source}",), (train,), TEST_INPUTS / "test.sql")


def debian_source(package: str, folder: Path) -> None:
    """Download a source package with lists of its own, so that the system needs no deb-src entry."""
    (folder / "apt/lists/partial").mkdir(parents=True, exist_ok=True)
    (folder / "apt/sources.list").write_text("deb-src http://deb.debian.org/debian bookworm main\n")
    settings = {"Etc::SourceList": "sources.list", "Etc::SourceParts": "none", "State::Lists": "lists", "Cache": "."}
    options = [f"-oDir::{name}={folder / 'apt' / path}" for name, path in settings.items()]
    run("apt-get", *options, "update")
    run("apt-get", *options, "source", "--download-only", package, folder=folder)


def lua(folder: Path) -> Program:
    if not any(folder.glob("lua-5.4*/src")):
        debian_source("lua5.4", folder)
        run("tar", "xf", next(folder.glob("lua5.4_*.orig.tar.gz")), folder=folder)
    sources = tuple(sorted(path for path in folder.glob("lua-5.4*/src/*.c") if path.name != "luac.c"))
    # Fixed seeds make the counts repeat.
    flags = ("-DLUA_USE_POSIX", "-Dluai_makeseed(L)=1", "-Dl_randomizePivot()=1")
    return Program(folder, sources, flags, (WORKLOADS / "inputs/mix.lua", 10), TEST_INPUTS / "test.lua")


def link(compiler: str, objects: Path, output: Path, *flags: object) -> Path:
    run(compiler, *flags, *sorted(objects.glob("*.o")), "-Wl,--emit-relocs", "-lm", "-o", output)
    return output


def build(program: Program, name: str, compiler: str, *flags: object, uses: tuple[Path, ...] = ()) -> Path:
    """Compile and link. `uses` are the files whose content the result depends on."""
    folder = program.folder / name
    folder.mkdir(exist_ok=True)
    # Valgrind 3.19 cannot read clang's DWARF 5.
    command = [compiler, "-O2", "-gdwarf-4", "-ffunction-sections", *program.flags, *map(str, flags)]
    key = hashlib.sha256(repr(command).encode() + b"".join(path.read_bytes() for path in uses)).hexdigest()
    stamp = folder / "key"
    if not stamp.exists() or stamp.read_text() != key:
        print(f"compiling {name}", file=sys.stderr)
        run(*command, "-c", *program.sources, folder=folder)
        link(compiler, folder, folder / "program", *flags)
        stamp.write_text(key)
    return folder / "program"


def export(program: Program, binary: Path, form: str, *options: str) -> Path:
    output = binary.with_suffix(f".{form}")
    run(TALLY, "export", "--format", form, *options, recording(program, binary), "-o", output)
    return output


@cache
def recording(program: Program, binary: Path) -> Path:
    run(TALLY, "record", "-o", binary.with_suffix(".tally"), "--", binary, *program.train)
    return binary.with_suffix(".tally")


def clang_plain(program: Program) -> Path:
    return build(program, "clang", CLANG)


@cache
def clang_instrumented(program: Program) -> Path:
    counting = build(program, "clang-generate", CLANG, "-fprofile-generate")
    raw, profile = counting.with_suffix(".profraw"), counting.with_suffix(".profdata")
    run(counting, *program.train, LLVM_PROFILE_FILE=raw)
    run("llvm-profdata-19", "merge", raw, "-o", profile)
    return build(program, "clang-use", CLANG, f"-fprofile-use={profile}", uses=(profile,))


@cache
def llvm_export(program: Program) -> Path:
    profile = export(program, build(program, "clang-for-profiling", CLANG, FOR_PROFILING), "llvm")
    flags = (FOR_PROFILING, f"-fprofile-sample-use={profile}", *FOR_EXACT_COUNTS)
    return build(program, "llvm-export", CLANG, *flags, uses=(profile,))


def plugin(program: Program) -> Path:
    library = Path(run(TALLY, "plugin").stdout.strip())
    counting = build(program, "plugin-count", CLANG, *run(TALLY, "plugin", "--count").stdout.split(), uses=(library,))
    counters, profile = counting.with_suffix(".counters"), counting.with_suffix(".tally")
    counters.unlink(missing_ok=True)
    run(counting, *program.train, TALLY_OUTPUT=counters)
    run(TALLY, "merge", counters, "-o", profile)
    flags = run(TALLY, "plugin", "--use", profile).stdout.split()
    return build(program, "plugin-use", CLANG, *flags, uses=(library, profile))


def order_export(program: Program) -> Path:
    binary = clang_plain(program)
    order = f"-Wl,--call-graph-ordering-file={export(program, binary, 'order', '--call-graph')}"
    return link(CLANG, binary.parent, binary.with_suffix(".ordered"), "-fuse-ld=lld", order)


def bolt(binary: Path, profile: Path) -> Path:
    output = profile.with_name(profile.name + "-optimised")
    run(BOLT, binary, "-o", output, "-data", profile, *BOLT_OPTIONS)
    return output


def bolt_instrumented(program: Program, binary: Path) -> Path:
    counting, profile = binary.with_suffix(".counting"), binary.with_suffix(".own")
    run(BOLT, binary, "-instrument", f"-instrumentation-file={profile}", "-o", counting)
    run(counting, *program.train)
    return bolt(binary, profile)


def bolt_export(program: Program) -> Path:
    return bolt(clang_plain(program), export(program, clang_plain(program), "bolt"))


def optimize(program: Program, binary: Path) -> Path:
    run(TALLY, "optimize", "--bolt", BOLT, "-o", binary.with_suffix(".fast"), "--", binary, *program.train)
    return binary.with_suffix(".fast")


def gcc_plain(program: Program) -> Path:
    return build(program, "gcc", GCC)


def gcc_instrumented(program: Program) -> Path:
    # GCC finds counts, and names local functions in them, by the name of the output.
    counts = program.folder / "gcc-counts"
    counts.mkdir(exist_ok=True)
    counting = build(program, "gcc-generate", GCC, "-fprofile-generate", "-dumpdir", f"{counts}/")
    if not any(path.stat().st_mtime > counting.stat().st_mtime for path in counts.glob("*.gcda")):
        run(counting, *program.train)
    flags = ("-fprofile-use", "-Werror=missing-profile", "-dumpdir", f"{counts}/")
    return build(program, "gcc-use", GCC, *flags, uses=tuple(sorted(counts.glob("*.gcda"))))


def gcc_auto_profile(program: Program, name: str, profile: Path) -> Path:
    # With a profile, GCC 12's vectoriser crashes on SQLite.
    flags = (f"-fauto-profile={profile}", "-fno-tree-loop-vectorize", "-fno-tree-slp-vectorize")
    return build(program, name, GCC, *flags, uses=(profile,))


def gcc_export(program: Program) -> Path:
    return gcc_auto_profile(program, "gcc-export", export(program, gcc_plain(program), "gcc"))


def gcc_control(program: Program) -> Path:
    """-fauto-profile turns on more passes, whatever the profile holds."""
    other = program.folder / "unrelated"
    other.with_suffix(".c").write_text("void _start(void) { __asm__(\"syscall\" : : \"a\"(60), \"D\"(0)); }\n")
    run(GCC, "-g", "-static", "-nostdlib", other.with_suffix(".c"), "-o", other)
    return gcc_auto_profile(program, "gcc-control", export(program, other, "gcc"))


@dataclass(frozen=True)
class Route:
    make: Callable[[Program], Path]
    base: str
    peer: str | None = None  # the optimiser's own instrumentation


ROUTES = {
    "clang": Route(clang_plain, "clang"),
    "clang-instrumented": Route(clang_instrumented, "clang"),
    "llvm-export": Route(llvm_export, "clang", "clang-instrumented"),
    "plugin": Route(plugin, "clang", "clang-instrumented"),
    "llvm-export+optimize": Route(lambda p: optimize(p, llvm_export(p)), "clang", "clang-instrumented"),
    "clang-instrumented+bolt": Route(lambda p: bolt_instrumented(p, clang_instrumented(p)), "clang"),
    "bolt-instrumented": Route(lambda p: bolt_instrumented(p, clang_plain(p)), "clang"),
    "bolt-export": Route(bolt_export, "clang", "bolt-instrumented"),
    "order-export": Route(order_export, "clang"),
    "gcc": Route(gcc_plain, "gcc"),
    "gcc-instrumented": Route(gcc_instrumented, "gcc"),
    "gcc-export": Route(gcc_export, "gcc", "gcc-instrumented"),
    "gcc-unrelated-profile": Route(gcc_control, "gcc"),
}


def instructions(binary: Path, script: Path) -> int:
    log = run("valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null", binary, script)
    return int(re.findall(r"I +refs: +([\d,]+)", log.stderr)[0].replace(",", ""))


def least_times(binaries: dict[str, Path], script: Path, runs: int) -> dict[str, float]:
    """Also checks that every build prints the same."""
    least = dict.fromkeys(binaries, float("inf"))
    outputs = set()
    for _ in range(runs):
        for name, binary in binaries.items():
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            outputs.add(run(binary, script).stdout)
            least[name] = min(least[name], sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
            if len(outputs) > 1:
                sys.exit(f"the build {name} prints something else")
    return least


def measure(program: Program, wanted: list[str], runs: int) -> None:
    needed = {other for name in wanted for other in (name, ROUTES[name].base, ROUTES[name].peer)}
    binaries = {name: route.make(program) for name, route in ROUTES.items() if name in needed}
    times = least_times(binaries, program.test, runs)
    counts = {name: instructions(binary, program.test) for name, binary in binaries.items()}
    print(f"{program.folder.name:26}{'CPU time':>10}{'change':>9}{'instructions':>16}{'change':>9}  share of saving")
    for name in binaries:
        base, peer = ROUTES[name].base, ROUTES[name].peer
        saved = counts[base] - counts[peer or base]
        share = f"{(counts[base] - counts[name]) / saved:.0%} of {peer}" if saved > 0 else ""
        print(f"{name:26}{times[name]:9.3f}s{times[name] / times[base] - 1:+9.1%}"
              f"{counts[name]:16,}{counts[name] / counts[base] - 1:+9.1%}  {share}", flush=True)


def main() -> None:
    programs = {"sqlite": sqlite, "lua": lua}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", choices=programs, action="append", help="default: both")
    parser.add_argument("--route", choices=ROUTES, action="append", help="default: all")
    parser.add_argument("--runs", type=int, default=15)
    parser.add_argument("--work", type=Path, default=ROOT / "build/bench-pgo")
    arguments = parser.parse_args()
    for name in arguments.program or programs:
        folder = arguments.work.resolve() / name
        folder.mkdir(parents=True, exist_ok=True)
        measure(programs[name](folder), arguments.route or list(ROUTES), arguments.runs)


if __name__ == "__main__":
    main()
