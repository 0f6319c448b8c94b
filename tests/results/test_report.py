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
from distcat.methods.decisions import settle
from distcat.results.edit import entry_for
from distcat.results.edits_file import read_edits
from distcat.results.report import write
from distcat.results.result import default_name, with_categories
from distcat.storage.journal import read_journal
from tests.archives import cli, snapshot, write_archive

HOSTILE = """</script><img src=x onerror="window.hit=1"> {{ 1 }} <!-- '&amp; 猫"""

expect.set_options(timeout=20_000)


def visit(page, run, view=""):
    page.goto("about:blank")
    page.goto(f"{Path(run.location).as_uri()}/report/index.html#{view}")
    page.wait_for_selector("#view > :not(noscript)")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def answer(page, key, text):
    """Press a key that asks for text, and give it."""
    press(page, key)
    page.keyboard.insert_text(text)
    press(page, "Enter")


def cards(page):
    """Each card's name and size."""
    page.wait_for_selector(".card")
    shown = page.eval_on_selector_all(".card", "all => all.map(c => [c.querySelector('input').value, c.innerText])")
    return {name: int(text.split()[-2]) for name, text in shown}


def sizes(run):
    return run.table().query("status == 'ok'")["name"].value_counts().to_dict()


def save(page, folder):
    with page.expect_download() as download:
        press(page, "s")
    download.value.save_as(folder / "edits.json")
    press(page, "Escape")
    return folder / "edits.json"


def data_file(run, kind):
    files = Path(run.location).glob(f"report/data/{kind}*")
    return {key: value for file in files for key, value in json.loads(file.read_text().split(",", 1)[1][:-2]).items()}


def test_edits_by_keyboard_reach_the_table_in_two_rounds(page, run, tmp_path):
    before = run.table()
    visit(page, run)
    assert cards(page) == sizes(run)
    page.locator('.card[data-item="0"]').focus()
    answer(page, "r", HOSTILE)
    press(page, "Enter")
    page.wait_for_selector(".tile[title]")
    press(page, "ArrowRight", "Space", "ArrowRight", "ArrowRight", "Shift+Space")
    moved = page.eval_on_selector_all(".tile[aria-selected=true]", "all => all.map(tile => tile.title)")
    assert (
        before.set_index("path")["confidence"][moved].tolist()
        == sorted(before["confidence"][before["category"] == 0], reverse=True)[:3]
    )
    answer(page, "m", "mine")
    expect(page.locator("#save")).to_have_text("Save 2 edits")
    press(page, "Escape")
    page.locator('.card[data-item="2"]').focus()
    answer(page, "g", "001")
    merged = cards(page)
    press(page, "u")
    assert len(cards(page)) == 4
    page.reload()
    assert len(cards(page)) == 4
    press(page, "Shift+U")
    assert cards(page) == merged

    table = run.edit(save(page, tmp_path)).table()
    assert sizes(run) == merged
    assert merged.keys() == {HOSTILE, "mine", "category_001"}
    assert table["path"][table["name"] == "mine"].tolist() == sorted(moved)

    visit(page, run)
    assert cards(page) == merged
    expect(page.locator("#save")).to_be_disabled()
    expect(page.locator(".notice")).to_have_count(0)
    page.locator('.card[data-item="3"] input').fill(HOSTILE)  # A name that is taken offers a merge.
    press(page, "Enter", "Enter")
    assert len(cards(page)) == 2
    assert sizes(run.edit(save(page, tmp_path))) == cards(page)
    assert page.evaluate("window.hit") is None


def test_a_key_counts_in_the_frame_in_which_a_dialog_closes(page, run):
    visit(page, run)
    page.locator('.card[data-item="2"] input').fill("category_001")
    press(page, "Enter")
    page.evaluate("""() => {
        for (const key of ["Enter", "u"]) {
            document.activeElement.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true, cancelable: true}));
        }
    }""")
    assert len(cards(page)) == 3
    expect(page.locator("#redo")).to_be_enabled()


def test_any_series_of_edits_gives_the_run_what_the_page_showed(page, run):
    series = """async (draws) => {
        const edits = [];
        for (const [kind, one, other, image] of draws) {
            replay(edits);
            const [category, into] = [one, other].map((at) => categories.shown[at % categories.shown.length].id);
            const name = `name ${edits.length}`, move = {kind: "move", images: [image], paths: await pathsOf([image])};
            const edit = [
                {kind: "rename", category, name},
                category >= 0 && {kind: "rename", category, name: ""},
                category !== into && {kind: "merge", category, into},
                {...move, to: into},
                {...move, to: -1 - edits.length, name},
            ][kind];
            if (edit) edits.push(edit);
        }
        replay(edits);
        const all = [...images.row.keys()];
        return [editsFile(), await pathsOf(all), all.map((image) => nameOf(categoryOf(image)))];
    }"""
    visit(page, run.edit({"names": {1: "earlier"}, "moves": {"coins/0-0.jpg": "made earlier"}}))
    with run._result() as result:
        journal = read_journal(result.store.folder)
    for draws in np.random.default_rng(0).integers([5, 9, 9, 24], size=(15, 10, 4)):
        file, paths, names = page.evaluate(series, draws.tolist())
        after = settle(result.assignments, [*journal, entry_for(result, journal, read_edits(file), print)])
        numbers = with_categories(result.files, after).set_index("path")["category"][paths]
        assert [after.names.get(number) or default_name(number) for number in numbers] == names
        assert after.decided.not_in_force == []


