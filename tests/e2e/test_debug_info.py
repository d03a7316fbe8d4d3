"""Finding binaries, debug info and sources, and reading lines and inline chains as addr2line does."""

from __future__ import annotations

import itertools
import os
import random
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness import TALLY, failure, report, run, tally
from views import Place, annotate, annotate_all, build, line_of, own_functions, read_listing, record

SQUARE_IN_OFTEN = [("shapes.h", line_of("square", "shapes.h")), ("shapes.h", line_of("mix", "shapes.h")),
                   ("shapes.c", line_of("often"))]


def chains(binary: str = "prog") -> dict[int, list[Place]]:
    rows = [row for listing in annotate_all("--binary", binary) for row in listing.instructions]
    return {row.address: row.chain for row in rows if not re.search("nop|int3", row.text)}


def addr2line_chains(addresses: list[int], program: str) -> dict[int, list[Place]]:
    found: dict[int, list[Place]] = {}
    for line in run(program, "-a", "-i", "-e", "prog", *map(hex, addresses)).stdout.splitlines():
        if line.startswith("0x"):
            chain = found.setdefault(int(line, 16), [])
        else:
            path, number = line.split()[0].rsplit(":", 1)
            chain.append((Path(path).name, int(number)) if number not in "?0" else ("", 0))
    return found


def assert_has_inline_chain(*argv: object, **options: object) -> None:
    multiply = annotate("often", *argv, **options).only("imul")
    assert (multiply.chain, multiply.inlined) == (SQUARE_IN_OFTEN, ["square", "mix"])


def build_id() -> str:
    return run("readelf", "-n", "prog").stdout.split("Build ID: ")[1].split()[0]


def split_off_debug_info(path: str) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    run("objcopy", "--only-keep-debug", "prog", path)
    run("strip", "prog")


def empty_cache() -> dict[str, str]:
    return {**os.environ, "TALLY_CACHE": str(Path("empty-cache").resolve())}


# binutils 2.40 misreads Clang's DWARF 5 range lists, and the file numbers in some of GCC's DWARF 5 line tables.
@pytest.mark.parametrize("compiler, flags, oracle", [
    ("g++", "-gdwarf-4", "addr2line"),
    ("g++", "-gdwarf-4 -O0", "addr2line"),
    ("g++", "-gdwarf-4 -flto", "addr2line"),
    ("g++", "-gdwarf-5 -gz", "llvm-addr2line-19"),
    ("clang++-19", "-gdwarf-4", "addr2line"),
    ("clang++-19", "-gdwarf-5", "llvm-addr2line-19"),
])
def test_chains_agree_with_addr2line(compiler: str, flags: str, oracle: str) -> None:
    build("frames.cc", *flags.split(), compiler=compiler)
    ours = chains()
    theirs = addr2line_chains(list(ours), oracle)
    assert len(ours) > 500 and max(map(len, ours.values())) >= (1 if "-O0" in flags else 5)
    assert {address: chain or [("", 0)] for address, chain in ours.items()} == theirs


@pytest.mark.parametrize("compiler, version", [("gcc", 4), ("gcc", 5), ("clang-19", 4), ("clang-19", 5)])
def test_split_dwarf(compiler: str, version: int) -> None:
    build("shapes.c", f"-gdwarf-{version}", "-gsplit-dwarf", compiler=compiler)
    assert_has_inline_chain("--binary", "prog")

    [dwo] = Path().glob("*.dwo")
    Path("moved").mkdir()
    moved = dwo.rename("moved" / dwo)
    assert f"{dwo} is missing" in tally("annotate", "--binary", "prog").stderr
    assert_has_inline_chain("--binary", "prog", "--search-dir", "moved")

    if (compiler, version) != ("gcc", 5):  # which dwp cannot read, and on which llvm-dwp 19 hangs
        run("dwp" if version == 4 else "llvm-dwp-19", moved, "-o", "prog.dwp")
        assert_has_inline_chain("--binary", "prog")


def test_split_dwarf_with_a_section_for_each_type() -> None:
    build("frames.cc", "-g")
    expected = chains()
    build("frames.cc", "-gdwarf-5", "-gsplit-dwarf", "-fdebug-types-section")
    assert run("readelf", "-SW", next(Path().glob("*.dwo"))).stdout.count(".debug_info.dwo") > 1
    assert chains() == expected


def test_a_lambda_is_declared_where_its_closure_is() -> None:
    Path("lambda.cc").write_text("int main(int argc, char**) {\n  return [=] { return argc - 1; }();\n}\n")
    build("lambda.cc", "-g", "-O0")
    assert annotate("*operator()*", "--binary", "prog").facts["source"].endswith("lambda.cc:2")


