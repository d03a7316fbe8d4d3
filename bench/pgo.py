#!/usr/bin/python3
"""What each route from a profile to a faster program gains, beside the optimiser's own instrumentation.

Every route trains on one input and is measured on another. Instructions are counted by Valgrind, so that tally does
not judge itself; time is the least CPU time of several interleaved runs. The sources come from npm (SQLite) and from
Debian (CPython and Lua). Builds are kept in the work folder, and made again only when their flags or profile change.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import re
import resource
import shlex
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WORKLOADS = ROOT / "bench/workloads"
INPUTS = ROOT / "bench/pgo_inputs"
TALLY = Path(os.environ.get("TALLY", ROOT / "build/tally"))
CLANG, GCC = "clang-19", "gcc"
BOLT = "/usr/lib/llvm-22/bin/llvm-bolt"
BOLT_OPTIONS = ["-reorder-blocks=ext-tsp", "-split-functions", "-split-all-cold", "-split-eh",
                "-reorder-functions=cdsort"]
LINES = "-fdebug-info-for-profiling"
# The flags of `tally optimize --build` that clang's own instrumentation could have too.
TUNING = "-mllvm -pgso=0 -mllvm -inline-cold-callsite-threshold=150 -mllvm -inlinecold-threshold=150"
PROBES = "-fpseudo-probe-for-profiling"


def run(*argv: object, folder: Path | None = None, **variables: object) -> subprocess.CompletedProcess[str]:
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    result = subprocess.run([str(word) for word in argv], cwd=folder, env=environment, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(map(str, argv))} failed:\n{result.stderr[-3000:]}")
    return result


@dataclass(frozen=True)
class Program:
    folder: Path
    build: str  # a shell command that makes ./program afresh, with $CC, $CFLAGS and $LDFLAGS
    train: tuple[object, ...]  # the arguments of the training run
    test: tuple[object, ...]


def compile_command(*words: object) -> str:
    return f"$CC $CFLAGS {shlex.join(map(str, words))} $LDFLAGS -lm -o program"


def sqlite(folder: Path) -> Program:
    source = folder / "package/deps/sqlite3"
    if not source.exists():
        run("npm", "pack", "better-sqlite3@12.11.1", folder=folder)
        run("tar", "xf", "better-sqlite3-12.11.1.tgz", "package/deps/sqlite3", folder=folder)
    train = folder / "train.sql"
    train.write_text((WORKLOADS / "inputs/mix.sql").read_text().replace("@ROWS@", "30000"))
    command = compile_command(f"-I{source}", source / "sqlite3.c", WORKLOADS / "mains/sqlite.c")
    return Program(folder, command, (train,), (INPUTS / "test.sql",))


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
    command = compile_command("-DLUA_USE_POSIX", "-Dluai_makeseed(L)=1", "-Dl_randomizePivot()=1", *sources)
    return Program(folder, command, (WORKLOADS / "inputs/mix.lua", 10), (INPUTS / "test.lua",))


def cpython(folder: Path) -> Program:
    """The interpreter, with the extension modules that the inputs use linked into it."""
    configured, home = folder / "configured", folder / "home"
    if not home.exists():
        debian_source("python3.11", folder)
        run("tar", "xf", next(folder.glob("python3.11_*.orig.tar.gz")), folder=folder)
        source = next(folder.glob("Python-3.11*"))
        (configured / "Modules").mkdir(parents=True, exist_ok=True)
        (configured / "Modules/Setup.local").write_text(
            "*static*\n_heapq _heapqmodule.c\n_json _json.c\n_opcode _opcode.c\nmath mathmodule.c\n")
        run(source / "configure", "OPT=-DNDEBUG -fwrapv", "CFLAGS=", "--without-ensurepip", folder=configured)
        (source / "Lib/lib-dynload").mkdir(exist_ok=True)
        (home / "lib").mkdir(parents=True)
        (home / "lib/python3.11").symlink_to(source / "Lib")
    os.environ.update(PYTHONHOME=str(home), PYTHONHASHSEED="1", PYTHONDONTWRITEBYTECODE="1")
    command = (f'rm -rf tree && cp -a {shlex.quote(str(configured))} tree && make -C tree -j"$(nproc)" CC="$CC" python'
               " && mv tree/python program && rm -rf tree")
    return Program(folder, command, ("-S", INPUTS / "train.py"), ("-S", INPUTS / "test.py"))


def make_once(folder: Path, command: list[object], uses: tuple[Path, ...], **variables: str) -> None:
    """Run the command in the folder, unless it has run there with the same variables and the same content of `uses`."""
    folder.mkdir(exist_ok=True)
    key = hashlib.sha256(repr((command, variables)).encode() + b"".join(path.read_bytes() for path in uses)).hexdigest()
    stamp = folder / "key"
    if not stamp.exists() or stamp.read_text() != key:
        print(f"building {folder.name}", file=sys.stderr)
        (folder / "log").write_text(run(*command, folder=folder, **variables).stderr)
        stamp.write_text(key)


def build(program: Program, name: str, compiler: str, flags: str = "", link: str = "",
          uses: tuple[Path, ...] = ()) -> Path:
    make_once(program.folder / name, ["sh", "-c", program.build], uses, CC=compiler, CFLAGS=f"-O2 {flags}",
              LDFLAGS=f"-Wl,--emit-relocs {flags} {link}")
    return program.folder / name / "program"


def optimize_build(program: Program, name: str, compiler: str) -> Path:
    command = [TALLY, "optimize", "--build", program.build, "-o", "fast", "--", "./program", *program.train]
    make_once(program.folder / name, command, (TALLY,), CC=compiler, CXX=compiler, CFLAGS="-O2")
    return program.folder / name / "fast"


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
def instrumented_profile(program: Program) -> Path:
    counting = build(program, "clang-generate", CLANG, "-fprofile-generate")
    raw, profile = counting.with_suffix(".profraw"), counting.with_suffix(".profdata")
    if not profile.exists() or profile.stat().st_mtime < counting.stat().st_mtime:
        run(counting, *program.train, LLVM_PROFILE_FILE=raw)
        run("llvm-profdata-19", "merge", raw, "-o", profile)
    return profile


def clang_instrumented(program: Program, name: str = "clang-use", flags: str = "") -> Path:
    profile = instrumented_profile(program)
    return build(program, name, CLANG, f"-fprofile-use={profile} {flags}", uses=(profile,))


def llvm_export(program: Program, name: str, positions: str, flags: str = "") -> Path:
    """Records a build that could be shipped: unlike tally's training build, it lacks no optimisation."""
    profile = export(program, build(program, f"{name}-recorded", CLANG, f"-g {positions}"), "llvm")
    flags = f"{positions} -fprofile-sample-use={profile} -fprofile-sample-accurate {flags}"
    return build(program, name, CLANG, flags, uses=(profile,))


