"""100,000 real image files end to end through the command, and then every other command on that run."""

import argparse
import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

import pandas as pd

from benchmarks.commands import against_estimate, evaluated, stage_seconds
from benchmarks.others import time_others
from benchmarks.scale import recall
from benchmarks.views import write_views
from distcat import categorize, open_run
from distcat.stages import cells


def against_exact_search(run: Path, labels: Path) -> None:
    approximate = evaluated(run, labels)["accuracy"]
    print(f"recall of the 10 nearest: {recall(run):.3f}", flush=True)
    for output in run.glob("store/outputs/*"):
        if output.name.partition("-")[0] in ("shortlist", "index", "match", "graph", "hierarchy", "cut"):
            shutil.rmtree(output)
    with patch.object(cells, "EXACT_IMAGES", 10**9):
        categorize(output=run)
    print(f"accuracy {approximate:.3f}, and {evaluated(run, labels)['accuracy']:.3f} with exact search")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=int, nargs="?", default=100_000)
    parser.add_argument("--preset", default="default")
    parser.add_argument("--exact", action="store_true", help="also sort the archive with an exact search")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        images, more, run = (Path(scratch, name) for name in ("images", "more", "run"))
        labels = write_views(images, range(asked.images))
        write_views(more, range(asked.images, asked.images + min(1000, asked.images // 10)))
        cost = against_estimate(images, run, asked.preset, pd.read_csv(labels)["label"].nunique())
        print(f"{asked.images / cost.seconds:.1f} images/s; stages {stage_seconds(run)}")
        print(open_run(run).status()["result"], evaluated(run, labels), flush=True)
        if asked.exact:
            against_exact_search(run, labels)
        time_others(run, labels, images, more)


if __name__ == "__main__":
    main()
