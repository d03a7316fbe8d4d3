"""`optimize --build`, the CMake module and the recipe for Cargo, with real build systems and compilers."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path

import pytest
from harness import ROOT, TALLY, Completed, report, run, tally
from pgo_tools import BOLT, SOURCES, current_gcc

TRAINING, OTHER_INPUT = "200000", "333333"
COMPILERS = [("gcc", "g++"), ("clang-14", "clang++-14"), ("clang-19", "clang++-19")]
MAKE = "make -B"
CMAKE = "cmake --fresh -G Ninja -B build -DCMAKE_BUILD_TYPE=Release && cmake --build build"


@pytest.fixture(autouse=True)
def project(own_folder: None, monkeypatch: pytest.MonkeyPatch) -> None:
    shutil.copytree(SOURCES / "project", ".", dirs_exist_ok=True)
    for variable in "CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS", "MAKEFLAGS":
        monkeypatch.delenv(variable, raising=False)


def optimize(build: str, *arguments: str, status: int = 0, **variables: str) -> Completed:
    return tally("optimize", "--build", build, "-o", "fast", *arguments, input=TRAINING, status=status,
                 env=os.environ | variables)


def measure(program: str) -> tuple[str, dict[str, int]]:
    """What it prints for input that it was not trained on, and how many calls each function gets."""
    output = tally("record", "--", program, input=OTHER_INPUT).stdout
    return output, {re.sub(r"[(.].*", "", row["name"]): row["calls"] for row in report("function")}


def instructions() -> int:
    return sum(row["instructions"] for row in report("module"))


def has_been_through_bolt(path: str) -> bool:
    return ".note.bolt_info" in run("readelf", "-SW", path).stdout


def check_make_project(compiler: str) -> None:
    run("make", f"CC={compiler}")
    expected, calls = measure("./app")
    before, training_output = instructions(), run("./app", input=TRAINING).stdout
    assert calls["scale"] > 300_000
    result = optimize(MAKE, "--", "./app", CC=compiler)
    assert result.stdout == training_output and "warning" not in result.stderr
    assert re.search(r"with the profile and BOLT: [\d,]+ instructions \(-\d+\.\d%\), [\d.]+ s", result.stderr)
    output, calls = measure("./fast")
    assert output == expected and instructions() < 0.95 * before
    assert calls.get("large", 0) < 1000 or calls.get("scale", 0) < 1000, "one of the two is inlined"
    assert has_been_through_bolt("fast")


@pytest.mark.parametrize("compiler", [c for c, _ in COMPILERS])
def test_make_project(compiler: str) -> None:
    check_make_project(compiler)


@pytest.mark.conda
def test_make_project_with_a_current_gcc() -> None:
    check_make_project(current_gcc())


@pytest.mark.parametrize("c, cxx", [*COMPILERS, ("clang-19", "g++")])
def test_cmake_project_with_a_library(c: str, cxx: str) -> None:
    run("sh", "-c", CMAKE, env=os.environ | {"CC": c, "CXX": cxx})
    expected, _ = measure("build/app")
    before = instructions()
    messages = optimize(CMAKE, "--", "build/app", CC=c, CXX=cxx).stderr
    assert "libfilter.so is optimised too" in messages and "warning" not in messages
    output, calls = measure("./fast")
    assert output == expected and instructions() < 0.95 * before and calls.get("large", 0) < 1000
    assert cxx == "g++" or calls.get("Square::area", 0) == 0
    assert has_been_through_bolt("fast") and has_been_through_bolt("build/libfilter.so")


def test_program_behind_a_script_with_output_that_varies_and_no_bolt() -> None:
    Path("bin").mkdir()
    for name in "make", "cc", "as", "ld", "ar", "env", "date":
        Path("bin", name).symlink_to(shutil.which(name) or name)
    Path("train.sh").write_text("#!/bin/sh\ndate +%N\n./app\n")
    Path("train.sh").chmod(0o755)
    messages = optimize(MAKE, "--", "./train.sh", PATH=str(Path("bin").resolve())).stderr
    assert "cannot find llvm-bolt" in messages and "change from run to run" in messages
    assert messages.endswith("app built with the profile\n") and Path("fast").read_bytes() == Path("app").read_bytes()


def test_original_is_kept_when_there_is_no_gain() -> None:
    Path("idle.c").write_text("int main(void) { return 0; }\n")
    build = "cc $CFLAGS idle.c $LDFLAGS -o app"
    run("sh", "-c", build)
    original = Path("app").read_bytes()
    assert "no gain" in optimize(build, "--", "./app").stderr
    assert Path("fast").read_bytes() == Path("app").read_bytes() == original


@pytest.mark.parametrize("change, complaint", [('puts("odd");', "else in line 1"), ("return 3;", "status 3")])
def test_build_that_behaves_differently_is_refused(change: str, complaint: str) -> None:
    Path("odd.c").write_text(f"#include <stdio.h>\nint main(void) {{\n#ifdef ODD\n{change}\n#endif\n}}\n")
    build = 'case "$CFLAGS" in *auto-profile*) odd=-DODD;; esac; cc $CFLAGS $odd odd.c $LDFLAGS -o app'
    assert complaint in optimize(build, "--", "./app", status=2).stderr.splitlines()[-1]
    assert not Path("fast").exists() and run("./app").stdout == ""
    optimize(build, "--ignore-output", "--", "./app", status=0 if "line" in complaint else 2)


def test_build_that_fails_with_probes_gets_a_profile_by_lines() -> None:
    with open("main.c", "a") as source:
        source.write('__attribute__((used)) static void named(void) {}\n__asm__(".globl f; f: jmp named");\n')
    messages = optimize(MAKE, "--", "./app", CC="clang-19").stderr
    assert "more cautious flags" in messages and "wrote fast" in messages
    assert "CFGChecksum" not in Path(re.findall(r"in (\S+\.prof);", messages)[-1]).read_text()


def test_build_that_has_debug_info_already_and_removes_the_folder_of_the_output() -> None:
    build = "rm -rf out && mkdir out && cc $CFLAGS main.c filter.c $LDFLAGS -o out/app"
    result = tally("optimize", "--build", build, "-o", "out/fast", "--", "out/app", input=TRAINING,
                   env=os.environ | {"CFLAGS": "-O2 -g -gno-record-gcc-switches"})
    assert has_been_through_bolt("out/fast") and run("out/fast", input=TRAINING).stdout == result.stdout


@pytest.mark.parametrize("build, program, complaint", [
    ("make", "./app", "did not make any program that ran again"),
    ("make -B nothing", "./app", "No rule to make target .*exited with status 2"),
    (MAKE, "./other", "did not make ./other"),
    ("make -B CC=clang-19", "./app", "name the project's compilers in CC"),
    ("make -B && strip app", "./app", "do not let the build strip it"),
])
def test_mistakes_are_explained(build: str, program: str, complaint: str) -> None:
    assert re.search(complaint, optimize(build, "--", program, status=2).stderr, re.S)
    assert not Path("fast").exists()


def test_newest_bolt_is_taken_whatever_its_name_and_place() -> None:
    run("make")
    for folder, name, bolt in ("old", "llvm-bolt-19", "/usr/lib/llvm-19/bin/llvm-bolt"), ("new", "llvm-bolt", BOLT):
        Path(folder).mkdir()
        Path(folder, name).symlink_to(bolt)
    for path in "old:new", "new:old":
        tally("optimize", "-o", "fast", "--", "./app", input="1", env=os.environ | {"PATH": path})
        assert b"new/llvm-bolt " in Path("fast").read_bytes(), "BOLT notes its command line in the copy"


def run_recipe(heading: str, **variables: str) -> str:
    """Runs the first shell block under this heading of the manual."""
    text = (ROOT / "docs/optimizing.md").read_text()
    recipe = re.findall(r"```sh\n(.*?)```", text[text.index(f"## {heading}\n"):], re.S)[0]
    Path("typical.input").write_text(TRAINING)
    path = {"PATH": f"{TALLY.parent}:/usr/bin:/bin"}
    return run("sh", "-ec", recipe, env=os.environ | path | variables).stderr


def test_cmake_module() -> None:
    # In the build folder, tally is not in bin/, from which CMake would find the rest.
    variables = {"CMAKE_PREFIX_PATH": str(TALLY.parent), "CC": "clang-19", "CXX": "clang++-19",
                 "CMAKE_GENERATOR": "Ninja"}
    assert "warning" not in run_recipe("The CMake module", **variables)
    output, calls = measure("./app.fast")
    assert output == run("training/app", input=OTHER_INPUT).stdout
    assert calls.get("large", 0) < 1000 and calls.get("Square::area", 0) == 0

    assert "no work to do" in run("ninja", "-C", "release").stdout
    Path("app.prof").write_text(Path("app.prof").read_text() + "# another training\n")
    assert run("ninja", "-C", "release").stdout.count("Building") == 2


def test_cargo_recipe() -> None:
    Path("Cargo.toml").write_text('[package]\nname = "app"\nversion = "1.0.0"\nedition = "2021"\n'
                                  '[[bin]]\nname = "app"\npath = "main.rs"\n')
    run("/usr/bin/cargo", "build", "--release", env={"PATH": "/usr/bin:/bin", "CARGO_HOME": "home"})
    expected, _ = measure("target/release/app")
    before = instructions()
    assert "has no debug info" not in run_recipe("Cargo", CARGO_HOME="home")
    assert measure("./app.fast")[0] == expected and instructions() < 0.9 * before
