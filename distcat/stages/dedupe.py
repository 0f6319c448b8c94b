"""Dedupe: group the copies of each picture, so that later stages see one image of each group."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from distcat.cluster.tasks import Task
from distcat.methods import duplicates
from distcat.stages.copies import check_pairs, signature_vectors
from distcat.stages.facts import select
from distcat.stages.job import Job, Selection
from distcat.stages.search import Space, search
from distcat.storage.outputs import Arrays, Output

_PAIRS_PER_TASK = 256, 4096  # the fewest and the most
_ROWS = 2**32  # A pair is stored as one number: its lower row times this, plus the other.


@dataclass(frozen=True)
class Groups:
    """`files` gains `duplicate_of`, and `image`: its group's number in `images`, or -1 where it has no features."""

    files: pd.DataFrame
    images: Selection  # The best copy of each group that has features, in order of hash.
    output: Output


def dedupe(job: Job, features: Output, files: pd.DataFrame) -> Groups:
    with job.progress.stage("dedupe"):
        usable = files[files["status"] == "ok"]
        distinct = usable.sort_values(["hash", "row"]).drop_duplicates("hash", ignore_index=True)
        contents = select(features, distinct)
        output = contents.output("dedupe", job.settings)
        best = np.arange(len(distinct))
        if job.settings.dedupe.copies == "near" and len(signed := np.flatnonzero(distinct["signed"])) > 1:
            found = output.once(partial(_best_copies, job, output, contents[signed], distinct.iloc[signed]))
            best[signed] = signed[found["best"]]

        kept = np.flatnonzero((best == np.arange(len(best))) & (contents.counts > 0))
        numbers = np.full(len(best), -1)
        numbers[kept] = np.arange(len(kept))
        # Among files with equal bytes, the shortest path is likeliest to be the original.
        named = usable.assign(length=usable["path"].str.len()).sort_values(["hash", "length", "path"])
        paths = named.drop_duplicates("hash")["path"].to_numpy()
        groups = pd.DataFrame({"hash": distinct["hash"], "image": numbers[best], "duplicate_of": paths[best]})
        files = files.merge(groups, on="hash", how="left").fillna({"image": -1, "duplicate_of": ""})
        files["duplicate_of"] = files["duplicate_of"].where(files["duplicate_of"] != files["path"], "")
        return Groups(files.astype({"image": np.int64}), contents[kept], output)


def verdicts_output(job: Job, features: Output) -> Output:
    """The pairs of rows compared so far. Rows never change, so a grown archive compares only its new pairs."""
    return job.store.output("verdicts", features.key)


def _are_copies(job: Job, features: Output, rows: np.ndarray) -> np.ndarray:
    """The verdict on each pair of manifest rows."""
    output = verdicts_output(job, features)
    known = output.summary() if output.has() else {"pairs": np.zeros(0, np.int64), "same": np.zeros(0, bool)}
    pairs = np.sort(rows, axis=1).astype(np.int64) @ [_ROWS, 1]
    new = np.setdiff1d(pairs, known["pairs"])
    job.progress.count(len(new), "pairs")
    if len(new):
        batches = list(_tiles(np.column_stack(np.divmod(new, _ROWS))))
        same = job.cluster.run("dedupe", (Task(partial(check_pairs, features, batch), len(batch)) for batch in batches))
        new = np.concatenate(batches) @ [_ROWS, 1]
        known = {"pairs": np.append(known["pairs"], new), "same": np.concatenate([known["same"], *same])}
        output.finish(0, known)
    return np.isin(pairs, known["pairs"][known["same"]])


def _tiles(pairs: np.ndarray) -> Iterator[np.ndarray]:
    """Sorted pairs, in batches that span few shards on either side, since a shard's proofs are read whole."""
    size = np.clip(len(pairs) // 64, *_PAIRS_PER_TASK)
    for band in np.array_split(pairs, math.ceil(math.sqrt(len(pairs) / size))):
        yield from np.array_split(band[np.argsort(band[:, 1])], math.ceil(len(band) / size))


def _best_copies(job: Job, output: Output, images: Selection, files: pd.DataFrame) -> Arrays:
    def check(pairs: np.ndarray) -> np.ndarray:
        return _are_copies(job, images.features, images.rows[pairs])

    searched = job.store.output("candidates", output.key)
    space = Space(images.columns("signatures"), signature_vectors)
    found = search(job, "dedupe", searched, space, images, duplicates.CANDIDATES)
    queries, places = np.nonzero(1 - found.distances**2 / 2 >= duplicates.MIN_SIMILARITY)
    pairs = np.unique(np.sort(np.column_stack([queries, found.neighbours[queries, places]]), axis=1), axis=0)
    # The best copy has the most pixels, then the most bytes.
    quality = np.argsort(np.lexsort((files["size"], files["width"].astype(np.int64) * files["height"])))
    return {"best": duplicates.group_copies(pairs, check(pairs), check, quality)}
