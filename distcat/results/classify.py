"""`distcat classify`: sort the images into a person's classes, as one decision of the journal."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from distcat.cluster.job import Job
from distcat.errors import UsageError
from distcat.methods import classes as method
from distcat.methods.assignments import find, no_ids
from distcat.methods.classes import Verdicts, worth_a_look
from distcat.methods.coverage import POOL, medoids
from distcat.methods.decisions import CLASSIFY, Categories, Entry, Statement, in_force, settle
from distcat.methods.evidence import SAMPLE, Classes, Evidence, Weigher
from distcat.methods.groups import unit_rows
from distcat.results.csv_text import as_csv
from distcat.results.examples import Example, Given, read_examples
from distcat.results.language.embedding import embed, has_own_vectors
from distcat.results.language.mapping import Mapped, map_images, sample_of, sample_size
from distcat.results.result import Result
from distcat.results.revising import republish
from distcat.sources.names import Names, folded, read_names
from distcat.storage.journal import read_journal, write_entry
from distcat.storage.rows import without_cache
from distcat.storage.space import Space
from distcat.vocabulary import general, of_words

MOST_CLASSES = 2000
MOST_TO_LABEL = 5000
_TO_LABEL = "to-label"


@dataclass(frozen=True)
class Task:
    names: list[str]  # The first `listed` are given to the image-text model. The others come from examples alone.
    listed: int
    examples: list[Example]  # with their labels spelled as in `names`
    to_label: int


def read_task(
    result: Result,
    classes: Names | None,
    examples: Given | Sequence[Given] | None,
    use_moves: bool,
    to_label: int,
    note: Callable[[str], None],
) -> Task:
    """Checks all that the user gives, before anything is written."""
    if not 0 <= to_label <= MOST_TO_LABEL:
        raise UsageError(f"--to-label must be from 0 to {MOST_TO_LABEL:,}, not {to_label}.")
    listed = [] if classes is None else read_names(classes, "classes", MOST_CLASSES)
    sources = [examples] if isinstance(examples, str | os.PathLike | Mapping) else examples or []
    given, unusable = read_examples(result, sources)
    if sources and not given:
        raise UsageError(f"No example can be used ({next(iter(unusable), 'none has a label')}). Give labelled images.")
    if unusable:
        note(f"Examples that cannot be used, and are left out: {len(unusable):,}, such as {unusable[0]}.")
    given = _once_each(given)
    if use_moves:
        labelled = {example.keeper for example in given}
        given += [move for move in _moves(result, note) if move.keeper not in labelled]
        if not given:
            raise UsageError("No image has been moved into a category with a name. Move some, or give --examples.")

    spellings: dict[str, str] = {}
    for name in [*listed, *sorted(example.label for example in given)]:
        spellings.setdefault(folded(name), name)
    if len(spellings) > MOST_CLASSES:
        raise UsageError(f"There are {len(spellings):,} classes, and the limit is {MOST_CLASSES:,}. Give fewer.")
    given = [replace(example, label=spellings[folded(example.label)]) for example in given]
    return Task(list(spellings.values()), len(listed), given, to_label)


def classify(job: Job, result: Result, task: Task) -> dict[str, Any]:
    images, seed = result.edges.images, job.settings.seed
    if not task.names:
        pool = unit_rows(result.encoding.space.centred(images).of(images[:POOL]))
        chosen = medoids(pool, task.to_label, seed) if task.to_label else np.zeros(0, int)
        return {"classes": {}, "outside": 0, "to_label": _write_to_label(result, task, chosen, "")}

    names, verdicts, evidence = _judge(job, result, task)
    with job.stage("publish"):
        chosen = worth_a_look(evidence.sketches, verdicts.doubt, task.to_label, seed)
        del evidence
        journal = read_journal(job.store.folder, result.pointer["decisions"])
        entry = _entry(result, journal, task, names, verdicts)
        job.progress.check()
        write_entry(job.store.folder, entry)
        revised = republish(job.store, result, result.assignments, [*journal, entry], job.progress.note)
        likely = np.where(verdicts.is_member[chosen], np.array(names)[verdicts.labels[chosen]], "")
        to_label = _write_to_label(result, task, chosen, likely)
    sizes = revised.usable["category"].map(revised.names).value_counts()
    counts = {name: int(sizes.get(name, 0)) for name in task.names}
    if empty := [name for name, count in counts.items() if not count]:
        job.progress.note(f"Classes that no image fits: {len(empty):,}, such as {empty[0]!r}.", logging.WARNING)
    return {"classes": counts, "outside": len(revised.usable) - sum(counts.values()), "to_label": to_label}


def _once_each(examples: list[Example]) -> list[Example]:
    first: dict[object, Example] = {}
    for example in examples:
        other = first.setdefault(example.keeper or example.vector.tobytes(), example)  # type: ignore[union-attr]
        if folded(other.label) != folded(example.label):
            raise UsageError(
                f"One picture has two labels: {other.path} is {other.label!r}, and {example.path} is "
                f"{example.label!r}. Keep one of the two."
            )
    return list(first.values())


def _by_hand(result: Result, journal: list[Entry]) -> Categories:
    """The categories as a person's own edits leave them."""
    return settle(result.assignments, [entry for entry in journal if entry.page != CLASSIFY])


