"""`tally annotate`: counts, control flow, frames, and where it writes."""

from __future__ import annotations

import os
import re
from pathlib import Path

import pytest
from guests import BOARDS
from guests import record as record_guest
from harness import failure, report, run, tally
from views import (annotate, annotate_all, build, line_of, line_totals, number, own_functions, record,
                   record_with_metrics)

ARM = "arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -mfloat-abi=hard"
RISCV = "riscv64-unknown-elf-gcc -march=rv32imac -mabi=ilp32"
AARCH64 = "clang-19 --target=aarch64-none-elf -fuse-ld=lld"


def cross_build(command: str, *flags: str) -> None:
    compiler, *cpu = command.split()
    build("shapes.c", *cpu, "-g", "-ffreestanding", "-nostdlib", "-Wl,-e,main", *flags, compiler=compiler)


def test_every_count_is_that_of_the_report() -> None:
    record("frames.cc")
    listings = annotate_all("--module", "prog", "--top", "0")
    shown = {row.address: row.count for listing in listings for row in listing.instructions if row.count}
    assert shown == {int(row["address"], 16): row["count"] for row in report("instruction", "--module", "prog")}
    totals = {(row["address"], row["calls"], row["instructions"]) for row in report("function", "--module", "prog")}
    assert {(facts["address"].split(",")[0], number(facts["calls"]), number(facts["instructions"].split()[0]))
            for facts in (listing.facts for listing in listings)} == totals


def test_loops_branches_and_targets() -> None:
    record("shapes.c")
    dispatch = annotate("dispatch")
    call = dispatch.only("^call")
    assert (call.count, call.loop_depth, call.notes) == (1000, 1, ["-> 75.0% 750 often", "-> 25.0% 250 seldom"])
    inner = dispatch.only("; sink")
    assert (inner.count, inner.loop_depth, inner.chain) == (500, 2, [("shapes.c", line_of("inner"))])
    tenth = [row.remark for row in dispatch.instructions if row.chain == [("shapes.c", line_of("tenth"))]]
    assert any(re.fullmatch(r"B\d+, taken [19]0\.0%", remark) for remark in tenth)
    assert dispatch.facts["blocks"].endswith("loop headers 2")
    assert annotate("main").only("; never").count == 0

    often = annotate("often")
    assert often.facts["executed"] == "100% of the instructions, 100% of the blocks"
    assert often.facts["mix as run"] == "other 66.7%, return 16.7%, store 16.7%"
    never = annotate("never")
    assert never.facts["calls"] == "0" and {row.count for row in never.instructions} == {0}


def test_source_view_has_the_counts_of_the_line_report() -> None:
    record("shapes.c")
    text = tally("annotate", "--function", "often", "--source").stdout
    lines = line_totals()
    for comment, file in [("often", "shapes.c"), ("mix", "shapes.h"), ("square", "shapes.h")]:
        [row] = [line for line in text.splitlines() if line.endswith(f"// {comment}")]
        assert number(row.split()[0]) == lines[file, line_of(comment, file)]
    assert "imul" not in text


def test_default_is_the_hottest_functions() -> None:
    record("frames.cc")
    hottest = [row["name"] for row in report("function")[:5]]
    assert [listing.name for listing in annotate_all()] == hottest
    assert "no function matches 'absent'" in failure("annotate", "--function", "absent")
    assert "no module matches" in failure("annotate", "--module", "absent")


def test_without_symbols_or_debug_info() -> None:
    record("shapes.c", flags="-s")
    hottest = next(iter(own_functions().values()))
    result = tally("annotate", "--module", "prog", "--function", hottest["address"])
    assert f"{hottest['instructions']:,} (" in result.stdout and "build it with -g" in result.stderr
    assert "no source lines" in tally("annotate", "--module", "prog", "--source").stdout
    assert hottest["address"] in [listing.name for listing in annotate_all("--binary", "prog")]