@pytest.mark.parametrize("method", ["zlib", "zstd"])
def test_compressed_sections(method: str) -> None:
    build("shapes.c", "-g")
    run("objcopy", f"--compress-debug-sections={method}", "prog")
    assert_has_inline_chain("--binary", "prog")


@pytest.mark.parametrize("flags, section", [([], ".gnu_debugaltlink"), (["-5"], ".debug_sup")])
def test_declarations_that_dwz_moved_to_a_shared_file(flags: list[str], section: str) -> None:
    build("frames.cc", "-g")
    expected = tally("annotate", "--binary", "prog").stdout
    shutil.copy("prog", "twin")
    run("dwz", *flags, "-m", "shared.debug", "-r", "prog", "twin")
    assert section in run("readelf", "-SW", "prog").stdout
    assert tally("annotate", "--binary", "prog").stdout == expected
    Path("shared.debug").unlink()
    assert "shared file that dwz made for it is missing" in tally("annotate", "--binary", "prog").stderr


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_functions_that_the_linker_dropped_do_not_shadow_real_code(linker: str) -> None:
    Path("dead.c").write_text("volatile int v;\nvoid dead(void) {\n" + "v++;\n" * 2000 + "}\n")
    flags = ["-g", "-ffunction-sections", "-Wl,--gc-sections", f"-fuse-ld={linker}"]
    build("shapes.c", "dead.c", *flags, compiler="clang-19")
    assert_has_inline_chain("--binary", "prog")
    assert "dead.c" not in tally("annotate", "--binary", "prog").stdout


@pytest.mark.parametrize("flag", ["-Wl,--build-id", "-Wl,--build-id=none"])
def test_debuglink(flag: str) -> None:
    build("shapes.c", "-g", "-O1", flag, output="other")
    build("shapes.c", "-g", flag)
    split_off_debug_info(".debug/symbols")
    run("objcopy", "--add-gnu-debuglink=.debug/symbols", "prog")
    tally("record", "--", "./prog")
    assert_has_inline_chain()
    assert own_functions()["often"]["calls"] == 751

    run("objcopy", "--only-keep-debug", "other", ".debug/symbols")
    assert "often" not in own_functions()
    assert "has no debug info" in tally("annotate", "--module", "prog").stderr


def test_build_id_folder() -> None:
    build("shapes.c", "-g")
    split_off_debug_info(f"debug/.build-id/{build_id()[:2]}/{build_id()[2:]}.debug")
    tally("record", "--", "./prog")
    assert "often" not in own_functions()
    assert_has_inline_chain("--search-dir", "debug")


@pytest.mark.parametrize("flag", ["-Wl,--build-id", "-Wl,--build-id=none"])
def test_search_folders_are_searched_in_depth_and_under_any_name(flag: str) -> None:
    build("shapes.c", "-g", flag)
    Path("store/a/b").mkdir(parents=True)
    Path("store/a/loop").symlink_to("..")
    shutil.copy("prog", "store/a/b/unstripped")
    run("strip", "prog")
    tally("record", "--", "./prog")
    Path("prog").rename("store/a/released")
    assert_has_inline_chain("--search-dir", "store", env=empty_cache())


def test_another_program_with_the_same_build_id_is_not_used() -> None:
    same_id = "-Wl,--build-id=0x5a5a5a5a"
    build("frames.cc", "-g", same_id)
    split_off_debug_info("prog.debug")
    build("shapes.c", "-s", same_id)
    tally("record", "--", "./prog")
    assert "prog.debug is the debug info of another build" in tally("annotate", "--module", "prog").stderr
    assert all(row["symbol"] is None or "@" in row["symbol"] for row in own_functions().values())


def test_a_damaged_debug_file_is_reported() -> None:
    build("shapes.c", "-g")
    split_off_debug_info("prog.debug")
    os.truncate("prog.debug", 2000)
    tally("record", "--", "./prog")
    assert re.search("have no name: .*prog.debug is cut short", tally("report").stderr)


def test_a_function_answers_to_each_of_its_names() -> None:
    Path("alias.c").write_text('int work(void) { return 0; }\nint __work_v1(void) __attribute__((alias("work")));\n'
                               "int main(void) { return __work_v1(); }\n")
    build("alias.c", "-O0")
    tally("record", "--stacks", "--", "./prog")
    assert [row["name"] for row in report("function", "--focus", "__work_v1")] == ["work"]
    assert "__work_v1 is shown as work" in tally("diff", "profile.tally", "profile.tally", "--focus", "__work*").stderr
    assert annotate("__work_v1").facts["also named"] == "__work_v1"
    assert annotate("__work_v1", "--binary", "prog").name == "work"


