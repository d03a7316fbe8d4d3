"""Drives the page that `tally html` writes. It waits for conditions, and never for a time."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from harness import tally
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import ActionChains
from selenium.webdriver.support.wait import WebDriverWait

# Firefox's driver gives no access to the console, so the page's errors are collected in the page.
COLLECT_ERRORS = "window.errors = []; addEventListener('error', event => errors.push(event.message));"

# The body names the address that it shows.
IS_DRAWN = "return document.body.dataset.link === location.hash"

# A cell with a figure gives its exact value, after "~" if it is marked. Any other gives its text.
READ_TABLE = """
    const table = document.querySelector(arguments[0]);
    const read = cell => {
        const figure = cell.querySelector('data');
        return figure ? (figure.textContent.startsWith('~') ? '~' : '') + figure.value : cell.textContent;
    };
    const titles = table && [...table.tHead.rows[0].cells].map(cell => cell.textContent);
    return table && [...table.tBodies[0].rows].map(row =>
        Object.fromEntries([...row.cells].map((cell, i) => [titles[i], read(cell)])));
"""


class Page:
    def __init__(self, driver: Any) -> None:
        self.driver = driver
        self.file = Path()

    def open(self, *argv: object, link: str = "") -> None:
        tally("html", *argv, "-o", "out.html")
        self.load(Path("out.html").resolve(), link)

    def load(self, file: Path, link: str = "") -> None:
        self.check_errors()
        self.file = file
        self.driver.get("about:blank")
        self.driver.get(f"{file.as_uri()}#{link}")
        self.run(COLLECT_ERRORS)

    def go(self, link: str) -> None:
        self.run("location.hash = arguments[0]", link)
        self.until(lambda: True)

    def reload(self, *fields: str) -> None:
        """Opens the address anew, once it has these fields."""
        self.until(lambda: set(fields) <= set(self.state()))
        self.load(self.file, urlsplit(self.driver.current_url).fragment)

    def state(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.driver.current_url).fragment))

    def check_errors(self) -> None:
        assert self.run("return window.errors || []") == []
        assert self.run("return performance.getEntriesByType('resource').map(entry => entry.name)") == []

    def run(self, script: str, *arguments: object) -> Any:
        return self.driver.execute_script(script, *arguments)

    def until(self, condition: Callable[[], Any]) -> Any:
        """Waits for the page to be drawn, and then for the condition."""
        wait = WebDriverWait(self.driver, 120, poll_frequency=0.05, ignored_exceptions=[StaleElementReferenceException])
        return wait.until(lambda _: self.run(IS_DRAWN) and condition())

    def texts(self, selector: str) -> list[str]:
        """Waits for the first match."""
        script = "return [...document.querySelectorAll(arguments[0])].map(element => element.textContent)"
        return list(self.until(lambda: self.run(script, selector)))

    def count(self, selector: str) -> int:
        return int(self.run("return document.querySelectorAll(arguments[0]).length", selector))

    def table(self, selector: str = "table") -> list[dict[str, str]]:
        return list(self.until(lambda: self.run(READ_TABLE, selector)))

    def find(self, selector: str, text: str = "") -> Any:
        script = """const all = [...document.querySelectorAll(arguments[0])];
                    return all.find(e => e.textContent === arguments[1]) ||
                           all.find(e => e.textContent.includes(arguments[1]))"""
        return self.until(lambda: self.run(script, selector, text))

    def click(self, selector: str, text: str = "") -> None:
        """The pointer's own move can make the page draw the element again."""
        self.until(lambda: self.find(selector, text).click() is None)

    def actions(self) -> Any:
        return ActionChains(self.driver, duration=0)

    def press(self, *keys: str) -> None:
        self.until(lambda: True)
        self.actions().send_keys(*keys).perform()

    def search(self, query: str) -> None:
        self.run("const box = document.getElementById('search'); box.focus(); box.select()")
        self.press(query)

    def choose(self, picker: str, text: str) -> None:
        self.click(f"#{picker} option", text)

    def focused(self) -> str:
        return str(self.run("return document.activeElement.textContent"))

    def style(self, selector: str, name: str) -> str:
        return str(self.until(lambda: self.find(selector).value_of_css_property(name)))

    def is_in_sight(self, element: Any) -> bool:
        """Whether a click just inside its left edge would reach it."""
        script = """const {left, top, height} = arguments[0].getBoundingClientRect();
                    return arguments[0].contains(document.elementFromPoint(left + 2, top + height / 2))"""
        return bool(self.run(script, element))
