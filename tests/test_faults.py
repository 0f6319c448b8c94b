"""Each fault ends, after at most the same command again, in the table of an undisturbed run."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pandas as pd
import psutil
import pytest
from distributed import LocalCluster

import distcat
from tests.archives import QUICK_ARGUMENTS, cli, command, snapshot, write_archive
from tests.clusters import DaskProcesses, wait_for
from tests.s3_server import require

pytestmark = pytest.mark.slow

TASK_STAGES = ["extract", "dedupe", "codebook", "encode", "shortlist", "match"]
SHARDS = "store/outputs/features-*/done/*"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_archive(tmp_path_factory.mktemp("photos"), count=24)


@pytest.fixture(scope="module")
def undisturbed(sort, photos, tmp_path_factory):
    return sort(photos, tmp_path_factory.mktemp("run")).table()


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with DaskProcesses(tmp_path_factory.mktemp("control")) as processes:
        yield processes


@pytest.fixture
def cluster(shared_cluster):
    if not shared_cluster.scheduler:
        shared_cluster.start_scheduler()
    while len(shared_cluster.workers) < 2:
        shared_cluster.start_worker()
    yield shared_cluster
    shared_cluster.release()


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def arguments(photos, run, cluster):
    return ["run", photos, "-o", run, "-k", 3, *QUICK_ARGUMENTS, "--scheduler", cluster.address]


def succeeds(*arguments):
    done = cli(*arguments)
    assert done.returncode == 0, done.stderr
    return done


def assert_undisturbed(run, undisturbed, shards=None):
    pd.testing.assert_frame_equal(distcat.Run(run).table(), undisturbed)
    if shards:
        assert shards.items() <= snapshot(run, SHARDS).items()


def state(run):
    return distcat.Run(run).status()["state"]


def driver_pid(run):
    return json.loads((run / "store/status.json").read_text())["pid"]


def test_a_worker_is_killed_in_each_stage(arguments, cluster, run, undisturbed):
    for stage in TASK_STAGES:
        (cluster.control / f"kill-{stage}").touch()
    succeeds(*arguments)
    assert not list(cluster.control.glob("kill-*"))
    assert_undisturbed(run, undisturbed)


# Dies when the stage's first task is done or, in a stage with no tasks, after its first write of substance.
DYING_DRIVER = """
import os, signal, sys
from distcat.cli import main
from distcat.progress import Progress
from distcat.storage.folder import Folder

fatal, advance, write = sys.argv.pop(1), Progress.advance, Folder.write
last_write = {"scan": "manifest", "cut": "tree-", "publish": "report/data/"}.get(fatal, "never")

def advancing(self, amount):
    if amount and self.report()["stage"] == fatal:
        os.kill(os.getpid(), signal.SIGKILL)
    advance(self, amount)

def writing(self, name, data, **options):
    write(self, name, data, **options)
    if last_write in name:
        os.kill(os.getpid(), signal.SIGKILL)

