"""Word counts to the vectors that images are compared by: word selection, and the study's Table 3."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from distcat.settings import EncodeSettings, Weighting

MULTIMODAL_WEIGHT = 1.5  # The length of an image-text model's vector beside DINOv2's 1, where an image has both.


def _holders(histograms: csr_array) -> np.ndarray:
    return np.bincount(histograms.indices, minlength=histograms.shape[1])


def _equal(histograms: csr_array) -> np.ndarray:
    return np.ones(histograms.shape[1])


def _idf(histograms: csr_array) -> np.ndarray:
    return np.log1p(histograms.shape[0] / np.maximum(_holders(histograms), 1))


def _idf2(histograms: csr_array) -> np.ndarray:
    totals = histograms.sum(axis=0, dtype=np.float64)
    return np.log1p(totals.sum() / np.maximum(totals, 1))


@dataclass(frozen=True)
class Scheme:
    """Counts, or 1 for presence, times a factor for each word, divided by the image's L1 or L2 norm if any."""

    factors: Callable[[csr_array], np.ndarray] = _equal
    norm: int | None = None
    presence: bool = False


SCHEMES: dict[Weighting, Scheme] = {
    "none": Scheme(),
    "l1": Scheme(norm=1),
    "l2": Scheme(norm=2),
    "sbin": Scheme(presence=True),
    "tfidf": Scheme(_idf),
    "tfidf2": Scheme(_idf2),
    "tfnorm": Scheme(norm=1),  # the study's name for L1
    "tfidfnorm": Scheme(_idf, norm=1),
}


def count_words(words: np.ndarray, counts: np.ndarray, size: int) -> csr_array:
    """(n, F) words, of which the first `counts` in each row are real, to (n, size) float32 histograms."""
    is_real = np.arange(words.shape[1]) < counts[:, None]
    # Padding goes last. SciPy would sort the rows too, but takes several times as long.
    used = np.sort(np.where(is_real, words, np.int32(size)), axis=1)[is_real].astype(np.int32)
    starts = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
    histograms = csr_array((np.ones(len(used), np.float32), used, starts), shape=(len(words), size))
    histograms.sum_duplicates()
    return histograms


def fit_weights(histograms: csr_array, settings: EncodeSettings) -> np.ndarray:
    """(2, W) float32: each word's factor before an image is normalised (0 if dropped), and its scale after."""
    images, size = histograms.shape
    scheme = SCHEMES[settings.weighting]
    weights = np.array([scheme.factors(histograms), np.ones(size)], np.float32)
    rarest_first = np.argsort(histograms.sum(axis=0, dtype=np.float64), kind="stable")
    weights[0, rarest_first[: int(settings.drop_rare * size)]] = 0
    weights[0, rarest_first[size - int(settings.drop_frequent * size) :]] = 0
    if settings.unit_variance and images:
        values = _weighted(histograms, weights[0], scheme).astype(np.float64)
        mean, square = (np.bincount(histograms.indices, values**power, size) / images for power in (1, 2))
        varies = square - mean**2 > 1e-10 * square
        weights[1, varies] = (square - mean**2)[varies] ** -0.5
    return weights


def image_vectors(
    histograms: csr_array, whole: np.ndarray, weights: np.ndarray, settings: EncodeSettings
) -> np.ndarray:
    """(n, V + W) float32 rows whose Euclidean distances rank pairs as `settings.distance` does.

    whole: (n, V) whole-image vectors. Where V > 0, the histogram joins at length `histogram_weight`, and the row has
    unit length. An image with no words has a histogram of zeros.
    """
    images, start = whole.shape
    vectors = np.zeros((images, start + histograms.shape[1]), np.float32)
    values = _weighted(histograms, weights[0], SCHEMES[settings.weighting]) * weights[1, histograms.indices]
    rows = _rows(histograms)
    vectors[rows, start + histograms.indices] = values
    bag = vectors[:, start:]
    if settings.distance == "correlation":
        kept = weights[0] > 0
        bag -= (np.bincount(rows, values, images) / max(kept.sum(), 1)).astype(np.float32)[:, None] * kept
    if start:
        vectors[:, :start] = whole
        _set_length(bag, settings.histogram_weight)
    if start or settings.distance in ("cosine", "correlation"):
        _set_length(vectors, 1)
    return vectors


def _rows(histograms: csr_array) -> np.ndarray:
    return np.repeat(np.arange(histograms.shape[0]), np.diff(histograms.indptr))


def _weighted(histograms: csr_array, factors: np.ndarray, scheme: Scheme) -> np.ndarray:
    """The weighted value of each stored entry."""
    values = factors[histograms.indices] * (1 if scheme.presence else histograms.data)
    if scheme.norm:
        rows = _rows(histograms)
        values /= np.maximum(np.bincount(rows, values**scheme.norm) ** (1 / scheme.norm), 1e-12)[rows]
    return values


def _set_length(rows: np.ndarray, length: float) -> None:
    rows *= (length / np.sqrt(np.maximum(np.einsum("nd,nd->n", rows, rows), 1e-24)))[:, None]
