"""Runs that the last release really wrote."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import zarr
from PIL import Image

import distcat
from distcat.results.migration import migrate
from distcat.results.table_files import published_table
from distcat.storage.folder import Folder
from tests.archives import QUICK_ARGUMENTS, snapshot, write_archive
from tests.release import released

SETTINGS = {"features.dimensions": 32, "codebook.words": 64}


def vectors(run):
    """The whole-image vectors that the run holds, in order of their values."""
    with distcat.Run(run)._result() as result:
        stored = run / result.features.path / "vectors"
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


KINDS = ["plain", "edited", "grown", "cut again", "learned"]
OLD_COLUMNS = ["path", "status", "category", "name", "confidence", "outlier_score"]


def released_edit(run, edits):
    (file := run.with_name("edits.json")).write_text(json.dumps(edits))
    released("edit", run, file)


def report_key(run):
    return re.search(r'"report": "(\w+-\d+)"', (run / "report/index.html").read_text())[1]


@pytest.fixture(scope="module")
def history(by_release, tmp_path_factory):
    """One `classic` run of the release, copied at each step of its life, with a blank image and a copy."""
    folder = tmp_path_factory.mktemp("history")
    photos, run = write_archive(folder / "photos"), folder / "run"
    Image.new("RGB", (64, 64)).save(photos / "blank.png")
    shutil.copy(photos / "coins/0-2.jpg", photos / "coins/the same.jpg")
    released("run", photos, "-o", run, "-k", 4, "--workers", 1, *QUICK_ARGUMENTS)
    shutil.copytree(run, folder / "plain")
    released_edit(run, {"names": {0: "first"}, "merges": [[2, 3]], "moves": {"coins/0-1.jpg": "mine"}})
    released_edit(run, {"names": {0: "renamed"}, "moves": {"coins/0-2.jpg": 1}})
    shutil.copytree(run, folder / "edited")
    released("add", run, write_archive(folder / "more", count=2, seed=1), "--workers", 1)
    shutil.copytree(run, folder / "grown")
    released("run", "-o", run, "-k", 7)
    shutil.copytree(run, folder / "cut again")
    shutil.copytree(by_release / "without", folder / "learned")
    return folder


@pytest.fixture(params=KINDS)
def any_old(history, request, tmp_path):
    return shutil.copytree(history / request.param, tmp_path / "run")


def published(folder):
    return pd.read_parquet(folder / "categories.parquet")[OLD_COLUMNS]


def assert_as_before(run, table):
    now = run.table()
    pd.testing.assert_frame_equal(
        now[now["path"].isin(table["path"])][OLD_COLUMNS[:4]].reset_index(drop=True), table[OLD_COLUMNS[:4]]
    )


def test_reading_an_old_run_writes_nothing_to_it(any_old, tmp_path):
    before, table, run = snapshot(any_old), published(any_old), distcat.open_run(any_old)
    assert run.status()["result"]["categories"] == table["category"].nunique()
    pd.testing.assert_frame_equal(run.table()[OLD_COLUMNS], table)
    for path, category in table.iloc[[0, -1]][["path", "category"]].to_numpy():
        assert run.similar(path, 1) == [{"path": path, "score": pytest.approx(1, abs=0.3), "category": category}]
    run.export(tmp_path / "out")
    assert {folder.name: len(list(folder.iterdir())) for folder in tmp_path.glob("out/[!.]*")} == table[
        "name"
    ].value_counts().to_dict()
    assert snapshot(any_old) == before


def test_an_old_run_keeps_its_table_through_each_command(any_old, tmp_path, client, extracted):
    table, run = published(any_old), distcat.open_run(any_old)
    distcat.categorize(output=any_old, client=client)
    pd.testing.assert_frame_equal(run.table()[OLD_COLUMNS], table, atol=1e-4)
    assert (json.loads((any_old / "run.json").read_text())["format"], len(extracted)) == (2, 0)
    assert_as_before(run.add(write_archive(tmp_path / "new", count=1, seed=7), client=client), table)
    assert len(extracted) == 3
    assert (run.edit({"names": {1: "one"}}).table().query("category == 1")["name"] == "one").all()
    assert_as_before(run.undo(), table)
    names = set(table["name"][~table["name"].str.startswith("category_") & ~table["name"].str.endswith(")")])
    assert names <= set(distcat.categorize(output=any_old, k=2, client=client).table()["name"])


def test_an_old_edit_can_be_undone(history, tmp_path):
    run = distcat.open_run(shutil.copytree(history / "edited", tmp_path / "run"))
    assert "first" in set(run.undo().table()["name"])
    assert_as_before(run.undo(), published(history / "plain"))


def test_an_old_run_that_was_cut_again_lists_no_false_loss_and_undoes_its_last_file(history, tmp_path):
    run = distcat.open_run(shutil.copytree(history / "cut again", tmp_path / "run"))
    with run._result() as result:
        assert not [text for text in result.not_in_force if "renamed" in text or "mine" in text]
    names = set(run.undo().table()["name"])
    assert ("first" in names, "renamed" in names) == (True, False)


def test_a_file_saved_from_an_old_report_still_applies(history, tmp_path, client):
    run, shown = distcat.open_run(shutil.copytree(history / "grown", tmp_path / "run")), published(history / "plain")
    distcat.categorize(output=run.location, k=3, client=client)
    names = (
        run.edit({"report": report_key(history / "plain"), "names": {"1": "second"}}).table().set_index("path")["name"]
    )
    members = shown["path"][(shown["category"] == 1) & ~shown["path"].str.contains("0-1.jpg|0-2.jpg|same")]
    assert set(names[members]) == {"second"}


class Killed(BaseException):
    pass


def test_a_migration_that_is_killed_at_any_write_starts_again(history, tmp_path, monkeypatch):
    table, real = published(history / "cut again"), Folder.write
    for fatal in range(100):
        folder, written = shutil.copytree(history / "cut again", tmp_path / str(fatal)), []

        def write(self, name, data, *, durable=False, written=written, fatal=fatal):
            if len(written) >= fatal:
                raise Killed
            real(self, name, data, durable=durable)
            written.append(name)

        with monkeypatch.context() as patch:
            patch.setattr(Folder, "write", write)
            try:
                migrate(Folder(str(folder)))
                break
            except Killed:
                pass
        migrate(Folder(str(folder)))
        with distcat.Run(folder)._result() as result:
            pd.testing.assert_frame_equal(published_table(result)[OLD_COLUMNS], table, atol=1e-4)
    assert 10 < fatal < 99


def test_an_old_run_in_a_bucket_is_migrated(s3, history, tmp_path, client):
    url, folder = s3.folder_url(), history / "grown"
    s3.fs.pipe({f"{url}/{path.relative_to(folder)}": path.read_bytes() for path in snapshot(folder)})
    run = distcat.open_run(url).add(write_archive(tmp_path / "new", count=1, seed=7), client=client)
    assert_as_before(run, published(folder))


@pytest.mark.parametrize("lost", ["store/manifest", "store/outputs/graph-*/done/0", "categories.parquet"])
def test_an_old_run_keeps_its_categories_though_a_part_is_lost(history, tmp_path, client, extracted, lost):
    folder = shutil.copytree(history / "edited", tmp_path / "run")
    next(folder.glob(lost)).write_bytes(b"damaged")
    assert_as_before(distcat.categorize(output=folder, client=client), published(history / "edited"))
    assert not extracted


def test_the_edits_of_an_old_run_outlast_its_run_json(history, tmp_path, sort):
    folder = shutil.copytree(history / "edited", tmp_path / "run")
    (folder / "run.json").unlink()
    assert {"renamed", "mine"} < set(sort(history / "photos", folder, 4).table()["name"])
