"""The HTML page, in Chromium and in Firefox. Its figures must equal those of `tally report`."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

import guests
import pytest
from browsers import WINDOW, start_chromium, start_firefox
from harness import TALLY, eventually, failure, report, run, tally
from html_page import Page
from profiles import GOLDEN_2, write_flat_profile, write_text_profile
from selenium.webdriver.common.keys import Keys
from views import build, line_of, number, own_functions, record, record_with_metrics, write_two_programs

# Reading the C library's debug info for its cold functions would take most of each test's time.
OWN_CODE = ("--top", "1", "--function", "main", "--function", "dispatch", "--function", "often")


@pytest.fixture(scope="module", params=[start_chromium, pytest.param(start_firefox, marks=pytest.mark.conda)])
def browser(request: pytest.FixtureRequest) -> Iterator[Any]:
    with request.param() as driver:
        yield driver


@pytest.fixture
def page(browser: Any) -> Iterator[Page]:
    page = Page(browser)
    yield page
    try:
        page.check_errors()
        assert browser.name == "firefox" or browser.get_log("browser") == []
    finally:
        browser.get("about:blank")


@pytest.fixture(scope="module")
def shapes_folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("shapes")
    with chdir(folder):
        record("shapes.c", "--trace")
        tally("html", *OWN_CODE, "-o", "out.html")
    return folder


@pytest.fixture
def shapes(page: Page, shapes_folder: Path) -> Page:
    """The page of shapes.c, whose profile is in the current folder."""
    shutil.copy(shapes_folder / "profile.tally", ".")
    page.load(shapes_folder / "out.html")
    return page


def open_function(page: Page, name: str, tab: str = "") -> None:
    page.click("#views a", "Functions")
    page.search(name)
    page.click("td a", name)
    if tab:
        page.click(".tabs a", tab)


def column(rows: list[dict[str, str]], key: str, title: str) -> dict[str, int]:
    return {row[key]: number(row[title].lstrip("~")) for row in rows if row[title] not in ("", "0", "~0")}


def field(rows: list[dict[str, Any]], name: str, key: str = "name") -> dict[str, int]:
    return {row[key]: row[name] for row in rows if row.get(name)}


def shown_figure(page: Page, selector: str = ".details") -> int:
    return int(page.find(f"{selector} data").get_attribute("value"))


def record_text(source: str, *flags: str, name: str = "prog.c", output: str = "profile.tally") -> None:
    Path(name).write_text(source)
    run("gcc", "-O1", "-g", "-pthread", name, "-o", "prog")
    tally("record", *flags, "-o", output, "--", "./prog")


# Tables and search


def test_summary_search_and_sorting(shapes: Page) -> None:
    page = shapes
    assert number(page.texts(".tile .value")[0]) == sum(row["instructions"] for row in report("module"))
    page.press("/", "prog ofte")
    often = own_functions()["often"]
    assert page.texts("tbody td")[:4] == ["often", "prog", "751", f"{often['instructions']:,}"]

    page.press(Keys.BACKSPACE * 5)
    page.click("th button", "Calls")
    calls = [number(row["Calls"]) for row in page.table()]
    assert calls[:3] == [751, 250, 21] and calls == sorted(calls, reverse=True)
    page.click("th button", "Calls")
    page.until(lambda: page.state().get("sort") == "-Calls")
    page.reload()
    assert [number(row["Calls"]) for row in page.table()] == calls[::-1]


def test_search_takes_a_whole_name_a_glob_or_a_regular_expression(page: Page) -> None:
    symbols = ["main", "domain", "main_loop", "_ZN2ns5Stack4pushEi", "_Z4pushPc", "_ZN2ns3BigmlEi"]
    page.open(write_flat_profile("p.txt", dict.fromkeys(symbols, 1)), link="view=functions")
    for query, expected in {
        "main": ["main"],
        "*main*": ["main", "domain", "main_loop"],
        "ma?n*": ["main", "main_loop"],
        "[d]*": ["domain"],
        "/main$/": ["main", "domain"],
        "/^MAIN_/i": ["main_loop"],
        "push": ["ns::Stack::push(int)", "push(char*)"],
        "ns::Stack::push": ["ns::Stack::push(int)"],
        "push(char*)": ["push(char*)"],
        "operator*": ["ns::Big::operator*(int)"],
        "AIN loop": ["main_loop"],
    }.items():
        page.search(query)
        assert [row["Function"] for row in page.table()] == expected, query
    page.search("/(/")
    assert "no valid regular expression" in page.texts("#how")[0] and page.count("td") == 0


def test_a_module_lists_only_its_own_functions(page: Page) -> None:
    other = ["module lib /libapp.so build_id bb", "function 0x10 1 1 helper", "block 0x10 5 lengths 1"]
    page.open(write_flat_profile("p.txt", {"main": 1}, *other))
    page.click("td a", "app")
    assert [row["Function"] for row in page.table()] == ["main"]
    page.click(".button", "app")
    assert len(page.table()) == 2


def test_back_returns_to_the_same_place_in_a_table(page: Page) -> None:
    page.open(write_flat_profile("p.txt", {f"f{i}": 1000 - i for i in range(500)}), link="view=functions")
    page.click(".more")
    page.click("td a", "f350")
    page.find("h1", "f350")
    page.driver.back()
    assert page.is_in_sight(page.find("td a", "f350")) and page.focused() == "f350"
    page.reload("scroll", "rows")
    assert page.is_in_sight(page.find("td a", "f350"))


def test_a_long_template_name_keeps_the_methods_own_name(page: Page) -> None:
    scope, argument = "a_long_namespace" * 3, "Argument" * 60
    symbol = f"_ZN{len(scope)}{scope}9ContainerI{len(argument)}{argument}E14insert_elementEPKcS3_S3_mmm"
    page.open(write_flat_profile("p.txt", {symbol: 1}), link="view=summary")
    own = page.find("td .own", "insert_element")
    assert page.run("const right = e => e.getBoundingClientRect().right; "
                    "return right(arguments[0]) <= right(arguments[0].closest('a'))", own)
    page.search("insert_element")
    assert len(page.table()) == 1


def test_counts_beyond_the_precision_of_javascript(shapes: Page) -> None:
    weight = 2**44 + 1
    tally("merge", "--weighted", f"{weight},profile.tally", "-o", "big.tally")
    shapes.open("big.tally", *OWN_CODE)
    assert number(shapes.texts(".tile .value")[0]) == weight * sum(row["instructions"] for row in report("module"))


# Metrics, threads, processes and regions


@pytest.mark.parametrize("part, flags", [
    ("Whole run", []),
    ("app (thread 7)", ["--thread", "7"]),
    ("SysTick", ["--thread", "SysTick"]),
    ("get", ["--region", "get"]),
    ("serve", ["--region", "serve"]),
])
def test_every_metric_of_every_part_equals_the_report(page: Page, part: str, flags: list[str]) -> None:
    page.open(GOLDEN_2, link="view=functions")
    page.choose("part", part)
    metrics = page.texts("#metric option")
    assert metrics == ["instructions", "calls", "cpu_ns", "wait_ns", "syscalls", "syscall_errors", "peak_bytes"]
    rows = report("function", GOLDEN_2, *flags)
    for metric in metrics:
        page.choose("metric", metric)
        shown = page.table()
        title = metric.capitalize() if metric in ("instructions", "calls") else metric
        assert column(shown, "Function", title) == field(rows, metric), metric
        if metric != "calls":
            inclusive = "inclusive" if metric == "instructions" else f"inclusive_{metric}"
            assert column(shown, "Function", "Inclusive") == field(rows, inclusive), metric

    page.choose("metric", "cpu_ns")
    for tab in page.texts("#views a"):
        page.click("#views a", tab)
        assert page.state()["metric"] == "cpu_ns" and part in page.texts("#part option:checked")[0]
    page.click("#views a", "Flame graph")
    assert shown_figure(page) == sum(row["cpu_ns"] for row in rows)


def test_tables_of_threads_processes_regions_and_system_calls(page: Page) -> None:
    page.open(GOLDEN_2)
    for tab, view, key, titles in [
        ("Threads", "thread", "Name", {"Instructions": "instructions", "cpu_ns": "cpu_ns", "Runs": "count"}),
        ("Processes", "process", "Program", {"With children": "inclusive"}),
        ("System calls", "syscall", "System call", {"Count": "count", "Errors": "errors", "wait_ns": "wait_ns"}),
        ("Regions", "region", "Region", {"Instructions": "instructions", "Least": "least", "Greatest": "greatest"}),
    ]:
        page.click("#views a", tab)
        rows = [{**row, "name": " ".join(row.get("command") or [row["name"]])} for row in report(view, GOLDEN_2)]
        for title, name in titles.items():
            assert column(page.table(), key, title) == field(rows, name) != {}
    page.click("td a", "get")
    assert page.texts(".tile .value")[0] == "20"
    page.go("part=region:absent")
    assert "has no region absent" in page.texts(".empty")[0]


THREADS_AND_A_CHILD = """
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
volatile int sink;
__attribute__((noinline)) void spin(int n) { while (n--) sink++; }
void *work(void *name) { pthread_setname_np(pthread_self(), name); spin(30000); return 0; }
int main(void) {
  pthread_t thread;
  pthread_create(&thread, 0, work, "worker");
  spin(500);
  pthread_join(thread, 0);
  return system("exec /bin/ls >/dev/null");
}
"""


def test_threads_and_processes_of_a_real_run(page: Page) -> None:
    record_text(THREADS_AND_A_CHILD, "--trace")
    page.open("--top", "1", "--function", "spin", link="view=threads")
    page.click("td a", "worker")
    open_function(page, "spin")
    assert shown_figure(page, ".figure") == own_functions("--thread", "worker")["spin"]["instructions"]
    assert "those of the whole run" in page.texts(".notice")[0]
    page.click("#views a", "Timeline")
    assert [text.split()[0] for text in page.texts(".track h2")] == ["worker"]

    page.choose("part", "ls (process")
    page.click("#views a", "Summary")
    assert shown_figure(page, ".tile") == field(report("process"), "instructions")["ls"]

    # A program that the command started has the warm colour of a program.
    page.click("#views a", "Flame graph")
    hues = page.run("return [...document.querySelectorAll('.frame')].map(e => [e.title, e.style.cssText])")
    hue = {name: int(re.findall(r"--hue: ?(\d+)", style)[0]) for name, style in hues}
    own = {row["name"] for row in report("function", "--module", "ls")} & set(hue) - {"_start"}
    assert own and all(hue[name] < 60 for name in own) and hue["_dl_start"] > 150


def test_a_metric_of_single_instructions(page: Page) -> None:
    multiply = record_with_metrics()
    page.open("--metric", "d1_misses", *OWN_CODE)
    assert "d1_misses300modelled" in page.texts(".tile") and page.texts("td a")[0] == "often"
    page.click("td a", "often")
    assert "300d1_misses, 100%" in page.texts(".figure")
    assert page.texts(".row.selected :is(.count, .address)") == ["300", f"{multiply:x}"]
    assert "300" in page.texts(".code.selected .count")
    page.choose("metric", "cpu_ns")
    assert "cpu_ns is known only for whole functions" in page.texts(".notice")[0]


def test_the_code_of_a_region_has_the_regions_counts(page: Page) -> None:
    record("shapes.c")
    lines = tally("dump").stdout.splitlines()
    module = next(line for line in lines if line.startswith("module prog"))
    at = next(i for i, line in enumerate(lines) if line.strip().startswith("function") and line.endswith(" often"))
    part = [module, *(line.replace(" 751 ", " 7 ") for line in lines[at:at + 2])]
    write_text_profile("p.txt", "region some 1 1 1", *lines[1:-1], "part some", *part)
    page.open("p.txt", *OWN_CODE, link="part=region:some")
    page.click("td a", "often")
    assert set(page.texts(".row .count")) == {"7"} and page.count(".content > .notice") == 0


def test_the_figures_of_firmware(page: Page) -> None:
    board = guests.BOARDS["m3"]
    board.build("tasks.c", "-O2", "-DSTYLE_stack")
    guests.record(board.qemu(), "--trace")
    page.open()
    page.click("#views a", "Tasks")
    for title, name in [("Switches", "switches"), ("Stack bytes", "stack_bytes"), ("Greatest", "greatest")]:
        assert column(page.table(), "Name", title) == field(report("thread"), name) != {}

    # A call's figure in the timeline leaves out the times when its task did not run.
    page.choose("part", "job_b")
    page.click("#views a", "Timeline")
    page.click(".frame", "job_b")
    inclusive = field(report("function", "--thread", "job_b"), "inclusive")["job_b"]
    assert f"job_b{inclusive:,} instructions" in page.texts(".details")[0]

    board.build("figures.c", "-O2", "-DCRASH")
    guests.record(board.qemu())
    page.open()
    assert "main › bad_store" in page.find(".finding", "Faults").text
    page.click(".finding a", "bad_store (figures.c:")
    assert "the faulting line" in " ".join(page.texts(".code.selected"))


# Findings


def test_findings_lead_to_their_places(page: Page) -> None:
    page.open(GOLDEN_2)
    lines = {title: page.find(".finding", title).text.splitlines()[1] for title in page.texts(".finding dt")}
    assert lines["Hottest path"] == "main › step(int) 88 instructions, 66.7%"
    assert lines["Most time for each instruction"].startswith("demo::step(int) ~62.5 µs each")
    assert lines["Longest waits"] == "demo::step(int) ~3.00 ms wait_ns, 100%"
    assert lines["Ran uncounted"] == "[jit] took ~2.00 ms cpu_ns, 22.2%"
    page.click(".finding a", "main › step")
    assert page.texts(".details .name") == ["demo::step(int)"] and shown_figure(page) == 88
    page.driver.back()
    page.click(".finding a", "took")
    assert column(page.table(), "Function", "cpu_ns") == {"JS:*warm app.js:7": 2_000_000}


def test_the_hottest_line_is_a_finding(page: Page) -> None:
    record_text("volatile int sink;\nint main(void) {\n  for (int i = 0; i < 300000; i++)\n    sink += sink * i;\n}\n")
    page.open("--top", "1")
    page.click(".finding a", "prog.c:4")
    hottest = report("line")[0]
    assert page.texts(".code.selected :is(.count, .address)") == [f"{hottest['instructions']:,}", "4"]


# A function


def test_code_and_its_links(shapes: Page) -> None:
    page = shapes
    page.press("/", "dispatch", Keys.ENTER)
    assert page.texts("h1") == ["dispatch"]
    expected = own_functions()["dispatch"]["instructions"]
    assert sum(number(text) for text in page.texts(".row .count") if text) == expected
    assert sum(number(text) for text in page.texts(".code .count:first-child")) == expected

    page.click(".code", "// inner")
    assert page.texts(".row.selected .count") == ["500"]
    page.reload("line")
    assert page.texts(".code.selected .address") == [str(line_of("inner"))]
    page.click(".row .text b", "call")
    chosen = page.texts(".row.selected")
    page.reload("at")
    assert page.texts(".row.selected") == chosen and page.focused() == chosen[0]

    page.press(Keys.ARROW_DOWN, Keys.ENTER)
    page.find("h1", "often")
    page.click(".tabs a", "Facts")
    assert "ra at cfa-8" in page.texts(".facts dd")


def test_a_line_shows_its_hottest_instructions(page: Page) -> None:
    line = "sink = 1; " * 150 + "for (int i = 0; i < 100000; i++) sink += 7;"
    record_text(f"volatile int sink;\nint main(void) {{\n{line}\n{'sink = 2; ' * 150}\n}}\n")
    page.open("--top", "1", link="view=function&fn=0&line=0:4")
    page.click(".code .address", "3")
    assert page.is_in_sight(page.find(".row.selected", "100,000"))


def test_a_large_function_is_drawn_as_it_is_scrolled(page: Page) -> None:
    tests = "".join(f"if (sink == {n}) sink = {-n};\n" for n in range(1, 600))
    record_text(f"volatile int sink;\nint main(void) {{ for (int i = 0; i < 999; i++) {{\n{tests} }} }}")
    page.open("--top", "1", link="view=function&fn=0")
    page.find(".row.selected")
    assert page.count(".block:empty") > 500
    page.click(".code", "sink = -300;")
    assert page.is_in_sight(page.find(".row.selected", "999"))
    page.run("document.querySelector('.assembly').scrollTo(0, 1e9)")
    page.find(".block:last-child .row")


def test_callers_and_callees(shapes: Page) -> None:
    page = shapes
    open_function(page, "often", "Callers")
    callers = report("callers", "--function", "often")
    assert column(page.table(), "Function", "Inclusive") == field(callers, "inclusive", "caller_name")
    assert page.texts(".callers .name") == ["dispatch", "main"] and "750 calls" in page.texts(".callers .box")[0]
    page.click(".callers a", "dispatch")
    assert page.texts(".tabs [aria-current]") == ["Callers and callees"] and page.texts("h1") == ["dispatch"]
    shown = dict(zip(page.texts(".callees .name"), map(number, page.texts(".callees data"))))
    assert shown == field(report("callees", "--function", "dispatch"), "inclusive", "callee_name")
    page.click("td a", "main")
    assert page.texts(".tabs [aria-current]") == ["Callers and callees"] and page.texts("h1") == ["main"]


def test_folded_stacks_keep_their_totals_and_callers_or_are_marked(page: Page) -> None:
    page.open(GOLDEN_2, link="view=functions")
    assert not any(row["Inclusive"].startswith("~") for row in page.table())
    open_function(page, "flush", "Callers")
    assert page.texts(".callers .name") == ["main"] and shown_figure(page, ".callers") == 11
    open_function(page, "tick", "Callers")
    assert "2 calls have no caller here" in page.texts(".empty")[0]
    page.go("view=functions&metric=peak_bytes")
    assert {row["Function"]: row["Inclusive"] for row in page.table()}["flush"] == "~0"


def test_the_control_flow_graph(shapes: Page) -> None:
    page = shapes
    open_function(page, "dispatch", "Control flow")
    assert {"900 (90.0%)", "100 (10.0%)"} <= set(page.texts(".edge text"))
    for _ in range(4):
        page.click("button", "+")
    width = page.find(".graph").get_attribute("width")
    page.click(".tabs a", "Facts")
    page.click(".tabs a", "Control flow")
    page.reload("scale")
    assert page.find(".graph").get_attribute("width") == width

    node = page.find(".node.header .title", "×1,000")
    page.run("arguments[0].scrollIntoView({block: 'center'})", node)
    page.actions().move_to_element(node).perform()
    top = page.run("return document.querySelector('.canvas').scrollTop")
    page.actions().click_and_hold().move_by_offset(0, 20).move_by_offset(0, 20).release().perform()
    page.until(lambda: page.run("return document.querySelector('.canvas').scrollTop") == pytest.approx(top - 40, abs=1))
    page.click(".node.header .title", "×1,000")
    assert page.texts(".row.selected .count") == ["1,000"]


def test_a_large_graph_names_the_edges_that_it_lacks(page: Page) -> None:
    tests = "".join(f"if ((i + sink) % {n} == 0) other = {n};\n" for n in range(2, 70))
    record_text(f"volatile int sink, other;\nint main(void) {{ for (int i = 0; i < 999; i++) {{ {tests} }} }}")
    page.open("--top", "1", link="view=function&fn=0&tab=graph")
    assert "The 60 hottest of" in page.texts(".details")[0]
    # Each block's runs leave it by the edges that are drawn, or by those that it names.
    runs = sum(number(re.findall(r"×([\d,]+)", text)[0]) for text in page.texts(".node .title"))
    drawn = sum(number(text.split()[0]) for text in page.texts(".edge text"))
    named = sum(number(text.split("×")[1]) for text in page.texts(".node text") if text.startswith("not drawn"))
    assert named > 0 and drawn + named == runs


def test_it_says_what_is_missing_and_its_command_runs(page: Page) -> None:
    build("shapes.c", "-s", output="my [prog")
    tally("record", "--exclude", "libc.so*", "-o", "it's.tally", "--", "./my [prog")
    hottest, *_, coldest = field(report("function", "it's.tally", "--module", "my*"), "instructions")
    page.open("it's.tally", "--top", "1", "--function", hottest)
    notes = " ".join(page.texts(".notes li"))
    assert page.texts(".tile .value")[2] == "Has gaps" and "libc.so.6" in notes
    assert "build it with -g" in notes and re.search("has the code of [12] of", notes)
    assert "libc.so.6" in page.find(".finding", "Ran uncounted").text
    page.press("3")
    assert "record with --stacks" in page.texts(".hint")[0]
    open_function(page, hottest)
    page.find(".pane h2", "build with -g")
    open_function(page, coldest)
    path = f"{TALLY.parent}:{os.environ['PATH']}"
    assert run("sh", "-c", page.texts("pre")[0], cwd="/", env={**os.environ, "PATH": path}).stdout.startswith(coldest)


def test_missing_source_has_its_reason_and_the_way_out(page: Page) -> None:
    record("shapes.c")
    assert "source text from 2 files; --no-source" in tally("html", *OWN_CODE, "-o", "out.html").stderr
    assert "source text" not in tally("html", *OWN_CODE, "--no-source", "-o", "out.html").stderr
    assert "sink = j" not in Path("out.html").read_text()
    page.load(Path("out.html").resolve())
    open_function(page, "dispatch")
    assert len(page.texts(".code")) > 5 and "--no-source" in page.texts(".notice")[0]
    Path("shapes.c").unlink()
    page.open(*OWN_CODE)
    open_function(page, "dispatch")
    assert re.search("Cannot read .*shapes.c.* --source-map OLD=NEW", page.texts(".source .notice")[0])


def test_a_line_has_what_its_calls_ran(shapes: Page) -> None:
    page = shapes
    open_function(page, "main")
    lines = zip(page.texts(".file:first-child .code .address"), page.texts(".file:first-child .code .with-calls"))
    rows = [row for row in report("line", "--module", "prog") if (row["file"] or "").endswith("shapes.c")]
    expected = {row["line"]: row["inclusive"] for row in rows if row["line"] > line_of("inner") + 5}
    assert {int(line): number(cost) for line, cost in lines if cost} == expected
    assert f"{own_functions()['dispatch']['inclusive'] + 1:,} inclusive" in page.find(".row", "dispatch").text


INLINED_IN_TWO_THREADS = """
#define _GNU_SOURCE
#include <pthread.h>
volatile int sink;
static inline __attribute__((always_inline)) void step(int n) { while (n--) sink += n; }
__attribute__((noinline)) void heavy(int n) { step(n); for (int i = 0; i < 50; i++) sink++; }
__attribute__((noinline)) void light(void) { step(700); }
void *work(void *name) { pthread_setname_np(pthread_self(), name); heavy(9000); return 0; }
int main(void) {
  pthread_t thread;
  pthread_create(&thread, 0, work, "worker");
  heavy(10);
  light();
  return pthread_join(thread, 0);
}
"""


def test_inlined_functions(page: Page) -> None:
    record_text(INLINED_IN_TWO_THREADS, "--stacks")
    page.open("--inlines", "--top", "1", "--function", "step", link="view=functions&q=prog")
    for part, flags in [("worker", ["--thread", "worker"]), ("Whole run", [])]:
        page.choose("part", part)
        rows = own_functions("--inlines", *flags)
        shown = {row["Function"].removesuffix(" (inlined)"): row for row in page.table()}
        for name in ("step", "heavy"):
            mark = "~" if flags else ""
            assert shown[name]["Instructions"] == f"{mark}{rows[name]['instructions']}"
            assert shown[name]["Inclusive"].lstrip("~") == str(rows[name]["inclusive"])
    page.click("td a", "step (inlined)")
    assert page.texts(".hosts .name") == ["heavy", "light"] and "9,010" in page.texts(".row.selected .count")
    page.click(".hosts a", "light")
    assert page.texts("h1") == ["step"] and page.texts(".row.selected .count") == ["700"]
    page.click(".tabs a", "Callers")
    assert page.texts(".callers .name") == ["heavy", "light"]
    page.click("#views a", "Flame graph")
    page.find(".frame", "step")

    # Without the option, the name of an inlined function asks for the code of its hosts.
    page.open("--top", "1", "--function", "step")
    open_function(page, "light")
    assert "700" in page.texts(".row .count")


# Flame graphs and the timeline


def test_flame_graph_zoom_and_keys(shapes: Page) -> None:
    page = shapes
    page.press("3")
    full_width = page.find(".frame", "all").size["width"]
    assert page.find(".frame", "dispatch").size["width"] < full_width / 2
    page.click(".frame", "dispatch")
    page.click("#views a", "Summary")
    page.click("#views a", "Flame graph")
    page.reload("zoom")
    inclusive = own_functions()["dispatch"]["inclusive"]
    assert page.find(".frame", "dispatch").size["width"] == pytest.approx(full_width, abs=20)
    assert page.find(".frame", "often").size["width"] == pytest.approx(full_width * 4500 / inclusive, abs=10)

    page.press(Keys.ARROW_DOWN)
    assert page.texts(".details .name") == ["often"] and "750 calls" in page.texts(".details")[0]
    page.press("o")
    assert page.texts("h1") == ["often"]
    page.driver.back()
    # The key is for the frame that the page describes, wherever the focus is.
    page.actions().move_to_element(page.find(".frame", "seldom")).perform()
    page.find(".details .name", "seldom")
    page.press("o")
    assert page.texts("h1") == ["seldom"]
    page.driver.back()
    page.find(".frame")
    page.press(Keys.ESCAPE)
    assert page.focused() == "all"


def test_flame_graph_search(shapes: Page) -> None:
    page = shapes
    page.press("3")
    functions = own_functions()
    page.search("main")
    assert shown_figure(page, "#matched") == functions["main"]["inclusive"]
    page.search("/^(often|dispatch)$/")
    assert shown_figure(page, "#matched") == functions["dispatch"]["inclusive"] + 6

    page.search("frame_dummy")
    assert page.count(".frame.match:not(.mark)") == 0
    page.click(".frame.mark")
    assert page.texts(".frame.match") == ["frame_dummy"]


def test_a_search_finds_a_stack_that_is_lighter_than_those_the_page_keeps(page: Page) -> None:
    size = 150
    code = [line for i in range(size) for line in (f"function {i + 1:#x} 1 1 f{i}", f"block {i + 1:#x} 1 lengths 1")]
    frames = []
    for outer in range(1, size - 1):
        frames += [f"frame 0 app:{outer:#x} 1 0", *(f"frame 1 app:{i:#x} 1 {9 + i}" for i in range(1, size))]
    total = (size - 2) * sum(9 + i for i in range(1, size)) + 1
    code[1] = f"block 0x1 {total - size + 1} lengths 1"
    lines = ["module app /app build_id aa", *code, "thread 1 1 thread app app", *frames, f"frame 1 app:{size:#x} 1 1"]
    page.open(write_text_profile("p.txt", *lines), link=f"view=flame&q=f{size - 1}")
    assert "may be left out" in page.texts(".hint")[0] and page.count(".frame.mark") == 1


@pytest.mark.parametrize("profile, metric", [(GOLDEN_2, "instructions"), (GOLDEN_2, "cpu_ns"), ("", "instructions")])
@pytest.mark.parametrize("form", ["top-down", "bottom-up"])
def test_both_forms_of_the_flame_graph_equal_the_report(shapes: Page, profile: str, metric: str, form: str) -> None:
    page = shapes
    if profile:
        page.open(profile)
    page.go(f"view=flame&form={form}&metric={metric}")
    name = metric if form == "bottom-up" else "inclusive" if metric == "instructions" else f"inclusive_{metric}"
    rows = report(form, profile or "profile.tally", "--metric", metric, "--depth", "30")
    # The row of "all" is above the report's first level.
    expected = {(row["depth"] + 1, row["name"], row[name]) for row in rows}
    shown = page.run("""return [...document.querySelectorAll('.frame')].slice(1).map(frame => {
        frame.dispatchEvent(new MouseEvent('mousemove', {bubbles: true}));
        return [frame.offsetTop / 21, frame.title, Number(document.querySelector('.details data').value)];
    })""")
    total = sum(weight for depth, _, weight in expected if depth == 1)
    assert {row for row in expected if row[2] > total / 100} <= set(map(tuple, shown)) <= expected


def test_programs_are_the_roots_of_the_flame_graph(page: Page) -> None:
    write_two_programs()
    page.open("two.txt", link="view=flame")
    assert page.texts(".frame")[:5] == ["all", "a", "b", "main", "main"]


def test_timeline(shapes: Page) -> None:
    page = shapes
    page.click("#views a", "Timeline")
    page.click(".frame", "dispatch")
    page.reload("from", "to")
    inclusive = own_functions()["dispatch"]["inclusive"]
    assert int(page.state()["to"]) - int(page.state()["from"]) == inclusive
    assert page.texts(".details")[0].startswith(f"dispatch{inclusive:,} instructions")
    assert "1,000 short calls" in page.texts(".frame")
    page.press("+" * 9)
    assert {"often", "seldom"} <= set(page.texts(".frame"))
    page.actions().move_to_element(page.find(".frame", "seldom")).perform()
    page.find(".details", "seldom")
    page.press("o")
    assert page.texts("h1") == ["seldom"]


def test_a_timeline_in_real_time_speaks_of_no_instructions(page: Page) -> None:
    record_text(THREADS_AND_A_CHILD, "--trace", "--time")
    page.open(link="view=timeline")
    assert re.search(r"\d .?s · from", page.texts(".details")[0])
    assert "real time" in page.texts(".hint")[0] and "instruction" not in page.texts(".details")[0]


# Two profiles


def test_difference_of_two_builds(page: Page) -> None:
    record("shapes.c", "--stacks", "-o", "old.tally")
    Path("shapes.c").write_text(Path("shapes.c").read_text().replace("descend(20)", "descend(900)"))
    record("shapes.c", "--stacks", "-o", "new.tally")
    old, new = (own_functions(file)["descend"] for file in ("old.tally", "new.tally"))
    change = new["instructions"] - old["instructions"]
    page.open("old.tally", "new.tally", *OWN_CODE)
    assert page.texts("tbody tr:first-child td")[:5] == [
        "descend", "prog", f"{old['instructions']:,}", f"{new['instructions']:,}", f"+{change:,}"]
    page.click("td a", "descend")
    for side, row in [("Old", old), ("New", new)]:
        page.click("#sides a", side)
        page.find(".figure", f"{row['instructions']:,}instructions")
    page.click("#views a", "Flame")
    page.click(".frame", "descend")
    page.find(".details", f"+{change:,}")
    page.choose("metric", "calls")
    page.click("#views a", "Changes")
    assert page.table()[0]["Change"] == "+880"


def test_a_renamed_function_is_one_function(page: Page) -> None:
    for side, name in [("old", "often"), ("new", "frequently")]:
        build("shapes.c", "-g", f"-Doften={name}", output=side)
        tally("record", "-o", f"{side}.tally", "--", f"./{side}")
    page.open("old.tally", "new.tally", "--top", "1", link="q=frequently")
    assert [(row["Remark"], row["Change"]) for row in page.table()] == [("was often", "0")]
    page.click("td a", "frequently")
    page.click("#sides a", "Old")
    assert page.texts("h1") == ["often"]


def test_parts_of_two_profiles_are_paired_by_name(page: Page) -> None:
    text = tally("dump", GOLDEN_2).stdout.replace("thread 7 15", "thread 7 16").replace("0x1100 2 8", "0x1100 2 12")
    Path("new.txt").write_text(text.replace("block 0x1100 2", "block 0x1100 3"))
    page.open(GOLDEN_2, "new.txt")
    page.choose("part", "SysTick")
    assert [(row["Function"], row["Old"], row["New"]) for row in page.table()] == [("tick", "8", "12")]
    page.choose("part", "serve")
    assert page.texts(".tile .value")[0] == "0" and page.count("td") == 0


@pytest.mark.parametrize("flags", [["-g"], []])
def test_static_functions_of_one_name_stay_apart_in_two_builds(page: Page, flags: list[str]) -> None:
    Path("main.c").write_text("volatile int sink; void a(void), b(void); int main(void) { a(); b(); }")
    for side, rounds in [("old", {"a": 90000, "b": 50000}), ("new", {"a": 90000, "b": 200000})]:
        for name, count in rounds.items():
            Path(f"{name}.c").write_text(f"""extern volatile int sink;
                __attribute__((noinline)) static void work(void) {{ for (int i = 0; i < {count}; i++) sink++; }}
                void {name}(void) {{ work(); }}""")
        # With debug info, even another order of the files does not mislead.
        files = ["b.c", "a.c"] if flags and side == "new" else ["a.c", "b.c"]
        run("gcc", "-O1", *flags, "main.c", *files, "-o", side)
        tally("record", "-o", f"{side}.tally", "--", f"./{side}")
    page.open("old.tally", "new.tally", "--top", "2")
    assert "sum of 2" in page.texts("td")[0]
    page.click("td a", "work")
    page.find(".row .count", "200,000")
    page.click("#sides a", "Old")
    assert "50,000" in page.texts(".row .count") and "+750,000" in page.texts(".figure b")


def test_source_that_was_edited_after_the_old_build_has_a_warning(page: Page) -> None:
    source = "volatile int sink;\nint main(void) {\n  for (int i = 0; i < %d; i++) sink++;\n}\n"
    for age, side, count in [(200, "old", 100000), (100, "new", 200000)]:
        Path("prog.c").write_text(source % count)
        run("gcc", "-O1", "-g", "prog.c", "-o", side)
        for file in ("prog.c", side):
            os.utime(file, (1e9 - age, 1e9 - age))
        tally("record", "-o", f"{side}.tally", "--", f"./{side}")
    page.open("old.tally", "new.tally", "--top", "1")
    page.click("td a", "main")
    assert page.count(".code") > 0 and page.count(".notice") == 0
    page.click("#sides a", "Old")
    assert "prog.c changed after this build" in page.texts(".source .notice")[0]


# The whole page


def test_the_theme_is_kept(shapes: Page) -> None:
    page = shapes
    first = page.style("body", "background-color")
    page.press("2", "t")
    second = page.style("body", "background-color")
    brightness = [int(re.findall(r"\d+", colour)[0]) for colour in (first, second)]
    assert max(brightness) > 200 and min(brightness) < 50
    page.driver.back()
    page.find(".tile")
    page.reload("theme")
    assert page.style("body", "background-color") == second


def visit_every_view(page: Page) -> Iterator[str]:
    for tab in page.texts("#views a"):
        page.click("#views a", tab)
        yield tab
    open_function(page, "dispatch")
    for tab in page.texts(".tabs a"):
        page.click(".tabs a", tab)
        yield tab


def test_nothing_overlaps_in_a_narrow_window(shapes: Page) -> None:
    find_faults = """
        const controls = 'header :is(a, select, input, button), .toolbar > *, .identity, .figure, .tabs a, .pane, th';
        const boxes = [...document.querySelectorAll(controls)].map(e => [e, e.getBoundingClientRect()])
            .filter(([, box]) => box.width > 0);
        const overlap = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1 &&
                                  Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
        const main = document.querySelector('main');
        return [...boxes.filter(([e, box]) => box.right > innerWidth || boxes.some(([other, b]) =>
                    other !== e && overlap(box, b))).map(([e]) => e.textContent),
                ...main.scrollWidth > main.clientWidth ? ['the view is too wide'] : []];"""
    shapes.driver.set_window_size(400, 800)
    try:
        shapes.until(lambda: shapes.run("return innerWidth") <= 500)
        shapes.reload()
        for view in visit_every_view(shapes):
            assert shapes.run(find_faults) == [], view
    finally:
        shapes.driver.set_window_size(*WINDOW)
        shapes.until(lambda: shapes.run("return innerWidth") > 1000)


def test_the_keyboard_reaches_every_control_and_keeps_a_visible_focus(shapes: Page) -> None:
    page = shapes
    has_ring = "return getComputedStyle(document.activeElement).outlineStyle === 'solid'"
    # A control that Tab skips must lie in a list or a picture whose items the arrow keys reach.
    unreachable = """return [...document.querySelectorAll('a, button, input, select, summary')].filter(e =>
        e.tabIndex < 0 && !e.closest('.scroller[tabindex="0"]') &&
        !e.closest('.canvas')?.querySelector('.frame[tabindex="0"]')).map(e => e.textContent)"""
    for view in visit_every_view(page):
        assert page.run(unreachable) == [], view
    for key in "1234":
        page.press(key)
        assert page.run("return document.querySelector('main').contains(document.activeElement)"), key
        assert page.run(has_ring), key
    page.press("/", "dispatch", Keys.ESCAPE, "2", Keys.ENTER)
    assert page.texts("h1") == ["dispatch"] and page.focused() == "Code"
    page.press(Keys.TAB, Keys.ENTER)
    page.find(".graph")
    assert page.focused() == "Control flow" and page.run(has_ring)
    page.press("m", Keys.ARROW_DOWN)
    page.until(lambda: page.state().get("metric") == "calls")
    assert page.run("return document.activeElement.id") == "metric"


def test_symbols_source_and_labels_stay_text(page: Page) -> None:
    markup = "</script><!--<script><img src=x onerror=document.title=1>"
    build("shapes.c")
    Path("shapes.c").write_text(Path("shapes.c").read_text().replace("// inner", f"// {markup}"))
    build("shapes.c", "-g")
    run("objcopy", "--redefine-sym", f"dispatch={markup.replace('=', ':')}", "prog")
    tally("record", "--stacks", "--keep-arguments", "--label", f"note={markup}", "--", "./prog", markup)
    page.open("--top", "1", "--function", "*script*")
    assert markup in page.texts(".facts dd") and markup in page.driver.title
    page.press("3")
    page.click(".frame", "</script>")
    page.click(".details a", "</script>")
    page.find(".code", markup)
    assert page.texts("h1") == [markup.replace("=", ":")]
    assert page.run("return document.images.length") == 0


# The command


def test_open_hands_the_page_to_the_browser_and_does_not_wait_for_it() -> None:
    os.mkfifo("quit")
    Path("browser").write_text('#!/bin/sh\necho "$1" >opening && mv opening opened && read -r _ <quit\n')
    Path("browser").chmod(0o755)
    # With no desktop, xdg-open runs $BROWSER and waits for it.
    env = {"PATH": os.environ["PATH"], "HOME": str(Path.cwd()), "BROWSER": str(Path("browser").resolve())}
    tally("html", GOLDEN_2, "--open", env=env)
    eventually(Path("opened").exists)
    Path("quit").write_text("\n")
    assert Path("opened").read_text() == f"{Path('profile.html').resolve()}\n"

    result = tally("html", GOLDEN_2, "--open", "-o", "kept.html", env={"PATH": str(Path.cwd())}, status=2)
    assert "install xdg-utils" in result.stderr and Path("kept.html").exists()


def test_bad_arguments() -> None:
    assert "or two to compare" in failure("html", "a", "b", "c", "-o", "out.html")
    assert "needs -o OUT.html, or --open" in failure("html", GOLDEN_2)
    assert "--open needs a file" in failure("html", GOLDEN_2, "--open", "-o", "-")
