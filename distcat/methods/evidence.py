"""What the classes' names and examples say of each image on its own, gathered in one pass over the vectors."""

from dataclasses import dataclass

import numpy as np

from distcat.methods.groups import principal_axes, unit_rows
from distcat.methods.multilevel import membership
from distcat.methods.naming import LOGITS
from distcat.methods.regression import fit_kernel_ridge
from distcat.methods.weighting import MULTIMODAL_WEIGHT

NAME_BIAS = 1.5  # The most logits by which a class's name is taken to be favoured, or not, on every image.
SHARPNESS = 10.0  # Logits for each unit of the regression on examples, or of cosine with a class's prototype.
CANDIDATES = 8  # The classes that are kept in mind for an image, so that nothing is images x classes.
SAMPLE = 4096  # The images from which means and principal components are taken.
_MOST_FITTED = 4096  # examples


@dataclass(frozen=True)
class Classes:
    """What the user has given. A class has a text, examples or both."""

    count: int
    texts: np.ndarray  # (named, width) for the first classes
    vocabulary: np.ndarray  # (words, width) for whatever else a picture may show
    examples: np.ndarray  # (examples, V), in an order that says nothing
    labels: np.ndarray  # (examples,)


@dataclass(frozen=True)
class Evidence:
    """A row for each image. All but `sketches` have a column for each of its candidate classes."""

    candidates: np.ndarray
    logits: np.ndarray
    lift: np.ndarray  # The logit of the class's name, less its mean over the archive.
    likeness: np.ndarray  # The cosine with the mean of the class's examples.
    trail: np.ndarray  # How many logits the class's name is behind the vocabulary's best word.
    lead: np.ndarray  # How many it is ahead of all but a twentieth of the words.
    sketches: np.ndarray  # (n, 128 for each model) float16 of unit length

    def put(self, places: np.ndarray, part: "Evidence") -> None:
        for name, array in vars(self).items():
            array[places] = getattr(part, name)

    def with_rows(self, count: int) -> "Evidence":
        return Evidence(*(np.zeros((count, array.shape[1]), array.dtype) for array in vars(self).values()))


class Weigher:
    """Turns images' centred `vectors` and, where classes have texts, their `multimodal` ones into evidence.

    It is made from a random sample of both.
    """

    def __init__(self, classes: Classes, vectors: np.ndarray, multimodal: np.ndarray | None) -> None:
        self._classes, self._axes = classes, principal_axes(unit_rows(vectors))
        if multimodal is not None:
            self._origin = multimodal.mean(axis=0)
            self._multimodal_axes = principal_axes(unit_rows(multimodal - self._origin))
            # Some names score higher than others on any picture. But a class may also fill the archive, or be absent.
            means = self._mean_logits = LOGITS * classes.texts @ self._origin
            self._bias = np.median(means) + np.clip(means - np.median(means), -NAME_BIAS, NAME_BIAS)
        if len(classes.labels):
            members = membership(classes.labels, classes.count).astype(np.float32)
            self._means = unit_rows(members.T @ unit_rows(classes.examples))
            chosen = _evenly(classes.labels, _MOST_FITTED)
            self._ridge = fit_kernel_ridge(classes.examples[chosen], members[chosen].toarray())

    def __call__(self, vectors: np.ndarray, multimodal: np.ndarray | None) -> Evidence:
        classes, vectors = self._classes, unit_rows(vectors)
        logits, lift, likeness, trail, lead = np.zeros((5, len(vectors), classes.count), np.float32)
        sketches = unit_rows(vectors @ self._axes)
        if multimodal is not None:
            named = LOGITS * multimodal @ classes.texts.T
            logits[:, : len(classes.texts)] = named - self._bias
            words, twentieth = LOGITS * multimodal @ classes.vocabulary.T, -1 - len(classes.vocabulary) // 20
            lift[:, : len(classes.texts)] = named - self._mean_logits
            trail[:, : len(classes.texts)] = words.max(axis=1, keepdims=True) - named
            lead[:, : len(classes.texts)] = named - np.partition(words, twentieth, axis=1)[:, twentieth, None]
            own = unit_rows((multimodal - self._origin) @ self._multimodal_axes)
            sketches = unit_rows(np.hstack([sketches, MULTIMODAL_WEIGHT * own]))
        if len(classes.labels):
            logits += SHARPNESS * (self._ridge(vectors) - self._ridge.mean)
            likeness = vectors @ self._means.T
        candidates = np.argsort(-logits, axis=1, kind="stable")[:, :CANDIDATES].astype(np.int32)
        kept = (np.take_along_axis(values, candidates, axis=1) for values in (logits, lift, likeness, trail, lead))
        return Evidence(candidates, *kept, sketches=sketches.astype(np.float16))  # type: ignore[misc]


def _evenly(labels: np.ndarray, most: int) -> np.ndarray:
    """The first of each class, then the second of each, and so on."""
    order = np.argsort(labels, kind="stable")
    ranks = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return order[np.argsort(ranks, kind="stable")[:most]]
