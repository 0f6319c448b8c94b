import itertools
import random
import shutil
import tarfile

import pandas as pd
import pytest
from PIL import Image

import distcat
from benchmarks.duplicates import EDITS, edited, invoice, jpeg
from distcat.cluster import copies
from distcat.sources.reading import Unreadable
from tests.archives import QUICK_ARGUMENTS, cli, snapshot, write_archive
from tests.pictures import dng, paged, resaved, saved, taken
from tests.release import released


def links(run, column):
    """By file name."""
    table = run.table()
    table = table[table[column] != ""]
    return dict(
        zip(*(table[name].str.split("::").str[0].str.split("/").str[-1] for name in ("path", column)), strict=True)
    )


def with_look_alikes(photos):
    """Adds files that thumbnails take for copies, and two true copies that are larger than their originals."""
    first, second, third = (Image.open(photos / f"motorcycle/0-{number}.jpg") for number in range(3))
    enlarged = Image.open(photos / "astronaut/0-3.jpg")
    files = {f"invoice{number}.jpg": jpeg(invoice(10235 + number)) for number in range(4)}
    files |= {"a.tif": paged([first, second], "TIFF"), "b.tif": paged([first, third], "TIFF")}
    files["enlarged.jpg"] = jpeg(enlarged.resize((2 * enlarged.width, 2 * enlarged.height)), 30)
    files["poor.png"] = resaved(resaved((photos / "astronaut/0-4.jpg").read_bytes(), "JPEG", quality=30))
    files["equal copy.jpg"] = (photos / "coins/0-5.jpg").read_bytes()
    (photos / "other things").mkdir()
    for name, content in files.items():
        (photos / "other things" / name).write_bytes(content)
    return photos


COPIES = {"enlarged.jpg": "0-3.jpg", "poor.png": "0-4.jpg", "equal copy.jpg": "0-5.jpg"}


def exported(folder):
    return [file for file in folder.rglob("*") if file.is_file() and not file.name.startswith(".")]


def test_only_what_can_be_deleted_is_a_duplicate(sort, photos, tmp_path):
    run = sort(with_look_alikes(photos), tmp_path / "run")
    assert links(run, "duplicate_of") == COPIES
    assert links(run, "duplicate_kind") == dict.fromkeys(COPIES, "altered") | {"equal copy.jpg": "identical"}
    assert len(links(run, "version_of")) == 2
    assert {*itertools.chain(*links(run, "version_of").items())} == {"a.tif", "b.tif", "0-0.jpg"}


def test_copies_in_a_compressed_tar_are_confirmed(sort, photos, tmp_path):
    with tarfile.open(tmp_path / "photos.tar.gz", "w:gz") as tar:
        tar.add(with_look_alikes(photos), "photos")
    assert links(sort(tmp_path / "photos.tar.gz", tmp_path / "run"), "duplicate_of") == COPIES


@pytest.mark.parametrize("added", [False, True])
def test_versions_are_linked_and_kept_and_stay_on_one_side(sort, photos, tmp_path, client, added):
    (more := tmp_path / "more").mkdir()
    originals = {f"{how}.jpg": photos / f"astronaut/0-{number}.jpg" for number, how in enumerate(EDITS)}
    for name, original in originals.items():
        (more / name).write_bytes(edited(Image.open(original), name[:-4], random.Random(0)))
    originals["raw.dng"] = photos / "motorcycle/0-7.jpg"
    (more / "raw.dng").write_bytes(dng(Image.open(originals["raw.dng"])))
    run = sort(photos, tmp_path / "run").add(more, client=client) if added else sort([photos, more], tmp_path / "run")
    run.add(write_archive(tmp_path / "later", count=1, seed=1), client=client)

    table = run.table().set_index("path", drop=False)
    main = table["version_of"].mask(table["version_of"] == "", table["path"])
    assert (table["duplicate_of"] == "").all()
    assert (table["version_of"] != "").sum() == len(originals)
    assert all(main[str(more / name)] == main[str(original)] for name, original in originals.items())
    assert main[str(more / "raw.dng")] == str(more / "raw.dng")
    for share in 0.3, 0.6:
        run.export(out := tmp_path / str(share), drop_duplicates=True, validation=share)
        sides = {file.resolve(): file.relative_to(out).parts[0] for file in exported(out)}
        assert all(sides[more / name] == sides[original] for name, original in originals.items())


