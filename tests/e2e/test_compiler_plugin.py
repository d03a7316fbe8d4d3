"""The LLVM pass plugin, in the real clang."""

from __future__ import annotations

import gzip
import os
import random
import re
import shlex
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
from harness import ROOT, TALLY, Completed, failure, report, run, tally
from pgo_tools import HOT, SOURCES, branch_weights, entry_count, ir_function, line_of


def flags(*mode: str) -> list[str]:
    return shlex.split(tally("plugin", *mode).stdout)


def build_counting(*arguments: object, compiler: str = "clang-19", output: str = "app") -> None:
    run(compiler, "-O2", "-g", "-Werror", *flags("--count"), *arguments, "-o", output)


def run_app(*arguments: object, output: str = "profile.tally") -> Completed:
    return run("./app", *arguments, env=os.environ | {"TALLY_OUTPUT": output})


def compile_using(source: object, *options: str, profile: str = "profile.tally", status: int = 0) -> Completed:
    return run("clang-19", "-O2", *flags("--use", profile), *options, "-S", "-emit-llvm", source, "-o-", status=status)


def calls(*files: object) -> dict[str, list[int]]:
    result: dict[str, list[int]] = {}
    for row in report("function", *files):
        result[row["name"]] = sorted([*result.get(row["name"], []), row["calls"]])
    return result


def block_counts(function: str, source: Path, mark: str) -> list[int]:
    """The counts that `annotate` shows for the blocks that hold the marked line."""
    blocks = re.split(r"^ *([\d,]+)  block \d+.*$", tally("annotate", "--function", function).stdout, flags=re.M)
    line = re.compile(rf"{source.name}:{line_of(source, mark)}  .*{re.escape(mark)}")
    return [int(count.replace(",", "")) for count, lines in zip(blocks[1::2], blocks[2::2]) if line.search(lines)]


@pytest.mark.parametrize("options", [
    "-O0", "-O2", "-static", "-no-pie -fno-pic", "-flto=thin -fuse-ld=lld", "-flto -fuse-ld=lld", "-fsanitize=address",
    "-ffunction-sections -fdata-sections -Wl,--gc-sections",
])
def test_counts_are_exact(options: str) -> None:
    build_counting(*HOT, *options.split())
    assert run("./app").stderr == ""
    (profile,) = Path().glob("app.[0-9]*.tally")
    assert calls(profile) == {
        "main": [1], "steps": [100000], "outer": [100000], "inner": [100000], "often": [90000], "seldom": [10000],
        "twin": [500, 25000], "tail": [1000], "rare": [1000], "dispatch": [4000], "unrolled": [1], "other_file": [1],
    }
    (module,) = report("module", profile)
    assert module["module"] == str(Path("app").resolve()) and module["exact"]


def test_annotate_shows_blocks_with_their_lines() -> None:
    build_counting(*HOT)
    run_app()
    assert block_counts("steps", HOT[0], "/* hundredth */") == [1000]
    assert block_counts("steps", HOT[0], "/* not run */") == [0]
    assert "100,000  block 0 -> block 1 (1,000), block 2 (99,000)" in tally("annotate", "--function", "steps").stdout


@pytest.mark.parametrize("output, files", [("run.%p.tally", 5), ("run.tally", 1)])
def test_threads_forks_and_hard_ends(output: str, files: int) -> None:
    build_counting(SOURCES / "processes.c")
    run_app(output=output)
    profiles = list(Path().glob("run*.tally"))
    assert len(profiles) == files
    assert calls(*profiles) == {"main": [1], "repeat": [9], "work": [811111]}


@pytest.mark.parametrize("way", ["_Fork", "syscall", "assembly", "process", "thread"])
def test_children_that_libc_does_not_know_count_exactly(way: str) -> None:
    build_counting(SOURCES / "stray_child.c", SOURCES / "stray_maker.c")
    assert run_app(way).stdout == "locked\n"
    assert calls()["work"] == [2 * 5_000_000] and report("module")[0]["exact"]


@pytest.mark.parametrize("way, exact", [("_Fork", False), ("process", False), ("fork", True)])
def test_such_children_of_code_that_is_not_counted_are_flagged(way: str, exact: bool) -> None:
    run("clang-19", "-c", SOURCES / "stray_maker.c")
    build_counting(SOURCES / "stray_child.c", "stray_maker.o")
    assert run_app(way).stdout == "plain\n"
    assert report("module")[0]["exact"] == exact
    assert ("_Fork or clone" in tally("dump").stdout) != exact


