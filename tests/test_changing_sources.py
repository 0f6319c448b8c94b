import shutil

import pytest

import distcat
from tests.archives import write_archive


def test_a_moved_source_is_replaced_and_the_edits_stay(sort, photos, tmp_path):
    sort(photos, tmp_path / "run").edit({"names": {0: "first"}})
    moved = photos.rename(tmp_path / "moved")
    for sources in None, moved:
        with pytest.raises(distcat.UsageError, match="--replace-sources"):
            sort(sources, tmp_path / "run")
    table = sort(moved, tmp_path / "run", replace_sources=True).table()
    assert table["path"].str.startswith(str(moved)).all()
    assert (len(table), "first" in set(table["name"])) == (24, True)
    assert sort(None, tmp_path / "run").table().equals(table)


def test_an_added_source_can_be_given_up(sort, client, archive, finished, tmp_path):
    inbox = write_archive(tmp_path / "inbox", ["coins"], count=2, seed=1)
    assert len(distcat.Run(finished).add(inbox, client=client).table()) == 26
    shutil.rmtree(inbox)
    with pytest.raises(distcat.UsageError, match=r"inbox does not exist.*--replace-sources"):
        sort(None, finished)
    assert len(sort(archive, finished, replace_sources=True).table()) == 24


def test_a_source_without_images_is_not_added(sort, client, finished, tmp_path):
    (tmp_path / "junk").mkdir()
    (tmp_path / "junk/notes.md").write_text("no picture")
    with pytest.raises(distcat.UsageError, match="new files is an image"):
        distcat.Run(finished).add(tmp_path / "junk", client=client)
    shutil.rmtree(tmp_path / "junk")
    assert len(sort(None, finished).table()) == 24


def test_a_refused_k_is_not_remembered(sort, client, photos, tmp_path):
    (photos / "notes.md").write_text("no picture")
    table = sort(photos, tmp_path / "run").table()
    with pytest.raises(distcat.UsageError, match="25 categories from 24"):
        sort(None, tmp_path / "run", 25)
    assert distcat.categorize(output=tmp_path / "run", client=client).table().equals(table)


def test_a_file_is_no_folder_for_a_run_or_an_export(sort, archive, finished, tmp_path):
    (taken := tmp_path / "labels.csv").write_text("mine")
    for attempt in lambda: sort(archive, taken), lambda: distcat.Run(finished).export(taken):
        with pytest.raises(distcat.UsageError, match="is a file"):
            attempt()
