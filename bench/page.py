#!/usr/bin/python3
"""How long the HTML page of a cc1plus profile takes to write, to open and to respond.

Needs packages/bench.txt.
"""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path

from files import CXX_SOURCE, TALLY, measure, run

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/e2e"))
from browsers import start_chromium  # noqa: E402

# Each gives milliseconds, up to the end of the next frame.
AFTER_PAINT = "requestAnimationFrame(() => setTimeout(() => arguments[0](performance.now() - start)));"
OPEN = "const start = 0;" + AFTER_PAINT
GO_TO = "const start = performance.now(); onhashchange = () => { %s }; location.hash = '%%s';" % AFTER_PAINT
VIEWS = {
    "function table": "view=functions",
    "search": "view=functions&q=tree",
    "flame graph": "view=flame",
    "zoom": "view=flame&zoom=8",
    "hottest function": "view=function&fn=0",
    "its control flow": "view=function&fn=0&tab=graph",
}


def main() -> None:
    Path("unit.cc").write_text(CXX_SOURCE)
    run("g++", "-E", "unit.cc", "-o", "unit.ii")
    compiler = run("g++", "-print-prog-name=cc1plus").strip()
    run(TALLY, "record", "--stacks", "--", compiler, "-quiet", "-fpreprocessed", "-O2", "unit.ii", "-o", "unit.s")
    page = Path("page.html").resolve()
    cost = measure(TALLY, "html", "-o", page, repeats=3)
    print(f"{'tally html':18}{cost}, {page.stat().st_size / 2**20:.1f} MiB page")
    with start_chromium() as browser:
        browser.execute_cdp_cmd("Performance.enable", {"timeDomain": "threadTicks"})
        browser.get(page.as_uri())
        before = 0.0
        for name, script in [("open", OPEN), *((name, GO_TO % link) for name, link in VIEWS.items())]:
            wall = browser.execute_async_script(script)
            metrics = browser.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
            busy = next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")
            print(f"{name:18}{wall / 1000:7.3f} s, {busy - before:7.3f} s CPU of the page's main thread")
            before = busy


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