def test_syntax_and_names_of_imports() -> None:
    build("frames.cc", "-fcf-protection", "-Wl,-z,ibtplt")
    assert annotate("main", "--binary", "prog").only("; printf@plt").text.startswith("call 0x")
    assert annotate("grows", "--binary", "prog", "--syntax", "att").only("mov %rsp, %rbp")
    build("frames.cc", "-fno-plt")
    assert annotate("main", "--binary", "prog").only("; printf@got").text.startswith("call [rip+")


def readelf_rules() -> list[tuple[int, int, set[str]]]:
    """Each row's range of addresses, and its rules as tally writes them."""
    rules = []
    for entry in run("readelf", "--debug-dump=frames-interp", "prog").stdout.split("\n\n"):
        extent = re.search(r"pc=\w+\.\.(\w+)", entry)
        if not extent or "LOC" not in entry:
            continue
        names, *rows = [line.split() for line in entry.strip().splitlines()[1:]]
        ends = [int(row[0], 16) for row in rows[1:]] + [int(extent[1], 16)]
        for row, end in zip(rows, ends):
            saved = {f"{name}=[cfa{rule[1:]}]" for name, rule in zip(names[2:], row[2:]) if rule.startswith("c")}
            rules.append((int(row[0], 16), end, {f"cfa={row[1]}", *saved}))
    return rules


@pytest.mark.parametrize("compiler, flags", [
    ("g++", "-O2"), ("g++", "-O0"), ("clang++-19", "-O2"), ("clang++-19", "-fno-omit-frame-pointer")])
def test_frame_facts_agree_with_readelf(compiler: str, flags: str) -> None:
    build("frames.cc", flags, compiler=compiler)
    rules = readelf_rules()
    calls_checked = 0
    for listing in annotate_all("--binary", "prog", "--unwind"):
        rows = [(row, rule) for row in listing.instructions for start, end, rule in rules if start <= row.address < end]
        if not rows or listing.name.startswith("0x") or listing.name == "_start":
            continue
        for row, rule in rows:
            if row.text.startswith("call"):
                assert set(row.notes[0].split()[1:]) == rule
                calls_checked += 1
        every = {part for _, rule in rows for part in rule}
        saved = {re.sub(r"=\[(.*)\]", r" at \1", part) for part in every if "[" in part}
        assert set(listing.facts["saved"].split(", ")) == saved
        if "cfa=rbp+16" in every:
            assert listing.facts["frame"].endswith("frame pointer rbp")
        else:
            assert listing.facts["frame"] == f"{max(int(part[8:]) for part in every if part.startswith('cfa'))} bytes"
    assert calls_checked > 20


def test_frame_size_under_a_frame_pointer_is_the_compilers_own_figure() -> None:
    build("frames.cc", "-fno-omit-frame-pointer", "-fstack-usage")
    usage = next(Path().glob("*.su")).read_text()
    for name in ("spills", "catches"):
        size = re.search(rf"{name}\(\)\t(\d+)", usage)
        assert size and annotate(name, "--binary", "prog").facts["frame"].startswith(f"{size[1]} bytes")


def test_spill_slots() -> None:
    record("frames.cc")
    assert re.fullmatch(r"4: (cfa-\d+ \(used 2 times\),? ?){4}", annotate("spills").facts["spill slots"])
    assert annotate("grows").facts["spill slots"] == "none"


@pytest.mark.parametrize("compiler, flags", [("g++", "-pie"), ("g++", "-static"), ("clang++-19", "-pie")])
def test_exception_table(compiler: str, flags: str) -> None:
    build("frames.cc", flags, compiler=compiler)
    catches = annotate("catches", "--binary", "prog", "--unwind")
    handlers = re.escape("catch (Refusal), catch (std::runtime_error)")
    site = re.search(rf"(\w+)-(\w+)  lands at \w+ \(B\d+\): {handlers}", catches.text)
    assert site and int(site[1], 16) <= catches.only("; step").address < int(site[2], 16)
    assert "no exception table" in annotate("spills", "--binary", "prog", "--unwind").text


