import json
import random
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr

import distcat
from distcat.cluster import shuffle
from distcat.features.decoding import decode
from distcat.stages import match
from distcat.storage import rows
from distcat.storage.tables import Damaged
from tests.archives import SUBJECTS, VIEWS, interrupted, snapshot, write_archive

COLUMNS = ["path", "status", "reason", "category", "name", "confidence", "outlier_score", "duplicate_of"]
COLUMNS += ["version_of", "duplicate_kind", "width", "height", "exif_time", "name_source", "other_names", "discarded"]


def by_content(run):
    table = run.table()
    table["content"] = [Path(path).read_bytes() for path in table["path"]]
    return table.set_index("content").sort_index()[["category", "confidence", "outlier_score"]]


def test_a_run_sorts_the_subjects_and_writes_its_four_files(finished):
    run = distcat.open_run(finished)
    table = run.table()
    assert list(table.columns) == COLUMNS
    assert run.evaluate()["accuracy"] >= 0.9
    assert table[["confidence", "outlier_score"]].stack().between(0, 1).all()
    assert pd.read_csv(finished / "categories.csv")["category"].tolist() == table["category"].tolist()

    matrix = scipy.sparse.load_npz(finished / "similarity.npz").toarray()
    subjects = table["path"].str.split("/").str[-2].to_numpy()
    assert (matrix == matrix.T).all()
    assert (subjects[matrix.argmax(axis=1)] == subjects).mean() >= 0.9

    record = json.loads((finished / "run.json").read_text())
    assert record["format"] == 2
    assert {"scan", "extract", "dedupe", "codebook", "encode", "shortlist", "match", "cut"} <= record["seconds"].keys()


def test_features_are_zarr_arrays_that_zarr_itself_opens(finished):
    (features,) = finished.glob("store/outputs/features-*")
    assert zarr.open_array(features / "descriptors", mode="r").shape[1:] == (100, 128)
    assert np.count_nonzero(zarr.open_array(features / "counts", mode="r")[:]) == len(SUBJECTS) * VIEWS


def test_the_learned_features_run_from_a_model_folder_that_may_then_go(sort, photos, tiny_model, tmp_path, client):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    small = {"features.side": 70, "features.max_features": 20, "features.dimensions": 16, "match.inliers": 4}
    run = sort(photos, tmp_path / "run", preset="default", model=model, settings=small)
    shutil.rmtree(model)
    write_archive(photos, count=1, seed=1)
    distcat.categorize(output=run.location, client=client)
    assert run.table()["category"].notna().sum() == len(SUBJECTS) * (VIEWS + 1)


def test_names_order_and_shards_do_not_change_the_result(sort, archive, finished, tmp_path):
    files = sorted(archive.glob("*/*"))
    random.Random(0).shuffle(files)
    (tmp_path / "flat").mkdir()
    for number, file in enumerate(files):
        shutil.copy(file, tmp_path / "flat" / f"{number}.dat")
    pd.testing.assert_frame_equal(
        by_content(sort(tmp_path / "flat", tmp_path / "again")), by_content(distcat.Run(finished))
    )


def test_another_k_repeats_only_the_cut(finished, extracted):
    before = snapshot(finished, "store/outputs/*/done/*")
    run = distcat.categorize(output=finished, k=5, scheduler="tcp://127.0.0.1:1")  # No task, so no connection.
    written = snapshot(finished, "store/outputs/*/done/*").items() - before.items()
    assert run.table()["category"].nunique() == 5
    assert {path.parts[-3].partition("-")[0] for path, _ in written} == {"cut", "result"}
    assert not extracted
    distcat.categorize(output=finished, k=6)
    assert len(list(finished.glob("store/outputs/cut-*"))) == 2  # Those of the last two results.


def test_the_matrix_is_written_again_unless_only_the_categories_are_new(finished, client):
    file = finished / "similarity.npz"
    file.write_bytes(b"kept")
    distcat.categorize(output=finished, k=5, client=client)
    assert file.read_bytes() == b"kept"
    distcat.categorize(output=finished, client=client)
    by_rank = scipy.sparse.load_npz(file)
    distcat.categorize(output=finished, settings={"cut.similarity": "distance"}, client=client)
    assert (scipy.sparse.load_npz(file) != by_rank).nnz


def test_a_rerun_follows_the_archive_and_extracts_only_what_is_new(sort, photos, tmp_path, extracted):
    sort(photos, tmp_path / "run")
    extracted.clear()
    write_archive(photos, ["coins"], count=2, seed=1)
    (photos / "coins/1-1.jpg").rename(photos / "coins/0-0.jpg")
    (photos / "astronaut/0-1.jpg").unlink()
    run = sort(photos, tmp_path / "run")
    assert len(extracted) == 2
    pd.testing.assert_frame_equal(run.table(), sort(photos, tmp_path / "fresh").table())


def test_a_removed_file_leaves_no_thumbnail(sort, photos, tmp_path):
    thumbnail = decode((photos / "coins/0-0.jpg").read_bytes(), 200).thumbnail

    def holders():
        return [path for path in snapshot(tmp_path / "run") if thumbnail in path.read_bytes()]

    sort(photos, tmp_path / "run")
    assert holders()
    (photos / "coins/0-0.jpg").unlink()
    sort(photos, tmp_path / "run")
    assert not holders()


