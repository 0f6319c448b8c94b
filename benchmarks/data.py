"""The labelled sets, and copies of them whose names and order say nothing."""

import csv
import os
import random
from collections import Counter
from itertools import chain
from pathlib import Path

import numpy as np

SUITE = ("cifar10", "imagewoof", "documents5", "rsscn7", "grocery", "dtd10", "trashnet")
SETS = (*SUITE, "caltech101", "scenes8", "coil20")
MIXTURES = tuple(f"mixture{number}" for number in range(5))

Pairs = list[tuple[Path, str]]  # files and their classes


def draw(name: str, seed: int) -> Pairs:
    """A set by its name. Only those such as caltech101-30 depend on the seed.

    Beside the sets themselves: `SET/5` is a fifth of one, `SET/uneven` is from `uneven`, `mixtureN` is from `mixture`,
    and `strays` is 20 classes with 2% of strays.
    """
    if name.startswith("mixture"):
        return mixture(int(name.removeprefix("mixture")))
    if name == "strays":
        pairs = labelled_files("caltech101-30", classes=20)
        taken = {label for _, label in pairs}
        others = [file for file, label in labelled_files("caltech101-1") if label not in taken]
        return pairs + [(file, "stray") for file in others[: len(pairs) // 50]]
    name, _, parts = name.partition("/")
    if parts == "uneven":
        return uneven(labelled_files(name))
    return labelled_files(name, seed if "-" in name else 0)[:: int(parts or 1)]


def uneven(pairs: Pairs) -> Pairs:
    """The classes, the largest first, cut down to sizes that fall evenly on a log scale from 150 to 5."""
    labels = [label for label, _ in Counter(label for _, label in pairs).most_common()]
    sizes = np.geomspace(150, 5, len(labels)).round().astype(int)
    members = ([pair for pair in pairs if pair[1] == label][:size] for label, size in zip(labels, sizes, strict=True))
    kept = set(chain.from_iterable(members))
    return [pair for pair in pairs if pair in kept]


def mixture(number: int) -> Pairs:
    """40 classes drawn from all the sets, with sizes that fall evenly on a log scale from 150 to 5."""
    chance, classes = random.Random(number), {}
    for name in SETS:
        for file, label in labelled_files(name, number):
            classes.setdefault(f"{name}.{label}", []).append(file)
    pairs = []
    for size in np.geomspace(150, 5, 40).round().astype(int):
        label = chance.choice([label for label, files in classes.items() if len(files) >= size])
        pairs += [(file, label) for file in classes.pop(label)[:size]]
    return chance.sample(pairs, len(pairs))


def labelled_files(name: str, seed: int = 0, classes: int | None = None) -> Pairs:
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


def disguise(pairs: Pairs, folder: Path) -> tuple[Path, Path]:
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
