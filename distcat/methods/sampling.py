"""How many descriptors each image gives to the codebook's sample: the study's SAMPLEP and SAMPLEI."""

import numpy as np

from distcat.settings import CodebookSettings


def sample_sizes(counts: np.ndarray, settings: CodebookSettings, seed: int) -> np.ndarray:
    """(n,) features in each image to (n,) how many to draw: in all, from 1 to `max_sample` if there are any."""
    counts = counts.astype(np.int64)
    if not counts.any():
        return counts
    rng = np.random.default_rng(seed)
    offered, total = SAMPLERS[settings.sampling](counts, settings.share, rng)
    drawn = rng.choice(offered.sum(), min(total, settings.max_sample), replace=False, shuffle=False)
    return np.bincount(np.searchsorted(offered.cumsum(), drawn, side="right"), minlength=len(counts))


def samplep(counts: np.ndarray, share: float, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """A share of all descriptors. Returns what each image offers, and how many of those to draw."""
    return counts, max(1, round(share * counts.sum()))


def samplei(counts: np.ndarray, share: float, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """A share of the images, each thinned by how far its count is above the mean."""
    usable = np.flatnonzero(counts)
    chosen = rng.choice(usable, max(1, round(share * len(usable))), replace=False)
    relative = counts[chosen] / counts.mean()
    offered = np.zeros_like(counts)
    kept = np.where(relative < 0.1, 1, np.maximum(1 - relative / 2, 0.1))
    offered[chosen] = np.maximum(1, np.rint(kept * counts[chosen]))
    return offered, int(offered.sum())


SAMPLERS = {"samplep": samplep, "samplei": samplei}
