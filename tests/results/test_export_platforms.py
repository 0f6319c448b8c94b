"""Export on other systems' disks. These tests make no links, and so run on Windows too."""

import errno
import ntpath
import os
import types
from pathlib import Path

import pytest

import distcat
from distcat.results import export_folder


@pytest.fixture
def no_links(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")  # as exFAT answers

    monkeypatch.setattr(os, "symlink", refuse)


def contents(files):
    return sorted(Path(file).read_bytes() for file in files)


def test_where_links_cannot_be_made_copies_stand_in_for_them(sort, photos, tmp_path, no_links, capsys):
    run, out = sort(photos, tmp_path / "run"), tmp_path / "out"
    run.export(out)
    assert capsys.readouterr().err.count("so the images are copied") == 1
    assert contents(out.glob("*/*")) == contents(photos.glob("*/*"))
    assert [file.name for file in out.iterdir() if file.is_file()] == [".distcat"]

    table = run.table()
    limit, doubtful = table["confidence"].median(), Path(table["path"][table["confidence"].idxmin()])
    doubtful.rename(tmp_path / "away")
    with pytest.raises(distcat.UsageError, match="deletes no image"):
        run.export(out, min_confidence=limit)
    (tmp_path / "away").rename(doubtful)
    run.export(out, min_confidence=limit)
    assert contents(out.glob("*/*")) == contents(table["path"][table["confidence"] >= limit])
    assert len(list(photos.glob("*/*"))) == 24


def test_a_name_that_changes_only_its_case_renames_the_folder(run, tmp_path):
    for name in "Cats", "cats":
        run.edit({"names": {0: name}}).export(out := tmp_path / "out", copy=True)
        assert [folder.name for folder in out.iterdir() if folder.name.lower() == "cats"] == [name]
        assert len(list(out.glob("*/*"))) == 24


def test_names_that_windows_reserves_are_avoided(run, tmp_path):
    run.edit({"names": {0: "aux", 1: "what?", 2: "etc."}}).export(out := tmp_path / "out", copy=True)
    assert {folder.name for folder in out.iterdir() if folder.is_dir()} == {"_aux", "what_", "etc"}


def test_windows_spellings_of_one_place_compare_equal(monkeypatch):
    monkeypatch.setattr(export_folder, "os", types.SimpleNamespace(path=ntpath))
    assert export_folder.real("C:/Photos/Sorted/") == export_folder.real(r"c:\photos\sorted") == "c:/photos/sorted"
    assert export_folder.real(r"\\NAS\photos\sorted") == "//nas/photos/sorted"
