"""Dedupe: group the copies of each picture, so that later stages see one image of each group."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from distcat.methods import duplicates
from distcat.stages.copies import check_pairs, signature_vectors
from distcat.stages.facts import select
from distcat.stages.job import Job, Selection, joined, piece_task
from distcat.stages.search import search
from distcat.stages.space import Space
from distcat.storage.outputs import Arrays, Output

_PAIRS_PER_TASK = 256, 4096  # the fewest and the most


@dataclass(frozen=True)
class Groups:
    """`files` gains `duplicate_of`, and `image`: its group's number in `images`, or -1 where it has no features."""

    files: pd.DataFrame
    images: Selection  # The best copy of each group that has features, in order of hash.
    output: Output


def dedupe(job: Job, features: Output, files: pd.DataFrame, earlier: pd.DataFrame | None = None) -> Groups:
    """Given the files of an `earlier` result, its groups stand, and only the other images are compared."""
    with job.stage("dedupe"):
        usable = files[files["status"] == "ok"]
        distinct = usable.sort_values(["hash", "row"]).drop_duplicates("hash", ignore_index=True)
        contents = select(features, distinct)
        output = contents.output("dedupe", job.settings)
        best = np.arange(len(distinct))
        if job.settings.dedupe.copies == "near" and len(signed := np.flatnonzero(distinct["signed"])) > 1:
            compared = distinct.iloc[signed]
            known = _earlier_groups(compared, earlier)
            found = output.once(partial(_best_copies, job, output, contents[signed], compared, known))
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


def _earlier_groups(files: pd.DataFrame, earlier: pd.DataFrame | None) -> np.ndarray:
    """Where in `files` each one's best copy was found to be. -1 for a new file, and for one whose best copy is gone."""
    if earlier is None:
        return np.full(len(files), -1)
    best = pd.Index(earlier["path"]).get_indexer(earlier["duplicate_of"])
    now = pd.Index(files["hash"]).get_indexer(earlier["hash"])
    groups = np.full(len(files) + 1, -1)  # The last place takes the files that are gone.
    groups[now] = np.where(best < 0, now, now[best])
    return groups[:-1]


def _best_copies(job: Job, output: Output, images: Selection, files: pd.DataFrame, known: np.ndarray) -> Arrays:
    """`known` is as `_earlier_groups` gives it. Only the images that it has no group for are searched for."""

    def check(pairs: np.ndarray) -> np.ndarray:
        return _are_copies(job, output, images.features, images.rows[pairs])

    members = np.flatnonzero((known >= 0) & (known != np.arange(len(known))))
    pairs = _candidates(job, output, images, known < 0)
    confirmed = np.append(np.ones(len(members), bool), check(pairs))
    pairs = np.vstack([np.column_stack([members, known[members]]), pairs])
    # The best copy has the most pixels, then the most bytes.
    quality = np.argsort(np.lexsort((files["size"], files["width"].astype(np.int64) * files["height"])))
    return {"best": duplicates.group_copies(pairs, confirmed, check, quality)}


def _candidates(job: Job, output: Output, images: Selection, asking: np.ndarray) -> np.ndarray:
    """The pairs with close signatures, of which at least one is `asking`."""
    if not asking.any():
        return np.zeros((0, 2), int)
    order, first = np.argsort(asking, kind="stable"), int((~asking).sum())
    searched = output.derived("candidates", asking)
    space = Space(images.columns("signatures"), signature_vectors)
    found = search(job, "dedupe", searched, space, images[order], duplicates.CANDIDATES, first)
    queries, places = np.nonzero(1 - found.distances**2 / 2 >= duplicates.MIN_SIMILARITY)
    pairs = order[np.column_stack([first + queries, found.neighbours[queries, places]])]
    return np.unique(np.sort(pairs, axis=1), axis=0)


def _are_copies(job: Job, output: Output, features: Output, rows: np.ndarray) -> np.ndarray:
    """The verdict on each pair of manifest rows."""
    if not len(rows):
        return np.zeros(0, bool)
    rows = np.sort(rows, axis=1)
    verdicts, batches = output.derived("verdicts", rows), list(_tiles(rows))
    todo = job.planned(verdicts, dict(enumerate(batches)), "pairs")
    tasks = (piece_task(verdicts, n, partial(check_pairs, features, rows[batches[n]]), len(batches[n])) for n in todo)
    job.cluster.run("dedupe", tasks)
    return joined(verdicts, range(len(batches)), np.concatenate(batches))["same"]


def _tiles(pairs: np.ndarray) -> Iterator[np.ndarray]:
    """The pairs' places, in batches that span few shards on either side, since a shard's proofs are read whole."""
    size = np.clip(len(pairs) // 64, *_PAIRS_PER_TASK)
    for band in np.array_split(np.argsort(pairs[:, 0]), math.ceil(math.sqrt(len(pairs) / size))):
        yield from np.array_split(band[np.argsort(pairs[band, 1])], math.ceil(len(band) / size))
