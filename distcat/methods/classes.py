"""From each image's own evidence to its class, or to none, with the graph spreading the evidence."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import expit, logit, softmax

from distcat.methods.coverage import POOL, medoids
from distcat.methods.evidence import SHARPNESS, Classes, Evidence
from distcat.methods.graph import Matches, ranked
from distcat.methods.groups import unit_rows
from distcat.settings import CutSettings

# Whether an image is in its likeliest class at all.
NAMED_FIT = 3.0, 1.3  # Log-odds for each tolerance of shortfall, and the shortfall at which they are even.
WORD_TOLERANCE = 1.5, 0.5  # Logits beside the vocabulary's best word, and how many more for each that the class trails.
RANGE_TOLERANCE = 0.45  # The share of the way from a class's best images to the archive's mean.
PRESENT = -1.0, 0.75  # The lead that a class's name needs on its best images: with the least lift, and without.
LEAST_LIFT = 3.0
SHOWN_FIT = 6.0, 0.55  # As NAMED_FIT, for the likeness to examples as a share of the best members'.
MEMBER = 0.6  # The log-odds from which it is.

REACH = 0.3  # An edge weighs less by a factor of e for each such fall in cosine from an image's nearest.
_BLOCK = 2048
_ROUNDS = 2  # of moving the classes' prototypes


@dataclass(frozen=True)
class Verdicts:
    labels: np.ndarray  # Each image's likeliest class,
    is_member: np.ndarray  # whether it is in that class,
    confidence: np.ndarray  # and the chance that it belongs there.
    doubt: np.ndarray  # From 0 to 1: how little its class leads by, over another or over none.


def classify(evidence: Evidence, classes: Classes, matches: Matches, given: np.ndarray) -> Verdicts:
    """`given` has the class of each image that is an example, and -1 for the others."""
    walk = _walk(matches, evidence.sketches, rank_again=len(classes.texts) > 0)
    is_example = given >= 0
    candidates = evidence.candidates.copy()
    is_overlooked = is_example & ~(candidates == given[:, None]).any(axis=1)
    candidates[is_overlooked, -1] = given[is_overlooked]

    def chances_from(logits: np.ndarray) -> np.ndarray:
        own = softmax(logits, axis=1)
        own[is_example] = candidates[is_example] == given[is_example, None]
        return _spread_classes(walk, candidates, own, classes.count)

    chances = chances_from(evidence.logits)
    # A name is a rough guide to its class. The images that it finds are a better one.
    for _ in range(_ROUNDS if len(classes.texts) else 0):
        cosines = _prototype_cosines(evidence.sketches, candidates, chances**2, classes.count)
        chances = chances_from(evidence.logits + SHARPNESS * cosines)

    rows, best = np.arange(len(chances)), chances.argmax(axis=1)
    labels = np.where(is_example, given, candidates[rows, best])
    has_text, has_examples = labels < len(classes.texts), np.isin(labels, classes.labels)
    by_name = (_smoothed(walk, own[rows, best], has_text) for own in (evidence.lift, evidence.trail, evidence.lead))
    likeness = _smoothed(walk, evidence.likeness[rows, best], has_examples & ~is_example)  # An example is like itself.
    odds = _odds_by_name(labels, *by_name) * has_text + _odds_by_examples(labels, likeness) * has_examples
    odds = _with_prior(odds / (has_text.astype(int) + has_examples))
    chances /= chances.sum(axis=1, keepdims=True)
    best_two = np.sort(np.column_stack([chances * expit(odds)[:, None], expit(-odds)]), axis=1)
    return Verdicts(
        labels,
        is_example | (odds > MEMBER),
        np.where(is_example, 1, chances[rows, best] * expit(odds)).astype(np.float32),
        np.where(is_example, 0, 1 - (best_two[:, -1] - best_two[:, -2])),
    )


def worth_a_look(sketches: np.ndarray, doubt: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Images that are in doubt, and each stand for many others that are (Zhdanov, 2019). The most useful first."""
    pool = np.flatnonzero(doubt > 0)[:POOL]
    if not (count and len(pool)):
        return pool[:0]
    return pool[medoids(sketches[pool].astype(np.float32), count, seed, doubt[pool])]


