"""`export --format bolt` and `order`, and `optimize`, with the real llvm-bolt and lld."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

import pytest
from harness import failure, report, run, tally
from pgo_tools import BOLT, HOT, SOURCES, addresses, attributed_percent, build_and_record, export, next_command

RELOCATIONS = "-Wl,--emit-relocs"


def read_fdata(path: str) -> Counter[tuple[str, ...]]:
    edges: Counter[tuple[str, ...]] = Counter()
    for line in Path(path).read_text().splitlines():
        _, source, source_offset, _, target, target_offset, _, count = line.split()
        edges[source, source_offset, target, target_offset] += int(count)
    return edges


def graphs(profile: str) -> dict[str, list[str]]:
    """The counts of each function's blocks and edges, as BOLT sees them."""
    log = run(BOLT, "app", "-o", "/dev/null", "-data", profile, "-print-cfg").stdout
    functions = re.findall(r'^Binary Function "(.*?)" after(.*?)^End of Function', log, re.M | re.S)
    return {name: re.findall(r"(?:Exec Count *:|count:) (\d+)", text) for name, text in functions}


def taken_branches(program: str) -> int:
    tally("record", "-o", "check.tally", "--", program)
    branches = report("branch", "check.tally", "--module", Path(program).name)
    return sum(row["count"] for row in branches if row["kind"] == "jump")


@pytest.mark.parametrize("compiler, flags", [("clang-19", ""), ("gcc", "-no-pie"), ("clang-19", "-fuse-ld=lld")])
def test_bolt_agrees_with_its_own_instrumentation(compiler: str, flags: str) -> None:
    build_and_record(compiler, RELOCATIONS, *flags.split())
    messages = export("bolt")
    assert "warning" not in messages and attributed_percent(messages) > 99
    run(BOLT, "app", "-instrument", "-instrumentation-file=own", "-o", "counting")
    run("./counting")
    ours, own = graphs("out"), graphs("own")
    ran = "main|steps|twin|dispatch|unrolled|other_file|often|seldom|tail|rare"
    names = [name for name in own if re.match(ran, name)]
    assert len(names) == 11
    assert {name: ours[name] for name in names} == {name: own[name] for name in names}
    assert sorted(int(ours[name][0]) for name in names if "twin" in name) == [500, 25000]

    calls = {edge[2]: count for edge, count in read_fdata("out").items() if edge[0] == "steps" and edge[2] != "steps"}
    assert calls["often"] == 90000 and calls["seldom"] == 10000


@pytest.mark.parametrize("compiler, sources", [("clang-19", HOT), ("g++", [SOURCES / "clones.cc"])])
def test_bolt_uses_the_profile(compiler: str, sources: list[Path]) -> None:
    build_and_record(compiler, "-g", RELOCATIONS, sources=sources)
    result = run(*shlex.split(next_command(export("bolt"))), "-dyno-stats")
    log = result.stdout + result.stderr
    assert "CFG discontinuity 0.00%" in log and "stale" not in log
    assert "profile for 1 objects was ignored" in log, "only [unknown], as with BOLT's own profile"
    assert run("./app.bolt").stdout == run("./app").stdout


def test_bolt_export_names_missing_flags() -> None:
    build_and_record("gcc")
    messages = export("bolt")
    assert "without -Wl,--emit-relocs" in messages
    run(*shlex.split(next_command(messages)))
    build_and_record("gcc", "-s")
    for form in "bolt", "order":
        assert "is stripped" in failure("export", "--format", form, "-o", "out")


@pytest.mark.parametrize("options", [[], ["--call-graph"]])
def test_lld_follows_the_order(options: list[str]) -> None:
    build_and_record("clang-19", "-ffunction-sections")
    flags = shlex.split(next_command(export("order", *options)))[1:-1]
    lines = Path("out").read_text().splitlines()
    assert run("clang-19", "-O2", *flags, *HOT, "-o", "ordered").stderr == ""
    before, after = addresses("app"), addresses("ordered")
    assert before["never"] < before["steps"] and after["steps"] < after["often"] < after["never"]
    if options:
        assert lines[:2] == ["main steps 100000", "steps often 90000"] and "tail rare 1000" in lines
    else:
        assert lines[0] == "steps" and lines.count("twin") == 1 and "never" not in lines


