"""What -o does with each kind of file."""

from __future__ import annotations

import os
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
from harness import TALLY, failure, report, run, tally
from profiles import GOLDEN, GOLDEN_TEXT, fields, write_flat_profile


def mode_of(path: str) -> int:
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize("words", ["report", "dump", "html", "export --format callgrind", "diff kept"])
def test_a_view_replaces_neither_a_profile_nor_a_program(words: str) -> None:
    shutil.copy(GOLDEN, "kept")
    Path("text").write_text("\ufeff# edited\n" + GOLDEN_TEXT.read_text())
    shutil.copy("/bin/true", "program")
    for name in ("kept", "text", "program"):
        before = Path(name).read_bytes()
        assert "the output would replace" in failure(*words.split(), "kept", "-o", name)
        assert Path(name).read_bytes() == before


def test_no_output_replaces_an_input() -> None:
    Path("app.c").write_text("int main(void) { return 0; }\n")
    run("gcc", "-g", "app.c", "-o", "app")
    assert "is an input" in failure("annotate", "--binary", "app", "--function", "main", "-o", "app.c")
    assert Path("app.c").read_text().startswith("int main")
    Path("list").write_text(f"{GOLDEN}\n")
    assert "is an input" in failure("merge", "--list", "list", "-o", "list")


def test_a_new_profile_is_private_and_a_replaced_file_keeps_its_mode() -> None:
    for command, mode in (("merge", 0o600), ("dump", 0o600), ("report", 0o644)):
        tally(command, GOLDEN, "-o", command, umask=0o022)
        assert mode_of(command) == mode
    os.chmod("report", 0o606)
    tally("report", GOLDEN, "-o", "report")
    assert mode_of("report") == 0o606


def test_a_link_stays_a_link() -> None:
    Path("link").symlink_to("not-there-yet")
    tally("report", GOLDEN, "-o", "link")
    assert Path("link").is_symlink() and "main" in Path("not-there-yet").read_text()


def test_a_fifo_and_a_device_are_written_in_place() -> None:
    os.mkfifo("fifo")
    with subprocess.Popen([TALLY, "merge", GOLDEN, "-o", "fifo"]):
        Path("got").write_bytes(Path("fifo").read_bytes())
    assert tally("dump", "got").stdout == tally("dump", GOLDEN).stdout and Path("fifo").is_fifo()
    assert "No space left" in failure("merge", "missing", "-o", "/dev/full")


def test_a_mount_point_is_overwritten_and_a_full_disk_is_refused_first() -> None:
    Path("volume").write_text("x" * 100_000)
    Path("mounted").touch()
    Path("small").mkdir()
    script = """mount --bind volume mounted && mount -t tmpfs -o size=64k none small
                head -c 64k /dev/zero > small/filler
                "$0" merge "$1" -o mounted && "$0" merge missing -o small/sum"""
    result = run("unshare", "--map-root-user", "--mount", "sh", "-c", script, TALLY, GOLDEN, status=2)
    assert "No space left" in result.stderr
    assert tally("dump", "volume").stdout == tally("dump", GOLDEN).stdout


def test_messages_do_not_land_in_the_output_when_stderr_is_closed() -> None:
    run("sh", "-c", '"$0" report "$1" --format csv -o table 2>&-', TALLY, GOLDEN)
    assert Path("table").read_text() == tally("report", GOLDEN, "--format", "csv").stdout


def test_merges_into_one_total_take_turns() -> None:
    write_flat_profile("one", {"f": 1})
    command = [str(TALLY), "merge", "--skip-bad", "total", "one", "-o", "total"]
    merges = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(12)]
    assert [merge.wait(60) for merge in merges] == [0] * 12
    assert fields(report("function", "total"), "instructions") == [(12,)]
    run("flock", "total", *command, timeout=60)
