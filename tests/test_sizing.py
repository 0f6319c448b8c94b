import shutil
import types

import pytest
from PIL import Image

import distcat
from tests.archives import QUICK, QUICK_ARGUMENTS, cli, snapshot, write_archive


@pytest.fixture
def estimate(client):
    def estimate(sources, output, **settings):
        return distcat.estimate(sources, output, preset="classic", settings=QUICK | settings, client=client)

    return estimate


def test_a_dry_run_writes_nothing(archive, tmp_path):
    done = cli("run", archive, "-o", tmp_path / "run", *QUICK_ARGUMENTS, "--workers", 1, "--dry-run")
    assert done.returncode == 0, done.stderr
    assert [line.split(":")[0] for line in done.stdout.splitlines()] == ["Files", "Time", "Storage", "Memory"]
    assert not (tmp_path / "run").exists()


def test_the_estimate_of_storage_holds_with_other_files_among_the_images(estimate, sort, tmp_path):
    photos = write_archive(tmp_path / "photos", count=50)
    for number in range(400):
        (photos / f"{number}.xmp").write_text("notes")
    expected = estimate(photos, tmp_path / "run")
    sort(photos, tmp_path / "run")
    stored = sum(path.stat().st_size for path in snapshot(tmp_path / "run"))
    assert (expected.files, expected.to_extract) == (550, 550)
    assert expected.storage == pytest.approx(stored, rel=0.3)


def test_finished_work_is_left_out_of_the_estimate(estimate, sort, photos, tmp_path):
    first = estimate(photos, tmp_path / "run")
    sort(photos, tmp_path / "run")
    write_archive(photos, ["coins"], count=2, seed=1)
    before = snapshot(tmp_path / "run")
    later = estimate(photos, tmp_path / "run")
    assert (later.files, later.to_extract) == (26, 2)
    assert later.storage < first.storage / 4
    assert snapshot(tmp_path / "run") == before


def test_a_learned_preset_is_estimated(client, archive, tiny_model, tmp_path):
    found = distcat.estimate(archive, tmp_path / "run", model=tiny_model, client=client)
    assert found.storage > 24 * 1000


def test_a_sample_without_features_is_estimated(estimate, tmp_path):
    (tmp_path / "photos").mkdir()
    Image.new("RGB", (64, 64)).save(tmp_path / "photos/blank.png")
    assert estimate(tmp_path / "photos", tmp_path / "run").files == 1


def free_space(monkeypatch, free):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: types.SimpleNamespace(free=free, total=10**9))


def test_a_job_too_large_for_the_disk_is_refused_before_it_writes(estimate, sort, archive, tmp_path, monkeypatch):
    free_space(monkeypatch, 100_000)
    for start in sort, estimate:
        with pytest.raises(distcat.DistcatError, match=r"has 100\.0 kB free"):
            start(archive, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_job_that_only_just_fits_runs(estimate, sort, archive, tmp_path, monkeypatch):
    free_space(monkeypatch, estimate(archive, tmp_path / "run").storage * 1.1)
    assert sort(archive, tmp_path / "run").status()["state"] == "finished"


def test_a_job_too_large_for_the_driver_is_refused(sort, archive, tmp_path, monkeypatch):
    monkeypatch.setattr("distcat.sizing.estimate._memory_limit", lambda: 2**20)
    with pytest.raises(distcat.DistcatError, match="The driver needs about"):
        sort(archive, tmp_path / "run")
    assert not (tmp_path / "run").exists()
