"""The labelled sets, and copies of them whose names and order say nothing."""

import csv
import os
import random
from pathlib import Path

SETS = ("caltech101-30", "caltech101", "scenes8", "coil20")


def labelled_files(name: str, seed: int = 0, classes: int | None = None) -> list[tuple[Path, str]]:
    """Shuffled (file, class) pairs. A name such as caltech101-30 draws 30 images from each class."""
    folder, _, per_class = name.partition("-")
    draw = random.Random(seed)
    folders = sorted(path for path in (Path(os.environ["DISTCAT_DATA"]) / folder).iterdir() if path.is_dir())
    pairs = []
    for members in draw.sample(folders, classes) if classes else folders:
        files = sorted(members.iterdir())
        pairs += [(file, members.name) for file in (draw.sample(files, int(per_class)) if per_class else files)]
    draw.shuffle(pairs)
    return pairs


def disguise(pairs: list[tuple[Path, str]], folder: Path) -> tuple[Path, Path]:
    """Link the files into one flat folder under numbers. Returns that folder and a labels file."""
    images, labels = folder / "images", folder / "labels.csv"
    images.mkdir(parents=True)
    with labels.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["path", "label"])
        for number, (source, label) in enumerate(pairs):
            link = images / f"{number:07}{source.suffix}"
            link.symlink_to(source)
            rows.writerow([link, label])
    return images, labels
