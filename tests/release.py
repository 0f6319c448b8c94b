"""The last release's own command, taken from git history, for tests of the runs that it wrote."""

import atexit
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import pytest

RELEASE = "14819f1"  # format 1


@cache
def _checkout():
    archive = subprocess.run(["git", "archive", RELEASE, "distcat"], cwd=Path(__file__).parents[1], capture_output=True)
    if archive.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs commit {RELEASE} in git history")
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


def released(*arguments):
    """Run the release's `distcat` with these arguments, whose paths are absolute. Returns what it printed."""
    command = [sys.executable, "-m", "distcat", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": _checkout()}
    done = subprocess.run(command, cwd=_checkout(), env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