def test_an_original_that_cannot_be_read_confirms_nothing_until_it_can(sort, photos, tmp_path, monkeypatch, capsys):
    Image.open(photos / "coins/0-0.jpg").save(photos / "copy.jpg", quality=60)
    with monkeypatch.context() as patch:
        patch.setattr(copies, "read_files", lambda files, _: (Unreadable("no answer", True) for _ in files))
        assert links(sort(photos, tmp_path / "run"), "duplicate_of") == {}
    assert "could not be read: 1" in capsys.readouterr().err
    assert links(sort(photos, tmp_path / "run"), "duplicate_of") == {"copy.jpg": "0-0.jpg"}


def test_the_command_accounts_for_every_kind_of_file(photos, tmp_path):
    picture = Image.open(photos / "coins/0-0.jpg").resize((120, 90))
    files = {"a.mov": b"\0\0\0\x14ftypqt  ", "b.jpg": b"\0\0\0\x14ftypmp42", "c.pdf": b"%PDF-1.4", "d.txt": b"text"}
    files["e.jpg"] = saved(picture, "JPEG", exif=taken("2020:01:02 00:00:00"))[:-2]
    for name, content in files.items():
        (photos / name).write_bytes(content)
    done = cli("run", photos, "-o", tmp_path / "run", "-k", 3, "--workers", 1, *QUICK_ARGUMENTS)
    assert "Skipped as unsupported: 1 PDF, 2 video" in done.stdout
    table = pd.read_csv(tmp_path / "run/categories.csv", dtype=str, keep_default_na=False).set_index("path")
    rows = table.loc[[str(photos / name) for name in files], ["status", "reason", "width", "height", "exif_time"]]
    assert rows.to_numpy().tolist() == [
        ["skipped", "unsupported: video", "", "", ""],
        ["skipped", "unsupported: video", "", "", ""],
        ["skipped", "unsupported: PDF", "", "", ""],
        ["skipped", "not an image", "", "", ""],
        ["ok", "truncated: only its end marker is missing", "120", "90", "2020-01-02T00:00:00"],
    ]


@pytest.fixture(scope="module")
def _released_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    photos = with_look_alikes(write_archive(folder / "photos"))
    (photos / "cut.jpg").write_bytes(
        next(write_archive(folder / "cut", count=1, seed=5).rglob("*.jpg")).read_bytes()[:-2]
    )
    released("run", photos, "-o", folder / "run", "-k", 4, "--workers", 1, *QUICK_ARGUMENTS)
    (folder / "edits.json").write_text('{"names": {"0": "first"}, "moves": {"coins/0-1.jpg": "mine"}}')
    released("edit", folder / "run", folder / "edits.json")
    return folder / "run"


@pytest.fixture
def old(_released_run, tmp_path):
    """A run of format 1, whose duplicates are wrong."""
    run = distcat.open_run(shutil.copytree(_released_run, tmp_path / "run"))
    assert {"0-3.jpg", "0-4.jpg", "0-0.jpg"} < links(run, "duplicate_of").keys()
    return run


def test_a_run_of_format_1_drops_only_equal_files_until_its_copies_are_confirmed(old, tmp_path, capsys):
    usable = (old.table()["status"] == "ok").sum()
    assert old.export(tmp_path / "out", drop_duplicates=True)["images"] == usable - 1
    assert f"distcat run -o {old.location}" in capsys.readouterr().err
    assert links(old.edit({"names": {1: "second"}}), "duplicate_of") == {"equal copy.jpg": "0-5.jpg"}
    assert links(old, "version_of")["0-3.jpg"] == "enlarged.jpg"


@pytest.mark.parametrize("command", ["run", "add", "cut"])
def test_the_next_job_confirms_the_copies_of_format_1(old, tmp_path, client, command):
    before, features = old.table(), snapshot(tmp_path / "run", "store/outputs/features-*/descriptors/c*")
    if command == "add":
        old.add(write_archive(tmp_path / "more", count=1, seed=1), client=client)
    else:
        distcat.categorize(output=old.location, k=3 if command == "cut" else None, client=client)
    after = old.table()
    assert links(old, "duplicate_of") == COPIES
    assert (after["status"] == "ok").all()
    assert features and features.items() <= snapshot(tmp_path / "run").items()
    if command != "cut":
        kept = before.loc[before["status"] == "ok", ["path", "category", "name"]]
        assert len(kept.merge(after)) == len(kept)
        assert distcat.categorize(output=old.location, client=client).table().equals(after)