def test_order_names_the_missing_flag() -> None:
    build_and_record("gcc", "-g")
    assert "without -ffunction-sections" in export("order")
    build_and_record("gcc", "-g", "-ffunction-sections")
    assert "warning" not in export("order")


@pytest.mark.parametrize("flags", [[RELOCATIONS], []])
def test_optimize_writes_a_better_program_with_debug_info(flags: list[str]) -> None:
    run("clang-19", "-O2", "-g", *flags, *HOT, "-o", "app")
    result = tally("optimize", "-o", "fast", "--", "./app")
    assert result.stdout == run("./app").stdout == run("./fast").stdout
    assert "BOLT skipped" not in result.stderr and ("--emit-relocs" in result.stderr) == (not flags)
    assert taken_branches("./fast") < 0.6 * taken_branches("./app")
    assert "hot.c:" in run("llvm-symbolizer-19", "--obj=fast", hex(addresses("fast")["steps"])).stdout
    assert "through BOLT already" in failure("optimize", "-o", "faster", "--", "./fast")


def test_optimize_names_skipped_functions() -> None:
    run("clang-19", "-O2", RELOCATIONS, SOURCES / "interpreter.c", "-o", "app")
    messages = tally("optimize", "-o", "fast", "--", "./app").stderr
    assert re.search(r"skipped interpret, with >?99\.\d% .*computed goto", messages)
    assert "warning" not in tally("optimize", "-o", "fast", "--bolt-option=-strict", "--", "./app").stderr
    assert run("./fast").stdout == run("./app").stdout


def test_optimize_a_library_under_a_script() -> None:
    run("clang-19", "-O2", RELOCATIONS, "-shared", "-fPIC", HOT[1], "-o", "libother.so")
    run("clang-19", "-O2", HOT[0], "./libother.so", "-o", "app")
    Path("train.sh").write_text("#!/bin/sh\n./app\n")
    Path("train.sh").chmod(0o755)
    assert "--module" in failure("optimize", "-o", "fast", "--", "./train.sh")
    assert "would replace" in failure("optimize", "--module", "libother.so", "-o", "libother.so", "--", "./train.sh")
    expected = tally("optimize", "--module", "libother.so", "-o", "fast", "--", "./train.sh").stdout
    run("strip", "fast", "-o", "libother.so")
    assert ".note.bolt_info" in run("readelf", "-SW", "libother.so").stdout and run("./app").stdout == expected


def segment_flags(path: str, kind: str) -> list[str]:
    return re.findall(rf"^ +{kind} .* 0x\w+ (...) (?:0x\w+|0)$", run("readelf", "-lW", path).stdout, re.M)


@pytest.mark.parametrize("command", [
    f"g++ -static {RELOCATIONS}", "g++ -static", f"g++ -fuse-ld=gold -Wl,--build-id=none {RELOCATIONS}",
    f"clang++-19 -fuse-ld=lld {RELOCATIONS}",
])
def test_copy_unwinds_survives_strip_and_keeps_its_stack_not_executable(command: str) -> None:
    run(*command.split(), "-O2", SOURCES / "unwinding.cc", "-o", "app")
    tally("optimize", "-o", "fast", "--", "./app")
    run("strip", "fast", "-o", "stripped")
    for copy in "./fast", "./stripped":
        assert run(copy).stdout == "500\n" and segment_flags(copy, "GNU_STACK") == ["RW "]


def test_copy_of_a_library_with_no_notes_to_move() -> None:
    run("clang-19", "-O2", RELOCATIONS, "-shared", "-fPIC", "-fuse-ld=lld", "-Wl,--build-id=none", HOT[1], "-olib.so")
    run("clang-19", "-O2", HOT[0], "./lib.so", "-o", "app")
    expected = tally("optimize", "--module", "lib.so", "-o", "fast", "--", "./app").stdout
    run("strip", "fast", "-o", "lib.so")
    assert run("./app").stdout == expected and segment_flags("lib.so", "GNU_STACK") == ["RW "]


def declarations(path: str) -> list[str]:
    """What the debug info says of names, types and places in the source."""
    text = run("llvm-dwarfdump-19", "--debug-info", path).stdout
    attributes = r"name|byte_size|accessibility|decl_\w+|call_file|call_line|data_member_location"
    return re.findall(rf"DW_AT_(?:{attributes})\s.*", text)


