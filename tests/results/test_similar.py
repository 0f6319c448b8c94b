import json

import pytest
from PIL import Image

import distcat
from tests.archives import cli, views, write_archive


def test_a_picture_from_outside_finds_its_kind_best_first(finished, tmp_path):
    next(views("motorcycle", 1, seed=9)).save(tmp_path / "query.png")
    found = json.loads(cli("similar", finished, tmp_path / "query.png", "-n", 3, "--json").stdout)
    table = distcat.Run(finished).table().set_index("path")
    assert ["motorcycle" in match["path"] for match in found] == [True] * 3
    assert [match["score"] for match in found] == sorted((match["score"] for match in found), reverse=True)
    assert [match["category"] for match in found] == [table["category"][match["path"]] for match in found]


def test_an_image_of_the_archive_finds_itself_first_and_no_more_than_there_are(finished, archive):
    found = distcat.open_run(finished).similar(archive / "coins/0-2.jpg", n=100)
    assert found[0]["path"] == str(archive / "coins/0-2.jpg")
    assert len({match["path"] for match in found}) == len(found) == 24


def test_a_query_that_cannot_be_used_says_why(finished, tmp_path):
    (tmp_path / "text.jpg").write_text("text")
    Image.new("L", (50, 50)).save(tmp_path / "blank.png")
    for name, message in {"text.jpg": "not an image", "blank.png": "no features", "gone.jpg": "Cannot read"}.items():
        with pytest.raises(distcat.UsageError, match=message):
            distcat.open_run(finished).similar(tmp_path / name)


def test_damage_met_by_a_search_is_repaired_by_the_next_run(finished, archive, client):
    expected = distcat.open_run(finished).similar(archive / "coins/0-2.jpg")
    for chunk in finished.glob("store/outputs/*/[dw][eo][sr]*/c.*"):  # descriptors and words
        chunk.unlink()
    with pytest.raises(distcat.DistcatError, match="damaged"):
        distcat.open_run(finished).similar(archive / "coins/0-2.jpg")
    distcat.categorize(output=finished, client=client)
    assert distcat.open_run(finished).similar(archive / "coins/0-2.jpg") == expected


def test_a_large_run_is_searched_by_its_index_and_its_later_images(sort, photos, tmp_path, client, small_partitions):
    more = write_archive(tmp_path / "more", count=1, seed=1)
    run = sort(photos, tmp_path / "run")
    (photos / "coins/0-0.jpg").unlink()
    run.add(more, client=client)
    for chunk in tmp_path.glob("run/store/outputs/words-*/words/c.0*"):  # Only a search of everything needs it.
        chunk.unlink()
    images = [str(image) for image in (*photos.glob("*/*"), *more.glob("*/*"))]
    assert [run.similar(image, 1)[0]["path"] for image in images] == images
    assert {match["path"] for match in run.similar(images[0], 100)} == set(images)


def test_a_damaged_index_is_repaired_by_the_next_run(sort, archive, tmp_path, small_partitions):
    expected = sort(archive, tmp_path / "run").similar(archive / "coins/0-2.jpg", 100)
    next(tmp_path.glob("run/store/outputs/index-*/done/2")).write_bytes(b"damaged")
    with pytest.raises(distcat.DistcatError, match="damaged"):
        distcat.open_run(tmp_path / "run").similar(archive / "coins/0-2.jpg", 100)
    assert sort(archive, tmp_path / "run").similar(archive / "coins/0-2.jpg", 100) == expected
