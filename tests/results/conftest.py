import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import distcat
from distcat.results.review import session
from tests.results.browsing import SECONDS
from tests.s3_server import require

expect.set_options(timeout=1000 * SECONDS)


@pytest.fixture
def run(finished):
    return distcat.open_run(finished)


@pytest.fixture(scope="session")
def _first_crowd(client, tmp_path_factory):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(80, 24)).repeat(70, axis=0) + 0.3 * rng.normal(size=(5600, 24))
    embeddings = {f"/archive/{number // 70:02}/{number:04}.jpg": vector for number, vector in enumerate(vectors)}
    where = {"output": tmp_path_factory.mktemp("crowd"), "client": client}
    return distcat.categorize(k=80, embeddings=embeddings, settings={"shortlist.size": 80}, **where).location


@pytest.fixture
def crowd(_first_crowd, tmp_path):
    """A run of 5,600 embeddings, with no pictures, in 80 categories."""
    return distcat.open_run(shutil.copytree(_first_crowd, tmp_path / "crowd"))


@pytest.fixture
def no_pause(monkeypatch):
    """Keeps a review from publishing before it is closed, so that no test depends on when it does."""
    monkeypatch.setattr(session, "PAUSE_SECONDS", 3600)


@pytest.fixture
def review(run, no_pause):
    with run.review() as served:
        yield served


@pytest.fixture(scope="module")
def browser():
    """For one module only: while Playwright runs, no other event loop can start in this thread."""
    require(chromium := shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Fails the test if any tab raises an error, or asks for anything but a file or a review on this machine."""
    faults, allowed = [], ("file:", "data:", "blob:", "http://127.0.0.1:")
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(1000 * SECONDS)
        context.on("weberror", lambda fault: faults.append(fault.error.stack))
        context.on("request", lambda sent: sent.url.startswith(allowed) or faults.append(sent.url))
        yield context.new_page()
    assert faults == []
