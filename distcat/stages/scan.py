"""Scan: list the sources."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial

import numpy as np
import pandas as pd

from distcat.cluster.job import Job
from distcat.cluster.preflight import Probe
from distcat.cluster.tasks import Task
from distcat.errors import UsageError
from distcat.features.decoding import IMAGE_SUFFIXES, looks_like_image
from distcat.sources.embedded_listing import list_embeddings, with_embeddings
from distcat.sources.embeddings import Embeddings
from distcat.sources.exclusions import CLUTTER, LEFT_OUT, Exclusions, excluded_by
from distcat.sources.reading import read_files
from distcat.sources.scanning import list_sources
from distcat.storage.texts import is_among
from distcat.storage.urls import redact

_PROBES = 8  # Places that each worker must be able to read, spread over the listing.
_PROBE_FILES = 3  # at each, so that one bad file is not taken for a worker without access


def scan(
    job: Job,
    sources: Sequence[str],
    known: pd.DataFrame | None,
    exclusions: Exclusions | None = None,
    *,
    new_images: bool = False,
    embeddings: Embeddings | None = None,
) -> pd.DataFrame:
    """Every file in the sources. Writes nothing, and raises where a source is missing or there is no image at all.

    `known` is the earlier listing. With `new_images`, it raises too where files are new and none is an image.
    """

    def spread(function: Callable, items: list, unit: str = "archives") -> list:
        job.progress.count(len(items), unit)
        return job.cluster.run("scan", (Task(partial(function, item)) for item in items))

    rows = list_embeddings(embeddings, partial(spread, unit="parts of the embeddings")) if embeddings else None
    if rows is not None and not sources:
        return rows
    exclusions = exclusions or Exclusions()
    listing = list_sources(
        sources,
        spread=spread,
        known=known,
        run_folder=job.store.folder.url,
        exclusions=exclusions,
        is_image=looks_like_image,
    )
    new = listing[~is_among(listing["path"], known["path"])] if new_images and known is not None else listing[:0]
    files, where = (new, "new files") if len(new) else (listing, f"files in {', '.join(map(redact, sources))}")
    if not _has_an_image(files):
        if len(left_out := files[files["problem"].str.startswith(LEFT_OUT)]):
            path, reason = left_out[["path", "problem"]].iloc[0]
            raise UsageError(
                f"No image is left among the {where}: {len(left_out):,} files and folders are not read, such as {path} "
                f"({reason}). Check the source, change --exclude, or give --include-clutter."
            )
        raise UsageError(
            f"None of the {len(files):,} {where} is an image that can be read. "
            "Give a folder, archive or list of JPEG, PNG, WebP, TIFF, GIF, BMP, PNM, JPEG 2000, JPEG XL, AVIF, HEIC "
            "or camera raw files."
        )
    for note in _notes(listing, exclusions):
        job.progress.note(note)
    return listing if rows is None else with_embeddings(listing, rows, tuple(IMAGE_SUFFIXES))


def _notes(listing: pd.DataFrame, exclusions: Exclusions) -> Iterator[str]:
    problems = listing["problem"]
    if len(clutter := listing["path"][problems.str.startswith(CLUTTER)]):
        yield f"Left out as clutter: {_some(clutter)}. --include-clutter takes such files in."
    for pattern in exclusions.patterns:
        paths = listing["path"][problems == excluded_by(pattern)]
        yield f"Left out by --exclude {pattern}: {_some(paths) if len(paths) else 'nothing. Check the pattern'}."
    second = listing[listing["path"].str.endswith("#2")]
    if len(second := second["path"][~second["address"].str.endswith("#2") & (second["container"] == "")]):
        yield (
            f"Some URLs differ only in a key or token, which is not stored. They are numbered in the order given: "
            f"{second.iloc[0]} is the second of its kind."
        )


def _some(paths: pd.Series) -> str:
    return paths.iloc[0] if len(paths) == 1 else f"{len(paths):,} files and folders, such as {paths.iloc[0]}"


def _has_an_image(listing: pd.DataFrame) -> bool:
    named = listing["path"].str.lower().str.endswith(tuple(IMAGE_SUFFIXES))
    likely = np.argsort(~named.to_numpy(bool), kind="stable")
    start = 0
    while start < len(likely):  # The first file nearly always settles it.
        files = listing.iloc[likely[start : 16 * start + 1]].to_dict("records")
        with closing(read_files(files, lambda head: False)) as contents:  # type: ignore[type-var]
            if any(isinstance(data, bytes) and looks_like_image(data[:4096]) for data in contents):
                return True
        start += len(files)
    return False


def probes(listing: pd.DataFrame) -> list[Probe]:
    usable = np.flatnonzero((listing["problem"] == "") & (listing["address"] != ""))
    last = max(len(usable) - _PROBE_FILES, 0)
    starts = sorted({last * number // (_PROBES - 1) for number in range(_PROBES)}) if len(usable) else []
    return [listing.iloc[usable[start : start + _PROBE_FILES]].to_dict("records") for start in starts]