@pytest.mark.parametrize("command, return_address", [(ARM, "lr"), (RISCV, "ra"), (AARCH64, "x30")])
def test_other_cpus(command: str, return_address: str) -> None:
    cross_build(command)
    listings = {listing.name: listing for listing in annotate_all("--binary", "prog")}
    dump = run("llvm-objdump-19", "-d", "--no-show-raw-insn", "prog").stdout
    theirs = {int(address, 16): word for address, word in re.findall(r"^ *(\w+):[ \w]+\t(\S+)", dump, re.M)}
    ours = {row.address: row.text.split()[0] for listing in listings.values() for row in listing.instructions}
    assert len(ours) > 60 and ours == {address: theirs[address].replace(".word", ".4byte") for address in ours}

    assert listings["often"].only("^mul").inlined == ["square", "mix"]
    assert listings["main"].only("; dispatch$")
    assert listings["dispatch"].facts["blocks"].endswith("loop headers 2")
    assert "return" in listings["descend"].facts["mix in code"]
    assert f"{return_address} at cfa-" in listings["dispatch"].facts["saved"]


@pytest.mark.parametrize("command", [ARM, RISCV])
def test_frames_on_other_cpus(command: str) -> None:
    cross_build(command, "-O0", "-fstack-usage")
    usage = re.search(r"dispatch\t(\d+)", next(Path().glob("*.su")).read_text())
    facts = annotate("dispatch", "--binary", "prog").facts
    assert usage and facts["frame"].startswith(f"{usage[1]} bytes or more, frame pointer")
    assert facts["spill slots"].startswith("2: ")  # i and j


def test_a_file_for_each_function() -> None:
    names = ["x/../../up", "Same", "same", "-rf", ".hidden", "a/b", "a:b", "x" * 600, "\x1b[31mred"]
    Path("odd.s").write_text("".join(f'.type "{name}", @function\n"{name}": ret\n' for name in names))
    run("gcc", "-shared", "-nostdlib", "odd.s", "-o", "prog")
    tally("annotate", "--binary", "prog", "--output-dir", "out/deep")
    files = list(Path("out/deep").iterdir())
    assert all(re.fullmatch(r"\w[\w.-]{,130}", file.name) for file in files)
    assert len({file.name.lower() for file in files}) == len(names)
    assert {file.read_text().splitlines()[0] for file in files} == {name.replace("\x1b", "\\x1b") for name in names}


def test_bad_input_leaves_the_old_output() -> None:
    build("shapes.c")
    tally("annotate", "--binary", "prog", "-o", "out.txt")
    good = Path("out.txt").read_text()
    assert good == tally("annotate", "--binary", "prog").stdout
    Path("cut").write_bytes(Path("prog").read_bytes()[:5000])
    run("gcc", "-c", "shapes.c")
    run("objcopy", "--only-keep-debug", "prog", "prog.debug")
    for binary, message in [("shapes.c", "not an ELF file"), ("cut", "damaged"), ("shapes.o", "link it first"),
                            ("prog.debug", "no code"), ("absent", "cannot open")]:
        assert message in failure("annotate", "--binary", binary, "-o", "out.txt")
    assert "not both" in failure("annotate", "--binary", "prog", "-o", "out.txt", "--output-dir", "out")
    assert Path("out.txt").read_text() == good


def test_assembly_with_overlapping_instructions_and_poor_unwind_info() -> None:
    Path("odd.s").write_text("""
        .globl main
        .type main, @function
        main: .cfi_startproc
            push $0
            mov $3, %ecx
        1:  cmp $1, %ecx
            jne 2f
            lock
        2:  incl (%rsp)
            dec %ecx
            jnz 1b
            pop %rax
            sub $3, %eax
            ret
            .cfi_endproc
        .size main, . - main
        .section .note.GNU-stack, "", @progbits
    """)
    run("gcc", "odd.s", "-o", "prog")
    tally("record", "--", "./prog")
    main = annotate("main")
    assert (main.only("^lock inc").count, main.only("^inc").count) == (1, 2)
    assert main.facts["frame"].startswith("unknown")