def referenced_entries(path: str) -> set[int]:
    """The entries of the debug info that stand for optimised-out pointers, numbered in the order of the file."""
    text = run("eu-readelf", "--debug-dump=info", "--debug-dump=loc", path).stdout
    offsets = re.findall(r"^ \[ *(\w+)\]  +\w+ +abbrev", text, re.M)
    return {offsets.index(offset) for offset in re.findall(r"implicit_pointer \[ *(\w+)\]", text)}


@pytest.mark.parametrize("command", ["g++ -g", "g++ -g -gz -flto", "g++ -gdwarf-4", "clang++-19 -g"])
def test_copy_has_the_same_debug_info(command: str) -> None:
    shutil.copy(SOURCES / "unwinding.cc", ".")
    run(*command.split(), "-O2", RELOCATIONS, "unwinding.cc", "-o", "app")
    assert "debug info" not in tally("optimize", "-o", "fast", "--", "./app").stderr
    assert len(declarations("app")) > 1000 and declarations("fast") == declarations("app")
    assert referenced_entries("fast") <= referenced_entries("app")
    assert bool(referenced_entries("fast")) == command.startswith("g++")
    lines = [run("llvm-symbolizer-19", "-e", path, hex(addresses(path)["_Z5checki"])).stdout
             for path in ("app", "fast")]
    assert "unwinding.cc:" in lines[0] and lines[1] == lines[0]


@pytest.mark.parametrize("script, cause", [
    ("-gsplit-dwarf", ".dwo files"), ("-gz=zlib-gnu", "compressed"), ("&& dwz -m common app twin", "dwz"),
    ("&& objcopy --only-keep-debug app app.debug && objcopy -g --add-gnu-debuglink=app.debug app", "separate file"),
])
def test_debug_info_that_bolt_would_damage_is_left_out(script: str, cause: str) -> None:
    run("gcc", "-O2", "-g", *HOT, "-o", "twin")
    run("sh", "-c", f'gcc -O2 -g "$@" -o app {script}', "sh", *HOT)
    result = tally("optimize", "-o", "fast", "--", "./app")
    assert re.search(rf"warning: .* has no debug info: .*{cause}", result.stderr)
    assert run("./fast").stdout == result.stdout
    assert "hot.c" not in run("addr2line", "-e", "fast", hex(addresses("fast")["steps"])).stdout


def test_programs_that_bolt_would_break_are_refused() -> None:
    Path("main.go").write_text("package main\n\nfunc main() {}\n")
    run("go", "build", "-o", "go", "main.go", env=os.environ | {"GOCACHE": str(Path("cache").resolve())})
    assert "Go's runtime" in failure("optimize", "-o", "fast", "--", "./go")
    Path("main.ml").write_text("let () = ()\n")
    run("ocamlopt", "main.ml", "-o", "ocaml")
    assert "OCaml" in failure("optimize", "-o", "fast", "--", "./ocaml")
    run("gcc", *HOT, "-o", "app")
    with open("app", "a") as program:
        program.write("an archive")
    assert "10 bytes appended" in failure("optimize", "-o", "fast", "--", "./app")


def test_optimize_does_not_replace_its_inputs() -> None:
    run("gcc", *HOT, "-o", "app")
    Path("link").symlink_to("app")
    Path("10").write_text("input")
    before = Path("app").read_bytes()
    for output in "app", "link", "10":
        assert "would replace" in failure("optimize", "-o", output, "--", "./app", "10")
    assert Path("app").read_bytes() == before and Path("10").read_text() == "input"


def test_optimize_explains_failures_and_keeps_the_old_output() -> None:
    Path("fast").write_text("old")
    Path("fails.c").write_text("int main(void) { return 3; }")
    run("gcc", RELOCATIONS, "fails.c", "-o", "app")
    run("gcc", "-s", *HOT, "-o", "stripped")
    assert "is stripped" in failure("optimize", "-o", "fast", "--", "./stripped")
    assert "cannot find ./missing" in failure("optimize", "-o", "fast", "--", "./missing")
    assert "bolt-22" in failure("optimize", "-o", "fast", "--", "./app", env={"PATH": "/nowhere"})
    assert "status 3" in failure("optimize", "-o", "fast", "--", "./app")
    refused = tally("optimize", "-o", "fast", "--ignore-status", "--bolt-option=-unheard-of", "--", "./app", status=2)
    assert re.search(r"refused .*app: .*unheard-of", refused.stderr.splitlines()[-1])
    assert Path("fast").read_text() == "old"
