"""The page in other settings: away from its run, with a large draft, for assistive tools, and in Firefox."""

import shutil
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from marionette_driver import Wait
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette
from playwright.sync_api import expect

import distcat
from tests.archives import snapshot
from tests.results.browsing import (
    SECONDS,
    answer,
    cards,
    go,
    named,
    press,
    rename,
    save,
    select,
    sizes,
    tiles,
    told,
    visit,
)
from tests.s3_server import free_ports, require


def test_a_run_in_a_bucket_is_edited_from_its_downloaded_report_and_by_review(page, s3, finished, tmp_path, no_pause):
    url = s3.folder_url()
    s3.fs.pipe({f"{url}/{path.relative_to(finished)}": path.read_bytes() for path in snapshot(finished)})
    run = distcat.open_run(url).edit({"names": {1: "second"}})
    s3.fs.get(f"{url}/report", str(tmp_path / "downloads/report"), recursive=True)
    rename(visit(page, tmp_path / "downloads"), 0, "first")
    expect(page.locator(".card img:not([src])")).to_have_count(0)
    file = save(page, tmp_path)
    expect(page.locator("#command")).to_have_text(f"distcat edit {url} edits.json")
    assert sizes(run.edit(file)) == cards(page)

    with run.review() as review:
        rename(visit(page, review), 2, "third")
        assert s3.fs.exists(f"{url}/edits/journal/2")
        page.wait_for_function("[...document.images].every((image) => image.naturalWidth > 1)")
    assert b"third" in s3.fs.cat_file(f"{url}/categories.csv")


def test_a_draft_of_five_thousand_moves_outlasts_a_reload_and_is_applied(page, crowd, tmp_path):
    visit(page, crowd.edit({"merges": [list(range(79))]}), "category/0")
    press(page, "Home", "Space")
    page.evaluate("shownGrid.focus(4999)")
    press(page, "Shift+Space")
    answer(page, "m", "many")
    told(page, "Moved 5,000 images to many")
    shown = cards(visit(page, crowd))
    assert shown["many"] == 5000
    expect(page.locator(".notice")).to_have_count(0)
    assert sizes(crowd.edit(save(page, tmp_path))) == shown


@pytest.mark.parametrize(("theme", "is_live"), [("light", True), ("dark", False)])
def test_no_view_or_dialog_has_a_fault_that_axe_finds(page, sort, photos, tmp_path, no_pause, theme, is_live):
    shutil.copy(photos / "coins/0-0.jpg", photos / "copy.jpg")
    (photos / "broken.jpg").write_bytes(b"broken")
    run = sort(photos, tmp_path / "run").edit({"discard": ["coins/0-1.jpg"], "moves": {"coins/0-2.jpg": 0}})
    page.emulate_media(color_scheme=theme)
    faults = []

    def check(where):
        found = page.evaluate("axe.run()")["violations"]
        faults.extend((where, fault["id"], node["html"][:150]) for fault in found for node in fault["nodes"])

    with run.edit({"names": {1: "gone"}}).undo().review() as review:
        visit(page, review if is_live else run).evaluate(Axe().axe_script)
        for view in "", "map", "duplicates", "strays", "files", "discarded", "history", "category/0":
            go(page, view)
            check(view)
        select(page, 0)
        for key, part in ("Enter", ".stage .original"), ("m", "#picker li"), ("x", ".part"), ("?", "#help dl"):
            tiles(page).first.focus()
            press(page, key)
            page.wait_for_selector(part)
            check(part)
            press(page, "Escape")
    assert faults == []


def test_firefox_shows_and_edits_the_static_report_and_a_review(run, review, tmp_path):
    """By Marionette, Firefox's own protocol. Playwright needs a build of its own."""
    require(program := shutil.which("firefox-esr"), "Firefox")
    options = {"headless": True, "gecko_log": str(tmp_path / "firefox.log"), "startup_timeout": 300}
    firefox = Marionette(port=free_ports(1)[0], bin=program, app="fxdesktop", workspace=str(tmp_path), **options)

    def found(selector, text=""):
        script = "return [...document.querySelectorAll(arguments[0])].find(e => e.textContent.includes(arguments[1]))"
        return Wait(firefox, timeout=SECONDS).until(lambda _: firefox.execute_script(script, [selector, text]))

    try:
        firefox.start_session()
        for address in f"{Path(run.location).as_uri()}/report/index.html", review.url:
            firefox.navigate(address)
            found('.card [data-item="1"]').click()
            found(".tile .picture").click()
            assert found(".stage .original").get_property("naturalWidth") > 128
            found("#viewer button", "Move").click()
            found("#picker[open] input").send_keys("mine", Keys.ENTER)
            found("#toast", "Moved 1 image to mine")
            firefox.navigate("about:blank")
            firefox.navigate(address)
            assert found('.card:has([aria-label="mine, 1 image"]) .rename').get_property("value") == "mine"
    finally:
        firefox.cleanup()
    assert len(named(run, "mine")) == 1
