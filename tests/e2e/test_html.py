"""Drives the page in Chromium."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from chromium import start_chromium
from harness import failure, report, run, tally
from profiles import GOLDEN_2
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait
from views import build, line_of, number, own_functions, record, record_with_metrics, write_two_programs


# The page is drawn in a task of its own after the address has changed, and a test must not look or type before that.
COUNT_PENDING_DRAWS = """
    window.pendingDraws = 0;
    navigation.addEventListener('navigate', event => { if (event.hashChange) pendingDraws++; });
    addEventListener('hashchange', () => pendingDraws--);
"""


class Page:
    def __init__(self, driver: Any) -> None:
        self.driver = driver

    def open(self, *argv: object, link: str = "") -> None:
        tally("html", *argv, "-o", "out.html")
        self.visit(Path("out.html").resolve().as_uri() + link)

    def visit(self, url: str) -> None:
        self.driver.get("about:blank")
        self.driver.get(url)
        self.driver.execute_script(COUNT_PENDING_DRAWS)

    def until(self, condition: Callable[[], Any]) -> Any:
        """Waits for the page to be drawn, and then for the condition."""
        wait = WebDriverWait(self.driver, 300, poll_frequency=0.05, ignored_exceptions=[StaleElementReferenceException])
        return wait.until(lambda _: self.driver.execute_script("return pendingDraws <= 0") and condition())

    def texts(self, selector: str) -> list[str]:
        """Waits for the first match."""
        script = "return [...document.querySelectorAll(arguments[0])].map(element => element.textContent)"
        return list(self.until(lambda: self.driver.execute_script(script, selector)))

    def find(self, selector: str, text: str = "") -> Any:
        script = "return [...document.querySelectorAll(arguments[0])].find(e => e.textContent.includes(arguments[1]))"
        return self.until(lambda: self.driver.execute_script(script, selector, text))

    def click(self, selector: str, text: str = "") -> None:
        """The pointer's own move can make the page draw the element again."""
        self.until(lambda: self.find(selector, text).click() is None)

    def press(self, *keys: str) -> None:
        self.until(lambda: self.driver.switch_to.active_element).send_keys(*keys)

    def style(self, selector: str, name: str) -> str:
        return str(self.until(lambda: self.find(selector).value_of_css_property(name)))


@pytest.fixture(scope="module")
def browser() -> Iterator[Any]:
    with start_chromium() as driver:
        yield driver


@pytest.fixture
def page(browser: Any) -> Iterator[Page]:
    yield Page(browser)
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


def test_summary_search_and_sorting(page: Page) -> None:
    record("shapes.c", "--stacks")
    page.open()
    assert number(page.texts(".tile .value")[0]) == sum(row["instructions"] for row in report("module"))

    page.press("/")
    page.press("prog ofte")
    often = own_functions()["often"]
    cells = page.texts("tbody td")
    assert cells[:4] == ["often", "prog", "751", f"{often['instructions']:,}"] and len(cells) == 7

    page.press(Keys.BACKSPACE * 5)
    page.click("th button", "Calls")
    calls = [number(text) for text in page.texts("td:nth-child(3)")]
    assert calls[:3] == [751, 250, 21] and calls == sorted(calls, reverse=True)
    page.click("th button", "Calls")
    page.visit(page.driver.current_url)
    assert [number(text) for text in page.texts("td:nth-child(3)")] == calls[::-1]


def test_function_code_graph_and_calls(page: Page) -> None:
    record("shapes.c", "--stacks")
    page.open()
    page.press("/")
    page.press("dispatch prog", Keys.ENTER)
    assert page.texts("h1") == ["dispatch"]
    expected = own_functions()["dispatch"]["instructions"]
    assert sum(number(text) for text in page.texts(".row .count") if text) == expected
    assert sum(number(text) for text in page.texts(".code .count")) == expected

    page.click(".code", "// inner")
    assert page.texts(".row.selected .count") == ["500"]
    page.visit(page.driver.current_url)
    assert page.texts(".code.selected .address") == [str(line_of("inner"))]

    page.click(".tabs a", "Control flow")
    assert {"900 (90.0%)", "100 (10.0%)"} <= set(page.texts(".edge text"))
    page.click(".node.header", "×1,000")
    assert page.texts(".row.selected .count") == ["1,000"]

    page.click(".target a", "often")
    page.find("h1", "often")
    page.click(".tabs a", "Callers")
    assert page.texts(".card:first-child td:nth-child(-n+2)") == ["dispatch", "750", "main", "1"]
    page.click(".tabs a", "Frame")
    assert "ra at cfa-8" in page.texts(".facts dd")


def test_flame_graph_zoom_search_and_keys(page: Page) -> None:
    record("shapes.c", "--stacks")
    page.open()
    page.press("3")
    full_width = page.find(".frame", "all").size["width"]
    assert page.find(".frame", "dispatch").size["width"] < full_width / 2
    page.click(".frame", "dispatch")
    page.find(".button", "Reset zoom")
    page.visit(page.driver.current_url)
    inclusive = own_functions()["dispatch"]["inclusive"]
    assert page.find(".frame", "dispatch").size["width"] == full_width
    assert page.find(".frame", "often").size["width"] == pytest.approx(full_width * 4500 / inclusive, abs=2)

    page.press(Keys.ARROW_DOWN)
    assert page.texts(".details .name") == ["often"] and "750 calls" in page.texts(".details")[0]
    page.press("o")
    assert page.texts("h1") == ["often"]
    page.driver.back()
    page.find(".frame")
    page.press(Keys.ESCAPE)
    page.until(lambda: page.texts(".details .name") == ["all"])
    page.press("/")
    page.press("descend")
    assert page.texts("#matched")[0].startswith(f"{own_functions()['descend']['inclusive']:,} matched")


