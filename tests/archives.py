"""Small archives of real photographs, and helpers for looking at runs."""

import io
import subprocess
import sys
from contextlib import contextmanager
from unittest.mock import patch

import pytest

from distcat.demo import views

SUBJECTS = ("astronaut", "coins", "motorcycle")
VIEWS = 8

# With preset="classic": no model, and little work.
QUICK = {"features.side": 200, "features.max_features": 100, "codebook.words": 256, "shortlist.size": 10}
QUICK_ARGUMENTS = ["--preset", "classic", *(f"--set={key}={value}" for key, value in QUICK.items())]


def jpeg(picture):
    picture.save(buffer := io.BytesIO(), "JPEG", quality=90)
    return buffer.getvalue()


def write_archive(folder, subjects=SUBJECTS, count=VIEWS, seed=0):
    for subject in subjects:
        (folder / subject).mkdir(parents=True, exist_ok=True)
        for number, view in enumerate(views(subject, count, seed)):
            (folder / subject / f"{seed}-{number}.jpg").write_bytes(jpeg(view))
    return folder


def command(*arguments):
    return [sys.executable, "-m", "distcat", *map(str, arguments)]


def cli(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=600, **options)


def snapshot(folder, pattern="**/*"):
    """Each file with when it was written: equal before and after where nothing was written again."""
    return {path: path.stat().st_mtime_ns for path in folder.glob(pattern) if path.is_file()}


@contextmanager
def interrupted(function):
    """The job within is stopped as it calls the function."""
    with patch(function, side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        yield
