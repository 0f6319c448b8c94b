"""Any number of real image files, as views of the ten sets: each a crop, turned a little and perhaps mirrored."""

import csv
import random
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from PIL import Image, ImageOps

from benchmarks.data import SETS, labelled_files
from benchmarks.others import file_name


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
    pairs = [(file, f"{name}.{label}") for name in SETS for file, label in labelled_files(name)]
    sources, classes = zip(*random.Random(numbers.start).choices(pairs, k=len(numbers)), strict=True)
    targets = [file_name(folder, number) for number in numbers]
    with ProcessPoolExecutor() as pool:
        list(pool.map(write_view, sources, targets, chunksize=256))
    with (labels := folder.with_suffix(".csv")).open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *zip(targets, classes, strict=True)])
    return labels
