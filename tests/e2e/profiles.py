"""Profiles written as text, for tests that need chosen counts or names."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from harness import ROOT

GOLDEN = ROOT / "tests/golden/version1.tally"
GOLDEN_TEXT = ROOT / "tests/golden/version1.txt"
GOLDEN_2 = ROOT / "tests/golden/version2.tally"
GOLDEN_2_TEXT = ROOT / "tests/golden/version2.txt"


def fields(rows: list[dict[str, Any]], *keys: str) -> list[tuple[Any, ...]]:
    return [tuple(row[key] for key in keys) for row in rows]


def quoted(text: str) -> str:
    return '"' + "".join(f"\\x{byte:02x}" for byte in text.encode(errors="surrogateescape")) + '"'


def write_text_profile(name: str, *lines: str) -> Path:
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(["tally-profile 2", *lines, "end\n"]))
    return path


def write_flat_profile(
    name: str, counts: dict[str, int], *lines: str, build_id: str = "aa", path: str = "/app"
) -> Path:
    """One function of one instruction for each symbol, at 0x10, 0x20 and so on. `lines` follow them."""
    code = [f"module app {quoted(path)} build_id {build_id} program"]
    for index, (symbol, count) in enumerate(counts.items(), 1):
        code += [f"function {16 * index:#x} 1 1 {quoted(symbol)}", f"block {16 * index:#x} {count} lengths 1"]
    return write_text_profile(name, *code, *lines)