def test_themes(page: Page) -> None:
    record("shapes.c")
    page.open()
    light = page.style("body", "background-color")
    page.press("t")
    brightness = [int(re.findall(r"\d+", colour)[0]) for colour in (light, page.style("body", "background-color"))]
    assert max(brightness) > 200 and min(brightness) < 50


def test_difference_of_two_builds(page: Page) -> None:
    record("shapes.c", "--stacks", "-o", "old.tally")
    Path("shapes.c").write_text(Path("shapes.c").read_text().replace("descend(20)", "descend(900)"))
    record("shapes.c", "--stacks", "-o", "new.tally")
    old, new = (own_functions(file)["descend"]["instructions"] for file in ("old.tally", "new.tally"))
    page.open("old.tally", "new.tally")
    assert page.texts("tbody tr:first-child td")[:5] == ["descend", "prog", f"{old:,}", f"{new:,}", f"+{new - old:,}"]
    page.click("td a", "descend")
    page.find(".figure", f"{new:,}instructions")
    page.click("#sides a", "Old")
    page.find(".figure", f"{old:,}instructions")
    page.click("#sides a", "New")
    page.find(".figure", f"{new:,}instructions")
    page.click("#views a", "Flame")
    page.click(".frame", "descend")
    page.find(".details", f"+{new - old:,}")
    assert "or two to compare" in failure("html", "a", "b", "c", "-o", "out.html")


def test_symbols_source_and_labels_stay_text(page: Page) -> None:
    markup = "</script><!--<script><img src=x onerror=document.title=1>"
    build("shapes.c")
    Path("shapes.c").write_text(Path("shapes.c").read_text().replace("// inner", f"// {markup}"))
    build("shapes.c", "-g")
    run("objcopy", "--redefine-sym", f"dispatch={markup.replace('=', ':')}", "prog")
    tally("record", "--stacks", "--keep-arguments", "--label", f"note={markup}", "--", "./prog", markup)
    page.open()
    assert markup in page.texts(".facts dd") and markup in page.driver.title
    page.press("3")
    page.click(".frame", "</script>")
    page.click(".details a", "</script>")
    page.find(".code", markup)
    assert page.texts("h1") == [markup.replace("=", ":")]
    assert page.driver.execute_script("return document.images.length") == 0


def test_it_says_what_is_missing(page: Page) -> None:
    build("shapes.c", "-s")
    tally("record", "--exclude", "libc.so*", "--", "./prog")
    hottest, *_, coldest = own_functions()
    page.open("--top", "1", "--function", hottest)
    notes = " ".join(page.texts(".notes li"))
    assert page.texts(".tile .value")[2] == "Has gaps" and "libc.so.6" in notes
    assert "build it with -g" in notes and re.search("has the code of [12] of", notes)
    page.press("3")
    assert "record with --stacks" in page.texts(".hint")[0]
    for name, selector, text in [(hottest, ".pane h2", "build with -g"), (coldest, "pre", "tally annotate")]:
        page.click("#views a", "Functions")
        page.find("th button", "Calls")
        page.press("/")
        page.press(f"prog {name}", Keys.ENTER)
        page.find(selector, text)


def test_counts_beyond_the_precision_of_javascript(page: Page) -> None:
    record("shapes.c")
    weight = 2**44 + 1
    tally("merge", "--weighted", f"{weight},profile.tally", "-o", "big.tally")
    page.open("big.tally")
    assert number(page.texts(".tile .value")[0]) == weight * sum(row["instructions"] for row in report("module"))


def test_the_page_says_that_it_holds_source_and_can_leave_it_out(page: Page) -> None:
    record("shapes.c")
    assert "source text from 2 files; --no-source" in tally("html", "-o", "out.html").stderr
    assert "source text" not in tally("html", "--no-source", "-o", "out.html").stderr
    assert "sink = j" not in Path("out.html").read_text()
    page.open("--no-source", link="#view=functions&q=dispatch")
    page.click("td a", "dispatch")
    assert len(page.texts(".code")) > 5


def test_another_metric(page: Page) -> None:
    record_with_metrics()
    page.open("--metric", "d1_misses")
    assert "d1_misses300modelled" in page.texts(".tile") and page.texts("td a")[0] == "often"
    page.click("td a", "often")
    assert "300d1_misses, 100%" in page.texts(".figure") and "100% of the function" in page.texts(".label")[0]


def test_programs_are_the_roots_of_the_flame_graph(page: Page) -> None:
    write_two_programs()
    page.open("two.txt", link="#view=flame")
    assert page.texts(".frame")[:5] == ["all", "a", "b", "main", "main"]


def test_inclusive_figures_that_folding_may_have_changed_are_marked(page: Page) -> None:
    page.open(GOLDEN_2, link="#view=functions")
    assert not any(cell.startswith("~") for cell in page.texts("td"))
    page.open(GOLDEN_2, "--metric", "cpu_ns", link="#view=functions")
    assert "~6,000,000" in page.texts("td")
