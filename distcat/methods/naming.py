"""Words for groups of images, by an image-text model's vectors of both."""

from dataclasses import dataclass

import numpy as np

from distcat.methods.multilevel import membership

LOGITS = 100  # for each unit of cosine, which is about the model's own scale
HUBNESS = 0.25  # The share of a word's mean logit over the groups that counts against it.
WORD_FITS = 5.0  # The logit under which a word does not fit a group.
PEOPLE = 5.5  # A group shows people where a word for a person comes within so many logits of its best word.
SUGGESTED = 4  # a name and its alternatives
_AS_GOOD = 0.5  # Logits. A word this near to a category's best stands in for it, if another category has that one.
_BLOCK = 1024


@dataclass(frozen=True)
class Vocabulary:
    """Pictures of people, which `people` find, are given only the `neutral` words: an animal's name would insult."""

    words: list[str]
    vectors: np.ndarray  # (words, width) of unit length
    people: np.ndarray | None = None  # (probes, width)
    neutral: tuple[str, ...] = ()


def suggest(vectors: np.ndarray, groups: np.ndarray, vocabulary: Vocabulary) -> list[list[str]]:
    """For each group, numbered from 0, the words that fit it, the best first. There may be none."""
    members = membership(groups, groups.max() + 1).T
    means = (members @ vectors / np.bincount(groups)[:, None]).astype(np.float32)
    # Some words are near to every picture of an archive, and so tell little of any category.
    hubness = HUBNESS * LOGITS * vocabulary.vectors @ means.mean(axis=0)
    blocks = np.array_split(means, len(means) // _BLOCK + 1)
    ranked = [scores for block in blocks for scores in _ranked(block, hubness, vocabulary)]

    taken: set[str] = set()
    for scores in sorted(filter(None, ranked), key=lambda scores: -scores[0][1]):
        as_good = [word for word, score in scores if score > scores[0][1] - _AS_GOOD]
        free = [place for place, word in enumerate(as_good) if word not in taken]
        scores.insert(0, scores.pop(free[0] if free else 0))
        taken.add(scores[0][0])
    return [[word for word, _ in scores] for scores in ranked]


def _ranked(means: np.ndarray, hubness: np.ndarray, vocabulary: Vocabulary) -> list[list[tuple[str, float]]]:
    logits = LOGITS * means @ vocabulary.vectors.T
    fits = logits >= WORD_FITS
    if vocabulary.people is not None:
        shows_people = LOGITS * (means @ vocabulary.people.T).max(axis=1) > logits.max(axis=1) - PEOPLE
        fits[shows_people] &= np.isin(vocabulary.words, vocabulary.neutral)
    scores = np.where(fits, logits - hubness, -np.inf)
    best = np.argsort(-scores, axis=1, kind="stable")[:, :SUGGESTED]
    return [
        [(vocabulary.words[word], float(own[word])) for word in words if own[word] > -np.inf]
        for own, words in zip(scores, best, strict=True)
    ]
