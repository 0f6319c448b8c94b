import json
import time
from types import SimpleNamespace

import pytest

from distcat import DistcatError
from distcat.storage import lease
from distcat.storage.folder import Folder
from distcat.storage.lease import Lease, read_status


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.05)
    return Folder(str(tmp_path))


def abandon(folder, seconds_ago, detached=False):
    """Leave the claim of a driver that died on another machine."""
    with Lease(folder, "old", dict) as old:
        old.acquire()
    status = json.loads(folder.read("store/status.json"))
    status |= {"state": "running", "machine": "elsewhere", "detached": detached, "updated": time.time() - seconds_ago}
    folder.write("store/status.json", json.dumps(status).encode())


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
        assert lease.current_job(folder) == "new"


def test_a_claim_expires_after_30_seconds_of_silence(folder, monkeypatch):
    abandon(folder, 0)
    updated = json.loads(folder.read("store/status.json"))["updated"]
    for seconds, state in (29.9, "running"), (30.1, "dead"):
        monkeypatch.setattr(lease, "time", SimpleNamespace(time=lambda seconds=seconds: updated + seconds))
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
    assert (read_status(folder)["state"], lease.current_job(folder)) == ("finished", "new")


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


def test_a_failure_is_told_without_its_secret(folder):
    with pytest.raises(ValueError), Lease(folder, "job", dict) as failing:
        failing.acquire()
        raise ValueError("at https://ann:hunter2@127.0.0.1/a.jpg")
    status = read_status(folder)
    assert (status["state"], "a.jpg" in status["error"], "hunter2" in status["error"]) == ("failed", True, False)