def _moves(result: Result, note: Callable[[str], None]) -> list[Example]:
    edited = _by_hand(result, read_journal(result.store.folder, result.pointer["decisions"]))
    moved = result.assignments.ids[edited.decided.moved_by >= 0]
    files = result.usable[result.usable["image"].isin(moved)].drop_duplicates("image")
    names = files["category"].map(result.names_in_words)
    if unnamed := int(names.isna().sum()):
        note(f"Moves that are no examples, as their categories have no names: {unnamed:,}.")
    named = zip(files["path"][names.notna()], names.dropna(), files["image"][names.notna()].tolist(), strict=True)
    return [Example(*fields) for fields in named]


def _judge(job: Job, result: Result, task: Task) -> tuple[list[str], Verdicts, Evidence]:
    """The classes of which there is evidence, and each image's verdict in their numbers."""
    images = result.edges.images
    origin = result.encoding.space.origin(images)
    space = result.encoding.space.about(origin)
    names, classes, given = _classes(job, result, task, origin)
    multimodal = map_images(job, result) if task.listed else None
    with job.stage("classify"), without_cache():
        sample = images[:SAMPLE]
        weigh = Weigher(classes, space.of(sample), multimodal.first(SAMPLE) if multimodal else None)
        evidence = _gathered(job, result, weigh, space, multimodal)
        verdicts = method.classify(evidence, classes, result.edges.read(), given)
    if not multimodal or has_own_vectors(result, job.settings):
        return names, verdicts, evidence

    # Most images have only a mapped vector. The model's own is worth its cost where the answer is in doubt.
    doubt = np.where(np.isin(images.ids, sample_of(job, result)), 0, verdicts.doubt)
    doubtful = np.argsort(-doubt, kind="stable")[: min((doubt > 0.5).sum(), sample_size(len(images)) // 3)]
    if len(doubtful):
        places, vectors = embed(job, result, doubtful)
        with job.stage("classify"):
            evidence.put(places, weigh(space.of(images[places]), vectors))
            verdicts = method.classify(evidence, classes, result.edges.read(), given)
    return names, verdicts, evidence


def _classes(job: Job, result: Result, task: Task, origin: np.ndarray) -> tuple[list[str], Classes, np.ndarray]:
    """Also each image's class where it is an example, or -1."""
    images, model = result.edges.images, job.settings.features.text_model
    keepers = np.array([example.keeper for example in task.examples], np.uint64)
    places = find(images.ids, keepers)
    inside = sorted((place, example.label) for place, example in zip(places.tolist(), task.examples, strict=True))
    inside = [(place, label) for place, label in inside if place >= 0]  # An image without features teaches nothing.
    outside = [example for example in task.examples if example.vector is not None]
    outside.sort(key=lambda example: example.vector.tobytes())  # type: ignore[union-attr]

    shown = [label for _, label in inside] + [example.label for example in outside]
    names = [*task.names[: task.listed], *sorted(set(shown).difference(task.names[: task.listed]))]
    if not names:
        raise UsageError("None of the examples has features to learn from. Give pictures with some detail.")
    labels, places = pd.Index(names).get_indexer(shown), np.array([place for place, _ in inside], int)
    given = np.full(len(images), -1)
    given[places] = labels[: len(places)]
    own = [result.encoding.space.of(images[places])] if len(places) else []
    others = np.array([example.vector for example in outside], np.float32).reshape(-1, len(origin))
    vectors = np.vstack([*own, others])

    texts = vocabulary = np.zeros((0, 0), np.float32)
    if task.listed:
        texts, vocabulary = of_words(names[: task.listed], model).vectors, general(model).vectors
    return names, Classes(len(names), texts, vocabulary, vectors - origin, labels), given


def _gathered(job: Job, result: Result, weigh: Weigher, space: Space, multimodal: Mapped | None) -> Evidence:
    images, evidence = result.edges.images, None
    job.progress.count(len(images), "images")
    blocks: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray | None]]
    if multimodal:
        blocks = ((places, space.of(images[places]), beside) for places, beside in multimodal.read())
    else:
        blocks = ((places, vectors, None) for places, vectors in space.read(images))
    for places, vectors, beside in blocks:
        part = weigh(vectors, beside)
        evidence = evidence or part.with_rows(len(images))
        evidence.put(places, part)
        job.progress.advance(len(places))
        job.progress.check()
    assert evidence
    return evidence


