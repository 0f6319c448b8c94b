"""Running the installed command, and what it costs."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import psutil

from distcat.results.result import Result, load_result
from distcat.storage.folder import Folder
from distcat.storage.snapshot import require_snapshot
from distcat.storage.tables import Store

DISTCAT = str(Path(sys.executable).with_name("distcat"))


@dataclass(frozen=True)
class Cost:
    seconds: float
    driver_gb: float  # peak resident memory
    worker_gb: float  # the same, of the largest process that it started


def measured(*command: object, env: dict[str, str] | None = None) -> Cost:
    started, peaks = time.perf_counter(), {}
    with psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, env=env) as process:
        while True:
            with suppress(psutil.NoSuchProcess):
                for member in process, *process.children(recursive=True):
                    peaks[member.pid] = max(peaks.get(member.pid, 0), _peak(member))
            with suppress(psutil.TimeoutExpired):
                status = process.wait(0.25)
                break
    if status:
        raise SystemExit(f"{command} ended with status {status}")
    return Cost(time.perf_counter() - started, peaks.pop(process.pid, 0), max(peaks.values(), default=0))


def distcat(*arguments: object, env: dict[str, str] | None = None) -> Cost:
    return measured(DISTCAT, *arguments, env=env)


def against_estimate(images: Path, run: Path, preset: str, k: object = "auto") -> Cost:
    """Make the run, and print what a dry run had expected, over what it took."""
    script = "import distcat, json, sys; print(json.dumps(vars(distcat.estimate(*sys.argv[1:3], preset=sys.argv[3]))))"
    expected = json.loads(subprocess.check_output([sys.executable, "-c", script, images, run, preset]))
    cost = distcat("run", images, "-o", run, "--preset", preset, "-k", k)
    taken = {
        "seconds": cost.seconds,
        "storage": sum(path.stat().st_size for path in run.rglob("*") if path.is_file()),
        "driver_memory": cost.driver_gb * 1e9,
        "worker_memory": cost.worker_gb * 1e9,
    }
    shown = (f"{name} {value:,.0f} (estimate {expected[name] / value:.2f}x)" for name, value in taken.items())
    print(f"{expected['files']:,} files, {preset}:", "; ".join(shown), flush=True)
    return cost


def evaluated(run: Path, labels: Path) -> dict[str, float]:
    return json.loads(subprocess.check_output([DISTCAT, "evaluate", run, "--labels", labels, "--json"]))


def labelled_table(run: Path, labels: Path) -> pd.DataFrame:
    """The run's table with each file's `label`, and whether it is `right` by Hungarian matching."""
    table = pd.read_parquet(run / "categories.parquet").merge(pd.read_csv(labels, dtype=str), on="path")
    return table.assign(right=is_right(table["category"], table["label"]))


def is_right(categories: pd.Series, labels: pd.Series) -> pd.Series:
    from scipy.optimize import linear_sum_assignment

    counts = pd.crosstab(categories, labels)
    rows, columns = linear_sum_assignment(counts, maximize=True)
    matched = dict(zip(counts.index[rows], counts.columns[columns], strict=True))
    return categories.map(matched) == labels


def result_of(run: Path) -> Result:
    folder = Folder(str(run))
    return load_result(Store(folder), require_snapshot(folder))


def stage_seconds(run: Path) -> dict[str, float]:
    return json.loads((run / "run.json").read_text())["seconds"]


def _peak(process: psutil.Process) -> float:
    """Linux keeps the high-water mark. Elsewhere, sampling has to do."""
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    return process.memory_info().rss / 1e9
