"""A report of each kind, and Chromium to open it in. A missing browser is a failure, and never a skip."""

import functools
import shutil
import sys

import pytest
from playwright.sync_api import sync_playwright

import shiftune
from homes import search_here
from report_toys import SPECS

SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True},
}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="session")
def report_of(tmp_path_factory):
    """Return a function that runs one of SPECS, only once, and gives its report's file."""

    @functools.cache
    def make(name):
        folder = tmp_path_factory.mktemp(name)
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            patch.setenv("SHIFTUNE_HOME", str(folder / "home"))
            patch.setattr(sys, "path", sys.path[:])
            search_here(SPECS[name](folder))
            return shiftune.report("toy", folder / "report.html")

    return make


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "These tests need `chromium` on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", *QUIET])


@pytest.fixture(scope="session")
def windows(browser):
    """A new window costs far more than a new tab."""
    found = {name: browser.new_context(**screen) for name, screen in SCREENS.items()}
    for window in found.values():
        window.set_default_timeout(120_000)
        window.new_page()  # It would close with its last tab.
    return found


@pytest.fixture
def opened(windows, report_of):
    """Return a function that opens a report. Any error or request that follows fails the test."""
    pages, faults = [], []

    def open_page(name, screen="desktop"):
        address, page = report_of(name).as_uri(), windows[screen].new_page()
        pages.append(page)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        # A request that the page's own policy blocks shows here.
        page.on("console", lambda said: said.type == "error" and faults.append(said.text))
        page.on("request", lambda sent: sent.url == address or faults.append(sent.url))
        page.goto(address)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not faults
