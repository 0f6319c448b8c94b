"""A run of format 1 holds other features than a new run does. The two must never meet."""

import shutil

import numpy as np
import pytest
import zarr

import distcat
from tests.archives import write_archive
from tests.release import released

SETTINGS = {"features.dimensions": 32, "codebook.words": 64}


def vectors(run):
    """The whole-image vectors that the run holds, in order of their values."""
    [stored] = run.glob("store/outputs/features-*/vectors")
    rows = zarr.open_array(stored)[:]
    return np.unique(rows[rows.any(axis=1)], axis=0).astype(float)


@pytest.fixture(scope="module")
def by_release(archive, tiny_model, tmp_path_factory):
    """A folder of `more` photographs, and the release's runs of the archive `without` and `with` them."""
    folder = tmp_path_factory.mktemp("released")
    more = write_archive(folder / "more", count=2, seed=1)
    options = ["-k", 3, "--workers", 1, "--model", tiny_model, *(f"--set={k}={v}" for k, v in SETTINGS.items())]
    released("run", archive, "-o", folder / "without", *options)
    released("run", archive, more, "-o", folder / "with", *options)
    return folder


@pytest.fixture
def old(by_release, tmp_path):
    return shutil.copytree(by_release / "without", tmp_path / "run")


def test_new_images_get_the_features_that_the_release_gave(old, by_release, client):
    distcat.open_run(old).add(by_release / "more", client=client)
    assert distcat.categorize(output=old, k=4, afresh=True, client=client).table()["category"].nunique() == 4
    ours, theirs = vectors(old), vectors(by_release / "with")
    assert ours.shape == theirs.shape
    assert np.linalg.norm(ours[:, None] - theirs, axis=2).min(axis=1).max() < 0.01


def test_a_query_gets_them_too(old, archive):
    [best] = distcat.open_run(old).similar(query := archive / "coins" / "0-3.jpg", 1)
    assert best["path"] == str(query)
    assert best["score"] > 0.999


def test_a_preset_replaces_all_of_them(old, archive, tiny_model, client, tmp_path):
    before, options = (
        vectors(old),
        {"preset": "default", "settings": SETTINGS | {"model": tiny_model}, "client": client},
    )
    upgraded, fresh = (distcat.categorize(archive, run, 3, **options) for run in (old, tmp_path / "fresh"))
    assert np.array_equal(vectors(old), vectors(tmp_path / "fresh"))
    assert np.linalg.norm(vectors(old)[:, None] - before, axis=2).min() > 0.1
    assert upgraded.table().equals(fresh.table())
