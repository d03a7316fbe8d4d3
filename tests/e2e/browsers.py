"""Headless Chromium and Firefox, with nothing that reaches for the network."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from selenium import webdriver
from selenium.webdriver.chrome.service import Service as ChromiumService
from selenium.webdriver.firefox.service import Service as FirefoxService

CHROMIUM_FLAGS = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND",
]
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "general.smoothScroll": False,
}
WINDOW = (1400, 900)


def start_chromium() -> Any:
    options: Any = webdriver.ChromeOptions()
    for flag in CHROMIUM_FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    driver = webdriver.Chrome(service=ChromiumService(shutil.which("chromedriver") or "chromedriver"), options=options)
    driver.set_window_size(*WINDOW)
    return driver


def start_firefox() -> Any:
    """Debian has Firefox but not its driver, so that comes from conda-forge."""
    installer = Path(__file__).resolve().parents[2] / "scripts/conda-env"
    prefix = subprocess.check_output([installer, "geckodriver", "geckodriver"], text=True).strip()
    options: Any = webdriver.FirefoxOptions()
    options.binary_location = shutil.which("firefox-esr") or "firefox-esr"
    options.add_argument("--headless")
    for name, value in FIREFOX_PREFERENCES.items():
        options.set_preference(name, value)
    service = FirefoxService(f"{prefix}/bin/geckodriver", log_path=os.devnull)
    driver = webdriver.Firefox(service=service, options=options)
    driver.set_window_size(*WINDOW)
    return driver
