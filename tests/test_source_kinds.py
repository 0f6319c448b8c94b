"""Clutter, exclusions, data sets and keyed URLs, from the command to the table."""

import http.server
import json
import os
import shutil
import tarfile
import threading
import zipfile

import pytest

import distcat
from distcat import UsageError
from tests.archives import QUICK_ARGUMENTS, SUBJECTS, cli, snapshot, write_archive
from tests.release import released
from tests.sources.helpers import pack, save_parquet


def skipped(run):
    table = run.table()
    return sorted(os.path.basename(path) for path in table["path"][table["status"] == "skipped"])  # noqa: PTH119


def litter(photos):
    write_archive(photos / "@eaDir", ["coins"], 2, seed=1)
    (photos / "coins/._0-0.jpg").write_bytes(b"\0\5\26\7")
    return photos


def test_clutter_changes_no_category_and_exclusions_are_remembered(sort, photos, finished, tmp_path, capsys):
    run, clean = sort(litter(photos), out := tmp_path / "out"), distcat.Run(finished)
    assert skipped(run) == ["._0-0.jpg", "@eaDir"]
    assert run.table()["category"].dropna().tolist() == clean.table()["category"].tolist()
    assert run.evaluate() == clean.evaluate()
    assert "2 files and folders, such as" in capsys.readouterr().err

    sort(None, out, exclude=["coins", "cions"], include_clutter=True)
    assert "--exclude cions: nothing" in capsys.readouterr().err
    assert skipped(sort(None, out, 2)) == ["coins", "coins"]
    (tmp_path / "job.toml").write_text('Exclude = "./photos/coins"\ninclude-clutter = false\n')
    assert skipped(sort(None, out, job=tmp_path / "job.toml")) == ["@eaDir", "coins"]
    with pytest.raises(UsageError, match=r"No image is left.*change --exclude"):
        sort(None, out, exclude="*.jpg")
    assert skipped(run) == ["@eaDir", "coins"]

    new = write_archive(tmp_path / "new", ["astronaut"], 2, seed=2)
    assert cli("add", out, new, "--exclude", "2-0.jpg", "--workers", 1).returncode == 0
    assert skipped(run) == ["2-0.jpg", "@eaDir", "coins"]
    assert cli("run", "-o", out, "--exclude", "", "--include-clutter", "--workers", 1).returncode == 0
    assert skipped(run) == []


@pytest.mark.parametrize("kind", ["webdataset", "parquet"])
def test_a_data_set_is_sorted_as_its_files_are_and_brings_its_labels(sort, archive, finished, tmp_path, kind):
    files, plain = sorted(archive.glob("*/*.jpg")), distcat.Run(finished)
    for shard in range(2):
        images = {f"{number:02}": file.read_bytes() for number, file in list(enumerate(files))[shard::2]}
        labels = {key: SUBJECTS.index(files[int(key)].parent.name) for key in images}
        if kind == "parquet":
            cells = [{"bytes": data, "path": f"{key}.jpg"} for key, data in images.items()]
            save_parquet(tmp_path / f"s-{shard}.parquet", {"image": cells, "label": list(labels.values())}, 5)
        else:
            sides = {f"{key}.cls": b"%d" % label for key, label in labels.items()}
            pack(
                tmp_path / f"s-{shard}.tar", dict(sorted((sides | {f"{k}.jpg": v for k, v in images.items()}).items()))
            )
    run = sort(tmp_path / ("s-{0..1}.parquet" if kind == "parquet" else "s-{0..1}.tar"), tmp_path / "out")
    table = run.table().sort_values("path", key=lambda paths: paths.str.extract(r"(\d\d)\.jpg")[0])
    assert table["category"].tolist() == plain.table()["category"].tolist()
    assert run.evaluate() == pytest.approx(plain.evaluate())
    assert run.similar(table["path"].iloc[5], 1)[0]["path"] == table["path"].iloc[5]
    run.export(tmp_path / "export")
    exported = sorted(tmp_path.glob("export/*/*"), key=lambda file: file.name)
    assert [file.read_bytes() for file in exported] == [file.read_bytes() for file in files]


def test_exported_members_keep_their_dates(sort, photos, tmp_path):
    for file in photos.glob("*/*"):
        os.utime(file, (0, 1_500_000_000))
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(photos / "coins", "coins")
    shutil.make_archive(tmp_path / "b", "zip", photos / "astronaut")
    sort([tmp_path / "a.tar", tmp_path / "b.zip"], tmp_path / "run", 2).export(tmp_path / "out")
    assert list(snapshot(tmp_path / "out", "*/*").values()) == [1_500_000_000 * 10**9] * 16


