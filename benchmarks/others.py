"""Every other command, and the Python API, on a finished run. `large` and `scale` end with these."""

import json
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.commands import distcat
from distcat import open_run

FOLDERS = 100  # that the archive's files are spread over, and that a study takes for classes
STUDY = "title = 'A small draw'\nrepeats = 1\nclasses = 5\nper_class = 20\npreset = 'default'\n"


def file_name(folder: Path, number: int) -> Path:
    return folder / f"{number % FOLDERS:02}/{number:08}.jpg"


def time_others(run: Path, labels: Path, images: Path, more: Path) -> None:
    """`images` is the run's source, and `more` a folder to add. Writes beside the run."""
    first, second, *_ = sorted(more.rglob("*.jpg"))
    (edits := run.with_name("edits.json")).write_text(json.dumps({"names": {"0": "first"}, "merges": [[1, 2]]}))
    (study := run.with_name("study.toml")).write_text(STUDY)
    opened = open_run(run)
    calls: dict[str, Callable[[], object]] = {
        "table": opened.table,
        "evaluate": lambda: opened.evaluate(labels),
        "similar, first": lambda: opened.similar(first),
        "similar, next": lambda: opened.similar(second),
        "contact sheet": opened._repr_html_,
    }
    for name, call in calls.items():
        started = time.perf_counter()
        call()
        print(f"API {name}: {time.perf_counter() - started:.2f} s", flush=True)
    commands = {
        "status": ["status", run],
        "evaluate": ["evaluate", run, "--labels", labels],
        "similar": ["similar", run, first],
        "edit": ["edit", run, edits],
        "export": ["export", run, "--folders", run.with_name("sorted")],
        "export of copies": ["export", run, "--folders", run.with_name("copies"), "--copy"],
        "export of embeddings": ["export", run, "--embeddings", run.with_name("vectors.parquet")],
        "study": ["study", study, "--images", images, "-o", run.with_name("study")],
        "another -k": ["run", "-o", run, "-k", 50],
        "add": ["add", run, more],
    }
    for name, arguments in commands.items():
        cost = distcat(*arguments)
        print(f"{name}: {cost.seconds:.1f} s, {cost.driver_gb:.2f} GB", flush=True)