@pytest.mark.parametrize("mode", ["exe", "pie"])
def test_lines_of_a_stripped_go_program(mode: str) -> None:
    Path("prog.go").write_text("package main\n\n//go:noinline\nfunc triple(n int) int {\n\treturn n * 3\n}\n\n"
                               "func main() { println(triple(2)) }\n")
    run("go", "build", f"-buildmode={mode}", "-ldflags=-s -w", "-o", "prog", "prog.go",
        env={**os.environ, "GOCACHE": str(Path("../go").resolve())})
    listing = annotate("main.triple", "--binary", "prog")
    assert listing.only("lea").chain == [("prog.go", 5)] and "return n * 3" in listing.text


def test_debug_package_of_the_c_library() -> None:
    record("frames.cc")
    assert any(row["file"].endswith("malloc/malloc.c") for row in report("line"))
    assert annotate("_int_malloc").instructions[0].chain[-1][0] == "malloc.c"


def test_a_binary_is_found_by_identity_and_another_build_is_refused() -> None:
    record("shapes.c")
    Path("old").mkdir()
    Path("prog").rename("old/prog")
    assert "prog is missing" in failure("annotate", "--function", "often", env=empty_cache())

    build("shapes.c", "-g", "-O0")
    assert "does not match the profile" in failure("annotate", "--function", "often", env=empty_cache())
    assert "does not match" in failure("export", "--format", "lcov", "-o", "out", env=empty_cache())
    assert "does not match" in failure("annotate", "profile.tally", "--binary", "prog")
    assert "does not match" in tally("html", "-o", "out.html", env=empty_cache()).stderr
    assert_has_inline_chain()  # from the cache
    assert_has_inline_chain("--search-dir", "old", env=empty_cache())
    assert_has_inline_chain("profile.tally", "--binary", "old/prog", env=empty_cache())


def test_source_map() -> None:
    build("shapes.c", "-g", f"-fdebug-prefix-map={Path.cwd()}=/build/here")
    for maps, is_found in [("", False), ("/build/he=.", False), ("/other=/x /build/here/=.", True)]:
        result = tally("annotate", "--binary", "prog", *(f"--source-map={pair}" for pair in maps.split()))
        assert ("return x * x;" in result.stdout) == is_found
        assert ("--source-map OLD=NEW" in result.stderr) != is_found
    assert "takes OLD=NEW" in failure("annotate", "--binary", "prog", "--source-map", "nowhere")
    assert "takes a folder" in failure("annotate", "--binary", "prog", "--search-dir", "nowhere")


def test_sources_that_changed_or_are_no_files() -> None:
    build("shapes.c", "-g")
    os.utime("shapes.c", (time.time() + 60, time.time() + 60))
    Path("shapes.h").unlink()
    os.mkfifo("shapes.h")
    advice = tally("annotate", "--binary", "prog").stderr
    assert "shapes.c changed after the build" in advice and re.search("cannot read .*shapes.h", advice)


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_other_text_is_never_shown_whatever_its_age(compiler: str) -> None:
    build("shapes.c", "-g", compiler=compiler)
    Path("kept").mkdir()
    shutil.copy("shapes.c", "kept")
    Path("shapes.c").write_text("// Two new lines\n// move all the others.\n" + Path("shapes.c").read_text())
    os.utime("shapes.c", (0, 0))
    result = tally("annotate", "--binary", "prog", "--function", "dispatch")
    assert re.search("not using .*shapes.c: prog was built from other text", result.stderr)
    assert not re.search(r"shapes\.c:\d+  \S", result.stdout)
    # Only clang states a checksum, by which the right text can be known elsewhere.
    found = tally("annotate", "--binary", "prog", "--function", "dispatch", "--search-dir", "kept").stdout
    assert ("sink = j;" in found) == (compiler == "clang-19")


def test_lines_of_two_files_with_one_path_are_not_summed_in_silence() -> None:
    for program, text in [("one", "int main(void) { return 0; }\n"), ("two", "int main(void) {}\n")]:
        Path("main.c").write_text(text)
        run("clang-19", "-g", "main.c", "-o", program)
    tally("record", "--", "sh", "-c", "./one; ./two")
    assert re.search("different files named .*main.c", tally("report", "--by", "line").stderr)
    assert "different files" not in tally("report", "--by", "line", "--module", "one").stderr


def test_a_checksum_outweighs_a_file_s_age() -> None:
    build("shapes.c", "-g", compiler="clang-19")
    os.utime("shapes.c", (time.time() + 60, time.time() + 60))
    assert tally("annotate", "--binary", "prog").stderr == ""


