"""An approximation of r-Caltech-101: each whole picture is turned, scaled and shifted onto a background."""

import io
import math
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from distcat.cluster.job import Job
from distcat.cluster.tasks import Task
from distcat.errors import DistcatError, UsageError
from distcat.features.decoding import BadImage, NotAnImage, decode, looks_like_image
from distcat.papers.draws import named_as_images
from distcat.sources.reading import Unreadable, read_files
from distcat.stages.scan import scan
from distcat.storage.folder import Folder
from distcat.storage.images import content_hash
from distcat.storage.keys import digest
from distcat.storage.urls import escape, redact

SIDE = 400  # of the square background, in pixels
DIAGONALS = 0.7, 1.0  # The picture's diagonal, in sides: at any angle it fits whole.
_FOLDER = "randomised"
_IMAGES_PER_TASK = 64
_BACKGROUNDS = 1000  # at the most, since every task carries their list

Row = dict[str, Any]


def randomise(job: Job, listing: pd.DataFrame, paths: Collection[str], source: str) -> dict[str, str]:
    """Write the pictures that are not there yet. Returns the path of each by its original's."""
    backgrounds = named_as_images(scan(job, [source], None))
    if backgrounds.empty:
        raise UsageError(f"No file in {redact(source)} is named as an image. Give --backgrounds a folder of pictures.")
    backgrounds = backgrounds.iloc[:: math.ceil(len(backgrounds) / _BACKGROUNDS)]
    identity, folder = ["path", "size", "stamp"], job.store.folder
    key, scenery = digest(backgrounds[identity].to_numpy().tolist()), backgrounds.to_dict("records")
    files = listing[listing["path"].isin(paths)].to_dict("records")
    named = {f"{digest(key, [file[column] for column in identity])}.jpg": file for file in files}
    done = set(folder.names(_FOLDER))
    todo = [(name, file) for name, file in named.items() if name not in done]
    with job.progress.stage("randomise"):
        job.progress.count(len(named), "images", done=len(named) - len(todo))
        batches = (todo[start : start + _IMAGES_PER_TASK] for start in range(0, len(todo), _IMAGES_PER_TASK))
        job.cluster.run("randomise", (Task(partial(_write, folder, scenery, batch), len(batch)) for batch in batches))
    return {file["path"]: f"{escape(redact(location(folder)))}/{name}" for name, file in named.items()}


def location(folder: Folder) -> str:
    return f"{folder.url.rstrip('/')}/{_FOLDER}"


def composite(picture: Image.Image, background: Image.Image, rng: np.random.Generator) -> Image.Image:
    factor = SIDE * rng.uniform(*DIAGONALS) / math.hypot(*picture.size)
    scaled = picture.resize([max(1, round(length * factor)) for length in picture.size]).convert("RGBA")
    turned = scaled.rotate(rng.uniform(0, 360), Image.Resampling.BICUBIC, expand=True)
    left, top = (int(rng.integers(max(SIDE - length, 0) + 1)) for length in turned.size)
    canvas = ImageOps.fit(background, (SIDE, SIDE))
    canvas.paste(turned, (left, top), turned)
    return canvas


def _write(folder: Folder, scenery: list[Row], batch: list[tuple[str, Row]]) -> None:
    """A picture's content decides its background and its place, so that a copy of the folders gives the same."""
    for (name, file), data in zip(batch, read_files([file for _, file in batch], looks_like_image), strict=True):
        if isinstance(data, Unreadable) and data.transient:
            raise DistcatError(f"Cannot read {file['path']}: {data.reason}. Run the same command again to resume.")
        buffer = io.BytesIO()  # Left empty for a broken image, which then fails as it would without randomising.
        if isinstance(data, bytes) and (picture := _picture(data)):
            rng = np.random.default_rng(int(content_hash(data), 16))
            composite(picture, _background(scenery[rng.integers(len(scenery))]), rng).save(buffer, "JPEG", quality=90)
        folder.write(f"{_FOLDER}/{name}", buffer.getvalue())


def _background(file: Row) -> Image.Image:
    (data,) = read_files([file], looks_like_image)
    if (picture := _picture(data)) is None:
        raise DistcatError(f"The background {file['path']} cannot be read as an image. Take it out of its folder.")
    return picture


def _picture(data: bytes | Unreadable) -> Image.Image | None:
    try:
        return Image.fromarray(decode(data, SIDE).pixels) if isinstance(data, bytes) else None
    except (BadImage, NotAnImage):
        return None
