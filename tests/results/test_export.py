import itertools
import os
import re
import shutil
import tarfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import distcat
from distcat.results.export import _safe
from distcat.storage.folder import Folder
from tests.archives import SUBJECTS, snapshot, write_archive
from tests.pictures import dng
from tests.sources.helpers import write

IMAGE_FOLDER_SUFFIXES = {".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp"}


def classes(folder):
    """Each class's files, by the rules of torchvision's ImageFolder."""
    found = {path.name: sorted(path.iterdir()) for path in folder.iterdir() if path.is_dir()}
    for files in found.values():
        assert files
        for file in files:
            with Image.open(file) as image:
                assert file.suffix.lower() in IMAGE_FOLDER_SUFFIXES
                assert Image.registered_extensions()[file.suffix.lower()] == image.format
    return found


def originals(folder):
    return {str(file.readlink()): name for name, files in classes(folder).items() for file in files}


@pytest.fixture(scope="module")
def awkward(sort, archive, tmp_path_factory):
    """A run with copies, wrong suffixes, a GIF, and an archive member whose path leads upwards."""
    photos = shutil.copytree(archive, tmp_path_factory.mktemp("awkward") / "photos")
    for number in range(8):
        shutil.copy(photos / f"coins/0-{number}.jpg", photos / f"copy-{number}.jpg")
    (photos / "astronaut/0-0.jpg").rename(photos / "astronaut/no suffix")
    (photos / "astronaut/0-1.jpg").rename(photos / os.fsdecode(b"astronaut/caf\xe9.png"))
    Image.open(photos / "astronaut/0-2.jpg").save(photos / "astronaut/moving.gif")
    with tarfile.open(photos.parent / "more.tar.gz", "w:gz") as tar:
        tar.add(write_archive(photos.parent / "packed", ["coins"], 1, seed=1) / "coins/1-0.jpg", "../../../up.jpg")
    return sort([photos, photos.parent / "more.tar.gz"], photos.parent / "run")


def test_links_follow_the_table_through_edits_and_repeats(run, tmp_path):
    out = tmp_path / "out"
    assert run.export(out) == {"images": 24, "categories": 3}
    assert originals(out) == run.table().set_index("path")["name"].to_dict()
    run.edit({"names": {0: "../..", 1: "A/b", 2: "a_B"}}).export(out)
    assert classes(out).keys() == {"_", "A_b", "a_B_2"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "run"]

    table = run.edit({"merges": [[1, 2]], "moves": {"coins/0-0.jpg": 1}}).table()
    limit = table["confidence"].median()
    run.export(out, min_confidence=limit)
    assert originals(out).keys() == set(table["path"][table["confidence"] >= limit])


def test_copies_are_never_overwritten_or_deleted(run, archive, tmp_path):
    before = snapshot(archive)
    run.export(out := tmp_path / "out")
    run.export(out, copy=True)
    files = classes(out)["category_000"]
    assert not any(file.is_symlink() for file in files)
    files[0].write_bytes(b"retouched")
    run.edit({"names": {0: "renamed"}, "moves": {"coins/0-0.jpg": 1}}).export(out, copy=True)
    assert [file.read_bytes() for file in out.glob("*/*")].count(b"retouched") == 1
    exported = snapshot(out)
    with pytest.raises(distcat.UsageError, match="deletes no image"):
        run.export(out, copy=True, min_confidence=1)
    assert (snapshot(out), snapshot(archive), len(exported)) == (exported, before, 25)


def test_every_image_arrives_in_a_form_that_loads(awkward, tmp_path):
    awkward.export(out := tmp_path / "a/b/out")
    files = {file.stem: file for files in classes(out).values() for file in files}
    assert len(snapshot(tmp_path)) == len(snapshot(out)) == len(awkward.table()) + 1
    found = {stem: (files[stem].suffix, files[stem].is_symlink()) for stem in ("no suffix", "caf_xe9", "moving", "up")}
    assert list(found.values()) == [(".jpg", True), (".jpg", True), (".png", False), (".jpg", False)]
    kept = (awkward.table()["duplicate_of"] == "").sum()
    assert awkward.export(tmp_path / "kept", drop_duplicates=True)["images"] == kept < len(awkward.table())


@pytest.mark.parametrize("share", [0.01, 0.5, 0.99])
def test_a_split_has_every_class_on_both_sides_and_copies_on_one(awkward, tmp_path, share):
    awkward.export(tmp_path, validation=share)
    train, val = classes(tmp_path / "train"), classes(tmp_path / "val")
    assert train.keys() == val.keys() == set(awkward.table()["name"])
    contents = [{file.read_bytes() for files in side.values() for file in files} for side in (train, val)]
    assert not contents[0] & contents[1]
    assert len(contents[1]) == pytest.approx(share * 25, abs=3.5)


def test_a_category_of_one_picture_is_set_aside(run, tmp_path):
    run.edit({"moves": {"coins/0-0.jpg": "alone"}}).export(out := tmp_path / "out", validation=0.25)
    assert classes(out / "train").keys() == classes(out / "val").keys()
    assert list(classes(out / "unsplit")) == ["alone"]


