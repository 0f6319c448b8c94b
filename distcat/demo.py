"""A small archive for trying distcat: varied views of the photographs that scikit-image and scikit-learn ship."""

import io
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from distcat.request import request_run
from distcat.storage.folder import Folder
from distcat.storage.snapshot import mark

# Each subject's package, its file there, and its centre as shares of the width and height.
SUBJECTS = {
    "astronaut": ("skimage", "data/astronaut.png", 0.45, 0.42),
    "cat": ("skimage", "data/chelsea.png", 0.52, 0.5),
    "coffee": ("skimage", "data/coffee.png", 0.5, 0.5),
    "coins": ("skimage", "data/coins.png", 0.5, 0.5),
    "flower": ("sklearn", "datasets/images/flower.jpg", 0.5, 0.5),
    "motorcycle": ("skimage", "data/motorcycle_left.png", 0.52, 0.5),
    "pagoda": ("sklearn", "datasets/images/china.jpg", 0.35, 0.5),
    "rocket": ("skimage", "data/rocket.jpg", 0.5, 0.55),
}
VIEWS = 16


def views(subject: str, count: int, seed: int = 0) -> Iterator[Image.Image]:
    """The subject turned, framed, mirrored and lit in different ways."""
    package, file, x, y = SUBJECTS[subject]
    spec = find_spec(package)  # Importing these packages would take a second.
    assert spec and spec.origin
    photo = Image.open(Path(spec.origin).parent / file).convert("RGB")
    rng = np.random.default_rng([seed, *subject.encode()])
    for _ in range(count):
        angle, side, aspect = rng.uniform(-0.35, 0.35), min(photo.size) * rng.uniform(0.45, 0.7), rng.uniform(0.8, 1.25)
        size = np.array([round(240 * aspect**0.5), round(240 / aspect**0.5)])
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * side / 240
        turn[:, 0] *= rng.choice([-1, 1])
        reach = np.abs(turn) @ size / 2
        centre = (np.array([x, y]) + rng.uniform(-0.1, 0.1, 2)) * photo.size
        centre = centre.clip(reach, np.maximum(photo.size - reach, reach))
        mapping = np.column_stack([turn, centre - turn @ size / 2]).ravel().tolist()
        view = photo.transform(tuple(size), Image.Transform.AFFINE, mapping, Image.Resampling.BICUBIC)
        for enhance in ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color:
            view = enhance(view).enhance(rng.uniform(0.75, 1.25))
        yield view


def start_demo(run: Path) -> Path:
    """Make the archive inside what will be the run's folder, so that the demo leaves one thing behind."""
    folder, photos = Folder(str(run)), run / "photos"
    request_run(folder, [str(photos)], None)  # Refuses a folder that holds anything else.
    mark(folder)
    build_archive(photos)
    return photos


def build_archive(folder: Path) -> None:
    """A subfolder for each subject, with a copy, a broken file and a text file, as any real archive has."""
    files = {"notes.txt": b"Views of photographs from scikit-image and scikit-learn, made by `distcat demo`.\n"}
    for subject in SUBJECTS:
        for number, view in enumerate(views(subject, VIEWS)):
            view.save(buffer := io.BytesIO(), "JPEG", quality=88)
            files[f"{subject}/{number:02}.jpg"] = buffer.getvalue()
    files["cat/00 (copy).jpg"] = files["cat/00.jpg"]
    files["cat/cut-short.jpg"] = files["cat/01.jpg"][:2000]
    for name, data in files.items():
        if not (path := folder / name).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
