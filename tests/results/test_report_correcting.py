"""The static report's edits, across copies of a run, tabs, reloads and jobs."""

import shlex
import shutil

import pytest
from playwright.sync_api import expect

import distcat
from tests.results.browsing import (
    answer,
    card,
    cards,
    go,
    named,
    paths_of,
    press,
    rename,
    save,
    select,
    sizes,
    tiles,
    told,
    visit,
)


def test_the_command_names_the_run_that_the_page_lies_in_and_no_other_run_takes_the_edits(
    page, run, sort, archive, tmp_path
):
    copy = shutil.copytree(run.location, tmp_path / "Ana's café 100%")
    for folder in copy, tmp_path / "moved":
        rename(visit(page, copy := copy.rename(folder)), 0, "mine")
        file = save(page, tmp_path)
        assert shlex.split(page.locator("#command").text_content()) == ["distcat", "edit", str(folder), "edits.json"]
    separate = sort(archive, tmp_path / "separate")
    assert separate.table().equals(run.table())
    with pytest.raises(distcat.UsageError, match="another run"):
        separate.edit(file)
    assert "mine" in sizes(distcat.open_run(copy).edit(file))


def test_unapplied_moves_keep_their_images_when_a_copy_is_added(page, sort, photos, tmp_path, client):
    run = sort(photos, tmp_path / "run")
    select(visit(page, run, "category/0"), 1, 3, 4)
    moved = sorted(paths_of(run, page.locator(".tile:has(:checked) .picture")))
    answer(page, "m", "mine")
    told(page, "Moved 3 images")
    shutil.copy(named(run, "category_001")[0], photos / "0 sorts first.jpg")
    visit(page, run.add(client=client))
    page.get_by_label("mine, 3 images").click()
    expect(tiles(page)).to_have_count(3)
    assert sorted(paths_of(run, tiles(page))) == moved
    assert named(run.edit(save(page, tmp_path)), "mine") == moved


def test_a_tab_left_open_across_an_apply_is_told_and_keeps_its_rename(page, run, tmp_path, capsys):
    before = sizes(run)
    rename(visit(page, run), 0, "first")
    run.edit(save(page, tmp_path))
    later = visit(page.context.new_page(), run)
    rename(later, 1, "cats")
    run.edit(save(later, tmp_path))

    rename(page, 2, "cats")
    expect(page.get_by_text("The run has changed since")).to_be_visible()
    visit(later, run)
    expect(later.locator(".notice")).to_contain_text("Renamed category_002 to cats")
    run.edit(save(page, tmp_path))
    assert sizes(run) == dict(zip(["first", "cats", "cats (2)"], map(before.get, sorted(before)), strict=True))
    assert "so this one is 'cats (2)'" in capsys.readouterr().err


def test_opposite_merges_in_two_tabs_make_one_and_later_edits_are_kept(page, run, tmp_path):
    other = visit(page.context.new_page(), run)
    for tab, number, into in (visit(page, run), 0, "001"), (other, 1, "000"):
        card(tab, number).focus()
        press(tab, "g")
        tab.keyboard.insert_text(into)
    for tab in page, other:
        press(tab, "Enter")
        told(tab, "Merged")
    rename(other, 2, "later")
    expect(page.get_by_label("later, ")).to_be_visible()
    assert sizes(run.edit(save(visit(page, run), tmp_path))) == cards(page) == {"category_001": 16, "later": 8}


def test_saved_edits_are_kept_until_the_run_has_them(page, run, tmp_path):
    rename(visit(page, run), 0, "saved")
    save(page, tmp_path).unlink()
    run.edit({"names": {1: "by hand"}})
    for _ in range(2):
        expect(visit(page, run).locator(".notice")).to_contain_text("saved, but never applied")
        file = save(page, tmp_path, page.get_by_role("button", name="Save them"))
    visit(page, run.edit(file))
    assert {"saved", "by hand"} < cards(page).keys()
    expect(page.locator(".notice")).to_have_count(0)
    assert page.evaluate("localStorage.length") == 0


def test_a_typed_name_makes_a_category_and_an_emptied_one_frees_its_name(page, crowd, tmp_path):
    select(visit(page, crowd.edit({"names": {1: "cattle", 2: "dogs"}}), "category/0"), 0)
    press(page, "m")
    page.keyboard.insert_text("cat")
    expect(page.get_by_role("option")).to_contain_text(["New category", "cattle"])
    expect(page.get_by_role("option", selected=True)).to_be_in_viewport()
    press(page, "Enter")
    told(page, "Moved 1 image to cat")

    go(page, "category/2")
    press(page, "a")
    answer(page, "m", "CATTLE")
    told(page, "to cattle")
    go(page, "category/3")
    answer(page, "r", "dogs")
    told(page, "Renamed category_003 to dogs")
    third = named(crowd, "category_003")
    assert named(crowd.edit(save(page, tmp_path)), "dogs") == third
    assert len(named(crowd, "cat")) == 1


def test_an_edit_that_is_not_in_force_can_be_looked_up_after_a_new_cut(page, sort, photos, tmp_path):
    sort(photos, tmp_path / "run").edit({"merges": [[1, 2]]}).edit({"moves": {"coins/0-0.jpg": "mine"}})
    (photos / "coins/0-0.jpg").unlink()
    visit(page, sort(photos, tmp_path / "run")).locator(".notice a").click()
    lapsed, applied = page.locator(".edits").first, page.locator(".edits").last
    expect(lapsed).to_contain_text("the name 'mine', whose images the archive no longer holds (edit 1)")
    expect(applied.locator("li").first).to_contain_text("Edit 1Moved 1 image to mine")
    expect(applied.locator("li").last).to_contain_text("Merged an unnamed category into an unnamed category")
