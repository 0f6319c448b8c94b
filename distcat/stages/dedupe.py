"""Dedupe: group the copies of each picture, so that later stages see one image of each group."""

import math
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

_PAIRS_PER_TASK = 256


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


def _best_copies(job: Job, output: Output, images: Selection, files: pd.DataFrame) -> Arrays:
    def check(pairs: np.ndarray) -> np.ndarray:
        job.progress.count(len(pairs), "pairs")
        verdicts = np.zeros(len(pairs), bool)
        if len(pairs):
            rows = images.rows[pairs]
            batches = np.array_split(np.argsort(rows.min(axis=1)), math.ceil(len(pairs) / _PAIRS_PER_TASK))
            tasks = (Task(partial(check_pairs, images.features, rows[batch]), len(batch)) for batch in batches)
            verdicts[np.concatenate(batches)] = np.concatenate(job.cluster.run("dedupe", tasks))
        return verdicts

    searched = job.store.output("candidates", output.key)
    space = Space(images.columns("signatures"), signature_vectors)
    found = search(job, "dedupe", searched, space, images, duplicates.CANDIDATES)
    queries, places = np.nonzero(1 - found.distances**2 / 2 >= duplicates.MIN_SIMILARITY)
    pairs = np.unique(np.sort(np.column_stack([queries, found.neighbours[queries, places]]), axis=1), axis=0)
    # The best copy has the most pixels, then the most bytes.
    quality = np.argsort(np.lexsort((files["size"], files["width"].astype(np.int64) * files["height"])))
    return {"best": duplicates.group_copies(pairs, check(pairs), check, quality)}