def test_unsaved_edits_stay_with_their_run_and_cut(page, sort, run, tmp_path):
    other = type(run)(shutil.copytree(run.location, tmp_path / "other"))
    visit(page, run)
    page.locator('.card[data-item="1"] input').fill("unsaved")
    page.locator('.card[data-item="0"] .pictures').click()  # The click that ends the renaming still counts.
    page.wait_for_selector(".tile")
    visit(page, other)
    assert "unsaved" not in cards(page)
    expect(page.locator(".notice")).to_have_count(0)

    visit(page, sort(None, run.location, 1))
    assert "unsaved" not in cards(page)
    with page.expect_download() as download:
        page.get_by_role("button", name="Save them").click()
    visit(page, run.edit(download.value.path()))
    assert cards(page)["unsaved"] == sizes(other)["category_001"]


def test_a_merge_that_was_applied_is_undone_in_the_page(page, run, tmp_path):
    before = sizes(run)
    visit(page, run)
    for other in "001", "002":
        page.locator('.card[data-item="0"]').focus()
        answer(page, "g", other)
        assert sizes(run.edit(save(page, tmp_path))) == cards(page)
        assert len(cards(page)) == 2
        press(page, "u")
    assert sizes(run.edit(save(page, tmp_path))) == before


def test_a_move_in_the_page_outlasts_a_renamed_file(page, sort, photos, tmp_path, client):
    visit(page, run := sort(photos, tmp_path / "run"), "category/0")
    page.locator(".tile[title]").first.click()
    answer(page, "m", "mine")
    file = save(page, tmp_path)
    [path] = json.loads(file.read_text())["moves"]
    renamed = Path(path).rename(photos / "renamed.jpg")
    table = run.add(photos, client=client).edit(file).table()
    assert table["path"][table["name"] == "mine"].tolist() == [str(renamed)]


def test_an_edit_that_is_not_in_force_is_listed(page, sort, photos, tmp_path):
    sort(photos, tmp_path / "run").edit({"moves": {"coins/0-0.jpg": "mine"}})
    (photos / "coins/0-0.jpg").unlink()
    visit(page, sort(photos, tmp_path / "run"))
    expect(page.locator(".notice")).to_contain_text("the name 'mine', whose images the archive no longer holds")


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
    assert table["outlier_score"][page.locator(".inspector code").text_content()] == table["outlier_score"].max()
    press(page, "2")
    expect(page.locator(".map image[href]")).to_have_count(3)
    page.locator('.map a[data-item="1"] image').click()
    expect(page.locator(".tile img[src]")).to_have_count(len(table.query("category == 1 and duplicate_of == ''")))
    page.wait_for_function("document.querySelector('.tile img').naturalWidth > 0")
    expect(page.locator(".reasons figcaption").first).to_contain_text("features agree")
    assert page.locator(".reasons .why").first.locator("line").count() >= 3
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    press(page, "ArrowDown", "c")
    expect(page.locator("#toast")).to_have_text("Copied 1 path")
    assert table["category"][page.evaluate("navigator.clipboard.readText()")] == 1
    assert page.evaluate("window.hit") is None


def test_a_large_category_is_paged_to_its_end(page, run, monkeypatch):
    monkeypatch.setattr(write, "FEW_SHARDS", 0)
    with run._result() as result:
        # Each image many times over, as if they were all different.
        files = result.files.iloc[np.arange(120) % 24].reset_index(drop=True)
        files = files.assign(path=files["path"] + files.index.astype(str), category=0, found=0)
        vars(result).update(files=files)
        write.write_report(result)
    visit(page, run)
    expect(page.locator(".card img[src]")).to_have_count(9)
    assert page.evaluate("[...loaded.keys()].map(name => name.split('-')[0]).sort()") == ["covers", "images"]
    page.locator(".pictures").click()
    expect(page.locator(".pager")).to_contain_text("48 of 120")
    page.get_by_label("Last page").click()
    expect(page.locator(".tile")).to_have_count(24)
    expect(page.locator(".tile .doubtful")).to_have_count(3)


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

    [path], *_, picture = data_file(run, "shard")[min(data_file(run, "covers"))]
    assert base64.b64decode(picture).startswith(b"\xff\xd8")
    Path(path).unlink()
    sort(None, run.location)
    assert not any(picture in file.read_text() or path in file.read_text() for file in snapshot(report))
    assert len(snapshot(report, "data/shard*").items() & first.items()) == 1
