"""`diff` in the source's terms: lines across edits, renames, changed inlining and flags, and the CI recipe."""

from __future__ import annotations

import json
import os
import re
import shutil
from pathlib import Path
from typing import Any

import pytest
from harness import ROOT, TALLY, failure, run, tally

Row = dict[str, Any]
HEAD = "#include <string.h>\n#define APART __attribute__((noinline))\nvolatile long sink;\n"
SCAN = """APART void scan(long rounds) {
  for (long n = 0; n < rounds; n++) {
    sink += n * 3;
    if (n % 7 == 0) sink ^= n;
  }
}
"""
CHECK = """APART void check(long rounds) {
  long sum = 0;
  for (long n = 0; n < rounds; n++) sum += sink;
  sink = sum;
}
"""
MAIN = "int main(int count, char **words) {\n  scan(count * 90000);\n  check(count * 50000);\n  return !words;\n}\n"
SLOWER_CHECK = CHECK.replace("sum += sink;", "sum += sink + sink * sink;")


def record(side: str, files: str | dict[str, str], *flags: str, compiler: str = "gcc", folder: str = "tree",
           stacks: bool = False, archive: bool = True) -> None:
    files = {"prog.c": files} if isinstance(files, str) else files
    Path(folder).mkdir(exist_ok=True)
    for name, text in files.items():
        Path(folder, name).write_text(text)
    run(compiler, "-O1", "-g", *flags, *files, "-o", "prog", cwd=folder)
    output = Path.cwd() / side
    tally("record", "--repeatable", *["--stacks"] * stacks, "-o", output, "--", "./prog", cwd=folder)
    if archive:
        tally("archive", output, "-o", "packed")
        os.replace("packed", output)


def compare(*flags: object) -> Row:
    return dict(json.loads(tally("diff", "old", "new", "--format", "json", *flags).stdout))


def large(rows: list[Row]) -> list[Row]:
    return [row for row in rows if abs(row["instructions_change"]) > 5000]


def changed_lines(*flags: object) -> list[tuple[str, int | None, int | None]]:
    result = compare("--by", "line", *flags)
    assert sum(row["instructions_change"] for row in result["lines"]) == result["instructions_change"]
    return [(Path(row["file"]).name, row["old_line"], row["new_line"]) for row in large(result["lines"])]


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_lines_are_paired_when_functions_move_and_the_checkout_differs(compiler: str) -> None:
    record("old", HEAD + SCAN + CHECK + MAIN, compiler=compiler)
    record("new", HEAD + "\n" + SLOWER_CHECK + SCAN.replace("  ", "\t") + MAIN, compiler=compiler, folder="elsewhere")
    assert changed_lines() == [("prog.c", 12, 7)]
    assert compare("--by", "line")["notes"] == []


def test_a_function_that_moved_to_another_file() -> None:
    record("old", HEAD + SCAN + CHECK + MAIN)
    record("new", {"prog.c": HEAD + SCAN + "void check(long);\n" + MAIN,
                   "check.c": "#define APART\nextern volatile long sink;\n" + SLOWER_CHECK})
    assert changed_lines() == [("check.c", 12, 5)]
    assert compare("--by", "line")["lines"][0]["old_file"].endswith("/prog.c")


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_an_edit_in_place_with_no_archive(compiler: str) -> None:
    record("old", HEAD + SCAN + CHECK + MAIN, compiler=compiler, archive=False)
    record("new", HEAD + "// A note.\n" + SCAN.replace("{\n", "{\n  // Another.\n") + SLOWER_CHECK + MAIN,
           compiler=compiler, archive=False)
    assert changed_lines() == [("prog.c", 12, 15)]
    assert any("lacks the text" in note for note in compare("--by", "line")["notes"])
    assert "not at hand" in failure("diff", "old", "new", "--by", "line", env={"TALLY_CACHE": "none"})
    assert "`check`" in tally("diff", "old", "new", "--format", "markdown", env={"TALLY_CACHE": "none"}).stdout


def test_added_and_removed_lines_and_old_beside_new() -> None:
    record("old", HEAD + SCAN + CHECK + MAIN)
    added = CHECK.replace("  sink = sum;", "  while (rounds--) sink--;\n  sink = sum;")
    record("new", HEAD + SCAN.replace("    sink += n * 3;\n", "").replace("% 7", "% 9") + added + MAIN)
    assert {("prog.c", 6, None), ("prog.c", None, 12), ("prog.c", 7, 6)} <= set(changed_lines())
    shown = tally("annotate", "old", "new").stdout
    assert re.search(r"\n *[\d,]+ +-[\d,]+ +6 +- +sink \+= n \* 3;\n", shown)
    assert re.search(r"\n +7 +- +if \(n % 7 .*\n.* 7 +6 +\+ +if \(n % 9", shown)
    assert re.search(r"\n +([\d,]+) +\+\1 +12 +\+ +while \(rounds--\)", shown)
    assert re.findall(r"^\w+$", tally("annotate", "old", "new", "--function", "main").stdout, re.MULTILINE) == ["main"]
    assert tally("annotate", "old", "old").stdout == "No line changed.\n"
    assert "--unwind" in failure("annotate", "old", "new", "--unwind")


