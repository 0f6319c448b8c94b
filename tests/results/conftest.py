import shutil

import pytest
from playwright.sync_api import sync_playwright

import distcat
from tests.s3_server import require


@pytest.fixture
def run(finished):
    return distcat.open_run(finished)


@pytest.fixture(scope="module")
def browser():
    """For one module only: while Playwright runs, no other event loop can start in this thread."""
    require(chromium := shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Fails the test if the page raises an error or asks for anything but a file."""
    faults = []
    with browser.new_context(viewport={"width": 1400, "height": 1000}, offline=True) as context:
        context.set_default_timeout(20_000)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("request", lambda sent: sent.url.startswith(("file:", "data:", "blob:")) or faults.append(sent.url))
        yield page
    assert faults == []
