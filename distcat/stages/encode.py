"""Encode: name each descriptor's visual word, and learn the weights that turn an image's words into its vector."""

import threading
from functools import partial

import numpy as np

from distcat.cluster.job import Job
from distcat.cluster.tasks import Task
from distcat.methods.codebook import nearest_words
from distcat.methods.groups import balanced_mean
from distcat.methods.weighting import count_words, fit_weights
from distcat.storage.chunks import SHARD_ROWS
from distcat.storage.images import Images
from distcat.storage.keys import Recipe
from distcat.storage.overlap import overlapped, together
from distcat.storage.rows import by_shard, take
from distcat.storage.space import MEAN_IMAGES, Encoding
from distcat.storage.tables import Arrays, Table

WORDS = Recipe("words", 1)
WEIGHTS = Recipe("weights", 1, ("encode",))
_WEIGHT_IMAGES = 20_000  # Word weights are learned from this many images at the most.
_SHARDS_PER_TASK = 8


def encode(job: Job, images: Images, codebook: Table, weights: Table | None = None) -> Encoding:
    """Given the `weights` that went with the codebook, nothing is learned from these images."""
    weights = weights or job.table(WEIGHTS, codebook.name)
    encoding = Encoding(job.settings, images.features, codebook, weights, job.table(WORDS, codebook.name))
    if not images.has_local_features:
        weights.once(partial(_learn, encoding, images))
        return encoding
    words, shards = encoding.columns["words"], lacking_words(encoding.words, images)
    if shards or (len(images) and not weights.has()):
        with job.stage("encode"):
            words.write_metadata(max(images.shards) + 1)
            job.progress.count(len(images), "images", done=len(images) - sum(map(len, shards.values())))
            todo, step = list(shards), min(_SHARDS_PER_TASK, max(1, len(shards) // 8))
            batches = ({shard: shards[shard] for shard in todo[at : at + step]} for at in range(0, len(todo), step))
            work = partial(write_words, codebook, words, job.settings.features.binary)
            job.cluster.run("encode", (Task(partial(work, batch), sum(map(len, batch.values()))) for batch in batches))
            weights.once(partial(_learn, encoding, images))
    return encoding


def name_words(local: Arrays, codebook: np.ndarray, binary: bool) -> np.ndarray:
    """(images, features) the word of each descriptor, padded with zeros."""
    words = np.zeros(local["descriptors"].shape[:2], np.uint16)
    for own, descriptors, count in zip(words, local["descriptors"], local["counts"], strict=True):
        # An image a call: BLAS rounds a row by its place in the batch, and file order must not matter.
        own[:count] = nearest_words(descriptors[:count], codebook, binary=binary)
    return words


def lacking_words(words: Table, images: Images) -> dict[int, Images]:
    """The images of each shard in which some have no words yet. A shard's marker lists the rows that have."""
    finished, shards = words.finished(), {shard: images[places] for shard, places in by_shard(images.rows)}

    def is_whole(shard: int) -> bool:
        return shard in finished and set(shards[shard].rows.tolist()) <= set(words.summary(shard)["rows"].tolist())

    return {
        shard: shards[shard] for shard, whole in zip(shards, overlapped(is_whole, shards), strict=True) if not whole
    }


def write_words(codebook: Table, words: Table, binary: bool, shards: dict[int, Images]) -> None:
    """The shards are read and written at once, and take turns to compute, as a task has one core."""
    learned, computing = codebook.summary()["words"], threading.Lock()

    def write(shard: int) -> None:
        images = shards[shard]
        read = partial(take, images.columns("descriptors", "counts"), images.rows)
        local, has_words = together(read, partial(words.has, shard))
        named, rows = words.blank_shard("words"), images.rows
        if has_words:  # The current result may need what is there.
            named, rows = words.read_shard("words", shard), np.union1d(rows, words.summary(shard)["rows"])
        with computing:
            named[images.rows % SHARD_ROWS] = name_words(local, learned, binary)
        words.write_shard("words", shard, named)
        words.finish(shard, {"rows": rows})

    overlapped(write, shards)


def _learn(encoding: Encoding, images: Images) -> Arrays:
    size, has_words = len(encoding.codebook.summary()["words"]), images.has_local_features
    sample = take(encoding.columns, images.rows[: _WEIGHT_IMAGES if has_words else MEAN_IMAGES], keep=False)
    learned = {}
    if has_words:
        weights = fit_weights(count_words(sample["words"], sample["counts"], size), encoding.settings.encode)
        learned = {"weights": weights, "size": np.array(size)}
    if "vectors" in sample:  # What all of an archive's images share tells none of them apart.
        learned["mean"] = balanced_mean(sample["vectors"][:MEAN_IMAGES], power=2)
    if "multimodal" in sample:
        learned["multimodal_mean"] = balanced_mean(sample["multimodal"][:MEAN_IMAGES], power=2)
    return learned
