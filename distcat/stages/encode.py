"""Encode: name each descriptor's visual word, and learn the weights that turn an image's words into its vector."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from distcat.cluster.tasks import Task
from distcat.methods.codebook import nearest_words
from distcat.methods.groups import balanced_mean, unit_rows
from distcat.methods.weighting import count_words, fit_weights, image_vectors
from distcat.settings import EncodeSettings, Settings
from distcat.stages.codebook import codebook
from distcat.stages.job import Job, Selection
from distcat.stages.space import Space
from distcat.storage.outputs import SHARD_ROWS, Arrays, Output
from distcat.storage.rows import Columns, by_shard, take

_WEIGHT_IMAGES = 20_000  # Word weights are learned from this many images at the most.
_MEAN_IMAGES = 2048  # And means from this many, which are all compared with each other.
_SHARDS_PER_TASK = 8


@dataclass(frozen=True)
class _Vectors:
    words: int
    weights: np.ndarray
    mean: np.ndarray | None  # Of the whole-image vectors. A run of format 1 has none.
    settings: EncodeSettings

    def __call__(self, arrays: Arrays) -> np.ndarray:
        histograms = count_words(arrays["words"], arrays["counts"], self.words)
        whole = arrays.get("vectors", np.zeros((len(arrays["counts"]), 0), np.float16))
        if self.mean is not None:
            whole = unit_rows(whole - self.mean)
        return image_vectors(histograms, whole, self.weights, self.settings)


def encode(job: Job, images: Selection, later_rows: np.ndarray | None = None) -> Space:
    """The space of the images' vectors, as learned from them. `later_rows`, in later shards, are put into it too."""
    settings, size = job.settings, len(codebook(job, images))
    with job.stage("encode"):
        words = _words_output(images, settings)
        words.write_metadata()
        rows = images.rows if later_rows is None else np.concatenate([images.rows, later_rows])
        shards = {shard: rows[places] for shard, places in by_shard(rows)}
        todo = job.unfinished(words, {shard: len(members) for shard, members in shards.items()})
        step = min(_SHARDS_PER_TASK, max(1, len(todo) // 8))
        batches = (
            {shard: shards[shard] for shard in todo[start : start + step]} for start in range(0, len(todo), step)
        )
        work = partial(_name_words, images.features, images.output("codebook", settings), words, settings)
        job.cluster.run("encode", (Task(partial(work, batch), sum(map(len, batch.values()))) for batch in batches))

        def learn() -> Arrays:
            sample = take(_columns(images, settings), images.rows[:_WEIGHT_IMAGES])
            weights = fit_weights(count_words(sample["words"], sample["counts"], size), settings.encode)
            learned = {"weights": weights, "size": np.array(size)}
            if "vectors" in sample:  # What all of an archive's images share tells none of them apart.
                learned["mean"] = balanced_mean(sample["vectors"][:_MEAN_IMAGES], power=2)
            return learned

        images.output("weights", settings).once(learn)
        return stored_space(images, settings)


def is_encoded(images: Selection, later_rows: np.ndarray, settings: Settings) -> bool:
    shards = set(np.unique(np.concatenate([images.rows, later_rows]) // SHARD_ROWS).tolist())
    learned = all(images.output(stage, settings).has() for stage in ("codebook", "weights"))
    return learned and shards <= _words_output(images, settings).finished()


def stored_space(images: Selection, settings: Settings) -> Space:
    """The space that `encode` has made for these images."""
    learned = images.output("weights", settings).summary()
    vectors = _Vectors(int(learned["size"]), learned["weights"], learned.get("mean"), settings.encode)
    return Space(_columns(images, settings), vectors)


def centred_space(images: Selection, settings: Settings) -> Space:
    """The same with its origin amid the images, so that a cosine says what two have in common beyond the rest."""
    space = stored_space(images, settings)
    origin = balanced_mean(space.vectors(take(space.columns, images.rows[:_MEAN_IMAGES])), power=1)
    return Space(space.columns, lambda arrays: space.vectors(arrays) - origin)


def _columns(images: Selection, settings: Settings) -> Columns:
    own = images.columns(*images.features.zarr_arrays.keys() & {"counts", "vectors"})
    return {"words": _words_output(images, settings), **own}


def _words_output(images: Selection, settings: Settings) -> Output:
    example = {"words": np.zeros(settings.features.max_features, np.uint16)}
    return images.output("words", settings).with_arrays(images.features.shards, example)


def _name_words(
    features: Output, learned: Output, output: Output, settings: Settings, shards: dict[int, np.ndarray]
) -> None:
    words = learned.summary()["words"]
    for shard, rows in shards.items():
        if output.has(shard):
            continue
        arrays, named = take({"descriptors": features, "counts": features}, rows), output.blank_chunk("words")
        for place, descriptors, count in zip(rows % SHARD_ROWS, arrays["descriptors"], arrays["counts"], strict=True):
            # An image a call: BLAS rounds a row by its place in the batch, and file order must not matter.
            named[place, :count] = nearest_words(descriptors[:count], words, binary=settings.features.binary)
        output.write_chunk("words", shard, named)
        output.finish(shard, {})
