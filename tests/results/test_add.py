import shutil

import pandas as pd
import pytest
from PIL import Image

import distcat
from distcat.cluster.copies import confirm_pairs
from distcat.cluster.job import chunk_task
from tests.archives import cli, interrupted, snapshot, write_archive


@pytest.fixture
def more(tmp_path):
    return write_archive(tmp_path / "more", count=2, seed=1)


def categories(run):
    return run.table().set_index("path")["category"]


def test_new_images_join_their_kind_and_the_old_ones_stay(finished, more, archive, client):
    shutil.copy(archive / "coins/0-0.jpg", more / "coins/a copy of an old one.jpg")
    run = distcat.open_run(finished)
    before, shards = categories(run), snapshot(finished, "store/outputs/features-*/done/*")
    after = categories(run.add(more, client=client))
    assert after[before.index].equals(before)
    assert (len(after), after.nunique()) == (len(before) + 7, 3)
    assert run.evaluate()["accuracy"] >= 0.9
    assert shards.items() < snapshot(finished, "store/outputs/features-*/done/*").items()


def test_adding_again_or_running_again_changes_nothing(finished, more, archive, client, sort):
    run = distcat.open_run(finished).add(more, client=client)
    added = run.table()
    for again in (
        lambda: run.add(more, client=client),
        lambda: distcat.categorize(output=finished, client=client),
        lambda: sort(archive, finished),
    ):
        pd.testing.assert_frame_equal(again().table(), added)


@pytest.mark.parametrize(
    "stopped_in", ["distcat.pipeline.match", "distcat.results.publish.write_report", "distcat.pipeline.publish"]
)
def test_an_interrupted_add_is_finished_by_a_plain_run(finished, more, client, tmp_path, stopped_in):
    expected = distcat.open_run(shutil.copytree(finished, tmp_path / "whole")).add(more, client=client).table()

    with interrupted(stopped_in):
        distcat.open_run(finished).add(more, client=client)
    pd.testing.assert_frame_equal(distcat.categorize(output=finished, client=client).table(), expected)


@pytest.mark.parametrize("seed", range(3))
def test_a_new_kind_of_image_makes_a_new_category(finished, tmp_path, client, seed):
    run = distcat.categorize(output=finished, settings={"shortlist.size": 50}, client=client)  # the default
    found = categories(run.add(write_archive(tmp_path / "more", ["pagoda"], 12, seed), client=client))
    assert ((found == 3) == found.index.str.contains("pagoda")).all()


def test_a_run_can_grow_twice_be_searched_and_be_cut_again(finished, more, tmp_path, client):
    last = write_archive(tmp_path / "last", count=1, seed=2)
    run = distcat.open_run(finished).add(more, client=client).add(last, client=client)
    for image in more / "coins/1-0.jpg", last / "coins/2-0.jpg":
        assert run.similar(image, 1)[0]["path"] == str(image)
    recut = categories(distcat.categorize(output=finished, k=4, client=client))
    assert (recut.notna().sum(), recut.nunique()) == (33, 4)


def test_add_with_no_source_takes_what_is_new_in_the_remembered_ones(sort, photos, tmp_path, client):
    run = sort(photos, tmp_path / "run")
    before, untouched = categories(run), snapshot(tmp_path / "run")
    write_archive(photos, count=1, seed=1)
    assert run.estimate_add(client=client).to_extract == 3
    assert snapshot(tmp_path / "run") == untouched
    after = categories(run.add(client=client))
    assert (len(after), after[before.index].equals(before)) == (27, True)
    (photos / "coins/1-0.jpg").rename(photos / "coins/renamed.jpg")
    assert str(photos / "coins/renamed.jpg") in categories(run.add(client=client))
    with pytest.raises(distcat.UsageError, match="needs every source"):
        run.add(replace_sources=True)