def test_firmware_counts() -> None:
    board = BOARDS["m3"]
    Path("start.c").write_text("""
        int main(void);
        void reset(void) {
          main();
          __asm__("mov r0, #0x18; ldr r1, =0x20026; bkpt 0xab");
        }
        __attribute__((section(".vectors"))) void* const vectors[] = {(void*)0x20008000, reset};
    """)
    cross_build(f"{board.gcc} {board.cpu_flags}", "start.c", board.layout)
    record_guest(board.qemu())
    assert annotate("dispatch").only("^blx").notes == ["-> 75.0% 750 often", "-> 25.0% 250 seldom"]
    tally("export", "--format", "lcov", "-o", "out")
    assert {f"DA:{line_of('inner')},500", "FNDA:0,never"} <= set(Path("out").read_text().split())

    run("arm-none-eabi-objcopy", "-O", "ihex", "prog", "prog.hex")
    record_guest(board.qemu(), guest="prog.hex")
    assert "record with the ELF file" in failure("export", "--format", "lcov", "-o", "out")
    assert "only x86-64" in failure("annotate", "--binary", "prog", "--instrumented")


def test_instrumented_code_holds_every_instruction_and_explains_the_rest() -> None:
    record("shapes.c")
    text = tally("annotate", "--function", "dispatch", "--instrumented").stdout
    copies = {int(address, 16): number(count) for count, address in re.findall(r"^ +([\d,]+) +(\w+) +\w+ ", text, re.M)}
    plain = [row for row in annotate("dispatch").instructions if row.count and not re.match("j|nop", row.text)]
    assert [copies[row.address] for row in plain] == [row.count for row in plain]
    assert re.search(r" \+ .* ; .*count", text)


@pytest.mark.parametrize("board", ["m4", "rv32", "rv64"])
@pytest.mark.parametrize("form", ["ihex", "binary"])
def test_an_image_is_listed_as_its_elf_file_is(board: str, form: str) -> None:
    def executed() -> dict[int, tuple[int, str]]:
        rows = [row for listing in annotate_all("--top", 0, "--module", "prog*") for row in listing.instructions]
        return {row.address: (row.count, row.text) for row in rows if row.count > 0}

    BOARDS[board].build("tasks.c", "-O2", "-DSTYLE_stack")
    record_guest(BOARDS[board].qemu())
    expected = executed()
    code = ["-j", ".vectors", "-j", ".boot", "-j", ".text", "-j", ".rodata"]
    run(BOARDS[board].gcc.replace("gcc", "objcopy"), *code, "-O", form, "prog", "prog.image")
    record_guest(BOARDS[board].qemu(), guest="prog.image")
    Path("prog.image").unlink()
    assert executed() == expected
    result = tally("annotate")
    assert "file offset" not in result.stdout and "record with the ELF file" in result.stderr
    tally("archive", "-o", "whole.tally")
    assert tally("annotate", "whole.tally", env={**os.environ, "TALLY_CACHE": "empty"}).stdout == result.stdout


def test_other_metrics_are_shown_at_their_instruction_and_line() -> None:
    multiply = record_with_metrics()
    text = tally("annotate", "--metric", "d1_misses").stdout
    assert text.startswith("often\n") and "\n\n\n" not in text
    assert "d1_misses     300 (100% of the profile; modelled)" in text
    assert re.search(r"count +d1_misses +share", text) and re.search(rf"751 +300 +100% +{multiply:x} +imul", text)
    source = tally("annotate", "--function", "often", "--source").stdout
    assert re.search(r"751 +300 .* return x \* x;", source) and re.search(r" 300 .*// often", source)
    assert annotate("seldom").facts["cpu_ns"] == "9,000,000 (100% of the profile; sampled, 9 samples)"
    assert "--heap" in failure("annotate", "--metric", "allocations")


def test_one_thread_has_totals_but_no_counts_of_instructions() -> None:
    record("shapes.c", "--stacks")
    result = tally("annotate", "--function", "often", "--thread", "prog")
    assert f"instructions  {own_functions()['often']['instructions']:,} " in result.stdout
    assert re.search(r"^ +[0-9a-f]+ +imul", result.stdout, re.M) and "whole functions" in result.stderr