def test_an_export_inside_the_source_is_not_scanned_and_hides_nothing(sort, photos, tmp_path):
    run = sort(photos, tmp_path / "run")
    table = run.table()
    for place, cause in [(photos, "source"), (tmp_path, "source"), (photos / "coins", "other files")]:
        with pytest.raises(distcat.UsageError, match=cause):
            run.export(place)
    run.export(photos / "sorted", copy=True)
    assert sort(None, run.location).table().equals(table)

    run.export(tmp_path / "earlier")
    (photos / "coins/0-0.jpg").unlink()
    with pytest.raises(distcat.DistcatError, match=r"1 of the 24 images .*coins/0-0\.jpg"):
        run.export(tmp_path / "out")
    assert len(originals(tmp_path / "out")) == 23
    sort(None, run.location).export(tmp_path / "earlier")
    assert len(originals(tmp_path / "earlier")) == 23


def test_a_class_folder_that_is_a_link_is_not_followed(run, tmp_path):
    run.export(out := tmp_path / "out")
    (out / "cats").symlink_to(tmp_path)
    with pytest.raises(distcat.UsageError, match="is a link"):
        run.edit({"names": {0: "cats"}}).export(out)


@pytest.mark.parametrize("option", [{"validation": 1}, {"validation": -0.1}, {"min_confidence": float("nan")}])
def test_wrong_options_write_nothing(run, tmp_path, option):
    with pytest.raises(distcat.UsageError):
        run.export(tmp_path / "out", **option)
    assert not (tmp_path / "out").exists()


@given(st.text(st.sampled_from("./\\ :\0\né猫CONnul"), max_size=200))
def test_any_name_becomes_one_visible_part_of_a_path(name):
    safe = _safe(name)
    assert Path(safe).parts == (safe,)
    assert not safe.startswith(".") and "\\" not in safe and "\0" not in safe and len(safe.encode()) <= 240


def test_exporting_again_notices_an_original_that_has_gone(sort, photos, tmp_path):
    run = sort(photos, tmp_path / "run")
    run.export(tmp_path / "sorted")
    (photos / "coins/0-0.jpg").unlink()
    with pytest.raises(distcat.DistcatError, match="1 of the 24 images"):
        run.export(tmp_path / "sorted")
    assert len(originals(tmp_path / "sorted")) == 23


def exported(folder):
    """Each file's content, with any code in its name as ~."""
    files = [file for file in folder.rglob("*") if file.is_file() and file != folder / ".distcat"]
    return sorted((re.sub(r"~\w{10}", "~", str(file.relative_to(folder))), file.read_bytes()) for file in files)


def test_a_file_has_a_code_only_where_its_name_is_shared_and_keeps_the_name_it_has(run, archive, tmp_path):
    moves = {f"{subject}/0-{number}.jpg": subject for subject in SUBJECTS for number in range(8)}
    run.edit({"moves": moves}).export(out := tmp_path / "out")
    assert exported(out) == exported(archive)

    (out / "coins/0-2.png").write_bytes(b"mine")
    (out / "coins/0-2.jpg").unlink()
    moves = {"astronaut/0-0.jpg": "coins", "astronaut/0-1.jpg": "pair", "coins/0-1.jpg": "pair"}
    run.edit({"moves": moves}).export(out)
    assert (out / "coins/0-0.jpg").readlink() == archive / "coins/0-0.jpg"
    assert (out / "coins/0-2.png").read_bytes() == b"mine"
    coded = [name for name, _ in exported(out) if "~" in name]
    assert coded == ["coins/0-0~.jpg", "coins/0-2~.jpg", "pair/0-1~.jpg", "pair/0-1~.jpg"]


def test_a_file_dragged_to_another_class_goes_back(run, tmp_path):
    run.export(out := tmp_path / "out", copy=True)
    before = exported(out)
    (out / "mine").mkdir()
    shutil.move(dragged := next(out.glob("category_000/*")), out / "mine")
    run.export(out, copy=True)
    assert dragged.exists() and exported(out) == before


def test_copies_keep_their_dates(sort, photos, tmp_path):
    Image.open(photos / "coins/0-0.jpg").save(photos / "converted.gif")
    for file in photos.rglob("*.*"):
        os.utime(file, ns=(0, 10**18 + 5))
    sort(photos, tmp_path / "run").export(tmp_path / "out", copy=True)
    assert set(snapshot(tmp_path / "out", "*/*").values()) == {10**18 + 5}


def test_a_file_managers_litter_does_not_keep_a_class_alive(run, tmp_path):
    run.export(out := tmp_path / "out", copy=True)
    write(out, "category_000/.DS_Store", "category_000/._0-0.jpg", "category_000/@eaDir/0-0.jpg/small.jpg")
    write(out, "category_001/.DS_Store", "category_001/notes.txt", "category_002/.DS_Store")
    run.edit({"names": {0: "a", 1: "b"}}).export(out, copy=True)
    assert {path.name for path in out.glob("category*")} == {"category_001", "category_002"}
    assert (out / "category_001/notes.txt").exists() and (out / "category_002/.DS_Store").exists()