def test_an_add_with_nothing_new_needs_no_cluster_and_leaves_the_tables_alone(finished):
    before, nowhere = snapshot(finished), ["--scheduler", "tcp://127.0.0.1:1"]
    assert cli("add", finished, "--dry-run", *nowhere).stdout == "Files:   24, of which none is new\n"
    assert snapshot(finished) == before
    done = cli("add", finished, *nowhere)
    assert (done.returncode, "Nothing is new" in done.stderr) == (0, True), done.stderr
    written = {path.name for path, _ in snapshot(finished).items() - before.items() if path in before}
    assert written <= {".distcat", "run.json", "snapshot.json", "status.json"}


def test_an_add_with_nothing_new_finishes_what_the_job_before_it_left(sort, photos, tmp_path, client, capsys):
    run = sort(photos, tmp_path / "run")
    (photos / "coins/0-0.jpg").unlink()
    with interrupted("distcat.pipeline._clean_up"):
        run.add(client=client)
    for is_quick in False, True:
        run.add(client=client)
        assert ("Nothing is new" in capsys.readouterr().err) == is_quick


def test_a_run_says_when_it_sorts_afresh_and_names_add(sort, photos, tmp_path, capsys):
    for _ in range(2):
        sort(photos, tmp_path / "run")
    assert "afresh" not in capsys.readouterr().err
    write_archive(photos, count=1, seed=1)
    sort(photos, tmp_path / "run")
    told = capsys.readouterr().err
    assert ("sorted afresh" in told, f"`distcat add {tmp_path}/run`" in told) == (True, True)


def test_a_missing_source_is_not_remembered(finished, tmp_path, client):
    before = snapshot(finished)
    with pytest.raises(distcat.UsageError, match="does not exist"):
        distcat.open_run(finished).add(tmp_path / "typo", client=client)
    assert snapshot(finished) == before


def test_copies_are_not_compared_again_when_the_archive_grows(sort, photos, tmp_path, client, monkeypatch):
    compared = []

    def noted(table, chunk, compute, size):
        if compute.func is confirm_pairs:
            compared.extend(map(tuple, compute.args[1].tolist()))
        return chunk_task(table, chunk, compute, size)

    monkeypatch.setattr("distcat.stages.dedupe.chunk_task", noted)
    (more := tmp_path / "more").mkdir()
    for folder, original in (photos, "coins/0-0.jpg"), (more, "coins/0-1.jpg"):
        Image.open(photos / original).save(folder / "copy.jpg", quality=60)
    table = sort(photos, tmp_path / "run").add(more, client=client).table()
    assert (table["duplicate_of"] != "").sum() == 2
    assert len(compared) == len(set(compared)) >= 2


@pytest.mark.parametrize("best", ["stays", "leaves", "arrives"])
def test_copies_are_grouped_as_in_a_fresh_run_whichever_is_the_best(sort, photos, more, tmp_path, client, best):
    with Image.open(photos / "coins/0-0.jpg") as original:
        for folder, quality in (photos, 70), (photos, 60), (more, 98 if best == "arrives" else 50):
            original.save(folder / f"coins/copy{quality}.jpg", quality=quality)
    run = sort(photos, tmp_path / "run")
    if best == "leaves":
        (photos / "coins/0-0.jpg").unlink()
    grouped = run.add(more, client=client).table()["duplicate_of"]
    assert (grouped != "").sum() == 3 - (best == "leaves")
    assert grouped.equals(sort([photos, more], tmp_path / "fresh").table()["duplicate_of"])


def test_a_few_images_meet_the_same_candidates_in_several_passes(finished, more, tmp_path, client, request):
    expected = distcat.open_run(shutil.copytree(finished, tmp_path / "one")).add(more, client=client).table()
    request.getfixturevalue("small_partitions")
    pd.testing.assert_frame_equal(distcat.open_run(finished).add(more, client=client).table(), expected)


def test_many_images_are_added_by_partitions(sort, archive, tmp_path, client, small_partitions):
    run = sort(archive, tmp_path / "run").add(write_archive(tmp_path / "more", count=4, seed=1), client=client)
    assert run.evaluate()["accuracy"] >= 0.9