def _walk(matches: Matches, sketches: np.ndarray, *, rank_again: bool) -> csr_array:
    """One step of a random walk on the graph, which stays within a small class that lies apart from the rest."""
    cosines = np.where(matches.neighbours >= 0, _cosines(sketches, sketches, matches.neighbours), -1)
    if rank_again:
        matches = Matches(matches.neighbours, np.sqrt((1 - cosines).clip(min=0)), None)
    nearness = np.exp((cosines - cosines.max(axis=1, keepdims=True)) / REACH)
    weights = ranked(matches, CutSettings()) ** 2 * nearness
    starts = np.arange(len(weights) + 1) * weights.shape[1]
    graph = csr_array((weights.ravel(), matches.neighbours.ravel().clip(min=0), starts), shape=(len(weights),) * 2)
    graph = graph + graph.T
    graph.data /= np.repeat(graph.sum(axis=1), np.diff(graph.indptr))
    return graph


def _cosines(rows: np.ndarray, others: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """(n, c) of each row with its `chosen` others."""
    cosines = np.zeros(chosen.shape, np.float32)
    for start in range(0, len(rows), _BLOCK):
        block = slice(start, start + _BLOCK)
        cosines[block] = np.vecdot(others[chosen[block]].astype(np.float32), rows[block, None].astype(np.float32))
    return cosines


def _by_class(candidates: np.ndarray, values: np.ndarray, count: int) -> csr_array:
    starts = np.arange(len(values) + 1) * values.shape[1]
    return csr_array((values.ravel(), candidates.ravel(), starts), shape=(len(values), count))


def _spread_classes(walk: csr_array, candidates: np.ndarray, own: np.ndarray, count: int) -> np.ndarray:
    """Label spreading (Zhou and others, 2004) among each image's candidates. Half of the say stays its own."""
    chances = own
    for _ in range(3):
        sparse, chances = _by_class(candidates, chances, count), own / 2
        for start in range(0, len(own), _BLOCK):
            block = slice(start, start + _BLOCK)
            chances[block] += np.take_along_axis((walk[block] @ sparse).toarray(), candidates[block], axis=1) / 2
    return chances


def _prototype_cosines(sketches: np.ndarray, candidates: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    members, sums = _by_class(candidates, weights, count), np.zeros((count, sketches.shape[1]), np.float32)
    for start in range(0, len(sketches), _BLOCK):
        sums += members[start : start + _BLOCK].T @ sketches[start : start + _BLOCK].astype(np.float32)
    return _cosines(sketches, unit_rows(sums), candidates)


def _odds_by_name(labels: np.ndarray, lift: np.ndarray, trail: np.ndarray, lead: np.ndarray) -> np.ndarray:
    """The log-odds that an image is of its likeliest class, and not of one that the user has left out.

    They are high where the name fits it nearly as well as it fits the class's best images. A broad name, such as
    "animals", trails more exact words even on those, and is given more room.
    """
    best_lift, least_trail = _best_of_class(lift, labels), -_best_of_class(-trail, labels)
    (least, growth), (steepness, even) = WORD_TOLERANCE, NAMED_FIT
    beside_words = (trail - least_trail) / (least + growth * least_trail.clip(0, 6))
    beside_archive = (best_lift - lift) / (RANGE_TOLERANCE * best_lift.clip(min=LEAST_LIFT))
    odds = steepness * (even - (beside_words + beside_archive) / 2)
    is_absent = _best_of_class(lead, labels) < np.where(best_lift > LEAST_LIFT, *PRESENT)
    return np.where(is_absent, -2 * steepness, odds)


def _odds_by_examples(labels: np.ndarray, likeness: np.ndarray) -> np.ndarray:
    steepness, even = SHOWN_FIT
    return steepness * (np.clip(likeness / _best_of_class(likeness, labels).clip(min=0.1), 0, 1) - even)


def _with_prior(odds: np.ndarray) -> np.ndarray:
    """Where nearly all the images fit, the classes are likely to be all that there are (Saerens and others, 2002)."""
    share = 0.5
    for _ in range(30):
        share = np.clip(expit(odds + logit(share)).mean(), 0.5, 0.98)
    return odds + logit(share)


def _smoothed(walk: csr_array, values: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """The mean of the known values over a walk of about five steps."""
    own = means = np.column_stack([values * is_known, is_known]).astype(np.float32)
    for _ in range(8):
        means = 0.2 * own + 0.8 * (walk @ means)
    return means[:, 0] / means[:, 1].clip(min=1e-6)


def _best_of_class(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each image, the mean of its class's highest values: the top hundredth, and three at least."""
    by_class = pd.Series(values).groupby(labels)
    is_top = by_class.rank(ascending=False, method="first") <= (by_class.transform("size") // 100).clip(lower=3)
    return pd.Series(values).where(is_top).groupby(labels).transform("mean").to_numpy()
