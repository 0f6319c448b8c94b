"""Altered copies and edited versions planted among real images, and look-alikes that are neither, through the command.

python -m benchmarks.duplicates [--images N] [--seed N]
"""

import argparse
import io
import random
import string
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageEnhance, ImageFont

from benchmarks.data import labelled_files

ALTERATIONS = ("resized", "recompressed", "cropped", "turned", "all four")
EDITS = ("mirrored", "brightened", "black and white", "captioned")


def jpeg(image: Image.Image, quality: int = 90) -> bytes:
    file = io.BytesIO()
    image.convert("RGB").save(file, "JPEG", quality=quality)
    return file.getvalue()


def altered(image: Image.Image, how: str, draw: random.Random) -> bytes:
    """A copy: scaled by 0.4 to 0.9, at JPEG quality 30 to 80, less up to 8% on each side, or turned."""
    if how in ("cropped", "all four"):
        left, top, right, bottom = (round(draw.uniform(0, 0.08) * side) for side in image.size * 2)
        image = image.crop((left, top, image.width - right, image.height - bottom))
    if how in ("resized", "all four"):
        scale = draw.uniform(0.4, 0.9)
        method = draw.choice([Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS])
        image = image.resize((round(image.width * scale), round(image.height * scale)), method)
    if how in ("turned", "all four"):
        image = image.rotate(draw.choice([90, 180, 270]), expand=True)
    return jpeg(image, {"recompressed": draw.randint(30, 80), "all four": draw.randint(60, 90)}.get(how, 90))


def edited(image: Image.Image, how: str, draw: random.Random) -> bytes:
    """A version that is no copy: mirrored, 15 to 50% brighter, without colour, or with a line of text."""
    image = image.convert("L" if how == "black and white" else "RGB")
    if how == "mirrored":
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    if how == "brightened":
        image = ImageEnhance.Brightness(image).enhance(draw.uniform(1.15, 1.5))
    if how == "captioned":
        pen, (width, height) = ImageDraw.Draw(image), image.size
        if draw.random() < 0.5:
            pen.rectangle((0, 0.86 * height, width, height), "black")
        font = ImageFont.load_default(0.09 * min(width, height))
        pen.text((0.05 * width, 0.87 * height), "Our summer, 1998", "white", font, stroke_width=1, stroke_fill="black")
    return jpeg(image)


def filled_form(draw: random.Random, fields: int = 3) -> Image.Image:
    """One A4 page at 120 dots an inch, with other words typed into its first `fields` boxes each time."""
    page = Image.new("RGB", (992, 1403), "white")
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(20)
    pen.text((80, 70), "Application for a reader's pass", "black", ImageFont.load_default(44))
    for number, label in enumerate(["Surname", "Given name", "Street", "Town", "Country", "Subject", "Referee"]):
        top = 220 + 140 * number
        pen.text((80, top + 18), label, "black", font)
        pen.rectangle((260, top, 900, top + 60), outline="black", width=2)
        if number < fields:
            pen.text((280, top + 18), "".join(draw.choices(string.ascii_uppercase, k=8)), "navy", font)
    return page


def invoice(number: int, size: int = 18) -> Image.Image:
    """A page at 150 dots an inch, of which only the number changes."""
    page = Image.new("L", (1240, 1754), "white")
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(size)
    pen.text((100, 220), f"Invoice no. {number}", "black", font)
    for line in range(20):
        pen.text((100, 300 + 32 * line), f"Item {line}, standing charge for the premises {3 * line}.00", "black", font)
    return page


