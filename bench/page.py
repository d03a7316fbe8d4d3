#!/usr/bin/python3
"""How long the HTML page of a whole compiler run takes to write, to open and to respond, in Chromium and in Firefox.

Usage: bench/page.py [PROFILE]. With no profile, it records g++ on a file of templates.
"""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path

from files import TALLY, measure, run

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/e2e"))
from browsers import start_chromium, start_firefox  # noqa: E402

SOURCE = """
#include <algorithm>
#include <map>
#include <string>
#include <vector>
std::map<std::string, std::vector<int>> seen;
void note(std::vector<std::string>& words) {
  std::sort(words.begin(), words.end());
  for (auto& word : words) seen[word].push_back(1);
}
"""

# Each gives milliseconds, up to the end of the next frame.
AFTER_PAINT = "requestAnimationFrame(() => setTimeout(() => arguments[0](performance.now() - start)));"
OPEN = "const start = 0;" + AFTER_PAINT
GO_TO = "const start = performance.now(); onhashchange = () => { %s }; location.hash = %%s;" % AFTER_PAINT
HEAVIEST_PART = "encodeURIComponent(document.querySelector('#part optgroup option')?.value ?? '')"
STEPS = {
    "function table": "'view=functions'",
    "search": "'view=functions&q=/tree.*ssa/'",
    "flame graph": "'view=flame'",
    "search in it": "'view=flame&q=*alloc*'",
    "zoom": "document.querySelectorAll('.frame')[20].getAttribute('href')",
    "bottom up": "'view=flame&form=bottom-up'",
    "another metric": "'view=flame&metric=calls'",
    "one process": f"'view=flame&part=' + {HEAVIEST_PART}",
    "hottest function": "'view=function&fn=0'",
    "its control flow": "'view=function&fn=0&tab=graph'",
    "its callers": "'view=function&fn=0&tab=calls&all=1'",
}
# The function that has the most data on the page.
LARGEST = """[...document.querySelectorAll('[id^=code-0-0-]')].reduce((a, b) => a.text.length > b.text.length ? a : b)
             .id.split('-')[3]"""
STEPS["largest function"] = f"'view=function&fn=' + {LARGEST}"
STEPS["its graph"] = "location.hash.match(/view=function&fn=\\d+/)[0] + '&tab=graph'"


def main(profile: Path | None) -> None:
    if profile is None:
        Path("unit.cc").write_text(SOURCE)
        run(TALLY, "record", "--stacks", "--", "g++", "-O1", "-c", "unit.cc")
    page = Path("page.html").resolve()
    cost = measure(TALLY, "html", profile or "profile.tally", "-o", page, repeats=1)
    print(f"{'tally html':18}{cost}, {page.stat().st_size / 2**20:.1f} MiB page")
    scripts = {"open": OPEN, **{name: GO_TO % link for name, link in STEPS.items()}}
    seconds: dict[str, list[float]] = {name: [] for name in scripts}
    for start in (start_chromium, start_firefox):
        with start() as browser:
            # A browser that has just started is still busy with itself.
            browser.get(page.as_uri())
            browser.get("about:blank")
            has_cpu_clock = start is start_chromium
            if has_cpu_clock:
                browser.execute_cdp_cmd("Performance.enable", {"timeDomain": "threadTicks"})
            browser.get(page.as_uri())
            before = 0.0
            for name, script in scripts.items():
                seconds[name].append(browser.execute_async_script(script) / 1000)
                if has_cpu_clock:
                    metrics = browser.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
                    busy = next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")
                    seconds[name].append(busy - before)
                    before = busy
    print(f"{'seconds':18}{'Chromium':>10}{'its CPU':>10}{'Firefox':>10}")
    for name, figures in seconds.items():
        print(f"{name:18}" + "".join(f"{figure:10.2f}" for figure in figures))


if __name__ == "__main__":
    given = Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else None
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(given)
