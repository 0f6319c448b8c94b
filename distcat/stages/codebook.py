"""Codebook: learn the visual words from a bounded sample of the descriptors."""

import math
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from distcat.cluster.job import Job
from distcat.cluster.tasks import Task
from distcat.methods.codebook import learn_codebook
from distcat.methods.sampling import sample_sizes
from distcat.storage.images import Images
from distcat.storage.keys import Recipe
from distcat.storage.rows import take
from distcat.storage.tables import Arrays, Table

CODEBOOK = Recipe("codebook", 1, ("seed", "codebook"))
_IMAGES_PER_TASK = 1024


def codebook(job: Job, images: Images) -> Table:
    """Its `words` are (words, dimensions). It stays empty where there are no images to learn from."""
    settings, table = job.settings, job.table(CODEBOOK, images.key)

    def learn() -> Arrays:
        if not images.has_local_features:
            return {"words": np.zeros((0, 0), np.float32)}
        with job.stage("codebook"):
            sample = _sample(job, images, sample_sizes(images.counts, settings.codebook, settings.seed))
            with threadpool_limits(1):  # Sums, and so the words, would otherwise vary with the number of cores.
                words = learn_codebook(sample, settings.codebook, settings.seed, binary=settings.features.binary)
            return {"words": words}

    return table.once(learn) if len(images) else table


def _sample(job: Job, images: Images, sizes: np.ndarray) -> np.ndarray:
    """`sizes` descriptors from each image, in the images' order."""
    givers = np.flatnonzero(sizes)
    givers = givers[np.argsort(images.rows[givers])]
    batches = np.array_split(givers, math.ceil(len(givers) / _IMAGES_PER_TASK))
    job.progress.count(len(givers), "images")
    tasks = (Task(partial(_draw, images[batch], sizes[batch], job.settings.seed), len(batch)) for batch in batches)
    drawn = np.concatenate(job.cluster.run("codebook", tasks))
    return drawn[np.argsort(np.repeat(givers, sizes[givers]), kind="stable")]


def _draw(images: Images, sizes: np.ndarray, seed: int) -> np.ndarray:
    descriptors = take(images.columns("descriptors"), images.rows)["descriptors"]
    return np.concatenate(
        [
            own[np.random.default_rng([seed, image]).choice(count, size, replace=False)]
            for own, image, count, size in zip(descriptors, images.ids, images.counts, sizes, strict=True)
        ]
    )
