import os
import shutil
from pathlib import Path

import pytest

from distcat.errors import DistcatError, UsageError
from distcat.storage.snapshot import MARKER
from tests.sources.helpers import contents, listing, write


def names(table, folder):
    return sorted(path.removeprefix(f"{folder}/") for path in table["path"])


def problems(table, folder):
    return {row.path.removeprefix(f"{folder}/"): row.problem for row in table.itertuples() if row.problem}


@pytest.fixture
def lock(monkeypatch):
    """Makes a folder unlistable, for root too."""
    locked, scandir = set(), os.scandir

    def guarded(path):
        if str(path).rstrip("/") in locked:
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    return lambda folder: locked.add(str(folder))


def test_every_file_gets_one_row_and_can_be_read_whatever_its_name(tmp_path):
    odd = ["a/x.jpg", "b/x.jpg", "a, [1] é🐈", ".hidden", "a::b", "new\nline", "what?token=1", "back\\slash"]
    write(tmp_path, *odd, os.fsdecode(b"caf\xe9"), r"caf\xe9")
    expected = {name: name.encode() for name in odd} | {r"caf\xe9": b"caf\xe9", r"caf\x5cxe9": rb"caf\xe9"}
    table = listing(tmp_path, spread=None)
    assert contents(table) == {f"{tmp_path}/{name}": data for name, data in expected.items()}


def test_links_are_followed_and_loops_end(tmp_path):
    write(tmp_path, "photos/z.jpg", "other/b.jpg", "single.jpg", "unrelated.jpg")
    photos = tmp_path / "photos"
    links = {"alias": "z.jpg", "more": "../other", "more2": "../other", "one": "../single.jpg", "up": "..", "self": "."}
    for name, target in (links | {"broken": "gone", "knot": "knot"}).items():
        (photos / name).symlink_to(target)
    (tmp_path / "other/back").symlink_to(photos)
    os.mkfifo(photos / "pipe")
    table = listing(photos)
    assert names(table, photos) == ["broken", "knot", "more/b.jpg", "one", "pipe", "z.jpg"]
    assert problems(table, photos) == {
        "broken": "broken link",
        "knot": "broken link",
        "pipe": "a socket, pipe or device, not a file",
    }


def test_a_file_reached_twice_keeps_the_name_that_its_first_source_gave(tmp_path):
    write(tmp_path, "a/1.jpg", "a/sub/2.jpg")
    (tmp_path / "b").symlink_to("a")
    (tmp_path / "list.txt").write_text("a/1.jpg\nb/sub/2.jpg\n")
    sources = [tmp_path / name for name in ["b/1.jpg", "a/sub", "a", "b", "list.txt", "a/*.jpg", "a"]]
    assert names(listing(*sources), tmp_path) == ["a/sub/2.jpg", "b/1.jpg"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.jpg", ["1.jpg", "[1].jpg"]),
        ("[1].jpg", ["[1].jpg"]),
        ("[0-9].jpg", ["1.jpg"]),
        ("trip [2020]/*.jpg", ["trip [2020]/2.jpg"]),
        ("**/*.png", ["trip [2020]/deep/3.png"]),
        ("t*", ["trip [2020]/2.jpg", "trip [2020]/deep/3.png"]),
        ("trip [2020]/**", ["trip [2020]/2.jpg", "trip [2020]/deep/3.png"]),
    ],
)
def test_patterns(tmp_path, pattern, expected):
    write(tmp_path, "1.jpg", "[1].jpg", "trip [2020]/2.jpg", "trip [2020]/deep/3.png")
    (tmp_path / "trip [2020]/deep/loop").symlink_to("..")
    assert names(listing(tmp_path / pattern), tmp_path) == expected


@pytest.mark.parametrize("pattern", ["", "*", "**/*.jpg", "**"])
def test_runs_and_exports_inside_a_source_are_not_scanned(tmp_path, pattern):
    write(tmp_path, "a.jpg", f"export/{MARKER}", "export/cats/b.jpg", "run/c.jpg")
    assert names(listing(tmp_path / pattern, run_folder=tmp_path / "run"), tmp_path) == ["a.jpg"]


def test_an_export_can_be_a_source_itself(tmp_path):
    write(tmp_path, MARKER, "cats/b.jpg")
    assert names(listing(tmp_path), tmp_path) == ["cats/b.jpg"]


@pytest.mark.parametrize("source", ["gone", "photos/empty", "*.png", "list.txt"])
def test_a_missing_or_empty_source_is_refused_even_beside_a_good_one(tmp_path, source):
    write(tmp_path, "photos/a.jpg")
    (tmp_path / "photos/empty").mkdir()
    (tmp_path / "list.txt").write_text("gone.jpg\n")
    with pytest.raises(UsageError, match="mounted"):
        listing(tmp_path / "photos", tmp_path / source)


