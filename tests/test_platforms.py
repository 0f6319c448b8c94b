"""Paths and files as Windows and macOS have them. Some of these can fail, or run, only on Windows."""

import os
import shutil
import sys
import threading
import unicodedata

import pandas as pd
import pytest

from distcat.errors import DistcatError
from distcat.results.edits_file import find_paths
from distcat.sources.exclusions import stored_pattern
from distcat.storage.folder import Folder
from distcat.storage.urls import absolute
from tests.archives import cli
from tests.sources.helpers import listing, pack, write

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")


def test_a_file_url_names_its_file(tmp_path):
    write(tmp_path, "my photos/a.jpg")
    file = tmp_path / "my photos/a.jpg"
    assert absolute(file.as_uri()) == absolute(f"file://{file.as_posix()}") == absolute(file) == file.as_posix()


def test_sources_lists_and_patterns_take_the_systems_separator(tmp_path):
    write(tmp_path, "photos/x86/a.jpg", "photos/2019/raw/b.jpg")
    kept, raw = tmp_path / "photos/x86/a.jpg", os.sep.join(["2019", "raw"])  # noqa: PTH118
    (tmp_path / "list.txt").write_text(f"{kept}\n")
    for source in tmp_path / "photos", tmp_path / "list.txt", tmp_path / "photos/**/*.jpg":
        table = listing(source, exclude=[stored_pattern(raw)])
        assert list(table["path"][table["problem"] == ""]) == [kept.as_posix()]
    (member,) = listing(pack(tmp_path / "a.zip", {"cat/c.jpg": b"c"}))["path"]
    assert list(listing(member)["path"]) == [member]


def test_a_run_inside_its_source_is_not_listed(tmp_path):
    write(tmp_path, "a.jpg", "run/b.jpg")
    assert list(listing(tmp_path, run_folder=tmp_path / "run")["path"]) == [(tmp_path / "a.jpg").as_posix()]


@on_windows
def test_one_folder_in_two_spellings_is_listed_once(tmp_path):
    write(tmp_path, "photos/cats/a.jpg")
    assert len(listing(tmp_path / "photos", tmp_path / "PHOTOS/cats")) == 1


def test_a_pattern_reaches_distcat_as_it_was_typed(tmp_path):
    write(tmp_path, "a.none", "b.none")
    assert "[ab].none is not a distcat run" in cli("status", "[ab].none", cwd=tmp_path).stderr


def test_a_file_is_replaced_once_its_reader_lets_go(tmp_path):
    write(tmp_path, "status.json")
    threading.Timer(0.2, (tmp_path / "status.json").open().close).start()
    Folder(str(tmp_path)).write("status.json", b"new")
    assert (tmp_path / "status.json").read_bytes() == b"new"


@on_windows
def test_a_table_that_stays_open_in_a_spreadsheet_is_named(tmp_path):
    write(tmp_path, "categories.csv")
    with (tmp_path / "categories.csv").open(), pytest.raises(DistcatError, match=r"categories\.csv.*Close"):
        Folder(str(tmp_path)).write("categories.csv", b"new")


def test_a_name_typed_with_composed_accents_finds_the_file_that_macos_decomposed(sort, photos, tmp_path):
    typed, stored = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))
    paths = pd.Series([f"/photos/{stored}/{stored}.jpg", "/photos/b.jpg"])
    given = [f"{typed}/{typed}.jpg", f"/photos/{typed}/{typed}.jpg"]
    assert find_paths(given, paths) == dict.fromkeys(given, 0)
    shutil.move(photos / "coins", photos / stored)
    labels = {photos / typed / "0-0.jpg": "coins", photos / "astronaut/0-0.jpg": "astronaut"}
    assert sort(photos, tmp_path / "run").evaluate(labels)["uncategorised"] == 0