def test_library_code_counts_on_the_line_that_caused_it() -> None:
    source = """#include <algorithm>
#include <cstring>
char text[100000];
volatile int sink;
int main(int count, char**) {{
  sink = std::count(text, text + count * {counted}, 1);
  for (int n = 0; n < 200; n++) std::memset(text, n + sink, count * {filled});
  for (int n = 0; n < 20000; n++) text[n] = n * n;
  std::sort(text, text + count * {filled} / 8, [](char a, char b) {{ return a % 7 < b % 7; }});
}}
"""
    record("old", {"prog.cc": source.format(counted=1000, filled=64)}, compiler="g++", stacks=True)
    record("new", {"prog.cc": source.format(counted=90000, filled=2000)}, compiler="g++", stacks=True)
    rows = [row for row in compare("--by", "line")["lines"] if abs(row["instructions_change"]) > 500]
    assert sorted((Path(row["file"]).name, row["new_line"]) for row in rows) == [("prog.cc", n) for n in (6, 7, 9)]
    assert changed_lines("--inlines")[0][0] != "prog.cc" and changed_lines()[0] == ("prog.cc", 6, 6)


def renames(*flags: str) -> dict[str, str]:
    return {row["old_name"]: row["name"] for row in compare(*flags)["functions"] if row["old_name"]}


def test_renames() -> None:
    old = HEAD + SCAN + CHECK + MAIN
    for flags in (["-g0"], []):
        record("old", old, *flags)
        record("new", old.replace("scan", "read_all"), *flags)
        assert renames() == {"scan": "read_all"} and not large(compare()["functions"])
    assert "was scan" in tally("diff", "old", "new").stdout
    record("new", (HEAD + SCAN + SLOWER_CHECK + MAIN).replace("check", "verify"))
    assert renames() == {"check": "verify"} and changed_lines() == [("prog.c", 12, 12)]

    other = "APART void probe(long rounds) {\n  while (rounds > 0) rounds -= 1 + (sink >> 60 & 1) / 2;\n}\n"
    record("new", HEAD + SCAN + other + MAIN.replace("check", "probe"))
    assert renames() == {}, "another function in the same place is no rename"
    twins = HEAD + SCAN + CHECK + CHECK.replace("check", "twin")
    record("old", twins + MAIN)
    record("new", twins + MAIN.replace("check", "twin"))
    assert renames() == {}, "both builds have both"


@pytest.mark.parametrize("compiler", ["g++", "clang++-19"])
def test_a_function_that_stopped_being_inlined(compiler: str) -> None:
    source = """volatile long sink;
static inline __attribute__(({how})) void {name}(long n) {{
  for (int i = 0; i < 300; i++) sink = sink + n;
}}
__attribute__((noinline)) void first() {{ for (long n = 0; n < 500; n++) {name}(n); }}
__attribute__((noinline)) void second() {{ for (long n = 0; n < 300; n++) {name}(n + 1); }}
int main() {{ first(); second(); }}
"""
    record("old", {"prog.cc": source.format(how="always_inline", name="note")}, compiler=compiler)
    record("new", {"prog.cc": source.format(how="noinline", name="note")}, compiler=compiler)
    for flags in ([], ["--inlines"]):
        rows = compare(*flags)["functions"]
        assert not large(rows)
        (row,) = (row for row in rows if row["inlining"])
        assert (row["name"], row["new_calls"], row["old_name"]) == ("note(long)", 800, None)
        assert row["inlining"] == "no longer inlined"
    assert "now inlined" in tally("diff", "new", "old").stdout
    record("new", {"prog.cc": source.format(how="always_inline", name="tell")}, compiler=compiler)
    assert [(old[:4], new[:4]) for old, new in renames("--inlines").items()] == [("note", "tell")]


