import json
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from distcat import DistcatError
from distcat.storage import lease, status
from distcat.storage.folder import Folder
from distcat.storage.lease import Lease
from distcat.storage.status import read_report, read_status, write_report


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.05)
    return Folder(str(tmp_path))


def abandon(folder, seconds_ago, detached=False):
    """Leave the claim of a driver that died on another machine."""
    with Lease(folder, "old", dict) as old:
        old.acquire()
    gone = {"state": "running", "machine": "elsewhere", "detached": detached, "updated": time.time() - seconds_ago}
    write_report(folder, read_report(folder) | gone)


def test_a_second_job_is_refused_and_leaves_the_first_alone(folder):
    with Lease(folder, "first", dict) as first:
        first.acquire()
        with pytest.raises(DistcatError, match="Another job is running"), Lease(folder, "second", dict) as second:
            second.acquire()
        assert read_status(folder)["state"] == "running"
        first.check()
    assert read_status(folder)["state"] == "finished"


@pytest.mark.parametrize(("seconds_ago", "state"), [(100, "dead"), (25, "running")])
def test_a_silent_claim_expires_and_is_taken_over(folder, seconds_ago, state):
    abandon(folder, seconds_ago)
    assert read_status(folder)["state"] == state
    with Lease(folder, "new", dict) as new:
        new.acquire()
        assert read_status(folder)["job"] == "new"


def test_a_claim_expires_after_30_seconds_of_silence(folder, monkeypatch):
    abandon(folder, 0)
    updated = json.loads(folder.read("store/status.json"))["updated"]
    for seconds, state in (29.9, "running"), (30.1, "dead"):
        monkeypatch.setattr(status, "time", SimpleNamespace(time=lambda seconds=seconds: updated + seconds))
        assert read_status(folder)["state"] == state


def test_a_job_that_waits_for_a_claim_is_refused_as_soon_as_its_owner_comes_back(folder, monkeypatch):
    abandon(folder, 0)
    with Lease(folder, "old", dict) as back:
        monkeypatch.setattr(lease, "time", SimpleNamespace(**vars(time) | {"sleep": lambda _: back.acquire()}))
        with pytest.raises(DistcatError, match="Another job is running"):
            Lease(folder, "new", dict).await_vacancy()


@pytest.mark.parametrize(("evicted", "state"), [(True, "running"), (False, "failed")])
def test_a_detached_job_has_failed_unless_its_worker_was_shutting_down(folder, evicted, state):
    with pytest.raises(ValueError), Lease(folder, "job", dict, lambda: evicted) as failing:
        failing.acquire()
        raise ValueError
    assert read_status(folder)["state"] == state


def test_a_detached_job_that_was_replaced_does_not_come_back(folder):
    abandon(folder, 100, detached=True)
    with Lease(folder, "new", dict) as new:
        new.acquire()
    with pytest.raises(lease.Cancelled), Lease(folder, "old", dict, lambda: False) as old:
        old.acquire()
    assert (read_status(folder)["state"], read_status(folder)["job"]) == ("finished", "new")


def test_a_detached_job_that_was_cancelled_while_silent_stops_on_its_return(folder):
    abandon(folder, 100, detached=True)
    assert lease.cancel(folder)
    assert read_status(folder)["state"] == "cancelled"
    with pytest.raises(lease.Cancelled), Lease(folder, "old", dict, lambda: False) as old:
        old.acquire()


def test_a_job_that_lost_its_claim_stops_and_reports_nothing(folder):
    with pytest.raises(DistcatError, match="taken over"), Lease(folder, "slow", dict) as slow:
        slow.acquire()
        folder.create("store/claims/2")
        for _ in range(200):
            time.sleep(0.05)
            slow.check()
    assert read_status(folder)["state"] == "running"


def test_a_failure_is_told_without_its_secret(folder, caplog):
    with pytest.raises(ValueError), Lease(folder, "job", dict) as failing:
        failing.acquire()
        raise ValueError("at https://ann:hunter2@127.0.0.1/a.jpg")
    told = read_status(folder)
    assert told["state"] == "failed"
    for text in told["error"], Path(told["log"]).read_text(), caplog.text:
        assert ("a.jpg" in text, "hunter2" in text) == (True, False)


def test_a_dead_job_has_a_cause_which_the_next_job_logs(folder):
    abandon(folder, 100)
    dead = read_status(folder)
    assert (dead["job"], dead["ended"], "last reported at " + dead["updated"] in dead["error"]) == ("old", None, True)
    with Lease(folder, "new", dict) as new:
        new.acquire()
    assert dead["error"] in Path(read_status(folder)["log"]).read_text()


def test_a_status_of_the_last_release_is_read(folder):
    old = {"state": "running", "error": None, "stage": "cut", "done": 0, "total": 0, "unit": "", "seconds_left": None}
    write_report(folder, old | {"updated": 0, "claim": 1, "job": "old", "machine": "node7 1 ", "pid": 5})
    folder.create("store/claims/1")
    told = read_status(folder)
    assert (told["state"], told["started"], told["log"], "node7" in told["error"]) == ("dead", None, None, True)
    with Lease(folder, "new", dict) as new:
        new.acquire()
    assert read_status(folder)["state"] == "finished"


def test_a_detached_job_may_lose_any_number_of_workers_but_not_four_at_one_point(folder):
    def lose_worker(done):
        report = {"stage": "extract", "done": done, "total": 9, "unit": "files"}
        with suppress(OSError), Lease(folder, "job", lambda: report, lambda: evicted) as driver:
            evicted = False
            driver.acquire()
            evicted = True
            raise OSError

    for done in 1, 2, 3, 4, 5, 5, 5, 5:
        lose_worker(done)
    with pytest.raises(DistcatError, match="died 4 times in extract at 5/9 files"):
        lose_worker(5)
    told = read_status(folder)
    assert (told["state"], told["stage"]) == ("failed", "extract")
    assert Path(told["log"]).read_text().count("The driver lost its worker") == 8
    assert len(folder.names("logs")) == 1
