"""A job as whoever operates it sees it: its log, its status, and the nightly recipe."""

import json
import logging
import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import distcat
from distcat.storage.folder import Folder
from distcat.storage.lease import Lease
from tests.archives import cli, interrupted, write_archive
from tests.clusters import DaskProcesses


def log_of(run):
    return Path(run.status()["log"]).read_text()


def test_each_job_leaves_a_log_which_goes_through_logging_too(sort, archive, tmp_path, caplog):
    caplog.set_level(logging.INFO, "distcat")
    run = sort(archive, tmp_path / "run", progress=False)
    status, log = run.status(), log_of(run)
    assert f"Job {status['job']} started" in log.splitlines()[0]
    assert f"Job {status['job']} finished" in log.splitlines()[-1]
    assert socket.gethostname() == status["host"] in log
    assert re.search(r"extract +24/24 files, .*done in", log)
    records = [record for record in caplog.records if record.name == "distcat.job"]
    assert [line.split(maxsplit=2)[2] for line in log.splitlines()] == [record.getMessage() for record in records]
    assert {(record.job, record.run) for record in records} == {(status["job"], run.location)}

    started, ended = (datetime.fromisoformat(status[name]) for name in ("started", "ended"))
    assert datetime.now(UTC) - timedelta(hours=1) < started <= ended <= datetime.now(UTC)
    run.edit({"names": {0: "x"}})
    assert (run.status()["command"], len(list(tmp_path.glob("run/logs/*")))) == ("edit", 2)


def test_the_retries_of_the_driver_and_of_the_workers_are_counted_in_the_log(sort, archive, tmp_path, monkeypatch):
    write, waiting = Folder.write, {"store/manifest": 1, "/done/1": 3}

    def unsteady(self, name, data, **options):
        for _ in range(sum(waiting.pop(ending) for ending in list(waiting) if name.endswith(ending))):
            logging.getLogger("distcat.retries").warning("no answer from https://ann:hunter2@127.0.0.1/%s", name)
        write(self, name, data, **options)

    monkeypatch.setattr(Folder, "write", unsteady)
    log = log_of(sort(archive, tmp_path / "run"))
    assert sum(map(int, re.findall(r"Storage retries in the \w+: (\d+)", log))) == 4
    assert ("store/manifest" in log, "hunter2" in log) == (True, False)


def test_a_failure_is_logged_with_its_stage_and_resumes_on_the_same_scheduler(finished, client, monkeypatch):
    monkeypatch.setattr("distcat.stages.extract.with_facts", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        distcat.categorize(output=finished, client=client)
    assert re.search(r"ERROR .* failed in extract.*Traceback.*ZeroDivisionError", log_of(distcat.Run(finished)), re.S)
    waited = cli("status", finished, "--wait", "--json")
    assert waited.returncode == 1
    assert json.loads(waited.stdout)["resume"] == f"distcat run -o {finished} --scheduler {client.scheduler.address}"


def test_an_add_is_resumed_by_add_wherever_the_run_now_is(finished, tmp_path):
    with interrupted("distcat.pipeline.is_up_to_date"):
        distcat.Run(finished).add(workers=1)
    moved = finished.rename(tmp_path / "my run")
    assert distcat.Run(moved).status()["resume"] == f"distcat add '{moved}' --workers 1"


def test_wait_returns_when_the_job_ends(finished):
    run = distcat.Run(finished)
    with ThreadPoolExecutor() as threads, Lease(Folder(str(finished)), "job", dict) as lease:
        lease.acquire()
        waiting = threads.submit(run.wait)
        assert (run.wait(timeout=0.5)["state"], waiting.done()) == ("running", False)
    assert (waiting.result()["state"], waiting.result()["job"]) == ("finished", "job")


@pytest.mark.slow
def test_the_nightly_recipe(sort, photos, tmp_path):
    page = (Path(__file__).parents[1] / "docs/clusters.md").read_text()
    recipe = re.search(r"## Every night.*?```sh\n(.*?)```", page, re.S)[1]
    run = sort(photos, tmp_path / "run")
    before = run.table().set_index("path")["category"]

    with DaskProcesses(tmp_path / "control") as cluster:
        cluster.start_scheduler()
        cluster.start_worker()
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        environment = {**os.environ, "PATH": path, "RUN": run.location, "SCHEDULER": cluster.address}

        def night():
            return subprocess.run(["sh", "-c", recipe], env=environment, timeout=300).returncode

        assert (night(), "Nothing is new" in log_of(run)) == (0, True)
        away = write_archive(photos, count=2, seed=1).rename(tmp_path / "unmounted")
        assert (night(), "does not exist" in log_of(run)) == (2, True)
        away.rename(photos)
        assert (night(), "New files: 6." in log_of(run)) == (0, True)

    after = run.table().set_index("path")["category"]
    assert (len(after), after[before.index].equals(before)) == (30, True)
