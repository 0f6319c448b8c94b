"""Decoding 12-megapixel JPEGs, thumbnail included, beside Pillow's reduced-size decode alone.

python -m benchmarks.decoding
"""

import io
import time
from functools import cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from benchmarks.data import labelled_files
from distcat.features.decoding import decode
from distcat.methods.opencv import cv2
from distcat.settings import FeatureSettings

SIDE = FeatureSettings().side


def camera_file(seed: int) -> bytes:
    """4000 x 3000: a mosaic of enlarged scenes with a sensor's grain. Every other one is stored on its side."""
    photo = Image.new("RGB", (4000, 3000))
    for number, (path, _) in enumerate(labelled_files("scenes8", seed)[:48]):
        photo.paste(Image.open(path).resize((500, 500)), (number % 8 * 500, number // 8 * 500))
    return _grainy_jpeg(np.asarray(photo), 3, orientation=6 if seed % 2 else 1)


def enlarged_file(path: Path) -> bytes:
    """A picture at 4000 x 3000. More grain stands in for the detail that it lacks, since decoding pays by the byte."""
    with Image.open(path) as image:
        return _grainy_jpeg(cv2.resize(np.asarray(image.convert("RGB")), (4000, 3000)), 7, orientation=1)


def _grainy_jpeg(pixels: np.ndarray, levels: int, orientation: int) -> bytes:
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(cv2.add(pixels, _grain(levels), dtype=cv2.CV_8U)).save(file, "JPEG", quality=90, exif=exif)
    return file.getvalue()


@cache
def _grain(levels: int) -> np.ndarray:
    return np.random.default_rng(0).integers(-levels, levels + 1, (3000, 4000, 1), np.int8).repeat(3, axis=2)


def pillow(content: bytes) -> None:
    image = Image.open(io.BytesIO(content))
    image.draft("RGB", (SIDE, SIDE))
    image.load()


def main() -> None:
    files = [camera_file(seed) for seed in range(4)]
    readers = {"Pillow": pillow, "distcat": lambda content: decode(content, SIDE)}
    seconds = {name: [] for name in readers}
    for content in files * 10:
        for name, read in readers.items():
            start = time.thread_time()
            read(content)
            seconds[name].append(time.thread_time() - start)
    print(f"files of {np.mean([len(content) for content in files]) / 1e6:.1f} MB")
    for name in readers:
        print(f"{name:8} {np.median(seconds[name]) * 1e3:5.1f} ms")
    print(f"ratio    {np.median(np.divide(seconds['distcat'], seconds['Pillow'])):5.2f}")


if __name__ == "__main__":
    main()
