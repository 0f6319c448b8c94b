"""Suggested names, from the image-text model's vectors of a few images of each category."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from distcat.cluster.extraction import stored_weights
from distcat.cluster.job import Job
from distcat.errors import UsageError
from distcat.features.dinov2_siglip import vocabulary_in
from distcat.methods.assignments import Assignments, find
from distcat.methods.decisions import Entry, settle
from distcat.methods.naming import Vocabulary, suggest
from distcat.results.language.embedding import embed, own_vectors
from distcat.results.result import Result
from distcat.results.revising import republish
from distcat.settings import Settings
from distcat.sources.names import Names, read_names
from distcat.storage.images import Images
from distcat.storage.journal import read_journal
from distcat.storage.tables import Table
from distcat.vocabulary import general, general_of, of_words

MOST_WORDS = 20_000
_EACH, _IN_ALL = 8, 2048  # The most images looked at. Every category gets one at least.

Embed = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def vocabulary_for(settings: Settings, given: Names | None, clear: bool) -> Vocabulary | None:
    if clear and given is not None:
        raise UsageError("--clear takes the suggested names away, and --vocabulary makes new ones. Give one.")
    model = settings.features.text_model
    if given is not None:
        return of_words(read_names(given, "words", MOST_WORDS), model)
    return None if clear else general(model)


def name(job: Job, result: Result, vocabulary: Vocabulary | None) -> None:
    """`distcat name`. Without a vocabulary, the suggestions are taken away."""
    journal = read_journal(job.store.folder, result.pointer["decisions"])
    assignments = replace(result.assignments, suggestions={}, suggested_for={})
    if vocabulary:
        assignments = _named(assignments, journal, result.edges.images, partial(embed, job, result), vocabulary)
    with job.stage("publish"):
        republish(job.store, result, assignments, journal, job.progress.note)


def with_names(job: Job, model: Table, images: Images, assignments: Assignments, journal: list[Entry]) -> Assignments:
    """Where the backbone has an image-text model, as in `best`, the new categories get names."""
    if "multimodal" not in images.features.zarr_arrays or not len(images):
        return assignments
    with job.stage("name"):
        vocabulary = general_of(vocabulary_in(stored_weights(model)))
        return _named(assignments, journal, images, partial(own_vectors, images), vocabulary)


def _named(
    assignments: Assignments, journal: list[Entry], images: Images, vectors_of: Embed, vocabulary: Vocabulary
) -> Assignments:
    """Earlier suggestions stand. A category that no word fits gets an empty list."""
    categories, nodes = settle(assignments, journal), find(assignments.ids, images.ids)
    numbers = categories.numbers[nodes]
    places, vectors = vectors_of(_representatives(numbers, categories.decided.confidence[nodes]))
    named, groups = np.unique(numbers[places], return_inverse=True)
    words = dict(zip(named.tolist(), suggest(vectors, groups, vocabulary), strict=True))
    sizes = dict(zip(named.tolist(), np.bincount(categories.numbers)[named].tolist(), strict=True))
    return replace(
        assignments, suggestions=words | assignments.suggestions, suggested_for=sizes | assignments.suggested_for
    )


def _representatives(numbers: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """A random few of each category's surer half. The very surest would all show one corner of it."""
    members = pd.DataFrame({"number": numbers, "confidence": confidence})
    each = np.clip(_IN_ALL // members["number"].nunique(), 1, _EACH)
    surer = members[members["confidence"] >= members.groupby("number")["confidence"].transform("median")]
    return surer.groupby("number").head(each).index.to_numpy()
