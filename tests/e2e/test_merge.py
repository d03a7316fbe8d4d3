"""`tally merge` and `tally dump`."""

from __future__ import annotations

import os
import resource
import signal
from pathlib import Path
from typing import Any, Callable

import pytest
from harness import ROOT, failure, report, tally
from profiles import GOLDEN, GOLDEN_2, GOLDEN_2_TEXT, GOLDEN_TEXT, write_flat_profile, write_text_profile

MAX_COUNT = 2**64 - 1


def merged(*argv: object, **options: Any) -> bytes:
    tally("merge", *argv, "-o", "merged.out", **options)
    return Path("merged.out").read_bytes()


def binary(text: Path) -> Path:
    tally("merge", text, "-o", text)
    return text


def counts(*profiles: object) -> dict[str, int]:
    return {row["name"]: row["instructions"] for row in report("function", *profiles)}


def test_the_text_form_loses_nothing() -> None:
    assert tally("dump", GOLDEN_2).stdout == GOLDEN_2_TEXT.read_text()
    assert merged(GOLDEN_2_TEXT) == merged(GOLDEN_2)


def test_version_1_opens_whole_and_its_stacks_are_marked() -> None:
    lines = tally("dump", GOLDEN).stdout.splitlines()
    lines.remove('gap old_stacks * 2 ""')
    assert lines[1:] == GOLDEN_TEXT.read_text().splitlines()[1:]
    assert merged("-", input=GOLDEN_TEXT.read_text()) == merged(GOLDEN)


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "# first\n\n" + text.replace("\n", " \t\n\n  # between\n"),
        lambda text: text.replace(" 0x", "\t0x").rstrip(),
    ],
)
def test_text_as_editors_leave_it(edit: Callable[[str], str]) -> None:
    Path("edited").write_bytes(edit(GOLDEN_TEXT.read_text()).encode())
    assert merged("edited") == merged(GOLDEN)


@pytest.mark.parametrize(
    "line, cause",
    [
        ("block 0x10 1,000 lengths 1", "'1,000'"),
        ("block 0x10 -1 lengths 1", "'-1'"),
        (f"block 0x10 {2**64} lengths 1", "2^64"),
        ("block 16 1 lengths 1", "address"),
        ("block 0x10 1 lengths 0", "1 to 255"),
        ("blok 0x10 1 lengths 1", "'blok'"),
        ("call 0x10 libz:0x20 1", "'libz'"),
        ("function 0x10 1 1 two words", "quotes"),
        ('function 0x10 1 1 "open', "closing quote"),
        ("frame 0 app:0x10 1 1", "'thread' line"),
        ("module app /again", "twice"),
    ],
)
def test_a_mistake_in_text_gets_its_line(line: str, cause: str) -> None:
    message = failure("report", write_text_profile("edited", "module app /app", line))
    assert "edited: line 3: " in message and cause in message


@pytest.mark.parametrize(
    "content",
    [b"", b"\x7fELF\2\1\1\0", GOLDEN.read_bytes()[:-1], GOLDEN_TEXT.read_bytes()[:-4]],
    ids=["empty", "elf", "cut", "cut-text"],
)
def test_every_reader_refuses_what_is_no_profile(content: bytes) -> None:
    Path("bad").write_bytes(content)
    for argv in (["report"], ["dump"], ["diff", str(GOLDEN)], ["merge", "-o", "out"]):
        assert failure(*argv, "bad").startswith("tally: bad")
    assert not Path("out").exists()


def test_order_grouping_form_and_threads_do_not_change_the_bytes() -> None:
    texts = [
        write_flat_profile(
            f"text/{i}", {"f": i, "g": i % 3, "h": 7}, f"label run {i}", f"jump 0x10 0x20 {i % 2}", build_id=f"0{i % 2}"
        )
        for i in range(12)
    ]
    files = [
        binary(write_text_profile(f"runs/{i % 3}/{i}.tally", *text.read_text().splitlines()[1:-1]))
        for i, text in enumerate(texts)
    ]
    whole = merged(*texts)
    assert merged(*reversed(files)) == whole
    assert merged("runs", env={**os.environ, "TALLY_THREADS": "5"}) == whole
    tally("merge", *files[5:], "-o", "part")
    assert merged(*texts[:5], "part") == whole


def test_copies_of_one_file_are_one_module() -> None:
    stripped = write_flat_profile("stripped", {"": 2}, path="/a/app")
    named = write_flat_profile("named", {"main": 3}, path="/b/app")
    other = write_flat_profile("other", {"main": 10}, path="/a/app", build_id="bb")
    assert [
        (row["module"], row["name"], row["instructions"]) for row in report("function", stripped, named, other)
    ] == [
        ("/a/app", "main", 10),
        ("/a/app", "main", 5),
    ]


def test_weights_and_lists() -> None:
    a = binary(write_flat_profile("a b", {"f": 1}))
    b = binary(write_flat_profile("runs/b.tally", {"f": 100}))
    Path("list").write_bytes(b'\xef\xbb\xbf# inputs\r\n\r\n a b \r\n1, "a b"\r\n3,runs')
    assert merged("--list", "list") == merged("--weighted", "2,a b", "--weighted", "3,runs") == merged(a, a, b, b, b)
    assert counts("merged.out") == {"f": 302}
    assert "stdin: line 2: " in failure("merge", "--list", "-", "-o", "out", input="a b\n0.5,a b\n")
    assert "positive" in failure("merge", "--weighted", "0,a b", "-o", "out")


