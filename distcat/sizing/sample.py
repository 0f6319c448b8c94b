"""The measurements for an estimate: each stage's work on a few files, timed, in a folder that is then deleted."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from distcat.cluster.extraction import Extraction, decode_seconds
from distcat.methods.codebook import learn_codebook, nearest_words
from distcat.methods.descriptors import unit_vectors
from distcat.methods.neighbours import nearest
from distcat.settings import Settings
from distcat.stages.extract import feature_table, store_model
from distcat.stages.match import score
from distcat.storage.chunks import SHARD_ROWS
from distcat.storage.folder import Folder
from distcat.storage.images import LOCAL_FEATURES, THUMBNAILS, with_features
from distcat.storage.rows import take
from distcat.storage.tables import Arrays, Store, Table

_QUERIES = 16  # matched against a whole shortlist each
_DESCRIPTORS, _WORDS = 8192, 256  # of the codebook that is learned
_SEARCHED = 256, 2048  # queries and candidates


class FileCosts(NamedTuple):
    """Means over the files. Seconds are of one thread."""

    extract_seconds: float
    feature_bytes: float
    thumbnail_bytes: float
    images: float  # the share that have features


class ImageCosts(NamedTuple):
    """Means over the images that have features."""

    descriptors: float = 0
    local_bytes: float = 0  # in memory
    encode_seconds: float = 0
    match_seconds: float = 0  # and each candidate
    search_seconds: float = 0  # and each image that it is compared with, in the shortlist
    dedupe_seconds: float = 0  # the same, in the search for copies


class Costs(NamedTuple):
    file: FileCosts
    image: ImageCosts
    measuring_seconds: float  # spent on these measurements, but for loading what any job loads
    worker_bytes: int  # with the model and the kernels loaded
    descriptors: np.ndarray  # some, for `learning_costs`


def measure(files: list[dict[str, Any]], settings: Settings, model: bytes) -> Costs:
    """`files` are rows of a listing, at most a shard of them."""
    files = [{**file, "row": row, "key": 0} for row, file in enumerate(files)]
    timer = _Timer()
    with scratch_extraction(settings, model) as extract:
        features = extract.features
        extract({1: [{**files[0], "row": SHARD_ROWS}]})  # Loads the model and starts the decoder.
        features.clear()
        seconds = timer(partial(extract, {0: files}))
        sizes = [_size(Path(features.folder.url, features.path, part)) for part in ("", THUMBNAILS)]
        arrays = _usable(features)
        each_file = FileCosts(*np.array([seconds, *sizes, len(arrays["counts"])]) / len(files))
        each_image = _later_stages(arrays, settings, timer) if each_file.images else ImageCosts()
    descriptors = arrays["descriptors"][np.arange(settings.features.max_features) < arrays["counts"][:, None]]
    return Costs(each_file, each_image, timer.total, psutil.Process().memory_info().rss, descriptors)


@contextmanager
def scratch_extraction(settings: Settings, model: bytes) -> Iterator[Extraction]:
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        store = Store(Folder(scratch))
        stored = store_model(store, settings, model)
        features = with_features(feature_table(store, settings), stored)
        yield Extraction(features, stored, settings.features, decode_seconds())


def learning_costs(descriptors: np.ndarray, settings: Settings) -> tuple[float, float]:
    """The seconds for each descriptor and word of the codebook, and those spent measuring. The driver learns it."""
    if not len(descriptors):
        return 0, 0
    sample, small = np.random.default_rng(0).choice(descriptors, _DESCRIPTORS), {"words": _WORDS}
    learn = partial(
        learn_codebook, settings=settings.codebook.model_copy(update=small), seed=0, binary=settings.features.binary
    )
    with threadpool_limits(1):
        learn(sample[:_WORDS])  # Loads the library.
        seconds = _Timer()(partial(learn, sample))
    return seconds / (_DESCRIPTORS * _WORDS), seconds


class _Timer:
    total = 0.0

    def __call__(self, work: Callable[[], object]) -> float:
        started = time.perf_counter()
        work()
        self.total += (seconds := time.perf_counter() - started)
        return seconds


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _usable(features: Table) -> Arrays:
    facts = features.summary(0)
    return take(dict.fromkeys(features.zarr_arrays, features), facts["row"][facts["count"] > 0])


def _later_stages(arrays: Arrays, settings: Settings, timer: _Timer) -> ImageCosts:
    random, binary, counts = np.random.default_rng(0), settings.features.binary, arrays["counts"]
    own = [descriptors[:count] for descriptors, count in zip(arrays["descriptors"], counts, strict=True)]

    words = unit_vectors(random.choice(np.concatenate(own), settings.codebook.words), binary=binary)
    costs = {
        "descriptors": float(counts.mean()),
        "local_bytes": sum(arrays[name][0].nbytes for name in LOCAL_FEATURES),
        "encode_seconds": timer(lambda: [nearest_words(rows, words, binary=binary) for rows in own]) / len(own),
    }

    def searching(width: int) -> float:
        queries, candidates = (random.random((count, width), np.float32) for count in _SEARCHED)
        numbers = np.arange(len(candidates))
        work = partial(nearest, queries, numbers[: len(queries)], [(numbers, candidates)], settings.shortlist.size)
        return min(timer(work), timer(work)) / (len(queries) * len(candidates))

    costs["search_seconds"] = searching(settings.codebook.words + sum(arrays.get("vectors", np.zeros(1)).shape[1:]))
    if settings.dedupe.copies == "near":
        costs["dedupe_seconds"] = 2 * searching(arrays["signatures"].shape[1])  # signatures, then outlines
    if settings.match.enabled:
        queries = np.arange(_QUERIES) % len(own)
        candidates = random.integers(len(own), size=(_QUERIES, min(settings.shortlist.size, 100)), dtype=np.int32)
        seeds = queries.astype(np.uint64)
        score(settings, queries[:1], candidates[:1], seeds[:1], arrays)  # Loads the kernel.
        costs["match_seconds"] = timer(partial(score, settings, queries, candidates, seeds, arrays)) / candidates.size
    return ImageCosts(**costs)
