"""Building and recording native programs."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

from harness import Completed, report, run, tally


def build(source: Path | str, *flags: str, output: str = "prog") -> str:
    run("gcc", "-O2", source, *flags, "-o", output)
    return f"./{output}"


def build_text(text: str, *flags: str, output: str = "prog", suffix: str = ".c") -> str:
    source = Path(output + suffix)
    source.write_text(text)
    return build(source, *flags, output=output)


def record(*argv: object, **options: Any) -> Completed:
    """Tuning takes time, and has tests of its own."""
    return tally("record", "--no-tuning", *argv, **options)


def calls(symbol: str, *profiles: object) -> int:
    return sum(row["calls"] for row in report("function", *profiles) if row["symbol"] == symbol)


def instruction_counts(module: str, *profiles: object) -> Counter[int]:
    rows = report("instruction", *profiles)
    return Counter({int(row["address"], 16): row["count"]
                    for row in rows if Path(row["module"]).name.startswith(module)})


def gap_kinds(*profiles: object) -> set[str]:
    """The kinds of way in which the profile falls short, apart from the vDSO."""
    gaps = [line.split() for line in tally("dump", *profiles).stdout.splitlines() if line.startswith("gap ")]
    return {words[1] for words in gaps if words[2] != "[vdso]"}


def notes(*profiles: object) -> str:
    """What a report says about the profile's completeness."""
    return tally("report", *profiles, "--format", "csv").stderr