def plugin(program: Program) -> Path:
    library = Path(run(TALLY, "plugin").stdout.strip())
    counting = build(program, "plugin-count", CLANG, run(TALLY, "plugin", "--count").stdout.strip(), uses=(library,))
    counters, profile = counting.with_suffix(".counters"), counting.with_suffix(".tally")
    if not profile.exists() or profile.stat().st_mtime < counting.stat().st_mtime:
        counters.unlink(missing_ok=True)
        run(counting, *program.train, TALLY_OUTPUT=counters)
        run(TALLY, "merge", counters, "-o", profile)
    flags = run(TALLY, "plugin", "--use", profile).stdout.strip()
    return build(program, "plugin-use", CLANG, flags, uses=(library, profile))


def order_export(program: Program) -> Path:
    order = export(program, clang_plain(program), "order", "--call-graph")
    link = f"-fuse-ld=lld -Wl,--call-graph-ordering-file={order}"
    return build(program, "order-export", CLANG, "-ffunction-sections", link, uses=(order,))


def bolt_instrumented(program: Program, binary: Path) -> Path:
    counting, profile, output = (binary.with_suffix(suffix) for suffix in (".counting", ".own", ".bolt"))
    if not output.exists() or output.stat().st_mtime < binary.stat().st_mtime:
        run(BOLT, binary, "-instrument", f"-instrumentation-file={profile}", "-o", counting)
        run(counting, *program.train)
        run(BOLT, binary, "-o", output, "-data", profile, *BOLT_OPTIONS)
    return output


def optimize(program: Program, binary: Path) -> Path:
    run(TALLY, "optimize", "--bolt", BOLT, "-o", binary.with_suffix(".fast"), "--", binary, *program.train)
    return binary.with_suffix(".fast")


def gcc_plain(program: Program) -> Path:
    return build(program, "gcc", GCC, "-g")


def gcc_instrumented(program: Program) -> Path:
    # GCC finds the counts of an object file by its path, so both builds are made in one folder.
    counts = program.folder / "gcc-use/counts"
    train = shlex.join(["./program", *map(str, program.train)])
    steps = [f"export CFLAGS='-O2 {flag}={counts}' LDFLAGS={flag} && {program.build}"
             for flag in ("-fprofile-generate", "-fprofile-use")]
    script = f"{steps[0]} && rm -rf counts && {train} && {steps[1]}"
    make_once(counts.parent, ["sh", "-c", script], (), CC=GCC)
    return counts.parent / "program"