def test_a_dry_run_prints_a_list_of_the_inputs() -> None:
    for name in ('runs/a "b".tally', "runs/deeper/c\n.tally"):
        write_flat_profile(name, {"f": 1})
    listed = tally("merge", "--weighted", "3,runs", "--dry-run", "-o", "sum").stdout
    assert len(listed.splitlines()) == 2 and not Path("sum").exists()
    assert merged("--list", "-", input=listed) == merged("--weighted", "3,runs")


def test_counts_saturate_with_a_warning() -> None:
    big = binary(write_flat_profile("big", {"f": 2**63, "g": 1}))
    assert "64-bit" in tally("merge", big, big, big, "-o", "sum").stderr
    assert counts("sum") == {"f": MAX_COUNT, "g": 3}
    assert not report("module", "sum")[0]["exact"]
    assert merged("--weighted", "3,big") == Path("sum").read_bytes()


def test_a_bad_input_fails_by_name_or_is_skipped() -> None:
    good = binary(write_flat_profile("runs/good.tally", {"f": 1}))
    Path("runs/cut.tally").write_bytes(good.read_bytes()[:-9])
    Path("sum").write_text("the old file")
    assert "runs/cut.tally" in failure("merge", "runs", "-o", "sum")
    assert Path("sum").read_text() == "the old file"
    warnings = tally("merge", "runs", "missing", "--skip-bad", "-o", "sum").stderr.splitlines()
    assert len(warnings) == 2 and "cut.tally" in warnings[0] and "missing" in warnings[1]
    assert counts("sum") == {"f": 1} and "the sum lacks an input: runs/cut.tally" in tally("report", "sum").stdout
    assert "no readable profile" in tally("merge", "missing", "--skip-bad", "-o", "sum", status=2).stderr
    Path("empty").mkdir()
    assert "*.tally" in failure("merge", "empty", "-o", "sum")


def test_an_earlier_sum_is_counted_only_when_named() -> None:
    write_flat_profile("runs/a.tally", {"f": 1})
    tally("merge", "runs", "-o", "runs/sum.tally")
    assert "also an input" in failure("merge", "runs", "-o", "./runs/sum.tally")
    tally("merge", "runs/sum.tally", "runs/a.tally", "-o", "runs/sum.tally")
    assert counts("runs/sum.tally") == {"f": 2}


def test_a_failed_write_leaves_the_old_file() -> None:
    def limit_file_size() -> None:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    Path("sum").write_text("the old file")
    assert "cannot write sum" in failure("merge", GOLDEN, "-o", "sum", preexec_fn=limit_file_size)
    assert os.listdir() == ["sum"] and Path("sum").read_text() == "the old file"


def test_threads_stay_apart_unless_summed() -> None:
    runs = [
        write_flat_profile(f"{pid}", {"f": pid}, f"thread {pid} {pid} thread app", f"frame 0 app:0x10 1 {pid}")
        for pid in (3, 4)
    ]
    assert [row["instructions"] for row in report("thread", *runs)] == [4, 3]
    tally("merge", *runs, "--sum-threads", "-o", "sum")
    assert [(row["name"], row["instructions"]) for row in report("thread", "sum")] == [("app", 7)]


def test_what_cannot_be_summed_is_said() -> None:
    flat = binary(write_flat_profile("flat", {"f": 9}))
    warnings = tally("merge", GOLDEN, flat, flat, "-o", "sum").stderr
    assert "timelines cannot be summed" in warnings and "without --stacks" in warnings
    assert sum(row["instructions"] for row in report("thread", "sum")) == sum(counts("sum").values()) == 161 + 18
    assert "timeline" not in tally("dump", "sum").stdout


def test_the_example_of_the_specification() -> None:
    Path("example").write_text((ROOT / "docs/file-format.md").read_text().split("```")[1])
    assert counts("example") == {"main": 2, "step": 2}


def test_one_build_with_other_names_of_the_same_length() -> None:
    for name, symbol in (("a", "zz"), ("b", "aa")):
        tally("merge", write_flat_profile("text", {symbol: 5}), "-o", name)
    tally("merge", "a", "b", "-o", "sum", env={"TALLY_THREADS": "1"})
    assert [(row["name"], row["instructions"]) for row in report("function", "sum")] == [("aa", 10)]


def test_many_threads_sum_counts_near_their_limit() -> None:
    """Such counts end a batch of shapes several times, under the threads that are still reading."""
    for i in range(16):
        counts = {f"f{k}": 2**58 if k == i else 1 for k in range(16)}
        tally("merge", write_flat_profile("text", counts), "-o", i)
    tally("merge", *[*range(16)] * 60, "-o", "sum", env={"TALLY_THREADS": "8"})
    assert [row["instructions"] for row in report("function", "sum")] == [60 * (2**58 + 15)] * 16
