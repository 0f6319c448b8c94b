import ipaddress
import json
import os
import pty
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

import distcat
from tests.archives import QUICK, QUICK_ARGUMENTS, cli, command


def listeners(process):
    found = set()
    with suppress(psutil.NoSuchProcess):
        for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            with suppress(psutil.Error):
                found |= {link.laddr for link in member.net_connections() if link.status == psutil.CONN_LISTEN}
    return found


def test_the_demo_sorts_its_photographs_on_a_cluster_that_listens_on_loopback_alone(tmp_path):
    seen, pipe = set(), subprocess.PIPE
    with subprocess.Popen(
        command("demo", "--preset", "classic"), cwd=tmp_path, stdout=pipe, stderr=pipe, text=True
    ) as demo:
        while demo.poll() is None:
            seen |= listeners(demo)
            time.sleep(0.3)
        results, progress = demo.communicate()
    assert demo.returncode == 0, progress
    assert len(seen) >= 4
    assert all(ipaddress.ip_address(address.ip).is_loopback for address in seen)
    assert "Dashboard: http://127.0.0.1:" in progress
    assert "\x1b" not in progress
    assert "Traceback" not in progress
    assert "1 skipped, 1 failed" in results
    assert float(results.split()[-1]) >= 0.7


def test_a_script_with_no_main_guard_and_one_worker_gets_the_categories_of_two(archive, finished, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os, distcat\n"
        "print('once')\n"
        "before = dict(os.environ)\n"
        f"distcat.categorize({str(archive)!r}, 'out', 3, preset='classic', settings={QUICK!r}, workers=1)\n"
        "assert all(os.environ.get(name) == before.get(name) for name in ('OMP_NUM_THREADS', 'PYTHONHASHSEED'))\n"
    )
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "once\n"), done.stderr
    assert distcat.Run(tmp_path / "out").table().equals(distcat.Run(finished).table())


def test_a_terminal_gets_bars(finished):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command("run", "-o", finished, "-k", 2), stderr=theirs, env=environment) as recut:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while data := os.read(ours, 4096):
                shown += data
    os.close(ours)
    assert recut.returncode == 0
    assert "━".encode() in shown


def test_status_and_evaluate_answer_in_json(finished):
    status = json.loads(cli("status", finished, "--json").stdout)
    assert (status["state"], status["result"]["ok"], status["result"]["categories"]) == ("finished", 24, 3)
    measures = json.loads(cli("evaluate", finished, "--json").stdout)
    assert {"accuracy", "nmi", "ari", "sivic", "conditional_entropy"} <= measures.keys()


def test_status_loads_no_numerical_library(finished):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *command("status", finished)[1:]], capture_output=True, text=True
    )
    assert "finished" in done.stdout
    assert not {"numpy", "pandas", "distributed"} & {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--set", "nonsense"], "KEY=VALUE"),
        (["-k", "0"], "cut.k"),
        (["--detach"], "--scheduler"),
        (["--workers", "0"], "--workers"),
    ],
)
def test_a_wrong_call_exits_with_2_and_no_traceback(archive, tmp_path, extra, message):
    done = cli("run", archive, "-o", tmp_path / "run", *QUICK_ARGUMENTS, *extra)
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (2, True, False)
    assert not (tmp_path / "run").exists()


def test_a_model_that_cannot_be_had_stops_the_run_and_names_both_remedies(archive, tmp_path):
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    done = cli("run", archive, "-o", tmp_path / "run", "--model", "nobody/nothing", env=offline)
    assert (done.returncode, "--model" in done.stderr, "--preset classic" in done.stderr) == (1, True, True)
