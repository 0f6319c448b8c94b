"""Whole jobs and exports in each object store, and jobs whose credentials expire."""

import pandas as pd
import pytest

import distcat
from distcat.storage.urls import filesystem
from tests.archives import cli
from tests.clouds import amazon, azure, azurite, cloud, gcs_emulator, google, use_keys  # noqa: F401

# ruff: noqa: F811


def upload(cloud, archive):
    cloud.upload({f"photos/{file.relative_to(archive)}": file.read_bytes() for file in archive.glob("*/*")})
    return f"{cloud.url}/photos"


def assert_same(run, finished):
    pd.testing.assert_frame_equal(run.table().drop(columns="path"), distcat.Run(finished).table().drop(columns="path"))


@pytest.mark.slow
def test_a_refused_object_is_one_failed_row_until_it_can_be_read(cloud, sort, archive, finished):
    photos = upload(cloud, archive)
    cloud.server.interfere = lambda request: request.path.endswith("coins/0-5.jpg") and cloud.forbidden
    table = sort(photos, f"{cloud.url}/run").table()
    assert list(table["path"][table["status"] != "ok"]) == [f"{photos}/coins/0-5.jpg"]
    cloud.server.interfere = lambda request: None
    run = sort(photos, f"{cloud.url}/run")
    assert_same(run, finished)
    fs, out = filesystem(f"{cloud.url}/out")
    for validation in 0, 0.25:  # The second export moves the files of the first.
        run.export(f"{cloud.url}/out", validation=validation)
        images = [path for path in fs.find(out) if path.endswith(".jpg")]
        assert sorted(map(fs.cat_file, images)) == sorted(file.read_bytes() for file in archive.glob("*/*"))
        assert any("/train/" in path for path in images) == bool(validation)


def test_keys_that_expire_stop_the_job_and_new_ones_give_the_whole_result(amazon, sort, archive, finished, tmp_path):
    photos, expired = upload(amazon, archive), []

    def expire_midway(request):
        if request.path.endswith("coins/0-5.jpg"):
            expired.append(True)
        return expired and "renewed" not in request.headers["Authorization"] and amazon.expired

    amazon.server.interfere = expire_midway
    with pytest.raises(distcat.DistcatError, match=r"token has expired.*Renew them"):
        sort(photos, tmp_path / "mine")
    assert distcat.Run(tmp_path / "mine").status()["state"] == "failed"
    use_keys("renewed")  # The workers live on, with the old keys in hand.
    run = sort(photos, tmp_path / "mine")
    assert_same(run, finished)
    amazon.server.interfere = lambda request: amazon.expired
    for place in tmp_path / "out", f"{amazon.url}/out":
        with pytest.raises(distcat.DistcatError, match="Renew them"):
            run.export(place)


@pytest.mark.parametrize(("refusal", "told"), [("expired", "Renew them"), ("forbidden", "Access Denied")])
def test_status_tells_of_a_refusal_without_a_traceback(amazon, refusal, told):
    amazon.server.interfere = lambda request: getattr(amazon, refusal)
    status = cli("status", amazon.url)
    assert (status.returncode, len(status.stderr.splitlines())) == (1, 1)
    assert told in status.stderr