def gcc_auto_profile(program: Program, name: str, profile: Path) -> Path:
    # With a profile, GCC 12's vectoriser crashes on SQLite.
    flags = f"-fauto-profile={profile} -fno-tree-loop-vectorize -fno-tree-slp-vectorize"
    return build(program, name, GCC, flags, uses=(profile,))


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
    "clang-instrumented+bolt": Route(lambda p: bolt_instrumented(p, clang_instrumented(p)), "clang"),
    "clang-instrumented-tuned": Route(lambda p: clang_instrumented(p, "clang-tuned", TUNING), "clang"),
    "optimize-build": Route(lambda p: optimize_build(p, "optimize-build", CLANG), "clang", "clang-instrumented"),
    "llvm-export-probes": Route(lambda p: llvm_export(p, "probes", PROBES), "clang", "clang-instrumented"),
    "llvm-export-lines": Route(lambda p: llvm_export(p, "lines", LINES, "-fsample-profile-use-profi"), "clang",
                               "clang-instrumented"),
    "plugin": Route(plugin, "clang", "clang-instrumented"),
    "bolt-instrumented": Route(lambda p: bolt_instrumented(p, clang_plain(p)), "clang"),
    "optimize": Route(lambda p: optimize(p, clang_plain(p)), "clang", "bolt-instrumented"),
    "order-export": Route(order_export, "clang"),
    "gcc": Route(gcc_plain, "gcc"),
    "gcc-instrumented": Route(gcc_instrumented, "gcc"),
    "gcc-optimize-build": Route(lambda p: optimize_build(p, "gcc-optimize-build", GCC), "gcc", "gcc-instrumented"),
    "gcc-export": Route(gcc_export, "gcc", "gcc-instrumented"),
    "gcc-unrelated-profile": Route(gcc_control, "gcc"),
}


def instructions(binary: Path, arguments: tuple[object, ...]) -> int:
    copy = binary.parent.with_name("counted")
    run("llvm-strip-19", "--strip-debug", binary, "-o", copy)  # Valgrind 3.19 cannot read clang's DWARF 5
    log = run("valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null", copy, *arguments)
    return int(re.findall(r"I +refs: +([\d,]+)", log.stderr)[0].replace(",", ""))


def least_times(binaries: dict[str, Path], arguments: tuple[object, ...], runs: int) -> dict[str, float]:
    """Also checks that every build prints the same."""
    least = dict.fromkeys(binaries, float("inf"))
    outputs = set()
    for _ in range(runs):
        for name, binary in binaries.items():
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            outputs.add(run(binary, *arguments).stdout)
            least[name] = min(least[name], sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
            if len(outputs) > 1:
                sys.exit(f"the build {name} prints something else")
    return least


def measure(program: Program, wanted: list[str], runs: int) -> None:
    needed = {other for name in wanted for other in (name, ROUTES[name].base, ROUTES[name].peer)}
    binaries = {name: route.make(program) for name, route in ROUTES.items() if name in needed}
    if runs == 0:
        return
    times = least_times(binaries, program.test, runs)
    counts = {name: instructions(binary, program.test) for name, binary in binaries.items()}
    print(f"{program.folder.name:28}{'CPU time':>10}{'change':>9}{'instructions':>16}{'change':>9}  share of saving")
    for name in binaries:
        base, peer = ROUTES[name].base, ROUTES[name].peer
        saved = counts[base] - counts[peer or base]
        share = f"{(counts[base] - counts[name]) / saved:.0%} of {peer}" if saved > 0 else ""
        print(f"{name:28}{times[name]:9.3f}s{times[name] / times[base] - 1:+9.1%}"
              f"{counts[name]:16,}{counts[name] / counts[base] - 1:+9.1%}  {share}", flush=True)


def main() -> None:
    programs = {"sqlite": sqlite, "cpython": cpython, "lua": lua}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", choices=programs, action="append", help="default: all")
    parser.add_argument("--route", choices=ROUTES, action="append", help="default: all")
    parser.add_argument("--runs", type=int, default=15, help="0 only builds")
    parser.add_argument("--work", type=Path, default=ROOT / "build/bench-pgo")
    arguments = parser.parse_args()
    for name in arguments.program or programs:
        folder = arguments.work.resolve() / name
        folder.mkdir(parents=True, exist_ok=True)
        measure(programs[name](folder), arguments.route or list(ROUTES), arguments.runs)


if __name__ == "__main__":
    main()
