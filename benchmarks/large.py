"""100,000 real image files end to end through the command, and then every other command on that run.

The files are views of the labelled sets: each a crop, turned a little and perhaps mirrored.
"""

import argparse
import csv
import random
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

import pandas as pd
from PIL import Image, ImageOps

from benchmarks.commands import against_estimate, distcat, evaluated, stage_seconds, time_commands
from benchmarks.data import labelled_files
from benchmarks.scale import recall
from distcat import categorize, open_run
from distcat.stages import cells


def write_view(source: Path, target: Path) -> None:
    draw = random.Random(target.name)
    with Image.open(source) as image:
        picture = image.convert("RGB").rotate(draw.uniform(-15, 15), Image.Resampling.BILINEAR)
    width, height = (round(side * draw.uniform(0.6, 0.9)) for side in picture.size)
    left, top = draw.randint(0, picture.width - width), draw.randint(0, picture.height - height)
    picture = picture.crop((left, top, left + width, top + height))
    target.parent.mkdir(parents=True, exist_ok=True)
    (ImageOps.mirror(picture) if draw.random() < 0.5 else picture).save(target, quality=85)


def write_views(folder: Path, numbers: range) -> Path:
    """Returns the labels file."""
    pairs = [pair for name in ("caltech101", "scenes8", "coil20") for pair in labelled_files(name)]
    sources, classes = zip(*random.Random(numbers.start).choices(pairs, k=len(numbers)), strict=True)
    targets = [folder / f"{number // 1000:04}/{number:07}.jpg" for number in numbers]
    with ProcessPoolExecutor() as pool:
        list(pool.map(write_view, sources, targets, chunksize=256))
    with (labels := folder.with_suffix(".csv")).open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *zip(targets, classes, strict=True)])
    return labels


def against_exact_search(run: Path, labels: Path) -> None:
    approximate = evaluated(run, labels)["accuracy"]
    print(f"recall of the 10 nearest: {recall(run):.3f}", flush=True)
    for output in run.glob("store/outputs/*"):
        if output.name.partition("-")[0] in ("shortlist", "match", "graph", "hierarchy", "cut"):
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
        write_views(more, range(asked.images, asked.images + 1000))
        cost = against_estimate(images, run, asked.preset, pd.read_csv(labels)["label"].nunique())
        print(f"{asked.images / cost.seconds:.1f} images/s; stages {stage_seconds(run)}")
        print(open_run(run).status()["result"], evaluated(run, labels), flush=True)
        if asked.exact:
            against_exact_search(run, labels)
        time_commands(run, labels, next(more.rglob("*.jpg")))
        print(f"export: {distcat('export', run, '--folders', Path(scratch, 'sorted')).seconds:.1f} s")
        print(f"add 1,000: {distcat('add', run, more).seconds:.1f} s")
        print(f"another -k: {distcat('run', '-o', run, '-k', 50).seconds:.1f} s")


if __name__ == "__main__":
    main()