def _entry(result: Result, journal: list[Entry], task: Task, names: list[str], verdicts: Verdicts) -> Entry:
    """Examples are moved into their classes. What a person has moved otherwise stays where it is."""
    assignments, ids = result.assignments, result.edges.images.ids
    labelled = pd.DataFrame([(one.label, one.keeper) for one in task.examples if one.keeper], columns=["name", "id"])
    examples = {name: own["id"].to_numpy(np.uint64) for name, own in labelled.groupby("name")}
    is_free = ~np.isin(ids, assignments.ids[_by_hand(result, journal).decided.moved_by >= 0])
    is_taken = is_free & verdicts.is_member
    members = pd.Series(np.flatnonzero(is_taken)).groupby(np.array(names, object)[verdicts.labels[is_taken]]).agg(list)
    numbers = {name: number for number, name in result.names.items()}

    statements = []
    # A later edit may have stated the last classes' members again, and would keep those that now fit none.
    last = [entry for entry in in_force(journal, assignments.cut) if entry.page == CLASSIFY]
    earlier = [own.members for entry in last for own in entry.statements if own.name]
    if len(released := np.intersect1d(np.concatenate([no_ids(), *earlier]), ids[is_free & ~is_taken])):
        statements.append(Statement("released", released, no_ids()))
    for name in task.names:
        places, moved = np.array(members.get(name, []), int), examples.get(name, no_ids())
        if len(places) or len(moved):
            confidence = verdicts.confidence[places]
            statements.append(Statement("named", ids[places], moved, name, numbers.get(name, -1), [], confidence))
    return Entry(len(journal), statements, len(journal), assignments.cut, page=CLASSIFY)


def _write_to_label(result: Result, task: Task, chosen: np.ndarray, likely: np.ndarray | str) -> str | None:
    """A new file each time, since a person may be filling in the last. It repeats the labels that were given."""
    if not len(chosen):
        return None
    folder = result.store.folder
    asked = pd.DataFrame(
        {"path": result.files["path"].to_numpy()[result.kept_files[chosen]], "label": "", "likely": likely}
    )
    known = pd.DataFrame([(one.path, one.label, "") for one in task.examples], columns=asked.columns)
    numbers = [int(stem) for name in folder.names(_TO_LABEL) if (stem := name.removesuffix(".csv")).isdecimal()]
    name = f"{_TO_LABEL}/{max(numbers, default=0) + 1}.csv"
    folder.write(name, as_csv(pd.concat([asked, known]), ("label", "likely")))
    return f"{folder}/{name}"
