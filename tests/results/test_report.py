"""The report, in headless Chromium."""

import base64
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

from distcat import demo
from distcat.results.edits_file import read_edits
from distcat.results.entries import with_edits
from distcat.results.report import write
from distcat.results.result import placed
from distcat.results.standing import Standing
from tests.archives import cli, snapshot, write_archive
from tests.results.browsing import (
    HOSTILE,
    answer,
    card,
    cards,
    copied,
    go,
    merge,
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


def data_file(run, kind):
    files = Path(run.location).glob(f"report/data/{kind}*")
    return {key: value for file in files for key, value in json.loads(file.read_text().split(",", 1)[1][:-2]).items()}


def test_edits_by_keyboard_reach_the_table_in_two_rounds(page, run, tmp_path):
    before = run.table()
    visit(page, run)
    assert cards(page) == sizes(run)
    rename(page, 0, HOSTILE)
    press(page, "Enter", "ArrowRight", "Space", "ArrowRight", "ArrowRight", "Shift+Space")
    moved = paths_of(run, page.locator(".tile:has(:checked) .picture"))
    assert (
        before.set_index("path")["confidence"][moved].tolist()
        == sorted(before["confidence"][before["category"] == 0], reverse=True)[:3]
    )
    answer(page, "m", "mine")
    told(page, "Moved 3 images to mine")
    press(page, "Escape")
    merge(page, 2, "001")
    merged = cards(page)
    press(page, "u")
    told(page, "Undone")
    assert len(cards(page)) == 4
    page.reload()
    assert len(cards(page)) == 4
    press(page, "Shift+U")
    told(page, "Merged")
    assert cards(page) == merged

    assert sizes(run.edit(save(page, tmp_path))) == merged
    assert merged.keys() == {HOSTILE, "mine", "category_001"}
    assert named(run, "mine") == sorted(moved)

    visit(page, run)
    assert cards(page) == merged
    expect(page.locator("#save")).to_be_disabled()
    expect(page.locator(".notice")).to_have_count(0)
    card(page, 3).focus()
    answer(page, "r", HOSTILE)  # A name that is taken offers a merge.
    press(page, "Enter")
    told(page, "Merged")
    assert len(cards(page)) == 2
    assert sizes(run.edit(save(page, tmp_path))) == cards(page)
    go(visit(page, run), "history")
    expect(page.locator(".edits")).to_contain_text(HOSTILE)
    assert page.evaluate("window.hit") is None


def test_a_key_counts_in_the_frame_in_which_a_dialog_closes(page, run):
    card(visit(page, run), 2).focus()
    answer(page, "r", "category_001")
    page.evaluate("""() => {
        for (const key of ["Enter", "u"]) {
            document.activeElement.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true, cancelable: true}));
        }
    }""")
    expect(page.locator("#redo")).to_be_enabled()
    assert len(cards(page)) == 3


def test_any_series_of_edits_gives_the_run_what_the_page_showed(page, run):
    series = """async (draws) => {
        const edits = [], all = [...images.row.keys()];
        for (const [kind, one, other, image] of draws) {
            replay(edits);
            const [from, to] = [one, other].map((at) => categories.shown[at % categories.shown.length]);
            const category = from.id, name = `name ${edits.length}`, ids = await idsOf([image]);
            const half = await idsOf(from.members.filter((_, at) => at % 2));
            const edit = [
                {kind: "rename", category, name},
                category >= 0 && {kind: "rename", category, name: ""},
                from !== to && {kind: "merge", category, into: to.id},
                {kind: "move", ids, to: to.id},
                {kind: "move", ids, name},
                half.length && {kind: "split", category, parts: [{ids: half}]},
                {kind: "keep", ids},
                {kind: "discard", ids},
                {kind: "restore", ids},
            ][kind];
            if (edit) edits.push(numbered(edit));
        }
        replay(edits);
        const shown = all.map((image) => [categoryOf(image).id, categoryOf(image).name, isDiscarded(image)]);
        return [draftFile(), shown];
    }"""
    earlier = {"names": {1: "earlier"}, "moves": {"coins/0-0.jpg": "made earlier"}, "discard": ["coins/0-1.jpg"]}
    visit(page, run.edit(earlier))
    with run._result() as result:
        now = Standing.of(result)
    for draws in np.random.default_rng(0).integers([9, 9, 9, 24], size=(60, 10, 4)):
        file, shown = page.evaluate(series, draws.tolist())
        after = with_edits(now, read_edits(file), print).categories
        files, (groups, names, discarded) = result.files.assign(**placed(result.files, after)), zip(*shown, strict=True)
        assert pd.factorize(files["category"])[0].tolist() == pd.factorize(np.array(groups))[0].tolist()
        assert tuple(after.names.get(number, "") for number in files["category"]) == names
        assert tuple(files["discarded"]) == discarded
        assert after.decided.not_in_force == []


def test_unsaved_edits_stay_with_their_run_and_cut(page, sort, run, tmp_path):
    other = type(run)(shutil.copytree(run.location, tmp_path / "other"))
    visit(page, run)
    page.locator('.card:has([data-item="1"]) input').fill("unsaved")
    card(page, 0).click(delay=50)  # The click that ends the renaming still counts.
    page.wait_for_selector(".tile")
    told(page, "Renamed")
    visit(page, other)
    assert "unsaved" not in cards(page)
    expect(page.locator(".notice")).to_have_count(0)

    visit(page, sort(None, run.location, 1))
    assert "unsaved" not in cards(page)
    visit(page, run.edit(save(page, tmp_path, page.get_by_role("button", name="Save them"))))
    assert cards(page)["unsaved"] == sizes(other)["category_001"]


def test_a_merge_that_was_applied_is_undone_in_the_page(page, run, tmp_path):
    before = sizes(run)
    visit(page, run)
    for other in "001", "002":
        merge(page, 0, other)
        assert sizes(run.edit(save(page, tmp_path))) == cards(page)
        assert len(cards(page)) == 2
        press(page, "u")
        told(page, "Undone")
    assert sizes(run.edit(save(page, tmp_path))) == before


def test_a_move_in_the_page_outlasts_a_renamed_file(page, sort, photos, tmp_path, client):
    select(visit(page, run := sort(photos, tmp_path / "run"), "category/0"), 0)
    [path] = paths_of(run, tiles(page).first)
    answer(page, "m", "mine")
    told(page, "Moved")
    file, renamed = save(page, tmp_path), Path(path).rename(photos / "renamed.jpg")
    assert named(run.add(photos, client=client).edit(file), "mine") == [str(renamed)]


def test_the_page_splits_discards_and_takes_back(page, run, tmp_path):
    before = run.table()
    visit(page, run.edit({"merges": [[0, 1]]}).edit({"names": {2: "third"}}), "category/0")
    press(page, "x")
    expect(page.locator(".part")).to_have_count(2)
    press(page, "+")
    expect(page.locator(".part")).to_have_count(3)
    press(page, "-")
    expect(page.locator(".part")).to_have_count(2)
    expect(page.locator(".part img[src]")).to_have_count(16)
    page.get_by_role("button", name="Split", exact=True).click()
    told(page, "Split category_000 into 2")
    select(page, 0, 1)
    discarded = paths_of(run, tiles(page))[:2]
    press(page, "d")
    told(page, "Discarded 2 images")
    go(page, "discarded")
    assert sorted(paths_of(run, tiles(page))) == sorted(discarded)
    [restored] = paths_of(run, tiles(page).first)
    press(page, "ArrowRight", "d")
    told(page, "Restored 1 image")
    go(page, "history")
    page.get_by_label("Take back edit 1").click()
    told(page, "Took back edit 1")

    table = run.edit(save(page, tmp_path)).table()
    assert set(table["path"][table["discarded"]]) == set(discarded) - {restored}
    assert set(table["name"]) == {"category_000", "category_002", "category_003"}
    assert (pd.crosstab(table["category"], before["category"]).max(axis=1) >= 7).all()  # as before the merge

    go(page, "history")  # The page is still open, and withdraws its take-back.
    press(page, "u")
    told(page, "Undone")
    assert "third" in sizes(run.edit(save(page, tmp_path)))


def test_a_weak_structure_is_named_in_the_page_and_the_summary(page, sort, tmp_path):
    run = sort(write_archive(tmp_path / "singles", demo.SUBJECTS, count=1), tmp_path / "run", "auto")
    visit(page, run)
    expect(page.locator(".notice")).to_contain_text("structure is weak")
    assert "structure is weak" in cli("status", run.location).stdout


def test_every_view_shows_its_part_and_file_names_stay_text(page, sort, photos, tmp_path):
    name = HOSTILE.replace("/", "") + "\r=1"
    shutil.copy(photos / "coins/0-0.jpg", photos / f"{name}.jpg")
    (photos / f"{name}.png").write_bytes(b"broken")
    (photos / f"{name}.txt").write_text("notes")
    run = sort(photos, tmp_path / "<b>run #1")
    table = run.table().set_index("path")
    assert pd.read_csv(f"{run.location}/categories.csv")["path"].tolist() == table.index.tolist()

    visit(page, run, "files")
    assert page.locator(".account b").all_inner_texts() == ["27", "25", "1", "1"]
    assert page.locator("td code").all_text_contents() == [f"{photos}/{name}.png", f"{photos}/{name}.txt"]
    press(page, "3")
    expect(page.locator(".copy code")).to_have_count(2)
    assert page.locator(".copy code").all_text_contents() == [f"{photos}/coins/0-0.jpg", f"{photos}/{name}.jpg"]
    expect(page.locator(".copy").first).to_contain_text("keep")
    press(page, "4")
    assert table["outlier_score"][paths_of(run, tiles(page))[0]] == table["outlier_score"].max()
    press(page, "2")
    expect(page.locator(".map image[href]")).to_have_count(3)
    page.locator('.map a[data-item="1"] image').click()
    expect(page.locator(".tile img[src]")).to_have_count(len(table.query("category == 1 and duplicate_of == ''")))
    page.wait_for_function("document.querySelector('.tile img').naturalWidth > 0")
    page.locator("summary").click()
    expect(page.locator(".reasons figcaption").first).to_contain_text("features agree")
    assert page.locator(".reasons .why").first.locator("line").count() >= 3
    [path] = copied(page, lambda: press(page, "ArrowDown", "c"))
    assert table["category"][path] == 1
    assert page.evaluate("window.hit") is None


def test_the_first_view_of_a_large_run_loads_no_shard(page, run, monkeypatch):
    monkeypatch.setattr(write, "FEW_SHARDS", 0)
    with run._result() as result:
        write.write_report(result)
    visit(page, run)
    expect(page.locator(".card img:not([src])")).to_have_count(0)
    loaded = page.evaluate("[...loaded.keys()].map(name => name.split('-')[0]).sort()")
    assert loaded == ["covers", "images", "placement"]


def test_a_large_category_scrolls_to_its_end_with_few_tiles_in_the_page(page, crowd):
    visit(page, crowd.edit({"merges": [list(range(80))]}), "category/0")
    page.evaluate("scrollTo(0, document.documentElement.scrollHeight)")
    expect(page.locator('.tile[aria-posinset="5600"]')).to_be_in_viewport()
    expect(page.locator(".tile .doubtful")).to_have_count(3)
    assert tiles(page).count() < 150


@pytest.mark.parametrize("turn", [False, True])
def test_lines_join_the_same_places_in_pictures_of_different_shapes(sort, archive, tmp_path, turn):
    whole = Image.open(archive / "motorcycle/0-0.jpg").resize((300, 200))
    whole = whole.transpose(Image.Transpose.ROTATE_90) if turn else whole
    (photos := tmp_path / "photos").mkdir()
    whole.save(photos / "a.png")
    whole.crop((0, 0, 200, 200)).save(photos / "b.png")
    run = sort(photos, tmp_path / "run", 1, {"dedupe.copies": "exact"})
    lines = np.array(data_file(run, "evidence")["0"]["lines"]) / 1000
    assert len(lines) >= 8
    assert np.median(np.abs(lines[:, :2] * whole.size - lines[:, 2:] * 200)) < 2


def test_a_removed_file_leaves_the_report_and_the_rest_is_not_written_again(sort, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(write, "FEW_SHARDS", 0)
    run, report = sort(photos, tmp_path / "run"), tmp_path / "run/report"
    first, page = snapshot(report, "data/*"), (report / "index.html").read_bytes()
    sort(None, run.location)
    assert (snapshot(report, "data/*"), (report / "index.html").read_bytes()) == (first, page)

    row = min(data_file(run, "covers"))
    ([path], *_), picture = data_file(run, "facts")[row], data_file(run, "shard")[row]
    assert base64.b64decode(picture).startswith(b"\xff\xd8")
    Path(path).unlink()
    sort(None, run.location)
    assert not any(picture in file.read_text() or path in file.read_text() for file in snapshot(report))
    assert len(snapshot(report, "data/shard*").items() & first.items()) == 1