def test_names_that_macros_make_do_not_discredit_a_source() -> None:
    Path("macros.c").write_text("#define getter(x) int get_##x(void) { return 1; }\n#define NAME(x) lib_##x\n"
                                "#define inflate z_inflate\ngetter(size)\nint NAME(open)(void) { return 2; }\n"
                                "int inflate(void) { return 3; }\n")
    build("macros.c", "-g", "-shared")
    assert tally("annotate", "--binary", "prog").stderr == ""


def test_damaged_debug_info_is_reported_and_the_code_is_still_shown() -> None:
    build("shapes.c", "-g")
    Path("junk").write_bytes(b"\x20\0\0\0\x63\0" + bytes(range(200)))
    run("objcopy", "--update-section", ".debug_line=junk", "prog")
    result = tally("annotate", "--binary", "prog", "--function", "often")
    assert "imul" in result.stdout and "the debug info of" in result.stderr


@pytest.fixture
def debuginfod(monkeypatch: pytest.MonkeyPatch) -> Iterator[list[object]]:
    """Serves a copy of the program. Gives the words that run a command where it can reach the server."""
    build("shapes.c", "-g")
    Path("served").mkdir()
    shutil.copy("prog", "served")
    monkeypatch.setenv("TALLY_CACHE", str(Path("cache").resolve()))
    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(Path("client").resolve()))
    # The server listens on every interface, so it gets a network of its own that has only loopback.
    serve = "ip link set lo up && touch isolated && exec debuginfod -F -d index.sqlite served"
    command = ["unshare", "--map-root-user", "--net", "env", "PATH=/usr/sbin:/usr/bin", "sh", "-c", serve]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        enter: list[object] = ["nsenter", f"--target={server.pid}", "--user", "--net", "--preserve-credentials", "env",
                               "no_proxy=127.0.0.1", "DEBUGINFOD_URLS=http://127.0.0.1:8002"]
        header = Path("shapes.h").resolve()
        try:
            deadline = time.monotonic() + 600
            for attempt in itertools.count():
                assert server.poll() is None and time.monotonic() < deadline
                # The client remembers misses, so each attempt has a new cache.
                probe = [f"DEBUGINFOD_CACHE_PATH=probe-{attempt}", "debuginfod-find", "source", build_id(), header]
                if Path("isolated").exists() and run(*enter, *probe, status=None).returncode == 0:
                    break
                time.sleep(0.1)
            yield enter
        finally:
            server.kill()


def test_debuginfod(debuginfod: list[object]) -> None:
    identity = build_id()
    run("strip", "prog")
    tally("record", "--", "./prog")
    Path("prog").unlink()
    shutil.rmtree("cache", ignore_errors=True)
    unset = run(*debuginfod, "env", "--unset=DEBUGINFOD_URLS", TALLY, "annotate", "--module", "prog", status=2)
    assert "is missing" in unset.stderr and not Path("client").exists()

    # The client keeps what it fetched, so a source can then go from the disk that it shares with the server.
    run(*debuginfod, "debuginfod-find", "source", identity, Path("shapes.h").resolve())
    Path("shapes.h").unlink()
    often = read_listing(run(*debuginfod, TALLY, "annotate", "--function", "often").stdout)
    assert often.only("imul").chain == SQUARE_IN_OFTEN and "return x * x;" in often.text


@pytest.mark.parametrize("seed", range(2))
def test_random_damage_gives_a_listing_or_one_error(seed: int) -> None:
    build("shapes.c", "-g", compiler=["gcc", "clang-19"][seed])
    whole = Path("prog").read_bytes()
    table = run("readelf", "-SW", "prog").stdout
    sections = re.findall(r"\.(?:debug_\w+|eh_frame|symtab|rela\.\w+|text) +\w+ +\w+ (\w+) (\w+)", table)
    dice = random.Random(seed)
    for _ in range(int(os.environ.get("TALLY_DAMAGE_ROUNDS", 100))):
        damaged = bytearray(whole)
        start, size = (int(field, 16) for field in dice.choice(sections))
        for _ in range(dice.randint(1, 6)):
            damaged[start + dice.randrange(size)] = dice.choice([0, 0xFF, dice.randrange(256)])
        Path("damaged").write_bytes(damaged)
        result = tally("annotate", "--binary", "damaged", "--unwind", status=None)
        assert result.returncode == 2 or (result.returncode == 0 and "code size" in result.stdout)
        assert all(line.startswith("tally: ") for line in result.stderr.splitlines())
