"""An archive gives every view what the original files gave it."""

from __future__ import annotations

import os
import random
import re
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
from harness import TALLY, failure, run, tally
from views import build

VIEWS = [["report", "--format", "json"], ["report", "--by", "line", "--format", "json"], ["dump"],
         ["report", "--by", "coverage", "--format", "json"], ["annotate", "--top", "0", "--module", "prog"],
         ["export", "--format", "lcov", "-o", "-"], ["export", "--format", "callgrind", "-o", "-"],
         ["export", "--format", "llvm", "-o", "-"]]


def leave_tree(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir("..")
    shutil.rmtree("tree")
    monkeypatch.setenv("TALLY_CACHE", str(Path("empty").resolve()))


def enter_tree(monkeypatch: pytest.MonkeyPatch) -> None:
    Path("tree").mkdir()
    monkeypatch.chdir("tree")


@pytest.mark.parametrize("compiler, flags", [("gcc", "-g -gsplit-dwarf"), ("clang-19", "-g -Wl,--build-id=none")])
def test_every_view_is_the_same(compiler: str, flags: str, monkeypatch: pytest.MonkeyPatch) -> None:
    enter_tree(monkeypatch)
    Path("real").mkdir()
    Path("linked").symlink_to("real")
    Path("real/secret.c").write_text("int secret(void) { return 7; }\n")
    build("shapes.c", "linked/secret.c", *flags.split(), compiler=compiler)
    run("objcopy", "--only-keep-debug", "prog", "symbols")
    run("objcopy", "--strip-all", "--add-gnu-debuglink=symbols", "prog")
    tally("record", "--stacks", "--", "./prog")
    expected = [tally(*view).stdout for view in VIEWS]
    said = tally("archive", "-o", "../run.tally").stderr
    assert sorted(re.findall(r"packed source .*/(\S+)", said)) == ["shapes.c", "shapes.h"]
    assert "2 source files; --no-source" in said and "/real/secret.c" in expected[3]
    leave_tree(monkeypatch)
    assert stat.S_IMODE(os.stat("run.tally").st_mode) == 0o600
    for view, text in zip(VIEWS, expected):
        assert tally(*view, "run.tally").stdout == text, view
    with open("run.tally") as archive:
        assert "return x * x;" in tally("annotate", "-", "--function", "often", stdin=archive).stdout
    tally("archive", "run.tally", "-o", "again.tally")
    assert tally(*VIEWS[4], "again.tally").stdout == expected[4]


def test_two_builds_at_one_path_keep_their_own_sources(monkeypatch: pytest.MonkeyPatch) -> None:
    enter_tree(monkeypatch)
    for side in ("old", "new"):
        Path("prog.c").write_text(f"int main(void) {{ return 0; }} // the {side} text\n")
        run("gcc", "-g", "prog.c", "-o", "prog", *(["-O1"] if side == "new" else []))
        tally("record", "--", "./prog")
        tally("archive", "-o", f"../{side}.tally")
    leave_tree(monkeypatch)
    tally("html", "old.tally", "new.tally", "--top", "0", "-o", "page.html")
    assert re.findall(r'id="code-(\d)-.*the (\w+) text', Path("page.html").read_text()) == [("0", "old"), ("1", "new")]
    assert "main" in tally("diff", "old.tally", "new.tally", "--format", "json").stdout


def test_no_source_and_damage(monkeypatch: pytest.MonkeyPatch) -> None:
    enter_tree(monkeypatch)
    build("shapes.c", "-g", "-static")
    tally("record", "--", "./prog")
    coverage = tally(*VIEWS[3]).stdout
    assert "is the profile to pack" in failure("archive", "-o", "profile.tally")
    assert "no source text" in tally("archive", "--no-source", "-o", "../run.tally").stderr
    leave_tree(monkeypatch)
    listing = tally("annotate", "run.tally", "--function", "often")
    assert "shapes.h:" in listing.stdout and "x * x" not in listing.stdout and "cannot read" in listing.stderr
    assert tally(*VIEWS[3], "run.tally").stdout == coverage
    assert "is a profile" in failure("report", "run.tally", "-o", "run.tally")

    whole = Path("run.tally").read_bytes()
    dice = random.Random(1)
    for size in [8, 9, 16, 17, len(whole) // 2, len(whole) - 1]:
        Path("cut.tally").write_bytes(whole[:size])
        assert "cut short or damaged" in failure("report", "cut.tally")
    for _ in range(30):
        damaged = bytearray(whole)
        damaged[dice.choice([dice.randrange(len(whole)), -dice.randrange(1, 400)])] ^= 1 << dice.randrange(8)
        Path("bad.tally").write_bytes(damaged)
        result = subprocess.run([TALLY, "annotate", "bad.tally", "--function", "often"], capture_output=True)
        assert result.returncode == 2 or (result.returncode == 0 and b"imul" in result.stdout)
