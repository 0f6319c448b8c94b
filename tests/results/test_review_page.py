"""The page under `distcat review`."""

import pytest
from playwright.sync_api import expect

from distcat.storage.folder import Folder
from distcat.storage.lease import brief_lease
from tests.archives import write_archive
from tests.results.browsing import (
    HOSTILE,
    answer,
    card,
    cards,
    go,
    merge,
    named,
    paths_of,
    press,
    rename,
    select,
    sizes,
    tiles,
    told,
    visit,
)


def test_each_kind_of_edit_is_in_the_run_at_once_and_undo_works_across_visits(page, run, no_pause):
    before = run.table()
    with run.review() as review:
        rename(visit(page, review), 0, HOSTILE)
        merge(page, 2, "001")
        card(page, 1).focus()
        press(page, "x")
        expect(page.get_by_role("button", name="Split", exact=True)).to_be_focused()
        press(page, "Enter")
        told(page, "Split category_001 into 2")
        card(page, 3).focus()
        press(page, "Shift+D")
        told(page, "Discarded category_003")
        go(page, "category/0")
        select(page, 0, 1)
        answer(page, "m", "2019")
        told(page, "Moved 2 images to 2019")
        press(page, "Escape")
        assert cards(page) == sizes(run) == {HOSTILE: 6, "category_001": 8, "2019": 2}

    with run.review() as review:
        visit(page, review)
        for _ in range(5):
            press(page, "u")
            told(page, "Undone")
        expect(page.locator("#undo")).to_be_disabled()
        assert run.table().equals(before)
        for done in "Renamed", "Merged":
            press(visit(page, review), "Shift+U")
            told(page, done)
        go(page, "history")
        page.get_by_label("Take back edit 0").click()
        told(page, "Took back")
        page.get_by_label("Reapply edit 4").click()
        told(page, "Reapplied edit 4")
    assert sizes(run) == {"category_000": 6, "category_001": 16, "2019": 2}
    assert page.evaluate("window.hit") is None


def test_a_tab_that_is_behind_keeps_a_rename_and_is_refused_a_merge_that_has_changed(page, run, review):
    page.add_init_script("Object.defineProperty(document, 'hidden', {value: true})")  # so that it does not poll
    visit(page, review)
    other = visit(page.context.new_page(), review)
    merge(other, 0, "001")
    card(page, 1).focus()
    answer(page, "g", "000")
    told(page, "Not done")
    expect(page.locator(".notice")).to_contain_text("Merged category_001 into category_000. The run has changed")
    assert cards(page) == cards(other)

    rename(other, 1, "cats")
    card(page, 2).focus()
    answer(page, "r", "cats")
    told(page, "Not done")
    rename(other, 1, "dogs")
    rename(page, 2, "coins")
    expect(other.get_by_label("coins, ")).to_be_visible()
    assert sizes(run) == {"dogs": 16, "coins": 8}


def test_an_open_page_follows_an_add_and_says_when_the_server_has_gone(page, run, review, tmp_path, client):
    visit(page, review)
    run.add(write_archive(tmp_path / "more", count=1, seed=1), client=client)
    expect(page.locator(".account .total")).to_have_text("27 files found")
    assert cards(page) == sizes(run)
    review.close()
    card(page, 0).focus()
    answer(page, "r", "lost")
    told(page, "Not done")
    expect(page.get_by_text("Not done: Renamed category_000 to lost")).to_be_visible()
    assert "lost" not in cards(page)


def test_it_finds_images_by_path_by_likeness_and_by_words(page, run, no_pause, tiny_siglip, client):
    with run.review(text_model=tiny_siglip, client=client) as review:
        answer(visit(page, review), "/", "COINS/0-3")
        expect(tiles(page)).to_have_count(1)
        [path] = paths_of(run, tiles(page))
        press(page, "ArrowRight", "l")
        expect(tiles(page)).to_have_count(11)
        assert paths_of(run, tiles(page))[0] == path
        assert all("coins" in other for other in paths_of(run, tiles(page))[:5])

        answer(page, "/", "a lazy dog")
        page.get_by_role("button", name="Prepare the search").click()
        expect(tiles(page)).to_have_count(24)
        assert paths_of(run, tiles(page)) == [match["path"] for match in run.search("a lazy dog", 24)]


@pytest.mark.usefixtures("no_pause")
def test_the_images_to_label_are_doubtful_and_leave_the_list_once_placed(page, crowd):
    with crowd.edit({"names": {number: f"kind {number}" for number in range(80)}}).review() as review:
        visit(page, review, "label")
        expect(page.locator(".toolbar")).to_contain_text("48 images")
        confidence = crowd.table().set_index("path")["confidence"]
        first, second, *_ = listed = paths_of(crowd, tiles(page))
        assert confidence[listed].max() <= confidence.median()
        press(page, "ArrowRight", "k")
        told(page, "Kept 1 image")
        answer(page, "m", "mine")
        told(page, "Moved 1 image")
        expect(page.locator(".toolbar")).to_contain_text("46 images")
    assert crowd.table().set_index("path")["confidence"][first] == 1
    assert named(crowd, "mine") == [second]


def test_a_new_cut_closes_a_dialog_that_holds_the_old_numbers_and_keeps_a_refusal(page, run, review, sort):
    page.goto(f"{review.url}#category/1")
    page.wait_for_selector(".tile")
    with brief_lease(Folder(run.location), "run"):
        page.evaluate("rename(categories.find(1), 'refused')")
    expect(page.locator("[data-topic=unmade]")).to_contain_text("Not done")
    page.evaluate("merge(categories.find(1))")
    expect(page.locator("#picker")).to_be_visible()
    sort(None, run.location, 2)
    expect(page.locator(".card")).to_have_count(2)
    expect(page.locator("#picker")).to_be_hidden()
    expect(page.locator("[data-topic=unmade]")).to_contain_text("Not done")