def frames(scene: Image.Image, *, pan: bool, count: int = 8) -> list[Image.Image]:
    """The camera moves by 2% of the frame each time, or it stands still while a small thing crosses."""
    width, height = scene.size
    if pan:
        step = max(round(0.016 * width), 1)
        return [scene.crop((step * at, 0, step * at + width * 4 // 5, height)) for at in range(count)]
    thing = Image.radial_gradient("L").resize((width // 12, height // 12))
    shots = [scene.copy() for _ in range(count)]
    for at, shot in enumerate(shots):
        shot.paste(thing, (width // 4 + at * width // 50, height // 2))
    return shots


def archive(images: int, seed: int = 0) -> list[tuple[str, str, bytes]]:
    """(kind, picture, content) of each file. Files are copies exactly where they have the same `picture`."""
    draw = random.Random(seed)
    files = []
    scenes = [path for path, _ in labelled_files("scenes8", seed)]
    photographs = [path for path, _ in labelled_files("caltech101-30", seed)][: images // 2] + scenes[: images // 2]
    for number, path in enumerate(photographs):
        files.append(("photograph", str(path), path.read_bytes()))
        if number % 2:
            how = ALTERATIONS[number // 2 % len(ALTERATIONS)]
            files.append((how, str(path), altered(Image.open(path), how, draw)))
    files += [("turntable", str(path), path.read_bytes()) for path, _ in labelled_files("coil20")]
    for number, path in enumerate(scenes[-20:]):
        shots = frames(Image.open(path).convert("RGB"), pan=number % 2 == 0)
        files += [("moving scene", f"{path} {at}", jpeg(shot)) for at, shot in enumerate(shots)]
    files += [("form", f"form {number}", jpeg(filled_form(draw))) for number in range(50)]
    popular = Image.open(scenes[-21])
    files.append(("photograph", "popular", scenes[-21].read_bytes()))
    files += [("500 of one", "popular", altered(popular, draw.choice(ALTERATIONS), draw)) for _ in range(500)]
    files += [("invoice", f"invoice {number}", jpeg(invoice(10230 + number))) for number in range(20)]
    for number, path in enumerate(photographs[::10]):
        how = EDITS[number % len(EDITS)]
        if how != "black and white" or np.ptp(Image.open(path).convert("RGB"), axis=2).mean() > 5:
            files.append((how, f"{path} {how}", edited(Image.open(path), how, draw)))
    draw.shuffle(files)
    return files


def report(files: list[tuple[str, str, bytes]], best: np.ndarray, main: np.ndarray) -> None:
    """best, main: the row of each file's copy to keep, and of its main version."""
    originals = {picture: row for row, (kind, picture, _) in enumerate(files) if kind == "photograph"}
    copies, counts = (*ALTERATIONS, "500 of one"), defaultdict(list)
    for row, (kind, picture, _) in enumerate(files):
        if kind in copies:
            counts["found", kind].append(best[row] == best[originals[picture]])
            continue
        counts["wrongly marked", kind].append(wrong := files[best[row]][1] != picture)
        if wrong:
            print(f"look at: {picture} {files[best[row]][1]}")
        if kind in EDITS:
            counts["linked", kind].append(main[row] == main[originals[picture.removesuffix(f" {kind}")]])
        else:
            counts["linked to another", kind].append(not files[main[row]][1].startswith(picture))
        if kind == "photograph":
            counts["given up for its copy", kind].append(best[row] != row and not wrong)
    for (title, kind), hits in sorted(counts.items()):
        print(f"{title:22} {kind:16} {sum(hits):4} of {len(hits):4}  {np.mean(hits):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2000, help="photographs, half of which get a copy")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    files = archive(arguments.images, arguments.seed)
    with tempfile.TemporaryDirectory() as scratch:
        folder, run = Path(scratch, "images"), Path(scratch, "run")
        folder.mkdir()
        paths = pd.Index([str(folder / f"{row:06}.jpg") for row in range(len(files))])
        for path, (_, _, content) in zip(paths, files, strict=True):
            Path(path).write_bytes(content)
        # Copies are found without the network, so its smallest input only saves time.
        command = [Path(sys.executable).with_name("distcat"), "run", folder, "-o", run, "-k", "10"]
        subprocess.run([*command, "--set", "features.side=28"], check=True, stdout=sys.stderr)
        table = pd.read_csv(run / "categories.csv").set_index("path", drop=False).loc[paths]
    kept = table["duplicate_of"].fillna(table["path"])
    report(files, paths.get_indexer(kept), paths.get_indexer(table["version_of"].fillna(kept)))


if __name__ == "__main__":
    main()
