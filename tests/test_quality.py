"""The default preset with the real model, on the few real pictures that come with our libraries."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data

import distcat
from distcat.demo import SUBJECTS, views
from tests.archives import write_archive


def write(folder, pictures):
    folder.mkdir(parents=True)
    for number, picture in enumerate(pictures):
        Image.fromarray(np.asarray(picture)).save(folder / f"{number}.png")


def crops(picture, count, side):
    corners = np.random.default_rng(0).integers(0, np.array(picture.shape[:2]) - side, (count, 2))
    return [picture[top : top + side, left : left + side] for top, left in corners]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory, client):
    """Objects, textures, tiny faces and print, in classes of 6 to 40."""
    folder = tmp_path_factory.mktemp("quality")
    for subject, count in zip(SUBJECTS, (6, 8, 8, 10, 10, 12, 16, 40), strict=True):
        write(folder / "photos" / subject, views(subject, count))
    for name in "brick", "grass", "gravel", "page", "text":
        write(folder / "photos" / name, crops(getattr(data, name)(), 12, 96))
    write(folder / "photos" / "faces", (data.lfw_subset()[:20] * 255).astype(np.uint8))
    return distcat.categorize(folder / "photos", folder / "run", client=client)


def test_the_default_finds_the_classes_without_being_told_their_number(mixed):
    assert mixed.evaluate()["ari"] > 0.78
    assert mixed.table()["confidence"].mean() > 0.75
    assert not mixed.status()["result"]["weak"]


def test_a_tall_strip_is_known_by_what_it_shows(mixed, tmp_path):
    write(tmp_path / "strip", [np.vstack([view.resize((200, 200)) for view in views("cat", 6, seed=1)])])
    assert all("/cat/" in found["path"] for found in mixed.similar(tmp_path / "strip" / "0.png", 5))


@pytest.mark.parametrize(("subject", "corner"), [("cat", np.s_[:160, :160]), ("coffee", np.s_[-160:, -160:])])
def test_what_lies_in_a_corner_counts(mixed, tmp_path, subject, corner):
    scene = np.dstack([data.grass()[:400, :400]] * 3)
    scene[corner] = next(views(subject, 1, seed=1)).resize((160, 160))
    write(tmp_path / "scene", [scene])
    found = [Path(row["path"]).parent.name for row in mixed.similar(tmp_path / "scene" / "0.png", 100)]
    assert next(name for name in found if name in SUBJECTS) == subject


def test_unrelated_pictures_are_called_weak(client, tmp_path):
    write_archive(tmp_path / "photos", SUBJECTS, count=1)
    write(tmp_path / "photos" / "others", [data.brick(), data.grass(), data.page(), data.moon(), data.camera()])
    assert distcat.categorize(tmp_path / "photos", tmp_path / "run", client=client).status()["result"]["weak"]