def test_libraries_inline_functions_and_exceptions() -> None:
    library = SOURCES / "library.cc"
    for name in "linked", "opened":
        build_counting(library, f"-DENTRY={name}", "-shared", "-fPIC", compiler="clang++-19", output=f"lib{name}.so")
    build_counting(SOURCES / "host.cc", library, "-DENTRY=own", "./liblinked.so", compiler="clang++-19")
    run_app()
    inline = {Path(row["module"]).name: row["calls"] for row in report("function") if "shared_inline" in row["name"]}
    assert inline == {"app": 31, "liblinked.so": 300, "libopened.so": 6000}
    assert block_counts("opened", library, "// caught") == [2000]
    indirect = [(Path(row["to_module"]).name, row["count"]) for row in report("branch") if row["indirect"]]
    assert indirect == [("libopened.so", 2)]

    used = compile_using(library, "-DENTRY=linked", "-fno-inline")
    assert entry_count(ir_function(used.stdout, "_Z13shared_inlinei")) == 6331
    assert used.stderr == ""


def test_indirect_calls_have_their_targets() -> None:
    build_counting(*HOT)
    run_app()
    names = {row["address"]: row["name"] for row in report("function")}
    targets = {names[row["to"]]: row["count"] for row in report("branch") if row["indirect"]}
    assert targets == {"often": 90000, "seldom": 10000}
    assert "@often(" in ir_function(compile_using(HOT[0]).stdout, "steps")


@pytest.mark.parametrize("targets, exact", [(300, True), (1100, False)])
def test_call_with_many_targets(targets: int, exact: bool) -> None:
    names = [f"f{number}" for number in range(targets)]
    Path("many.c").write_text(
        "".join(f"static void {name}(void) {{}}\n" for name in names)
        + f"void (*table[])(void) = {{{', '.join(names)}}};\n"
        + f"int main(void) {{ for (int i = 0; i < {targets}; ++i) table[i](); }}\n"
    )
    build_counting("many.c", "-O0")
    run_app()
    assert len(calls()) == targets + 1 and report("module")[0]["exact"] == exact
    assert (sum(row["indirect"] for row in report("branch")) == targets) == exact


def test_odd_control_flow() -> None:
    source = SOURCES / "odd_flow.c"
    build_counting(source)
    run_app()
    assert calls()["countdown"] == [1000001] and calls()["constant"] == [5]
    assert block_counts("asm_goto", source, "/* even */") == [4]
    assert block_counts("asm_goto", source, "/* odd */") == [3]
    # A store and a call run ten times; the other store and the return run only when the call comes back.
    assert [row["instructions"] for row in report("function") if row["name"] == "halfway"] == [2 * 10 + 2 * 5]


def test_computed_goto() -> None:
    source = SOURCES / "interpreter.c"
    build_counting(source)
    run_app()
    assert block_counts("interpret", source, "value += 3") == [300000]
    assert compile_using(source).stderr == ""


def test_runs_add_up_and_builds_stay_apart() -> None:
    build_counting(*HOT)
    run_app(100, output="one.tally")
    run_app(1000, output="two.tally")
    run_app(10000, output="two.tally")
    Path("two.txt").write_text(tally("dump", "two.tally").stdout)
    tally("merge", "one.tally", "two.txt", "-o", "profile.tally")
    assert calls()["steps"] == [11100] and "runs 3" in tally("dump").stdout
    assert entry_count(ir_function(compile_using(HOT[0]).stdout, "steps")) == 11100

    build_counting(*HOT, "-O0")
    run_app(7, output="one.tally")
    assert calls("one.tally")["steps"] == [7, 100]


@pytest.mark.parametrize("output, cause", [("no/x.tally", "does not exist"), ("notes.txt", "holds something else")])
def test_program_runs_on_without_its_file(output: str, cause: str) -> None:
    build_counting(*HOT)
    Path("notes.txt").write_text("mine")
    result = run_app(output=output)
    assert result.stdout == run_app().stdout
    (message,) = result.stderr.splitlines()
    assert output in message and cause in message
    assert Path("notes.txt").read_text() == "mine"


@pytest.mark.parametrize("variables, kept", [({}, False), ({"TALLY_KEEP_ARGUMENTS": "1"}, True)])
def test_file_is_private_and_has_arguments_only_on_request(variables: dict[str, str], kept: bool) -> None:
    build_counting(*HOT)
    run("./app", "10", "hunter2", env=os.environ | {"TALLY_OUTPUT": "profile.tally"} | variables, umask=0)
    assert Path("profile.tally").stat().st_mode & 0o777 == 0o600
    assert (b"hunter2" in Path("profile.tally").read_bytes()) == kept
    assert ("command ./app 10 hunter2\n" if kept else "command ./app\n") in tally("dump").stdout