@pytest.mark.parametrize("lost", ["edges", "codebook", "weights", "words"])
def test_a_grown_run_that_loses_a_table_keeps_its_categories(finished, more, client, lost):
    run, image = distcat.open_run(finished).add(more, client=client), more / "coins/1-0.jpg"
    before = run.table()
    run.similar(image)
    for marker in finished.glob(f"store/outputs/{lost}-*/done/*"):
        marker.unlink()
    with interrupted("distcat.pipeline.publish"):
        distcat.categorize(output=finished, client=client)
    assert run.similar(image, 1)[0]["path"] == str(image)  # The earlier result still answers.
    distcat.categorize(output=finished, client=client)
    pd.testing.assert_frame_equal(run.table(), before)
    assert run.similar(image, 1)[0]["path"] == str(image)


def test_a_grown_run_that_loses_its_result_is_sorted_afresh(finished, archive, more, tmp_path, client, sort):
    run = distcat.open_run(finished).add(more, client=client)
    for marker in finished.glob("store/outputs/result-*/done/0"):
        marker.unlink()
    distcat.categorize(output=finished, client=client)
    pd.testing.assert_frame_equal(run.table(), sort([archive, more], tmp_path / "fresh").table())


def test_add_keeps_the_categories_after_an_interrupted_run_of_the_same_files(sort, photos, tmp_path, client):
    run = sort(photos, tmp_path / "run")
    before = categories(run)
    write_archive(photos, ["pagoda"], 12, seed=1)
    with interrupted("distcat.pipeline.publish"):
        sort(photos, tmp_path / "run")
    assert categories(run.add(photos, client=client))[before.index].equals(before)


def test_add_keeps_the_categories_when_all_that_was_added_has_gone(finished, archive, more, client):
    run = distcat.open_run(finished).add(more, client=client)
    before = categories(distcat.categorize(output=finished, k=7, client=client))
    for image in more.glob("*/*"):
        image.unlink()
    (more / "notes.txt").touch()
    shutil.copy(archive / "coins/0-0.jpg", more / "copy.jpg")
    kept = before[before.index.str.startswith(str(archive))]
    assert categories(run.add(archive, client=client))[kept.index].equals(kept)


def test_a_grown_run_can_be_sorted_afresh(finished, archive, more, tmp_path, client, sort):
    added = distcat.open_run(finished).add(more, client=client).table()
    assert cli("run", "-o", finished, "--afresh", "--workers", 1).returncode == 0
    fresh = sort([archive, more], tmp_path / "fresh").table()
    pd.testing.assert_frame_equal(distcat.Run(finished).table(), fresh)
    assert not fresh.equals(added)


def test_an_interrupted_afresh_is_finished_by_a_plain_run(finished, archive, more, tmp_path, client, sort):
    distcat.open_run(finished).add(more, client=client)
    with interrupted("distcat.pipeline.encode"):
        distcat.categorize(output=finished, afresh=True, client=client)
    resumed = distcat.categorize(output=finished, client=client).table()
    pd.testing.assert_frame_equal(resumed, sort([archive, more], tmp_path / "fresh").table())


def test_categories_outlast_a_renamed_source_and_add_says_what_it_did(finished, archive, more, client):
    before = categories(distcat.open_run(finished).add(more, client=client))
    renamed = more.rename(more.with_name("renamed"))
    write_archive(renamed, ["coins"], count=1, seed=2)
    refused = cli("add", finished, renamed)
    assert (refused.returncode, "--replace-sources" in refused.stderr) == (2, True)
    told = cli("add", finished, archive, renamed, "--replace-sources", "--workers", 1).stderr
    assert "New files: 7. Files gone: 6. New images, not counting copies: 1. New categories: 0." in told
    before.index = before.index.str.replace(str(more), str(renamed))
    assert categories(distcat.Run(finished))[before.index].equals(before)
    assert distcat.Run(finished).status()["result"]["levels"] == {}