@pytest.fixture
def keyed(archive):
    """URLs that differ only in their key, on a server that tells neither size nor date, and each one's file."""
    files = {f"/get?key=hush{number}": file for number, file in enumerate(sorted(archive.glob("*/0-[01].jpg")))}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response_only(200)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(files.get(self.path, archive / "coins/0-7.jpg").read_bytes())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {f"http://127.0.0.1:{server.server_port}{path}": file for path, file in files.items()}
        server.shutdown()


@pytest.mark.parametrize("listed", [False, True])
def test_urls_that_differ_in_a_key_are_numbered_in_the_order_given(sort, keyed, tmp_path, listed):
    for urls in list(keyed), list(reversed(keyed)):
        (labels := tmp_path / "list.csv").write_text(
            "url,label\n" + "".join(f"{url},{keyed[url].parent.name}\n" for url in urls)
        )
        run, public = sort(labels if listed else urls, tmp_path / "run", 2), urls[0].partition("?")[0]
        paths = [run.similar(keyed[url], 1)[0]["path"] for url in urls]
        assert paths == run.table()["path"].tolist() == [public, *(f"{public}#{number}" for number in range(2, 7))]
    assert not any(b"hush" in file.read_bytes() for file in snapshot(tmp_path / "run"))
    if listed:
        assert run.evaluate(labels) == run.evaluate(
            {path: keyed[url].parent.name for path, url in zip(paths, urls, strict=True)}
        )
    else:
        with pytest.raises(UsageError, match="#6"):
            sort(urls[:5], tmp_path / "run", 2)
    with pytest.raises(distcat.DistcatError, match="6 of the 6 images could not be exported"):
        run.export(tmp_path / "out")


def test_a_run_and_exports_of_the_last_release_go_on_as_they_were(photos, client, tmp_path, extracted):
    more = [file.read_bytes() for file in sorted(write_archive(tmp_path / "more", ["coins"], 4, seed=3).glob("*/*"))]
    pack(litter(photos) / "shard.tar", {"0.jpg": more[0], "0.cls": b"1"})
    zipped = pack(photos / "a.zip", {"xx.jpg": more[1], "__MACOSX/._xx.jpg": b"1"}, zipfile.ZIP_STORED)
    zipped.write_bytes(zipped.read_bytes().replace(b"xx.jpg", "é.jpg".encode()))
    save_parquet(photos / "inside.parquet", {"image": more[2:3]})
    listed = save_parquet(tmp_path / "list.parquet", {"path": ["more/coins/3-3.jpg"], "preview": more[3:]})
    released("run", photos, listed, "-o", tmp_path / "old", "-k", 3, "--workers", 1, *QUICK_ARGUMENTS)
    released("export", tmp_path / "old", "--folders", out := tmp_path / "out", "--copy")
    run = distcat.open_run(shutil.move(tmp_path / "old", folder := tmp_path / "run"))
    table, copies = run.table(), snapshot(out, "*/*")

    run.export(out, copy=True)
    assert snapshot(out, "*/*") == copies
    (garbled,) = table["path"][table["path"].str.startswith("zip://├")]
    assert run.similar(garbled, 1)[0]["path"] == garbled
    distcat.categorize(None, folder, 4, client=client).export(out, copy=True)
    assert run.table()["path"].equals(table["path"])
    assert (run.table()["status"] == "ok").equals(table["status"] == "ok")
    assert run.table()["status"][table["path"].str.contains("__MACOSX")].tolist() == ["failed"]  # as outside a zip
    assert not extracted
    assert sorted(file.name for file in out.glob("*/*")) == sorted(file.name for file in copies)

    run.add(litter(write_archive(tmp_path / "new", ["coins"], 1, seed=4)), client=client).export(out, copy=True)
    assert len(run.table()) == len(table) + 3
    assert [file.name for file in out.glob("*/*") if "~" not in file.name] == ["4-0.jpg"]

    paths = distcat.categorize(None, folder, include_clutter=False, client=client).table()["path"]
    assert {
        f"{photos}/@eaDir",
        f"zip://é.jpg::file://{zipped}",
        f"parquet://image/0::file://{photos}/inside.parquet",
    } < set(paths)
    assert json.loads((folder / "run.json").read_text())["include_clutter"] is False