def test_set_id_program_ignores_the_variable_and_planted_links() -> None:
    build_counting(SOURCES / "endings.c")
    os.chown("app", -1, next((group for group in os.getgroups() if group != os.getgid()), 65534))
    os.chmod("app", 0o2750)
    assert run_app("return").stdout == "1\n"
    assert not Path("profile.tally").exists() and len(list(Path().glob("app.*.tally"))) == 1
    planted = run("sh", "-c", "ln -s victim app.$$.tally && exec ./app return")
    assert "counts are lost" in planted.stderr and not Path("victim").exists()


@pytest.mark.parametrize("limit", ["mount -t tmpfs -o size=12k none small", "ulimit -f 12", "ulimit -f 8"])
def test_full_disk_leaves_the_program_running_and_the_file_readable(limit: str) -> None:
    build_counting(*reversed(HOT))
    Path("small").mkdir()
    script = f"({limit} && TALLY_OUTPUT=small/run ./app) && {TALLY} dump small/run > dump.txt"
    result = run("unshare", "--map-root-user", "--mount", "bash", "-c", script)
    assert result.stdout == run_app().stdout and "no room" in result.stderr
    assert calls("dump.txt")["dispatch"] == [4000] and not report("module", "dump.txt")[0]["exact"]


def test_file_that_is_still_being_written_says_so() -> None:
    build_counting(SOURCES / "endings.c")
    with subprocess.Popen(["./app", "wait"], env={"TALLY_OUTPUT": "profile.tally"}, stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as program:
        assert program.stdout is not None and program.stdout.readline()
        assert "still being written" in tally("dump").stdout
        shutil.copy("profile.tally", "early.tally")
    assert "gap " not in tally("dump").stdout
    assert "still ran when the file was copied" in tally("dump", "early.tally").stdout


@pytest.mark.parametrize("way, status, exact", [
    ("return", "0", True), ("exit", "3", True), ("_exit", "4", True), ("joined", "0", True), ("exec", "", True),
    ("killed", "", False), ("spinning", "0", False),
])
def test_ending_is_recorded(way: str, status: str, exact: bool) -> None:
    build_counting(SOURCES / "endings.c")
    run("./app", way, env={"TALLY_OUTPUT": "profile.tally"}, status=None)
    assert report("module")[0]["exact"] == exact
    assert re.findall(r"^recording \w+ \d+ 0 ?(.*)$", tally("dump").stdout, re.M) == [status]


def test_lost_increments_leave_a_gap() -> None:
    build_counting(*HOT)
    run_app()
    whole = Path("profile.tally").read_bytes()
    Path("profile.tally").write_bytes(whole.replace(struct.pack("<Q", 75000), struct.pack("<Q", 74999)))
    assert not report("module")[0]["exact"] and "raced" in tally("dump").stdout


def test_what_is_not_counted_is_named() -> None:
    Path("main.c").write_text(
        "#include <stdlib.h>\n"
        "void (*volatile release)(void*) = free;\n"
        "__attribute__((no_profile_instrument_function)) void hidden(void) {}\n"
        "int main(void) { hidden(); release(0); release(0); }\n"
    )
    build_counting("main.c")
    run_app()
    assert "hidden is naked or no_profile" in tally("dump").stdout
    assert [(row["to_module"], row["count"]) for row in report("branch") if row["indirect"]] == [("[no plugin]", 1)] * 2
    assert compile_using("main.c").stderr == ""


def test_counter_file_of_version_1_opens_whole() -> None:
    Path("profile.tally").write_bytes(gzip.decompress((ROOT / "tests/golden/counters_version1.tally.gz").read_bytes()))
    assert calls() == {
        "atol": [1], "main": [1], "steps": [1000], "outer": [1000], "inner": [1000], "often": [900], "seldom": [100],
        "twin": [5, 250], "tail": [10], "rare": [10], "dispatch": [40], "unrolled": [1], "other_file": [1],
    }
    assert "command ./app 1000\n" in tally("dump").stdout and report("module")[0]["exact"]
    assert "@often(" in ir_function(compile_using(HOT[0]).stdout, "steps")
    build_counting(*HOT)
    run_app(7)
    assert calls()["steps"] == [7, 1000]


def test_damaged_counter_files_are_refused() -> None:
    build_counting(*HOT)
    run_app()
    whole = Path("profile.tally").read_bytes()
    for size in 20, 100, 4100, len(whole) - 1:
        Path("cut.tally").write_bytes(whole[:size])
        assert "cut.tally is cut short or damaged" in failure("report", "cut.tally")
    chance = random.Random(1)
    for _ in range(60):
        changed = bytearray(whole)
        changed[chance.choice([chance.randrange(48), chance.randrange(600), 4096 + chance.randrange(200)])] ^= 0x80
        Path("changed.tally").write_bytes(changed)
        assert tally("dump", "changed.tally", status=None).returncode in (0, 2)


def test_use_sets_entry_counts_weights_and_summary() -> None:
    build_counting(*HOT)
    run_app()
    hot, other = (compile_using(source, "-fno-unroll-loops") for source in HOT)
    assert hot.stderr == other.stderr == ""
    assert entry_count(ir_function(hot.stdout, "never")) == 0
    assert entry_count(ir_function(hot.stdout, "twin")) == 25000
    assert entry_count(ir_function(other.stdout, "twin")) == 500
    weights = branch_weights(ir_function(hot.stdout, "steps"))
    assert [1000, 99000] in weights and [25000, 75000] in weights
    assert [1000] + [500] * 6 in branch_weights(ir_function(other.stdout, "dispatch"))
    assert '"ProfileFormat", !"InstrProf"' in hot.stdout and '"MaxFunctionCount", i64 100000' in hot.stdout


def test_inlining_and_layout_follow_the_counts() -> None:
    source = SOURCES / "inlining.c"
    build_counting(source)
    run_app()
    assert "@large" in ir_function(run("clang-19", "-O2", "-S", "-emit-llvm", source, "-o", "-").stdout, "hot_caller")
    used = compile_using(source).stdout
    assert "@large" not in ir_function(used, "hot_caller") and "@large" in ir_function(used, "cold_caller")

    run("clang-19", "-O2", "-Werror", *flags("--use", "profile.tally"), "-c", source, "-o", "used.o")
    symbols = run("objdump", "-t", "used.o").stdout
    assert re.search(r"\.text\.hot.* hot_caller", symbols) and re.search(r"\.text\.unlikely.* cold_caller", symbols)


def test_changed_function_gets_one_warning_and_no_counts() -> None:
    build_counting(*HOT)
    run_app()
    changed = HOT[0].read_text().replace("  sink += 7;", "  if (sink == 7) rare(i);")
    Path("hot.c").write_text("\n\nvoid added(void) {}\n" + changed.replace("sink -= i;", "sink -= 2 * i;"))
    used = compile_using("hot.c")
    (warning,) = re.findall(r"warning: .*", used.stderr)
    assert "'steps' has changed" in warning
    counts = {name: entry_count(ir_function(used.stdout, name)) for name in ("steps", "added", "often", "twin")}
    assert counts == {"steps": None, "added": None, "often": 90000, "twin": 25000}


def test_useless_profiles_are_diagnosed() -> None:
    build_counting(*HOT)
    run_app()
    tally("merge", "profile.tally", "-o", "merged.tally")
    Path("cut.tally").write_bytes(Path("merged.tally").read_bytes()[:-9])
    tally("record", "-o", "native.tally", "--", "true")
    for profile, cause in ("missing.tally", "No such file"), ("cut.tally", "damaged"), ("native.tally", "count mode"):
        errors = compile_using(HOT[0], profile=profile, status=1).stderr
        assert re.fullmatch(rf"error: tally: .*{profile}.*{cause}.*\n1 error generated.\n", errors), errors
    assert "holds no function of this file" in compile_using(SOURCES / "library.cc", "-DENTRY=f").stderr
    assert "tally plugin --use" in failure("export", "--format", "llvm", "-o", "out")


def test_flags_suit_every_step_of_a_build() -> None:
    shutil.copy(tally("plugin").stdout.strip(), "copy.so")
    run("clang-19", "-fpass-plugin=./copy.so", *HOT, "-o", "app")
    run_app()
    Path("start.S").write_text('.section .note.GNU-stack,"",@progbits\n')
    use = ["clang-19", "-Werror", *flags("--use", "profile.tally")]
    run(*use, "-c", "start.S", *HOT)
    run(*use, "start.o", "hot.o", "other.o", "-o", "fast")
    assert run("./fast").stdout == run_app().stdout
    assert "one of them" in failure("plugin", "--count", "--use", "profile.tally")


def test_counting_for_another_target_is_refused() -> None:
    errors = run("clang-19", "--target=aarch64-linux-gnu", *flags("--count"), "-c", HOT[1], status=1).stderr
    assert "x86-64 Linux only" in errors