Progress.advance, Folder.write = advancing, writing
main()
"""


def test_the_driver_is_killed_in_each_stage(arguments, run, undisturbed):
    shards = {}
    for stage in ["scan", *TASK_STAGES, "cut", "publish"]:
        killed = subprocess.run([sys.executable, "-c", DYING_DRIVER, stage, *map(str, arguments)], capture_output=True)
        assert killed.returncode == -signal.SIGKILL, (stage, killed.stderr)
        assert state(run) == "dead"
        shards = snapshot(run, SHARDS) | shards
    succeeds(*arguments)
    assert_undisturbed(run, undisturbed, shards)


@pytest.mark.parametrize("how", ["killed", "retired", "terminated"])
def test_a_detached_job_is_running_while_its_driver_moves_to_another_worker(arguments, cluster, run, undisturbed, how):
    cluster.hold("shortlist")
    assert "running" in succeeds(*arguments, "--detach").stdout
    cluster.held_pid()
    shards = snapshot(run, SHARDS)
    cluster.end_worker(driver_pid(run), how)
    cluster.release()
    assert wait_for(lambda: {state(run)} - {"running"}) == {"finished"}, distcat.Run(run).status()
    assert_undisturbed(run, undisturbed, shards)


def test_a_detached_driver_whose_workers_keep_dying_fails_with_the_cause(arguments, cluster, run, undisturbed):
    def next_driver(last):
        report = json.loads((run / "store/status.json").read_text())
        return report["pid"] != last and report["stage"] == "cut" and report["pid"]

    cluster.hold("driver-cut")
    succeeds(*arguments, "--detach")
    pid = None
    for _ in range(4):
        cluster.end_worker(pid := wait_for(partial(next_driver, pid)), "killed")
    wait_for(lambda: state(run) == "failed")
    status = distcat.Run(run).status()
    assert "died 4 times in cut" in status["error"]
    cluster.release()
    succeeds(*shlex.split(status["resume"])[1:])
    assert distcat.Run(run).wait()["state"] == "finished"
    assert_undisturbed(run, undisturbed)


def test_a_detached_job_is_cancelled_while_its_driver_moves(arguments, cluster, run):
    cluster.hold("shortlist")
    succeeds(*arguments, "--detach")
    cluster.held_pid()
    cluster.end_worker(pid := driver_pid(run), "killed")
    cluster.hold("match")  # The driver may be queued behind a held task, and must not finish either.
    wait_for(lambda: not psutil.pid_exists(pid))
    assert distcat.Run(run).cancel()
    assert state(run) == "cancelled"


def test_a_live_run_refuses_a_second_driver_and_stops_when_cancelled(arguments, cluster, run, undisturbed):
    cluster.hold("encode")
    succeeds(*arguments, "--detach")
    cluster.held_pid()
    for second in cli(*arguments), cli(*arguments, "--detach"):
        assert second.returncode == 1
        assert "Another job is running" in second.stderr
    status = json.loads(succeeds("status", run, "--json").stdout)
    assert (status["state"], status["stage"], status["total"]) == ("running", "encode", 72)
    assert "cancelled in encode" in succeeds("cancel", run).stdout
    cluster.release()
    shards = snapshot(run, SHARDS)
    succeeds(*arguments)
    assert_undisturbed(run, undisturbed, shards)


def test_a_job_that_is_cancelled_exits_with_3_and_one_that_is_terminated_with_130(arguments, cluster, run):
    cluster.hold("extract")
    for stop, expected in (lambda: succeeds("cancel", run), 3), (lambda: driver.terminate(), 130):
        with subprocess.Popen(command(*arguments)) as driver:
            wait_for(lambda: (run / "run.json").exists() and state(run) == "running")
            stop()
        assert (driver.returncode, state(run)) == (expected, "cancelled")
        waited = cli("status", run, "--wait")
        assert waited.returncode == 3
        assert f"`distcat run -o {run} --scheduler {cluster.address}` resumes" in waited.stdout


def test_a_detached_driver_is_sized_against_its_workers_limit(photos, run, tmp_path):
    with DaskProcesses(tmp_path / "control") as cluster:
        cluster.start_scheduler()
        cluster.start_worker(options=["--memory-limit", "680MB"])
        refused = cli("run", photos, "-o", run, *QUICK_ARGUMENTS, "--scheduler", cluster.address, "--detach")
    assert (refused.returncode, "its worker may use 544.0 MB" in refused.stderr) == (1, True), refused.stderr
    assert state(run) == "failed"


@pytest.mark.parametrize("detach", [False, True])
def test_an_adaptive_cluster_that_starts_with_no_workers_does_the_job(photos, run, undisturbed, detach):
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, threads_per_worker=1, memory_limit=None, **local) as cluster:
        cluster.adapt(minimum=0, maximum=2, interval="200ms")
        where = ["--scheduler", cluster.scheduler_address, *["--detach"] * detach]
        succeeds("run", photos, "-o", run, "-k", 3, *QUICK_ARGUMENTS, *where)
        succeeds("status", run, "--wait")
        wait_for(lambda: not cluster.workers)
    assert_undisturbed(run, undisturbed)


def test_a_detached_job_that_fails_tells_why(photos, cluster, run):
    refused = cli("run", photos / "missing", "-o", run, *QUICK_ARGUMENTS, "--scheduler", cluster.address, "--detach")
    assert (refused.returncode, "does not exist" in refused.stderr) == (2, True)
    status = distcat.Run(run).status()
    assert (status["state"], "does not exist" in status["error"]) == ("failed", True)


def test_the_scheduler_is_restarted_and_its_workers_are_waited_for(arguments, cluster, run, undisturbed):
    cluster.hold("match")
    with subprocess.Popen(command(*arguments), stderr=subprocess.PIPE, text=True) as driver:
        cluster.held_pid()
        cluster.stop()
        cluster.release()
        cluster.start_scheduler()
        told = driver.communicate(timeout=120)[1]
    assert (driver.returncode, "Lost the Dask scheduler" in told, "Traceback" in told) == (1, True, False), told
    shards = snapshot(run, SHARDS)
    with subprocess.Popen(command(*arguments), stderr=subprocess.PIPE, text=True) as driver:
        assert any("no workers yet" in line for line in driver.stderr)
        cluster.start_worker()
        cluster.start_worker()
        driver.communicate(timeout=120)
    assert_undisturbed(run, undisturbed, shards)


def test_ctrl_c_and_the_same_command_resume(photos, run, undisturbed):
    arguments = ["run", photos, "-o", run, "-k", 3, *QUICK_ARGUMENTS, "--workers", 1]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it, and so would its child.
    with subprocess.Popen(command(*arguments), stderr=subprocess.PIPE, text=True, start_new_session=True) as driver:
        shards = wait_for(lambda: {path: time for path, time in snapshot(run, SHARDS).items() if not path.suffix})
        os.killpg(driver.pid, signal.SIGINT)
        told = driver.communicate(timeout=60)[1]
    assert (driver.returncode, "Traceback" in told, state(run)) == (130, False, "cancelled"), told
    succeeds(*arguments)
    assert_undisturbed(run, undisturbed, shards)


def test_a_full_disk_is_named_and_loses_nothing(photos, tmp_path, cluster, undisturbed):
    disk = tmp_path / "disk"
    disk.mkdir()
    mounted = shutil.which("mount") and subprocess.run(["mount", "-t", "tmpfs", "-o", "nr_inodes=50", "tmpfs", disk])
    require(mounted and mounted.returncode == 0, "the right to mount a tmpfs")
    try:
        arguments = ["run", photos, "-o", disk / "run", "-k", 3, *QUICK_ARGUMENTS, "--scheduler", cluster.address]
        full = cli(*arguments)
        assert (full.returncode, "is full" in full.stderr, "Traceback" in full.stderr) == (1, True, False), full.stderr
        time.sleep(2)  # for tasks that had started
        shards = snapshot(disk / "run", SHARDS)
        subprocess.run(["mount", "-o", "remount,nr_inodes=9999", disk], check=True)
        succeeds(*arguments)
        assert_undisturbed(disk / "run", undisturbed, shards)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_workers_that_cannot_do_the_job_are_named_before_any_work(photos, run, tmp_path):
    other = tmp_path / "other"
    shutil.copytree(distcat.__path__[0], other / "distcat")
    (other / "distcat/newer.py").write_text("NEWER = True\n")
    with DaskProcesses(tmp_path / "control") as cluster:
        cluster.start_scheduler()
        cluster.start_worker(env={"PYTHONPATH": os.pathsep.join([str(other), str(Path(__file__).parents[1])])})
        refused = cli("run", photos, "-o", run, *QUICK_ARGUMENTS, "--scheduler", cluster.address)
    assert refused.returncode == 1
    assert "tcp://127.0.0.1" in refused.stderr.partition("has distcat")[0].splitlines()[-1]
    assert not snapshot(run, SHARDS)
