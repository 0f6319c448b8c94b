"""Looking at images, categories and copies, at any width and by keyboard."""

import re
import shutil

import pytest
from PIL import Image, ImageColor
from playwright.sync_api import expect

import distcat
from tests.archives import write_archive
from tests.results.browsing import answer, arrived, card, cards, copied, go, paths_of, press, select, tiles, told, visit

COPIES = 15


@pytest.fixture(scope="module")
def untidy(sort, tmp_path_factory):
    """With a scan, a TIFF, a panorama, many copies and broken files. Tests only read it."""
    photos = write_archive(tmp_path_factory.mktemp("untidy") / "photos")
    first = photos / "motorcycle/0-0.jpg"
    Image.open(photos / "coins/0-0.jpg").rotate(90).resize((1700, 2200)).save(photos / "scan #1 100%.png")
    Image.open(photos / "coins/0-1.jpg").rotate(45).save(photos / "deep.tif")
    Image.open(photos / "astronaut/0-0.jpg").resize((1600, 200)).save(photos / "panorama.jpg")
    Image.open(first).save(photos / "worse.jpg", quality=60)
    for number in range(COPIES - 1):
        shutil.copy(first, photos / f"same {number:02}.jpg")
    for size in range(2000, 2500, 100):
        (photos / f"cut {size}.jpg").write_bytes(first.read_bytes()[:size])
        (photos / f"cut {size}.bmp").write_bytes(_bitmap(first)[: size + size // 100])
    for name in "abc":
        (photos / f"{name}.jpg").write_bytes(b"")
    return distcat.open_run(sort(photos, photos.parent / "run").location)


def _bitmap(path):
    Image.open(path).save(bitmap := path.parents[2] / "whole.bmp")
    return bitmap.read_bytes()


def look_at(page, text):
    go(page, "")
    answer(page, "/", text)
    expect(tiles(page)).to_have_count(1)
    tiles(page).click()


def test_an_image_opens_full_window_from_its_original_with_zoom_and_next(page, untidy):
    look_at(visit(page, untidy), "scan #1")
    original = page.locator(".stage .original")
    expect(original).to_have_js_property("naturalHeight", 2200)
    assert page.locator("#viewer").bounding_box() == {"x": 0, "y": 0, "width": 1280, "height": 800}
    fitted = original.bounding_box()["height"]
    assert 700 < fitted < 800
    press(page, "+", "+", "+")
    assert original.bounding_box()["height"] > 2200
    press(page, "0")
    assert original.bounding_box()["height"] == fitted
    press(page, "Escape")

    look_at(page, "deep.tif")  # which no browser reads
    expect(page.locator(".remark")).to_contain_text("This is the thumbnail")

    go(page, "category/0")
    first, second = paths_of(untidy, tiles(page))[:2]
    tiles(page).first.click()
    expect(page.locator(".inspector code")).to_have_text(first)
    expect(page.locator(".inspector line").first).to_be_attached()
    page.get_by_label("Lines between").uncheck()
    press(page, "ArrowRight")
    expect(page.locator(".inspector code")).to_have_text(second)
    expect(page.locator(".inspector g").first).to_have_css("display", "none")
    press(page, "ArrowLeft")
    expect(page.locator(".inspector code")).to_have_text(first)


def test_looking_selects_nothing_and_a_selection_ends_with_its_view_or_an_undo(page, run):
    visit(page, run, "category/0")
    for place in range(3):
        tiles(page).nth(place).click()
        expect(page.locator("#viewer .bar")).to_contain_text(f"{place + 1} of")
        press(page, "Escape")
        expect(tiles(page).nth(place)).to_be_focused()
    expect(page.locator(".tile :checked")).to_have_count(0)
    answer(page, "m", "mine")
    told(page, "Moved 1 image to mine")

    for ending in ["u"], ["n", "p"]:
        select(page, 0, 1)
        expect(page.locator(".selected")).to_have_text("2 selected")
        press(page, *ending)
        expect(page.locator(".selected, .tile :checked")).to_have_count(0)
    select(page, 0)
    go(page, "category/0?2")
    expect(page.locator(".selected")).to_have_count(0)


def test_a_group_of_copies_shows_every_member_its_kind_and_a_comparison(page, untidy):
    extras = untidy.table().query("duplicate_of != '' and path.str.contains('same|worse|motorcycle/0-0')")
    go(visit(page, untidy), f"category/{extras['category'].iloc[0]}")
    page.get_by_text(f"\N{MULTIPLICATION SIGN}{COPIES + 1}").click()
    expect(page.locator(".copy code")).to_have_count(COPIES + 1)
    kinds = dict(zip(*(page.locator(f".copy {part}").all_inner_texts() for part in ("code", ".tag")), strict=True))
    expected = dict(zip(extras["path"], extras["duplicate_kind"].str.title(), strict=True))
    assert kinds == expected | {extras["duplicate_of"].iloc[0]: "The copy to keep"}
    assert set(expected.values()) == {"Identical", "Altered"}

    page.locator(".copy", has_text="worse.jpg").get_by_role("button").click()
    expect(page.locator(".stage .original")).to_have_count(2)
    expect(page.locator(".stages figcaption")).to_contain_text(["Altered: worse.jpg", "To keep: "])
    press(page, "Escape", "3")
    everything = untidy.table().query("duplicate_of != ''")["path"].tolist()
    assert copied(page, page.get_by_role("button", name="Copy all").click) == everything


def test_the_overview_scrolls_to_its_last_category_and_find_takes_a_path(page, crowd):
    visit(page, crowd)
    page.evaluate("scrollTo(0, document.documentElement.scrollHeight)")
    expect(page.locator('.card[aria-posinset="80"]')).to_be_in_viewport()
    answer(page, "/", "ARCHIVE/41/28")
    expect(tiles(page)).to_have_count(30)
    assert paths_of(crowd, tiles(page)) == [f"/archive/41/{number}.jpg" for number in range(2870, 2900)]


def contrast(one, other):
    def luminance(colour):
        shares = [value / 255 for value in ImageColor.getrgb(colour)]
        linear = [share / 12.92 if share <= 0.04045 else ((share + 0.055) / 1.055) ** 2.4 for share in shares]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    return max(luminance(one) / luminance(other), luminance(other) / luminance(one))


@pytest.mark.parametrize(("width", "theme"), [(1280, "light"), (420, "dark")])
def test_the_map_is_legible_zooms_and_ranks_merges(page, crowd, width, theme):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=theme)
    visit(page, crowd.edit({"splits": {5: 2}}), "map")
    drawing, label = page.locator(".map svg"), page.locator(".map text").first
    stroke = page.locator(".map line").first.evaluate("line => getComputedStyle(line).stroke")
    assert contrast(stroke, page.locator(".map").evaluate("map => getComputedStyle(map).backgroundColor")) >= 3
    widths = []
    for key in "0", "+", "+":
        press(page, key)
        widths.append(drawing.bounding_box()["width"])
        assert label.bounding_box()["height"] >= 12
    assert widths[0] < min(width, widths[1]) < widths[2]

    strengths = [float(text.rstrip("%")) for text in page.locator(".strength").all_inner_texts()]
    assert strengths == sorted(strengths, reverse=True)
    page.get_by_role("button", name="Merge").first.click()
    told(page, "Merged category_080 into category_005")  # the two halves


@pytest.mark.parametrize("width", [900, 320])
def test_a_narrow_page_has_no_sideways_scroll_no_distant_panel_and_no_cropped_card(page, untidy, width):
    page.set_viewport_size({"width": width, "height": 640})
    visit(page, untidy)
    assert set(page.eval_on_selector_all(".card img", "all => all.map((i) => getComputedStyle(i).objectFit)")) == {
        "contain"
    }
    for view in "", "map", "duplicates", "strays", "files", "discarded", "history", "category/0":
        go(page, view)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, view
    press(page, "End", "Enter")
    for part in ".stage img", ".inspector code":
        expect(page.locator(part)).to_be_in_viewport()
    assert page.locator("#viewer").evaluate("viewer => viewer.scrollWidth") <= width


def test_tab_passes_names_by_escape_leaves_find_and_coming_back_finds_the_place(page, crowd):
    visit(page, crowd)
    before = cards(page)
    card(page, 0).focus()
    press(page, "Tab")
    expect(card(page, 1)).to_be_focused()
    press(page, "n", "Tab")
    assert cards(page) == before
    expect(page.locator("#undo")).to_be_disabled()

    press(page, "/")
    page.keyboard.type("07")
    press(page, "Escape", "2")
    expect(page.locator("h1")).to_have_text("Map")

    press(page, "1", "End", "ArrowUp", "ArrowUp")
    place = "[scrollY, document.activeElement.dataset.item]"
    left = page.evaluate(place)
    assert left[0] > 2000
    press(page, "Enter", "End")
    within = page.evaluate(place)
    press(page, "n")
    for expected in within, left:
        page.go_back()
        arrived(page)
        assert page.evaluate(place) == expected


def test_the_failure_summary_counts_truncated_files_as_one_cause(page, untidy):
    assert untidy.table().query("status == 'failed'")["reason"].value_counts().get("empty file") == 3
    assert untidy.table()["reason"].str.contains(r"\d+ bytes").sum() > 3
    visit(page, untidy, "files")
    expect(page.locator(".account .failed small")).to_have_text("truncated or damaged; empty file")
    expect(page.locator("main")).to_contain_text(re.compile(r"truncated or damaged \(10\) · empty file \(3\)"))
