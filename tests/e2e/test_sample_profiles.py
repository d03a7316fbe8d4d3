"""`export --format llvm` and `gcc`, beside llvm-profgen and in the real compilers."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path

import pytest
from harness import failure, report, run, tally
from pgo_tools import (HOT, SOURCES, attributed_percent, branch_weights, build_and_record, current_gcc, entry_count,
                       export, ir_function, line_of, next_command)

FOR_PROFILING = ["-g", "-fdebug-info-for-profiling"]
PROBES = ["-g", "-fpseudo-probe-for-profiling"]
Samples = dict[tuple[str, ...], tuple[int, dict[str, int]]]


def read_samples(path: str) -> Samples:
    """The count and the callees of each position, by the chain of calls that leads to it. Entries are at `()`."""
    samples: Samples = {}
    chain: list[str] = []
    for line in Path(path).read_text().splitlines():
        depth, words = len(line) - len(line.lstrip()), line.split()
        del chain[depth:]
        if words[0] == "!CFGChecksum:":
            samples[(*chain, "checksum")] = int(words[1]), {}
            continue
        if depth == 0:
            name, _, entries = line.split(":")
            chain.append(name)
            samples[name, "()"] = int(entries), {}
        elif words[1].isdigit():
            callees = {name: int(count) for name, count in (word.split(":") for word in words[2:])}
            samples[(*chain, words[0].rstrip(":"))] = int(words[1]), callees
        else:
            chain.append(words[0] + words[1].split(":")[0])
    return samples


def offset(function: str, mark: str) -> int:
    return line_of(HOT[0], f"/* {mark} */") - line_of(HOT[0], f"void {function}(")


def test_llvm_counts_inline_trees_and_callees() -> None:
    build_and_record("clang-19", *FOR_PROFILING)
    messages = export("llvm")
    assert "warning" not in messages and attributed_percent(messages) > 90
    samples = read_samples("out")
    assert samples["steps", "()"] == (100000, {})
    assert samples["steps", str(offset("steps", "hundredth"))] == (1000, {"tail": 1000})
    assert samples["steps", str(offset("steps", "not run"))] == (0, {})
    assert samples["steps", str(offset("steps", "indirect"))] == (100000, {"often": 90000, "seldom": 10000})
    chain = f"{offset('steps', 'calls outer')}:outer", f"{offset('outer', 'calls inner')}:inner"
    assert samples[("steps", *chain, str(offset("inner", "quarter")))] == (25000, {"twin": 25000})
    assert samples["tail", "0"] == (1000, {"rare": 1000})
    assert any("printf" in callees for _, callees in samples.values())
    # The machine's loop runs several turns of the source's loop at a time.
    assert [count for key, (count, _) in samples.items() if key[0] == "unrolled" and key[1][0] == "2"][0] == 4000


@pytest.mark.parametrize("compiler, flags", [
    ("clang-19", FOR_PROFILING), ("clang-19", PROBES), ("clang-14", PROBES),
    ("clang-19", [*PROBES, "-ffunction-sections", "-Wl,--gc-sections", "-flto=thin", "-fuse-ld=lld"]),
])
def test_llvm_agrees_with_profgen(compiler: str, flags: list[str]) -> None:
    build_and_record(compiler, *flags, "-no-pie")
    export("llvm")
    ranges = [f"{row['address'][2:]}-{row['address'][2:]}:{row['count']}"
              for row in report("instruction", "--module", "app")]
    branches = [f"{row['from'][2:]}->{row['to'][2:]}:{row['count']}" for row in report("branch", "--module", "app")
                if row["to_module"] == row["module"]]
    Path("raw").write_text("\n".join([str(len(ranges)), *ranges, str(len(branches)), *branches, ""]))
    run("llvm-profgen-19", "--binary=app", "--unsymbolized-profile=raw", "--use-offset=0", "--format=text",
        "--output=oracle")
    ours, oracle = read_samples("out"), read_samples("oracle")

    # llvm-profgen gives code with no line a key past 65,000, and sees no call that starts or ends in another file.
    oracle = {key: value for key, value in oracle.items() if not re.match(r"65\d\d\d", key[-1])}
    oracle["main", "()"] = 1, {}
    for _, callees in ours.values():
        for name in "printf", "strtol":
            callees.pop(name, None)
    assert len(oracle) > 50 and ours == oracle


def test_clang_uses_the_profile() -> None:
    build_and_record("clang-19", *FOR_PROFILING)
    options = shlex.split(next_command(export("llvm")))[1:-1]
    used = run("clang-19", *options, "-mllvm", "-sample-profile-check-record-coverage=80",
               "-Rpass-analysis=sample-profile", "-S", "-emit-llvm", HOT[0], "-o", "-")
    assert "warning" not in used.stderr
    assert re.search(rf"hot.c:{line_of(HOT[0], '/* quarter */')}:\d+: remark: Applied 25000 samples", used.stderr)
    steps = ir_function(used.stdout, "steps")
    assert entry_count(steps) == pytest.approx(100000, abs=1) and entry_count(ir_function(used.stdout, "never")) == 0
    shares = [weights[0] / sum(weights) for weights in branch_weights(steps) if len(weights) == 2]
    assert pytest.approx(0.01, abs=0.001) in shares and pytest.approx(0.25, abs=0.001) in shares
    assert "@often(" in steps, "the indirect call has become a direct one"


@pytest.mark.parametrize("compiler", ["clang-14", "clang-19"])
@pytest.mark.parametrize("flags", [FOR_PROFILING, PROBES])
def test_next_command_works_in_each_clang(compiler: str, flags: list[str]) -> None:
    build_and_record(compiler, *flags)
    options = shlex.split(next_command(export("llvm")))[1:-1]
    used = run(compiler, *options, "-Werror", "-S", "-emit-llvm", HOT[0], "-o", "-").stdout
    steps = ir_function(used, "steps")
    assert entry_count(steps) == pytest.approx(100000, abs=1) and "@often(" in steps


def test_probes_of_static_functions_with_one_name_are_placed() -> None:
    build_and_record("clang-19", "-fpseudo-probe-for-profiling", "-fno-unique-internal-linkage-names")
    export("llvm")
    assert read_samples("out")["twin", "1"] == (25000 + 500, {})


def test_damaged_probes_are_refused() -> None:
    run("clang-19", "-O2", *PROBES, *HOT, "-o", "whole")
    run("objcopy", "--dump-section", ".pseudo_probe=probes", "whole")
    Path("probes").write_bytes(Path("probes").read_bytes()[:-1])
    run("objcopy", "--update-section", ".pseudo_probe=probes", "whole", "app")
    tally("record", "--", "./app")
    assert ".pseudo_probe is cut short or damaged" in failure("export", "--format", "llvm", "-o", "out")


def test_training_flags_keep_the_targets_of_calls_that_would_be_merged() -> None:
    Path("merged.c").write_text(
        "volatile int sink;\n"
        "static void target(int value) { sink = value; }\n"
        "void (*volatile handler)(int) = target;\n"
        "__attribute__((noinline)) void either(int i) {\n"
        "  if (i % 10) { sink = 1; handler(1); }\n"
        "  else handler(2);\n"
        "}\n"
        "int main(void) { for (int i = 0; i < 1000; ++i) either(i); }\n"
    )
    training = shlex.split(tally("flags", "--train", env=os.environ | {"CC": "clang-19"}).stdout)
    for flags, expected in (PROBES, []), (training, [100, 900]):
        build_and_record("clang-19", *flags, sources=[Path("merged.c")])
        export("llvm")
        calls = [sum(callees.values()) for key, (_, callees) in read_samples("out").items() if key[0] == "either"]
        assert sorted(count for count in calls if 0 < count < 1000) == expected


def gcc_dump(source: Path, *options: str, gcc: str = "gcc") -> dict[str, str]:
    run(gcc, *options, "-c", source, "-fdump-ipa-afdo=dump")
    return dict(re.findall(r"^\w[^\n]* (\w+) \([^\n]*\)\n{$(.*?)^}", Path("dump").read_text(), re.M | re.S))


def block_count(function: str, statement: str) -> int:
    """The count of the block that holds the statement."""
    return int(re.findall(r"<bb \d+> \[count: (\d+)\]", function[:function.rindex(statement)])[-1])


def test_gcc_uses_the_profile() -> None:
    build_and_record("gcc", "-g")
    messages = export("gcc")
    assert "warning" not in messages and attributed_percent(messages) > 95
    functions = gcc_dump(HOT[0], *shlex.split(next_command(messages))[1:-1])
    for name, entries in ("steps", 100000), ("often", 90000), ("rare", 1000):
        assert f"<bb 2> [count: {entries}]" in functions[name]
    assert block_count(functions["steps"], "tail (") == 1000
    assert block_count(functions["steps"], "twin (") == 25000


@pytest.mark.conda
def test_current_gcc_gets_the_version_that_it_reads() -> None:
    build_and_record(current_gcc(), "-g")
    assert "version 3" in export("gcc")
    steps = gcc_dump(HOT[0], "-O2", "-fauto-profile=out", gcc=current_gcc())["steps"]
    # It scales the counts.
    assert block_count(steps, "% 100") == 100 * block_count(steps, "tail (") > 0
    assert block_count(steps, "twin (") == 25 * block_count(steps, "tail (")


def test_gcc_clones_and_cold_parts_count_for_their_function() -> None:
    build_and_record("g++", "-g", sources=[SOURCES / "clones.cc"])
    symbols = run("nm", "app").stdout
    assert ".cold" in symbols and re.search(r"scaled\w+\.(constprop|isra)", symbols)
    export("gcc")
    functions = gcc_dump(SOURCES / "clones.cc", "-O2", "-g", "-fauto-profile=out")
    assert "<bb 2> [count: 5000]" in functions["scaled"]
    assert "<bb 2> [count: 5000]" in functions["checked"]
    assert block_count(functions["checked"], "complain (") == 50


@pytest.mark.parametrize("compiler, flags, form, advice", [
    ("clang-19", "-g", "llvm", "build it with -fdebug-info-for-profiling"),
    ("gcc", "-g", "llvm", "not compiled by clang"),
    ("clang-19", "-g", "gcc", "not compiled by GCC"),
])
def test_missing_flags_are_named(compiler: str, flags: str, form: str, advice: str) -> None:
    build_and_record(compiler, *flags.split())
    assert advice in export(form)


def test_part_without_debug_info_lowers_the_share() -> None:
    run("gcc", "-O2", "-c", HOT[0])
    build_and_record("gcc", "-g", sources=[Path("hot.o"), HOT[1]])
    messages = export("gcc")
    assert attributed_percent(messages) < 10 and "build all of it with -g" in messages


@pytest.mark.parametrize("flags", [[], ["-gline-tables-only"]])
def test_too_little_debug_info_is_refused(flags: list[str]) -> None:
    build_and_record("clang-19", *flags)
    assert "build it with -g -fdebug-info-for-profiling" in failure("export", "--format", "llvm", "-o", "out")
    assert not Path("out").exists()


def test_stripped_program_with_separate_debug_info() -> None:
    build_and_record("clang-19", *FOR_PROFILING)
    export("llvm")
    expected = read_samples("out")
    run("objcopy", "--only-keep-debug", "app", "app.debug")
    run("objcopy", "--strip-all", "--add-gnu-debuglink=app.debug", "app")
    tally("record", "--", "./app")
    export("llvm")
    assert read_samples("out") == expected


def test_module_chooses_libraries() -> None:
    run("clang-19", "-O2", *FOR_PROFILING, "-shared", "-fPIC", HOT[1], "-o", "libother.so")
    build_and_record("clang-19", *FOR_PROFILING, sources=[HOT[0], Path("libother.so").resolve()])
    for pattern, functions in ("", {"steps"}), ("libother*", {"dispatch"}), (f"{Path.cwd()}/*", {"steps", "dispatch"}):
        export("llvm", *(["--module", pattern] if pattern else []))
        assert {key[0] for key in read_samples("out")} & {"steps", "dispatch"} == functions
    assert "matches 'nothing'" in failure("export", "--format", "llvm", "--module", "nothing", "-o", "out")


@pytest.mark.parametrize("form", ["llvm", "gcc", "bolt", "order"])
def test_another_build_is_refused(form: str) -> None:
    build_and_record("gcc", "-g")
    recorded = report("module", "--module", "app")[0]["build_id"]
    run("gcc", "-O1", "-g", *HOT, "-o", "app")
    message = failure("export", "--format", form, "-o", "out", env={"TALLY_CACHE": str(Path("empty").resolve())})
    assert recorded[:8] in message and not Path("out").exists()


def test_gcc_lambdas_and_local_templates_are_attributed() -> None:
    """GCC gives the first no declared line, and the second no mangled name."""
    Path("local.cc").write_text(
        "volatile long sink;\n"
        "template <typename A, typename B> void repeat(A times, B body) {\n"
        "  for (long i = 0; i < times; ++i) body(i);\n"
        "}\n"
        "int main() {\n"
        "  repeat(5000L, [](long i) { sink = sink + i; });\n"
        "}\n"
    )
    build_and_record("g++", "-g", sources=[Path("local.cc")])
    messages = export("gcc")
    assert "warning" not in messages and attributed_percent(messages) > 99
