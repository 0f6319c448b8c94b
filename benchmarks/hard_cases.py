"""Archives that mislead a sorter, made from the sets' photographs: a long tail, junk, corners, strips, no structure."""

import argparse
import tempfile
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from benchmarks.accuracy import sort
from benchmarks.data import Pairs, labelled_files
from distcat import open_run

LARGE = {"airplanes": 300, "Motorbikes": 140, "watch": 140, "ketch": 100}


def of_class(name: str, label: str, count: int) -> Pairs:
    return [pair for pair in labelled_files(name) if pair[1] == label][:count]


def large_classes() -> Pairs:
    return [pair for label, count in LARGE.items() for pair in of_class("caltech101", label, count)]


def small_classes(sizes: list[int]) -> Pairs:
    labels = [label for _, label in labelled_files("caltech101-1") if label not in (*LARGE, "schooner")]
    return [pair for label, size in zip(labels, sizes, strict=False) for pair in of_class("caltech101", label, size)]


def saved(pictures: list[Image.Image], label: str, folder: Path) -> Pairs:
    (folder := folder / label).mkdir(parents=True, exist_ok=True)
    for number, picture in enumerate(pictures):
        picture.convert("RGB").save(folder / f"{number}.jpg", quality=90)
    return [(folder / f"{number}.jpg", label) for number in range(len(pictures))]


def long_tail(scratch: Path) -> None:
    pairs = large_classes() + small_classes([*range(1, 11)] * 3)
    table = sort(pairs, scratch / "tail", "-k", len(LARGE) + 30)
    right = table.groupby("label")["right"].mean()
    print(
        f"long tail: accuracy {table['right'].mean():.2f}; of the large classes {right[list(LARGE)].round(2).to_dict()}"
    )


def junk(scratch: Path) -> None:
    """Junk is one image from each of many other classes, and 300 copies of one placeholder."""
    placeholder = Image.new("RGB", (300, 200), "lightgrey")
    ImageDraw.Draw(placeholder).text((150, 100), "No image available", "grey", anchor="mm", font_size=24)
    others = [pair for name in ("dtd10-1", "documents5-1", "trashnet-1", "rsscn7-1") for pair in labelled_files(name)]
    pairs = large_classes() + small_classes([8, 10, 12, 15] * 4) + [(file, "junk") for file, _ in others]
    table = sort(pairs + saved([placeholder] * 300, "placeholder", scratch / "made"), scratch / "junk")
    kind = table["label"].where(table["label"].isin(["junk", "placeholder"]), "small classes")
    kept = (table["confidence"] >= 0.7).groupby(kind.mask(table["label"].isin(list(LARGE)), "large classes"))
    print("junk: kept by --min-confidence 0.7:", {name: f"{shown.sum()} of {len(shown)}" for name, shown in kept})


def corners_and_strips(scratch: Path) -> None:
    dogs, coasts = labelled_files("imagewoof")[:130], of_class("scenes8", "coast", 170)
    pasted = [Image.open(file) for file, _ in coasts[150:]]
    for coast, (dog, _), corner in zip(pasted, dogs[50:], cycle([(0, 0), (0, 154), (154, 0), (154, 154)])):
        coast.paste(Image.open(dog).resize((102, 102)), corner)
    strips = [Image.new("RGB", (200, 1200)) for _ in range(10)]
    for place, (dog, _) in enumerate(dogs[70:]):
        strips[place // 6].paste(Image.open(dog).resize((200, 200)), (0, 200 * (place % 6)))
    pairs = [(file, "dog") for file, _ in dogs[:50]] + coasts[:150] + of_class("caltech101", "airplanes", 100)
    pairs += saved(pasted, "corner", scratch / "made") + saved(strips, "strip", scratch / "made")
    table = sort(pairs, scratch / "corners", "-k", 3).set_index("path")
    run = open_run(scratch / "corners" / "run")
    found = pd.DataFrame([row for file, _ in labelled_files("imagewoof")[-10:] for row in run.similar(file, 110)])
    corners = (table["label"][found["path"]] == "corner").sum() / 10
    print(f"corners: {corners:.1f} of 20 are in the first 110 for a dog, in an archive of {len(table)}")
    with_dogs = table["category"] == table["category"][table["label"] == "dog"].mode()[0]
    print(f"strips: {with_dogs[table['label'] == 'strip'].sum()} of 10 are with the dogs")


def no_structure(scratch: Path) -> None:
    table = sort(labelled_files("caltech101-1"), scratch / "singles")
    weak = open_run(scratch / "singles" / "run").status()["result"].get("weak")
    print(f"one image of each class: mean confidence {np.mean(table['confidence']):.2f}; called weak: {weak}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    with tempfile.TemporaryDirectory() as scratch:
        for case in long_tail, junk, corners_and_strips, no_structure:
            case((parser.parse_args().keep or Path(scratch)).absolute())


if __name__ == "__main__":
    main()