class Killed(BaseException):
    pass


@pytest.mark.parametrize("again", [False, True])
def test_an_export_killed_at_any_step_resumes(run, tmp_path, monkeypatch, again):
    """The second export swaps two categories whose files have the same names."""
    (start := tmp_path / "start").mkdir()
    moves = {f"{subject}/0-{number}.jpg": subject for subject in SUBJECTS for number in range(8)}
    numbers = run.edit({"moves": moves}).table().groupby("name")["category"].first()
    if again:
        run.export(start, copy=True)
        run.edit({"names": {numbers["coins"]: "astronaut", numbers["astronaut"]: "coins"}})
    run.export(tmp_path / "whole", copy=True)
    rename = os.rename

    for allowed in (0, 1, 5, 12, 20, 30):
        out, steps = shutil.copytree(start, tmp_path / f"out{allowed}"), itertools.count()

        def dying(*paths, steps=steps, allowed=allowed):
            if next(steps) >= allowed:
                raise Killed
            rename(*paths)

        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(os, "rename", dying)
            patch.setattr(type(Folder(str(out))._fs), "rm_file", lambda *_: None)  # A killed process tidies nothing.
            run.export(out, copy=True)
        assert not list(out.glob("*/*.partial"))
        run.export(out, copy=True)
        assert exported(out) == exported(tmp_path / "whole")


def test_a_moved_run_knows_its_export_and_another_run_does_not(run, sort, archive, tmp_path):
    run.export(out := tmp_path / "out")
    moved = distcat.open_run(shutil.move(run.location, tmp_path / "moved"))
    moved.edit({"merges": [[0, 1]]}).export(out)
    assert originals(out) == moved.table().set_index("path")["name"].to_dict()
    with pytest.raises(distcat.UsageError, match="export of another run"):
        sort(archive / "coins", tmp_path / "other").export(out)


def test_export_says_what_its_filters_left_out(run, awkward, tmp_path, capsys):
    run.edit({"moves": {"coins/0-0.jpg": "sure"}}).export(tmp_path / "all")
    assert "Left out" not in capsys.readouterr().err
    kept = run.table().query("confidence == 1")
    run.export(tmp_path / "sure", min_confidence=1)
    said, images, categories = capsys.readouterr().err, 24 - len(kept), 4 - kept["name"].nunique()
    assert f"{images} of the 24 images ({images} by --min-confidence), and {categories} of the 4 categories" in said
    awkward.export(tmp_path / "kept", drop_duplicates=True)
    copies = (awkward.table()["duplicate_of"] != "").sum()
    assert f"({copies} by --drop-duplicates)." in capsys.readouterr().err


@pytest.mark.parametrize("form", ["gif", "dng"])
def test_a_converted_file_goes_like_a_link_unless_it_may_be_the_only_one(sort, photos, tmp_path, form):
    picture = Image.open(photos / "coins/0-0.jpg")
    twins = [photos / f"{name}.{form}" for name in ("a", "twin")]
    for twin in twins:
        twin.write_bytes(dng(picture)) if form == "dng" else picture.save(twin)
    run, out = sort(photos, tmp_path / "run"), tmp_path / "out"
    run.export(out)
    (converted,) = (file for file in out.glob("*/twin*") if not file.is_symlink())

    def refused(**options):
        with pytest.raises(distcat.UsageError, match="deletes no image"):
            run.export(out, drop_duplicates=True, **options)
        assert converted.exists()

    refused(copy=True)
    for file in converted, twins[1]:
        content = file.read_bytes()
        file.write_bytes(content + b"edited")
        refused()
        file.write_bytes(content)
    twins[1].rename(tmp_path / "away")
    refused()
    (tmp_path / "away").rename(twins[1])
    run.export(out, drop_duplicates=True)
    assert not list(out.glob("*/twin*")) and twins[1].exists()


def test_only_a_pictures_suffix_is_replaced(sort, photos, tmp_path):
    for number, name in enumerate(["scan.2020.01", "scan.2020.02", "wrong.HEIC"]):
        (photos / f"coins/0-{number}.jpg").rename(photos / name)
    sort(photos, tmp_path / "run").export(out := tmp_path / "out")
    assert {"scan.2020.01.jpg", "scan.2020.02.jpg", "wrong.jpg"} <= {file.name for file in out.glob("*/*")}


def test_without_copy_neither_a_copy_goes_nor_a_link_for_want_of_new_ones(run, tmp_path, monkeypatch):
    run.export(tmp_path / "copies", copy=True)
    with pytest.raises(distcat.UsageError, match="deletes no image"):
        run.export(tmp_path / "copies", min_confidence=run.table()["confidence"].median())
    run.export(tmp_path / "links")
    monkeypatch.setattr("distcat.results.export_folder.ExportFolder.takes_links", False)
    run.edit({"names": {0: "renamed"}}).export(tmp_path / "links")
    assert len(originals(tmp_path / "links")) == 24
