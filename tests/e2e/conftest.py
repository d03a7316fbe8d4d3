"""Each test runs in a new folder. All share one cache of rewritten code, which is new for each run."""

from __future__ import annotations

import os
from pathlib import Path

import pytest


def pytest_configure(config: pytest.Config) -> None:
    # With this variable pytest explains a failed comparison by a full diff, which takes an hour for a profile's rows.
    os.environ.pop("CI", None)
    config.addinivalue_line("markers", "conda: needs a program from conda-forge, and is run by `make test-conda`")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory: pytest.TempPathFactory) -> None:
    base = tmp_path_factory.getbasetemp()
    os.environ["TALLY_CACHE"] = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache")
    os.environ.pop("DEBUGINFOD_URLS", None)


@pytest.fixture(autouse=True)
def own_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
