"""How names and search keep and reuse their work, with a tiny model whose words mean nothing."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest

import distcat
from distcat import DistcatError, UsageError
from distcat.features.decoding import decode
from distcat.features.siglip import ImageTower, TextTower, as_prompt
from distcat.features.siglip_model import prepare_tower
from tests.archives import VIEWS, cli, snapshot, write_archive

WORDS = ["=fox", "dog", "quick", "lazy", "brown", "jumps"]


@pytest.fixture(autouse=True)
def every_word_fits(monkeypatch):
    monkeypatch.setattr("distcat.methods.naming.WORD_FITS", -200)


@pytest.fixture
def tiny(tiny_siglip, client):
    return {"text_model": tiny_siglip, "client": client}


@pytest.fixture
def embedded(monkeypatch):
    """The pictures that the image tower has been given during the test."""
    seen, real = [], ImageTower.__call__
    monkeypatch.setattr(ImageTower, "__call__", lambda tower, pixels: seen.append(1) or real(tower, pixels))
    return seen


def by_number(run):
    return run.table().groupby("category")[["name", "name_source", "other_names"]].first()


def test_names_are_distinct_marked_and_kept_as_text(run, tiny, finished):
    named = by_number(run.name(WORDS, **tiny))
    assert named["name"].is_unique
    assert set(named["name_source"]) == {"suggested"}
    assert all(len(others.split("; ")) == 3 for others in named["other_names"])
    run.name(["=fox"], **tiny)
    assert by_number(run)["name"].tolist() == ["=fox", "=fox 2", "=fox 3"]
    assert ",=fox" not in (finished / "categories.csv").read_text()
    assert by_number(run.name(clear=True))["name"].tolist() == ["category_000", "category_001", "category_002"]


def test_a_persons_name_wins_before_and_after(run, tiny):
    run.edit({"names": {0: "mine"}}).name(["dog"], **tiny)
    assert by_number(run)["name"].tolist() == ["mine", "dog", "dog 2"]
    run.edit({"names": {2: "Dog"}})
    assert by_number(run)[["name", "name_source"]].to_numpy().tolist() == [
        ["mine", "user"],
        ["dog 2", "suggested"],
        ["Dog", "user"],
    ]


def test_a_move_to_a_suggested_name_goes_to_that_category(run, tiny):
    moved = run.name(["dog"], **tiny).table().query("category == 2")["path"].iloc[0]
    assert run.edit({"moves": {moved: "dog"}}).table().set_index("path").loc[moved, "category"] == 0


def test_a_suggestion_lapses_while_most_of_its_images_are_elsewhere(run, tiny):
    paths = run.name(["dog"], **tiny).table().query("category == 2")["path"]
    assert by_number(run.edit({"moves": dict.fromkeys(paths[1:], 0)})).loc[2, "name"] == "category_002"
    assert by_number(run.name(["dog"], **tiny)).loc[2, "name"] == "dog 3"


def test_names_outlast_add_but_not_another_cut(run, tiny, client, sort, tmp_path, embedded):
    named = by_number(run.name(WORDS, **tiny))
    run.add(write_archive(tmp_path / "more", ["coins"], count=1, seed=3), client=client)
    assert by_number(run).equals(named)
    sort(None, run.location, k=2)
    assert set(run.table()["name_source"]) == {""}


def test_the_report_shows_a_suggestion_as_such(run, tiny, finished, page):
    run.edit({"names": {0: "mine"}}).name(["<b>dog"], **tiny)
    page.goto((finished / "report/index.html").as_uri())
    page.wait_for_selector(".card")
    assert [field.input_value() for field in page.locator(".rename.suggested").all()] == ["<b>dog", "<b>dog 2"]


def test_search_ranks_as_the_model_does_and_prepares_once(run, tiny, tiny_siglip, embedded, finished):
    found = run.search("lazy_dog", 100, **tiny)
    assert len(found) == len(embedded) == 3 * VIEWS
    run.edit({"names": {0: "mine"}}).edit({"names": {1: "yours"}})
    before = snapshot(finished)
    assert json.loads(cli("search", finished, "lazy dog", "-n", 100, "--json").stdout) == found
    assert snapshot(finished) == before

    image = ImageTower(prepare_tower(str(tiny_siglip), "image"))
    query = TextTower(prepare_tower(str(tiny_siglip), "text"))(as_prompt("lazy dog"))
    scores = [image(decode(Path(row["path"]).read_bytes(), 64).pixels) @ query for row in found]
    assert [row["score"] for row in found] == pytest.approx(sorted(scores, reverse=True), abs=3e-3)


def test_a_large_archive_is_sampled_and_added_images_get_their_share(
    run, tiny, client, embedded, tmp_path, monkeypatch
):
    monkeypatch.setattr("distcat.results.language.mapping.FEWEST", 9)
    assert len(run.search("fox", 100, **tiny)) == 3 * VIEWS
    assert len(embedded) == 9
    run.add(write_archive(tmp_path / "more", ["rocket"], count=3), client=client)
    assert len(run.search("fox", 100, client=client)) == 3 * VIEWS + 3
    assert len(embedded) == 10
    assert set(run.classify("fox,dog", client=client)["classes"]) == {"fox", "dog"}
    assert len(embedded) <= 13


@pytest.mark.parametrize("table", ["mapped-*/done/0", "map-*/done/0", "embedded-*/done/*"])
def test_damaged_vectors_are_computed_again(run, tiny, finished, table):
    found = run.search("fox", **tiny)
    next(finished.glob(f"store/outputs/{table}")).write_bytes(b"damaged")
    assert distcat.open_run(finished).name(WORDS, **tiny).search("fox", **tiny) == found


def test_originals_may_be_touched_but_not_gone(sort, photos, tiny, tmp_path, embedded):
    run = sort(photos, tmp_path / "run")
    shutil.move(photos, tmp_path / "away")
    with pytest.raises(DistcatError, match=r"needs originals.*Put them back"):
        run.search("fox", **tiny)
    run.edit({"names": {0: "still editable"}})
    shutil.move(tmp_path / "away", photos)
    for file in photos.rglob("*.jpg"):
        os.utime(file, (0, 0))
    shutil.move(photos / "coins/0-0.jpg", tmp_path)
    assert len(run.search("fox", 100, **tiny)) == 3 * VIEWS
    assert len(embedded) == 3 * VIEWS - 1
    shutil.move(tmp_path / "0-0.jpg", photos / "coins")
    distcat.open_run(run.location).search("fox", **tiny)
    assert len(embedded) == 3 * VIEWS


def test_members_of_a_compressed_tar_are_read(sort, archive, tiny, tmp_path, embedded):
    with tarfile.open(tmp_path / "photos.tar.gz", "w:gz") as tar:
        tar.add(archive, "photos")
    sort(tmp_path / "photos.tar.gz", tmp_path / "run").search("fox", **tiny)
    assert len(embedded) == 3 * VIEWS


def test_best_names_its_categories_and_never_embeds_again(archive, tiny_model, tiny_siglip, client, tmp_path, embedded):
    settings = {"text_model": tiny_siglip, "features.dimensions": 16, "codebook.words": 32}
    run = distcat.categorize(
        archive, tmp_path / "run", 3, preset="best", model=tiny_model, settings=settings, client=client
    )
    assert set(run.table()["name_source"]) == {"suggested"}
    embedded.clear()
    assert len(run.name(WORDS).search("fox", 100, client=client)) == 3 * VIEWS
    assert not embedded
    picture = archive / "coins/0-0.jpg"
    assert run.similar(picture, 1)[0]["path"] == str(picture)


@pytest.mark.parametrize(("text", "cause"), [("", "Say in words"), ("?!", "Say in words"), ("a" * 2000, "limit")])
def test_a_text_that_says_nothing_or_too_much_is_refused(run, text, cause):
    with pytest.raises(UsageError, match=cause):
        run.search(text)
