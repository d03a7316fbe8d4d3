"""Runs the commands of docs/tutorial.md as it prints them, and checks what it says of their output."""

from __future__ import annotations

import os
import re
from pathlib import Path

from harness import ROOT, TALLY, report, run

# A block of commands, and the excerpt of their output if one follows it.
STEP = re.compile(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)


def pattern_of(line: str) -> str:
    """Counts and the C library's variant of a function depend on the machine. Names, lines and verdicts do not."""
    words = []
    for word in line.split():
        is_figure = re.fullmatch(r"[-+<>(]*[\d,.]+%?\)?,?", word)
        name = re.escape(word).replace("avx2", r"\w+").replace(r"words\.c", r"\S*words\.c")
        words.append(r"\S+" if is_figure else name)
    return " +".join(words)


def test_the_tutorial() -> None:
    text = (ROOT / "docs/tutorial.md").read_text()
    Path("words.c").write_text(re.findall(r"```c\n(.*?)```", text, re.DOTALL)[0])
    env = {"PATH": f"{TALLY.parent}:{os.environ['PATH']}", "TALLY_CACHE": os.environ["TALLY_CACHE"],
           "HOME": str(Path.cwd()), "BROWSER": "true"}
    steps = STEP.findall(text)
    assert len(steps) >= 8
    outputs = []
    for commands, excerpt in steps:
        status = 1 if excerpt.startswith("Failed:") else 0
        output = run("sh", "-ec", f"exec 2>&1\n{commands}", env=env, status=status).stdout
        outputs.append(output)
        lines = iter(output.splitlines())
        for expected in filter(None, excerpt.splitlines()):
            assert any(re.fullmatch(pattern_of(expected), line.strip()) for line in lines), (expected, output)
    assert Path("profile.html").exists()
    slow, fast = (sum(row["instructions"] for row in report("module", file)) for file in ("slow.tally", "fast.tally"))
    assert slow > 10 * fast
    assert re.search(r"with the profile: +[\d,]+ instructions \(-", "".join(outputs))
