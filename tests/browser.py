"""A real, headless Chromium that can reach no host."""

import os
import shutil

import pytest

_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    # With "~NOTFOUND" it would still probe for a route to an outside IPv6 address.
    "--host-resolver-rules=MAP * ^NOTFOUND",
    "--remote-debugging-pipe",
]


def chromium():
    # Here, since `pytest -m cpu` collects this file too, and needs no Selenium.
    from selenium import webdriver

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    driver = shutil.which("chromedriver")
    if not (program and driver):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    # With both paths given, Selenium downloads nothing.
    options.binary_location = program
    for flag in _FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def show(browser, path, width=1100, height=900):
    size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.get(path.as_uri())
