"""Decoding 12-megapixel JPEGs, thumbnail included, beside Pillow's reduced-size decode alone.

python -m benchmarks.decoding
"""

import io
import time

import numpy as np
from PIL import ExifTags, Image

from benchmarks.data import labelled_files
from distcat.features.decoding import decode
from distcat.settings import FeatureSettings

SIDE = FeatureSettings().side


def camera_file(seed: int) -> bytes:
    """4000 x 3000: a mosaic of enlarged scenes with a sensor's grain. Every other one is stored on its side."""
    photo = Image.new("RGB", (4000, 3000))
    for number, (path, _) in enumerate(labelled_files("scenes8", seed)[:48]):
        photo.paste(Image.open(path).resize((500, 500)), (number % 8 * 500, number // 8 * 500))
    grain = np.random.default_rng(seed).integers(-3, 4, (3000, 4000, 1), np.int16)
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6 if seed % 2 else 1
    Image.fromarray((np.asarray(photo) + grain).clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=90, exif=exif)
    return file.getvalue()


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
