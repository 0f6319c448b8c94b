"""Finding and judging pairs of images for dedupe: by signatures, then by thumbnails, and last by the originals."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from distcat.cluster.tasks import Task
from distcat.methods import duplicates, versions
from distcat.methods.duplicates import Verdict, has
from distcat.stages.copies import (
    HELD_BYTES,
    confirm_pairs,
    outlines_of,
    screen_pairs,
    signature_vectors,
    write_outlines,
)
from distcat.stages.extract import PASSES, decode_seconds
from distcat.stages.job import Job, Selection, joined, piece_task
from distcat.stages.search import search
from distcat.stages.space import Space
from distcat.storage.outputs import SHARD_ROWS, Arrays, Output
from distcat.storage.reading import is_sequential

_SHARDS_PER_TASK = 16
_SCREENED_PER_TASK = 256, 4096  # pairs: the fewest and the most
_PIXELS_PER_TASK = 100_000_000  # of originals to compare: some seconds' work
_LEAST_PIXELS = 1_000_000  # that a small picture costs as much as


@dataclass(frozen=True)
class Pairs:
    """A pair is two places in `images`, the lower first. Those follow the hashes, so no verdict follows a name."""

    job: Job
    output: Output
    images: Selection
    files: pd.DataFrame  # a row for each image

    def candidates(self, asking: np.ndarray) -> np.ndarray:
        """The pairs with close signatures or outlines, of which at least one is `asking`."""
        if not asking.any():
            return np.zeros((0, 2), int)
        copies = self._near(self.images.features, "signatures", duplicates.MIN_SIMILARITY, asking)
        edited = self._near(self._outlines(), "outlines", versions.MIN_SIMILARITY, asking)
        return np.unique(np.sort(np.vstack([copies, edited]), axis=1), axis=0)

    def screen(self, pairs: np.ndarray) -> Arrays:
        if not len(pairs):
            return {"verdicts": np.zeros(0, np.uint8)}
        rows = self.images.rows[pairs]

        def work(batch: np.ndarray) -> Callable[[], Arrays]:
            return partial(screen_pairs, self.images.features, rows[batch])

        return self._run("screened", rows, list(_tiles(np.sort(rows, axis=1))), work)

    def check(self, pairs: np.ndarray) -> np.ndarray:
        """Each pair's verdict. Only those whose thumbnails are alike cost a reading of the originals."""
        screened = self.screen(pairs)
        verdicts = screened.pop("verdicts")
        alike = np.flatnonzero(has(verdicts, Verdict.ALIKE))
        rows = self.images.rows[pairs[alike]]

        def work(batch: np.ndarray) -> Callable[[], Arrays]:
            files = self.files.iloc[np.unique(pairs[alike[batch]])].sort_values(["container", "offset", "row"])
            placed = {name: array[alike[batch]] for name, array in screened.items()}
            return partial(confirm_pairs, files.to_dict("records"), rows[batch], placed, decode_seconds())

        if len(alike):
            verdicts[alike] |= self._run("confirmed", rows, _loads(self.files, pairs[alike]), work)["verdicts"]
        return verdicts

    def _near(self, holder: Output, name: str, least: float, asking: np.ndarray) -> np.ndarray:
        order, first = np.argsort(asking, kind="stable"), int((~asking).sum())
        searched = self.output.derived("candidates", name, asking)
        space = Space({name: holder}, partial(signature_vectors, name))
        found = search(self.job, "dedupe", searched, space, self.images[order], duplicates.CANDIDATES, first)
        queries, places = np.nonzero(1 - found.distances**2 / 2 >= least)
        return order[np.column_stack([first + queries, found.neighbours[queries, places]])]

    def _outlines(self) -> Output:
        features = self.images.features
        outlines = outlines_of(features)
        outlines.write_metadata()
        shards = dict.fromkeys(np.unique(self.images.rows // SHARD_ROWS).tolist(), 1)
        todo = self.job.unfinished(outlines, shards, "shards")
        batches = (todo[start : start + _SHARDS_PER_TASK] for start in range(0, len(todo), _SHARDS_PER_TASK))
        tasks = (Task(partial(write_outlines, features, outlines, batch), len(batch)) for batch in batches)
        self.job.cluster.run("dedupe", tasks)
        return outlines

    def _run(
        self, name: str, rows: np.ndarray, batches: list[np.ndarray], work: Callable[[np.ndarray], Callable[[], Arrays]]
    ) -> Arrays:
        output = self.output.derived(name, rows)
        todo = self.job.planned(output, dict(enumerate(batches)), "pairs")
        self.job.cluster.run("dedupe", (piece_task(output, n, work(batches[n]), len(batches[n])) for n in todo))
        return joined(output, range(len(batches)), np.concatenate(batches))


def _tiles(pairs: np.ndarray) -> Iterator[np.ndarray]:
    """The pairs' places, in batches that span few shards on either side, since a shard's proofs are read whole."""
    size = np.clip(len(pairs) // 64, *_SCREENED_PER_TASK)
    for band in np.array_split(np.argsort(pairs[:, 0]), math.ceil(math.sqrt(len(pairs) / size))):
        yield from np.array_split(band[np.argsort(pairs[band, 1])], math.ceil(len(band) / size))


def _loads(files: pd.DataFrame, pairs: np.ndarray) -> list[np.ndarray]:
    """The pairs' places, in batches of even work. Those that read a compressed tar are few, as each costs a pass."""
    files = files.iloc[pairs.ravel()]
    pixels = np.maximum(files["width"].astype(float) * files["height"], _LEAST_PIXELS)
    costs = np.maximum(pixels / _PIXELS_PER_TASK, files["size"] / HELD_BYTES).to_numpy().reshape(-1, 2).sum(axis=1)
    is_streamed = files["container"].map(is_sequential).to_numpy(bool)
    streamed = is_streamed.reshape(-1, 2).any(axis=1)
    order = np.argsort(files["row"].to_numpy().reshape(-1, 2).min(axis=1), kind="stable")
    batches = []
    for places, most in (order[~streamed[order]], np.inf), (order[streamed[order]], _passes(files[is_streamed])):
        before = np.cumsum(costs[places]) - costs[places]
        numbers = before // max(costs[places].sum() / most, 1)
        batches += np.split(places, np.flatnonzero(np.diff(numbers)) + 1)
    return [batch for batch in batches if len(batch)]


def _passes(files: pd.DataFrame) -> int:
    return PASSES * max(files["container"].nunique(), 1)
