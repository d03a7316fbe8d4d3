"""The scripts of tests/programs/cases. Each drives tally itself, and exits 0 if all is right."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

import pytest
from harness import PROGRAMS, ROOT, TALLY, run

CASES = PROGRAMS / "cases"


def conda_packages(script: Path) -> list[str]:
    return re.findall(r"^# conda: (\S+)$", script.read_text(), re.MULTILINE)


def all_scripts() -> list[object]:
    scripts = sorted(path for path in CASES.glob("*/*") if path.suffix in (".sh", ".py") and path.parent.name != "lib")
    return [pytest.param(path, id=f"{path.parent.name}-{path.stem}",
                         marks=[pytest.mark.conda] if conda_packages(path) else []) for path in scripts]


@pytest.mark.parametrize("script", all_scripts())
def test_script(script: Path) -> None:
    folders = [run(ROOT / "scripts/conda-env", re.split("[-=]", package)[0], package).stdout.strip() + "/bin"
               for package in conda_packages(script)]
    env = {**os.environ, "TALLY": str(TALLY), "SRC": str(script), "PYTHONPATH": str(CASES / "lib"),
           "PYTHONDONTWRITEBYTECODE": "1", "PATH": os.pathsep.join([*folders, os.environ["PATH"]])}
    result = run("bash" if script.suffix == ".sh" else sys.executable, script, env=env, status=None)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