def test_a_change_of_compiler_or_flags_is_named() -> None:
    source = HEAD + SCAN + CHECK + MAIN
    record("old", source, "-ffile-prefix-map=/a=/b")
    record("new", source, "-O2")
    assert compare()["notes"] == ["the compiler flags of the program changed: added -O2"]
    record("new", source, compiler="clang-19")
    assert re.fullmatch("the compiler of the program changed from GNU C.* to .*clang version 19.*", *compare()["notes"])
    record("old", source, "-g0")
    assert "clang version 19" in compare()["notes"][0]
    assert "no debug info" in failure("diff", "old", "new", "--by", "line")
    record("old", source, "-grecord-command-line", "-DSIZE=1", compiler="clang-19")
    record("new", source + "int more;\n", "-grecord-command-line", "-DSIZE=2", compiler="clang-19")
    assert compare()["notes"] == ["the compiler flags of the program changed: added -D SIZE=2; removed -D SIZE=1"]


def edit(path: str, old: str, new: str) -> None:
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def commit() -> None:
    for words in (["init"], ["add", "."], ["commit", "-m", "Change"]):
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *words)


def run_recipe() -> list[list[str]]:
    """The cells of each row of the comment that the documented script writes for the last commit."""
    recipe = re.search(r"```sh\n(#!/bin/sh\n.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)
    assert recipe
    Path("instruction-gate").write_text(recipe[1])
    environment = {**os.environ, "PATH": f"{TALLY.parent}:{os.environ['PATH']}"}
    comment = run("sh", "instruction-gate", "HEAD~1", "HEAD", env=environment, status=1).stdout
    page = run("cmark-gfm", "--extension", "table", input=comment).stdout
    rows = [re.findall(r"<td[^>]*>(?:<code>)?(.*?)(?:</code>)?</td>", row) for row in page.split("<tr>")]
    return [row for row in rows if row]


def test_the_recipe_names_the_guilty_line_in_a_cxx_library() -> None:
    shutil.copytree("/usr/include/rapidjson", "rapidjson")
    Path("Makefile").write_text("bench:\n\tg++ -O2 -g -I. bench.cc -o bench\n")
    Path("bench.cc").write_text("""#include <string>
#include "rapidjson/reader.h"
__attribute__((noipa)) bool bench_parse(const char* json) {
  rapidjson::BaseReaderHandler<> handler;
  rapidjson::StringStream stream(json);
  return rapidjson::Reader().Parse(stream, handler);
}
int main() {
  std::string json = "[";
  for (int n = 0; n < 3000; n++) json += R"({"name": "some text", "sizes": [1, 22.5, 333], "on": true}, )";
  return !bench_parse((json + "0]").c_str());
}
""")
    commit()
    edit("rapidjson/reader.h", "ParseValue", "ParseAnyValue")
    slow = "for (volatile int tries = 0; tries != 2;) tries = tries + 1;"
    helper = "RAPIDJSON_FORCEINLINE static bool Consume(InputStream& is, typename InputStream::Ch expect) {\n"
    edit("rapidjson/reader.h", helper, f"{helper}        {slow}\n")
    commit()
    rows = run_recipe()
    line = Path("rapidjson/reader.h").read_text().splitlines().index(f"        {slow}") + 1
    assert rows[0][3] == f"rapidjson/reader.h:{line}" and "Consume" in rows[0][4] and rows[0][5] == slow
    assert any("ParseAnyValue" in row[-2] and "ParseValue" in row[-1] for row in rows)
    assert f"+         {slow}" in tally("annotate", "base.tally", "change.tally", "--top", 1).stdout


def test_the_recipe_names_the_guilty_line_in_rust() -> None:
    Path("Makefile").write_text("bench:\n\trustc -O -g bench.rs\n")
    Path("bench.rs").write_text("""#[inline(always)]
fn weight(word: &[u8]) -> u64 {
    let first = word.iter().take(1).fold(7u64, |sum, &byte| sum.wrapping_mul(31) ^ byte as u64);
    first + word.len() as u64
}

#[inline(never)]
fn score(text: &[u8]) -> u64 {
    let mut total = 0u64;
    for word in text.split(|&byte| byte == b' ') {
        total = total.rotate_left(3) ^ weight(word);
    }
    total
}

#[no_mangle]
#[inline(never)]
pub fn bench_score(text: &str) -> u64 {
    score(text.as_bytes()) + 1
}

fn main() {
    println!("{}", bench_score(&"several moderately lengthy words ".repeat(4000 + std::env::args().count())));
}
""")
    commit()
    edit("bench.rs", "#[inline(always)]", "// Weighs a whole word.\n#[inline(always)]")
    edit("bench.rs", "take(1)", "take(99)")
    edit("bench.rs", " score(", " total_weight(")
    commit()
    rows = run_recipe()
    assert rows[0][3] == "bench.rs:4" and "bench::weight" in rows[0][4] and "take(99)" in rows[0][5]
    assert any(row[-2:] == ["bench::total_weight", "was bench::score"] for row in rows)
