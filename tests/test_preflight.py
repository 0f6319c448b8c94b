"""What is a worker's fault, and what is one bad file."""

import shutil

import pytest

import distcat
from distcat import pipeline
from distcat.cluster.preflight import Needs
from distcat.sources import reading
from distcat.storage.folder import Folder
from distcat.storage.manifest import write_manifest
from tests.archives import QUICK


@pytest.fixture
def after_the_scan(monkeypatch):
    """Has something happen to the files once they are listed."""

    def arrange(change):
        monkeypatch.setattr(pipeline, "write_manifest", lambda *arguments: change() or write_manifest(*arguments))

    return arrange


def test_a_folder_that_nobody_can_read_is_failed_rows_on_a_local_cluster(photos, tmp_path, after_the_scan):
    after_the_scan(lambda: shutil.rmtree(photos / "astronaut"))
    table = distcat.categorize(photos, tmp_path / "run", 2, preset="classic", settings=QUICK, workers=1).table()
    assert (table["status"] == "failed").equals(table["path"].str.contains("astronaut"))


def test_a_file_that_nobody_can_read_is_one_failed_row(sort, photos, tmp_path, after_the_scan, client):
    first = photos / "astronaut/0-0.jpg"
    (tmp_path / "away").hardlink_to(first)
    after_the_scan(first.unlink)
    run = sort(photos, tmp_path / "run")
    assert run.table().query("status == 'failed'")["path"].tolist() == [str(first)]
    first.hardlink_to(tmp_path / "away")  # The same size and time, so the listing is as it was.
    after_the_scan(lambda: None)
    assert set(run.add(client=client).table()["status"]) == {"ok"}


@pytest.fixture
def hide_from_workers(monkeypatch, client):
    """The workers share this process, so files are hidden from their checks once the driver has made its own."""

    def hide(part):
        read, run = reading.can_read, client.run

        def checking(*arguments, **options):
            monkeypatch.setattr(reading, "can_read", lambda file: "forbidden" if part in file["path"] else read(file))
            return run(*arguments, **options)

        monkeypatch.setattr(client, "run", checking)

    return hide


def test_one_file_that_only_the_driver_can_read_refuses_no_worker(sort, archive, tmp_path, hide_from_workers):
    hide_from_workers("astronaut/0-0.jpg")
    assert sort(archive, tmp_path / "run").status()["state"] == "finished"


def test_a_worker_that_lacks_a_folder_is_named(sort, archive, tmp_path, hide_from_workers):
    hide_from_workers("/coins/")
    with pytest.raises(distcat.DistcatError, match=r"tcp://.* cannot read .*/coins/.*\nKeep the sources") as refusal:
        sort(archive, tmp_path / "run")
    assert "Install" not in str(refusal.value)


def test_no_two_workers_write_one_probe_and_none_is_left(tmp_path, monkeypatch):
    written, write = [], Folder.write
    needs = Needs(Folder(str(tmp_path))).announced()
    monkeypatch.setattr(Folder, "write", lambda self, name, data: written.append(name) or write(self, name, data))
    for _ in range(3):
        monkeypatch.setattr("distcat.cluster.preflight._passed", set())  # as in another process
        assert needs.problem() == ""
    assert (len(set(written)), [file.name for file in tmp_path.glob("store/probe/*")]) == (3, ["driver"])
