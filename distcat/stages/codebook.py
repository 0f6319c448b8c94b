"""Codebook: learn the visual words from a bounded sample of the descriptors."""

import math
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from distcat.cluster.tasks import Task
from distcat.methods.codebook import learn_codebook
from distcat.methods.sampling import sample_sizes
from distcat.stages.job import Job, Selection
from distcat.storage.outputs import Arrays
from distcat.storage.rows import take

_IMAGES_PER_TASK = 1024


def codebook(job: Job, images: Selection) -> np.ndarray:
    """The words, as (words, dimensions)."""
    settings = job.settings

    def learn() -> Arrays:
        with job.stage("codebook"):
            sample = _sample(job, images, sample_sizes(images.counts, settings.codebook, settings.seed))
            with threadpool_limits(1):  # Sums, and so the words, would otherwise vary with the number of cores.
                words = learn_codebook(sample, settings.codebook, settings.seed, binary=settings.features.binary)
            return {"words": words}

    return images.output("codebook", settings).once(learn)["words"]


def _sample(job: Job, images: Selection, sizes: np.ndarray) -> np.ndarray:
    """`sizes` descriptors from each image, in the images' order."""
    givers = np.flatnonzero(sizes)
    givers = givers[np.argsort(images.rows[givers])]
    batches = np.array_split(givers, math.ceil(len(givers) / _IMAGES_PER_TASK))
    job.progress.count(len(givers), "images")
    tasks = (Task(partial(_draw, images[batch], sizes[batch], job.settings.seed), len(batch)) for batch in batches)
    drawn = np.concatenate(job.cluster.run("codebook", tasks))
    return drawn[np.argsort(np.repeat(givers, sizes[givers]), kind="stable")]


def _draw(images: Selection, sizes: np.ndarray, seed: int) -> np.ndarray:
    descriptors = take(images.columns("descriptors"), images.rows)["descriptors"]
    return np.concatenate(
        [
            own[np.random.default_rng([seed, own_seed]).choice(count, size, replace=False)]
            for own, own_seed, count, size in zip(descriptors, images.seeds, images.counts, sizes, strict=True)
        ]
    )
