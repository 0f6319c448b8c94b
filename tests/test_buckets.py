"""Whole jobs with the source and the run in a real S3 server."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import quote

import pandas as pd
import pytest
from distributed import Security

import distcat
from tests.archives import QUICK_ARGUMENTS, cli, command
from tests.clusters import DaskProcesses
from tests.s3_server import KEY, SECRET, require
from tests.sources.helpers import pack


@pytest.fixture
def bucket(s3, archive):
    url = s3.folder_url()
    s3.fs.put(f"{archive}/", f"{url}/photos", recursive=True)
    return url


def assert_same(table, finished):
    pd.testing.assert_frame_equal(table.drop(columns="path"), distcat.Run(finished).table().drop(columns="path"))


def test_a_bucket_gives_the_local_result_and_keeps_no_secret(s3, bucket, sort, finished, capfd):
    with_keys = bucket.replace("://", f"://{KEY}:{quote(SECRET, safe='')}@")
    run = sort(f"{with_keys}/photos", f"{with_keys}/run")
    assert_same(run.table(), finished)
    assert run.similar(f"{bucket}/photos/coins/0-0.jpg", 1)[0]["path"] == f"{bucket}/photos/coins/0-0.jpg"
    kept = b"".join(s3.fs.cat(f"{bucket}/run", recursive=True, on_error="omit").values())
    assert b"0123456789" not in kept.replace(b"0123456789abcdef", b"") + repr((run, capfd.readouterr())).encode()
    with pytest.raises(distcat.UsageError, match="Name the sources again"):
        distcat.categorize(output=f"{bucket}/run")


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz", ".zip"])
def test_an_archive_gives_the_result_of_its_folder(sort, archive, finished, tmp_path, suffix):
    members = {str(file.relative_to(archive)): file.read_bytes() for file in archive.glob("*/*")}
    run = sort(pack(tmp_path / f"photos{suffix}", members), tmp_path / "packed")
    assert_same(run.table(), finished)
    assert run.evaluate() == distcat.Run(finished).evaluate()


def tls_environment(folder):
    security = Security.temporary()
    (folder / "tls.pem").write_text(security.tls_ca_file)
    (folder / "tls.key").write_text(security.tls_client_key)
    files = {"CA_FILE": "tls.pem"}
    for role in "SCHEDULER", "WORKER", "CLIENT":
        files |= {f"{role}__CERT": "tls.pem", f"{role}__KEY": "tls.key"}
    environment = {f"DASK_DISTRIBUTED__COMM__TLS__{name}": str(folder / file) for name, file in files.items()}
    return environment | {"DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True"}


@pytest.mark.slow
def test_a_job_on_dask_processes_over_tls_rides_out_30_seconds_without_its_server(s3, bucket, finished, tmp_path):
    tls = tls_environment(tmp_path)
    with DaskProcesses(tmp_path / "control", protocol="tls", env=tls) as cluster:
        cluster.start_scheduler()
        cluster.start_worker()
        cluster.start_worker()
        cluster.hold("extract")
        job = command("run", f"{bucket}/photos", "-o", f"{bucket}/run", "-k", 3, *QUICK_ARGUMENTS)
        with subprocess.Popen([*job, "--scheduler", cluster.address], env=os.environ | tls) as driver:
            cluster.held_pid()
            s3.stop()
            cluster.release()
            time.sleep(30)
            s3.start()
        assert driver.returncode == 0
    assert "finished" in cli("status", f"{bucket}/run").stdout
    assert_same(distcat.Run(f"{bucket}/run").table(), finished)


@pytest.mark.slow
def test_hosts_that_share_no_files_finish_a_detached_job_though_a_worker_dies(archive, finished, tmp_path):
    require(all(map(shutil.which, ["weed", "ip", "unshare"])) and os.geteuid() == 0, "root with iproute2 and weed")
    (tmp_path / "s3").mkdir()
    scenario = ["unshare", "--net", "--mount", sys.executable, "-m", "tests.namespaces", archive, tmp_path]
    subprocess.run(scenario, check=True, cwd=Path(__file__).parents[1])
    assert_same(pd.read_parquet(tmp_path / "table.parquet"), finished)
