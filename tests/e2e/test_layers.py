"""The check of `make lint` that keeps includes pointing down the architecture."""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

import pytest
from harness import ROOT, run


@pytest.mark.parametrize("header, status", [("binary/elf/file.h", 0), ("views/report/report.h", 1),
                                            ("tool/load/load.h", 1), ("../../tool/load/load.h", 1)])
def test_an_include_may_only_point_down(header: str, status: int) -> None:
    shutil.copytree(ROOT / "src", "src")
    Path("src/native/plan/added.h").write_text(f'#include "{header}"\n')
    result = run(sys.executable, ROOT / "scripts/layers.py", "src", status=status)
    assert ("native/plan/added.h:1" in result.stderr) == (status != 0)