@pytest.mark.parametrize("pattern", ["", "**/*.jpg"])
def test_an_unlistable_folder_is_a_row_unless_it_held_files(tmp_path, lock, pattern):
    write(tmp_path, "a.jpg", "sub/deep/b.jpg", "lost+found/x")
    lock(tmp_path / "lost+found")
    first = listing(tmp_path / pattern)
    assert problems(first, tmp_path) == {"lost+found": "cannot be listed (Permission denied)"}
    assert listing(tmp_path / pattern, known=first).equals(first)
    lock(tmp_path / "sub")
    with pytest.raises(DistcatError, match=r"Cannot list .*/sub: Permission denied"):
        listing(tmp_path / pattern, known=first)


@pytest.mark.parametrize("source", ["list.txt", "links", "linked"])
@pytest.mark.parametrize("mount_point_stays", [True, False])
def test_an_unmounted_drive_stops_a_rerun_and_one_deletion_does_not(tmp_path, source, mount_point_stays):
    files = [f"drive/{number}.jpg" for number in range(4)]
    write(tmp_path, *files, "links/own.jpg", "linked/own.jpg")
    (tmp_path / "list.txt").write_text("\n".join([*files, "links/own.jpg"]))
    (tmp_path / "linked/drive").symlink_to("../drive")
    for name in files:
        (tmp_path / "links" / name[-5:]).symlink_to(tmp_path / name)
    first = listing(tmp_path / source)
    (tmp_path / files[0]).unlink()
    second = listing(tmp_path / source, known=first)
    assert (second["problem"] == "").sum() == 4
    shutil.rmtree(tmp_path / "drive")
    if mount_point_stays:
        (tmp_path / "drive").mkdir()
    with pytest.raises(DistcatError, match="Nothing was changed"):
        listing(tmp_path / source, known=second)


def test_a_list_may_name_folders_and_missing_files(tmp_path):
    write(tmp_path, "a.jpg", "sub/b.jpg")
    (tmp_path / "LIST.TXT").write_text("sub\na.jpg\ngone.jpg\n")
    table = listing(tmp_path / "LIST.TXT")
    assert names(table, tmp_path) == ["a.jpg", "gone.jpg", "sub/b.jpg"]
    assert problems(table, tmp_path) == {"gone.jpg": "listed but missing"}


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    write(tmp_path, "huge.tif")
    os.truncate(tmp_path / "huge.tif", 513 << 20)
    assert problems(listing(tmp_path), tmp_path) == {"huge.tif": "larger than the limit of 512 MiB"}


@pytest.mark.parametrize("pattern", ["", "**/*.jpg"])
def test_a_path_too_long_to_open_gets_a_row_and_the_rest_is_listed(tmp_path, monkeypatch, pattern):
    write(tmp_path, "a.jpg", "z/b.jpg")
    monkeypatch.chdir(tmp_path)
    for _ in range(22):
        os.mkdir("d" * 200)  # noqa: PTH102
        write(Path(), "f" * 250 + ".jpg")
        os.chdir("d" * 200)
    table = listing(tmp_path / pattern)
    assert {"a.jpg", "z/b.jpg"} < set(names(table[table["problem"] == ""], tmp_path))
    refused = problems(table, tmp_path)
    assert set(refused.values()) == {"cannot be listed (File name too long)"}
    assert {name[-4:] for name in refused} == {"dddd", ".jpg"}
    assert listing(tmp_path / pattern, known=table).equals(table)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{08..10}.jpg", ["08.jpg", "09.jpg", "10.jpg"]),
        ("{train,val}", ["train/a.jpg", "val/b.jpg"]),
        ("{train,val}/*.jpg", ["train/a.jpg", "val/b.jpg"]),
        ("{x,y}", ["{x,y}/c.jpg"]),
        ("{x,y}/*.jpg", ["{x,y}/c.jpg"]),
    ],
)
def test_braces(tmp_path, source, expected):
    write(tmp_path, "08.jpg", "09.jpg", "10.jpg", "11.jpg", "train/a.jpg", "val/b.jpg", "{x,y}/c.jpg")
    assert names(listing(tmp_path / source), tmp_path) == expected


@pytest.mark.parametrize("braces", ["{0..999999999999}", "{0..999}{0..999}", "{a,b}" * 40])
def test_braces_past_the_limit_are_refused(tmp_path, braces):
    with pytest.raises(UsageError, match="more than 100,000 names"):
        listing(tmp_path / f"shard-{braces}.tar")