def test_an_interrupted_run_resumes_where_it_stopped(sort, archive, finished, tmp_path, extracted, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("distcat.pipeline.match", interrupt)
        with pytest.raises(KeyboardInterrupt):
            sort(archive, tmp_path / "stopped")
    assert distcat.open_run(tmp_path / "stopped").status()["state"] == "cancelled"
    extracted.clear()
    pd.testing.assert_frame_equal(sort(archive, tmp_path / "stopped").table(), distcat.Run(finished).table())
    assert not extracted


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 4
    path.write_bytes(data)


DAMAGE = {"deleted": lambda path: path.unlink(), "emptied": lambda path: path.write_bytes(b""), "flipped": flip}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "pattern",
    [
        "outputs/features-*/descriptors/c.1*",
        "outputs/words-*/words/c.0*",
        "outputs/*/done/0",
        "outputs/*/*/*",
        "outputs/outlines-*/*/*",
        "manifest",
    ],
)
def test_damaged_chunks_are_noticed_as_they_are_read_and_computed_again(finished, client, damage, pattern, monkeypatch):
    monkeypatch.setattr("distcat.stages.extract._AUDITED_BYTES", 0)
    expected = distcat.Run(finished).table()
    for stage in "result", "cut", "tree", "edges", "shortlist", "dedupe":  # As if it had stopped before them.
        for output in finished.glob(f"store/outputs/{stage}-*"):
            shutil.rmtree(output)
    victims = [path for path in finished.glob(f"store/{pattern}") if path.is_file() and path.stat().st_size]
    assert victims
    for path in victims:
        DAMAGE[damage](path)
    pd.testing.assert_frame_equal(distcat.categorize(output=finished, client=client).table(), expected)


def test_a_job_that_loses_its_manifest_too_says_what_to_do(finished, client, monkeypatch):
    expected = distcat.Run(finished).table()

    def damage(job, features, *arguments):
        flip(finished / "store/manifest")
        raise Damaged(features, 0)

    with monkeypatch.context() as patched, pytest.raises(distcat.DistcatError, match="Give the same command again"):
        patched.setattr("distcat.pipeline.dedupe", damage)
        distcat.categorize(output=finished, client=client)
    pd.testing.assert_frame_equal(distcat.categorize(output=finished, client=client).table(), expected)


def test_a_small_finished_run_is_repaired_though_no_stage_needs_the_chunk(finished, client):
    (chunk,) = finished.glob("store/outputs/features-*/descriptors/c.0*")
    whole = chunk.read_bytes()
    flip(chunk)
    distcat.categorize(output=finished, client=client)
    assert whole in [file.read_bytes() for file in chunk.parent.iterdir()]
    assert not chunk.exists()


def test_features_that_outgrow_a_worker_are_shuffled_with_the_same_result(
    sort, archive, finished, tmp_path, monkeypatch
):
    shuffled, real = [], shuffle._shuffle_task
    monkeypatch.setattr(shuffle, "_shuffle_task", lambda *arguments: shuffled.append(1) or real(*arguments))
    monkeypatch.setattr(rows, "CACHE_BYTES", 1)
    monkeypatch.setattr(match, "TASK_BYTES", 250_000)
    monkeypatch.setattr(shuffle, "_WASTE_LIMIT", 0)
    pd.testing.assert_frame_equal(sort(archive, tmp_path / "shuffled").table(), distcat.Run(finished).table())
    assert len(shuffled) > 2
    assert not list(tmp_path.glob("shuffled/store/outputs/shuffle-*"))


def test_chunks_that_were_made_of_other_images_are_not_resumed(sort, archive, finished, tmp_path, monkeypatch):
    with interrupted("distcat.stages.match._write"):
        sort(archive, tmp_path / "stopped")
    monkeypatch.setattr(match, "neighbourhood_order", lambda neighbours: np.arange(len(neighbours))[::-1])
    pd.testing.assert_frame_equal(sort(archive, tmp_path / "stopped").table(), distcat.Run(finished).table())


def test_a_search_by_partitions_finds_the_same_subjects(sort, archive, tmp_path, small_partitions):
    assert sort(archive, tmp_path / "run").evaluate()["accuracy"] >= 0.9
    assert list(tmp_path.glob("run/store/outputs/index-*"))


@pytest.mark.parametrize(
    ("settings", "k"),
    [
        ({"cut.method": "ncut", "cut.similarity": "distance"}, "auto"),
        ({"cut.method": "ncut", "match.enabled": False}, "silhouette"),
        ({"cut.method": "kmeans", "encode.weighting": "tfidf", "encode.unit_variance": True}, 3),
        ({"cut.method": "birch", "encode.weighting": "sbin", "encode.distance": "hamming"}, 3),
        ({"cut.method": "agglomerative", "encode.distance": "correlation"}, "silhouette"),
        ({"cut.method": "agglomerative_distance", "encode.distance": "cosine"}, "auto"),
        ({"cut.method": "dbscan", "codebook.method": "som", "codebook.sampling": "samplei"}, "auto"),
        ({"features.detectors": "fast+star", "features.descriptor": "brief"}, 3),
    ],
)
def test_the_papers_choices_run_as_settings(finished, client, settings, k):
    table = distcat.categorize(output=finished, k=k, settings=settings, client=client).table()
    assert table["category"].notna().all()
    assert sorted(table["category"].unique()) == list(range(k if k == 3 else table["category"].nunique()))
