"""Dedupe: group the copies of each picture, so that later stages see one image of each group, and link its versions."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from distcat.cluster.copies import HELD_BYTES, confirm_pairs, screen_pairs, signature_vectors, write_outlines
from distcat.cluster.extraction import PASSES, decode_seconds
from distcat.cluster.job import Job, chunk_task, joined
from distcat.cluster.search import Question, gathered
from distcat.cluster.tasks import Task
from distcat.features.fingerprint import SIGNATURE_LENGTH
from distcat.memory import release_freed
from distcat.methods import duplicates, versions
from distcat.methods.assignments import find
from distcat.methods.duplicates import Verdict, has
from distcat.sources.reading import is_sequential
from distcat.storage.images import Images
from distcat.storage.keys import Recipe
from distcat.storage.space import Space
from distcat.storage.tables import Arrays, Table
from distcat.storage.texts import linked_places

DEDUPE = Recipe("dedupe", 1, ("dedupe",))
OUTLINES = Recipe("outlines", 1)
_SHARDS_PER_TASK = 16
_PROBES = 192  # Signatures are short and do not form categories, so a version may lie many lists away.
_SCREENED_PER_TASK = 256, 4096  # pairs: the fewest and the most
_PIXELS_PER_TASK = 100_000_000  # of originals to compare: some seconds' work
_LEAST_PIXELS = 1_000_000  # that a small picture costs as much as


def dedupe(job: Job, features: Table, files: pd.DataFrame, earlier: pd.DataFrame | None = None) -> pd.DataFrame:
    """The files with `duplicate_of`, `duplicate_kind`, `version_of`, and `keeper`: the id of the best copy.

    Given the files of an `earlier` result, its groups stand, and only the other images are compared.
    """
    with job.stage("dedupe"):
        usable = np.flatnonzero(files["status"] == "ok")
        distinct = usable[np.unique(files["image"].to_numpy()[usable], return_index=True)[1]]
        images = Images.of(features, files[["image", "row", "count"]].iloc[distinct])
        table, outlines = job.table(DEDUPE, images.key), outlines_of(job, features)
        best, main = np.arange(len(distinct)), np.arange(len(distinct))
        signed = np.flatnonzero(files["signed"].to_numpy()[distinct])
        if job.settings.dedupe.copies == "near" and len(signed) > 1:
            if table.has() and table.summary()["unread"]:
                table.clear()
            pairs = _Pairs(job, table, outlines, images[signed], files, distinct[signed])
            found = table.once(partial(_group, pairs, earlier)).summary()
            best[signed], main[signed] = signed[found["best"]], signed[found["main"]]
            if unread := int(found["unread"]):
                job.progress.note(
                    f"Likely copies that are not marked, as an original could not be read: {unread:,}. "
                    f"`distcat run -o {job.store.folder}` tries them again."
                )
        del usable, distinct, images
        release_freed()
        return with_links(files, best, main)


def outlines_of(job: Job, features: Table) -> Table:
    """What versions are searched for by. They are made from the stored thumbnails, once for each shard."""
    return job.table(OUTLINES, features.name).with_arrays({"outlines": np.zeros(SIGNATURE_LENGTH, np.int8)})


def with_links(files: pd.DataFrame, best: np.ndarray, main: np.ndarray) -> pd.DataFrame:
    """Given the best copy and the main version of each usable image, as places in the order of their ids."""
    usable = np.flatnonzero(files["status"] == "ok")
    ids, own = np.unique(files["image"].to_numpy()[usable], return_inverse=True)
    named = _named_files(files["path"], usable, own)
    kept, mains = named[best[own]], named[main[own]]
    is_extra = kept != usable

    def column(texts: pd.Series, places: np.ndarray, is_set: np.ndarray) -> pd.Series:
        chosen = np.full(len(files), -1)
        chosen[usable[is_set]] = places[is_set]
        return pd.Series(texts.array.take(chosen, allow_fill=True, fill_value=""), files.index)

    keepers = np.zeros(len(files), np.uint64)
    keepers[usable] = ids[best[own]]
    return files.assign(
        duplicate_of=column(files["path"], kept, is_extra),
        duplicate_kind=column(pd.Series(["altered", "identical"]), best[own] == own, is_extra),
        version_of=column(files["path"], mains, mains != kept),
        keeper=keepers,
    )


def _named_files(paths: pd.Series, usable: np.ndarray, images: np.ndarray) -> np.ndarray:
    """The file that stands for each image. Of those with equal bytes, the shortest path is likeliest the original."""
    named = np.zeros(images.max(initial=-1) + 1, int)
    named[images] = usable
    has_twin = np.bincount(images)[images] > 1
    twins = pd.DataFrame({"image": images[has_twin], "file": usable[has_twin], "path": paths.array[usable[has_twin]]})
    twins = twins.assign(length=twins["path"].str.len()).sort_values(["length", "path"]).drop_duplicates("image")
    named[twins["image"]] = twins["file"]
    return named


def _group(pairs: "_Pairs", earlier: pd.DataFrame | None) -> Arrays:
    """Only the images that the earlier result has no group for are searched for."""
    files = pairs.all_files[["image", "width", "height", "size", "raw"]].iloc[pairs.places]
    keepers, mains = (_earlier_links(files, earlier, column) for column in ("duplicate_of", "version_of"))
    candidates = pairs.candidates(asking=(keepers < 0) | (mains < 0))
    known = [_linked(keepers), _linked(mains)]
    verdicts = np.repeat([Verdict.ALIKE | Verdict.KEEP_FIRST, Verdict.VERSIONS], [len(links) for links in known])
    screened = candidates, pairs.screen(candidates)["verdicts"]
    # Where the pictures themselves do not tell: a raw file, then the most pixels, then the most bytes.
    pixels = files["width"].astype(np.int64) * files["height"]
    quality = np.argsort(np.lexsort((files["size"], pixels, files["raw"])))
    return vars(duplicates.group_copies((np.vstack(known), verdicts), screened, pairs.check, quality))


def _earlier_links(files: pd.DataFrame, earlier: pd.DataFrame | None, column: str) -> np.ndarray:
    """Where in `files` each one's link led, or its own place. -1 for a new file, and where the link's end is gone."""
    if earlier is None:
        return np.full(len(files), -1)
    ends = linked_places(earlier[column], earlier["path"])
    now = find(files["image"].to_numpy(), earlier["image"].to_numpy())
    links = np.full(len(files) + 1, -1)  # The last place takes the files that are gone.
    links[now] = np.where(ends < 0, now, now[ends])
    return links[:-1]


def _linked(ends: np.ndarray) -> np.ndarray:
    starts = np.flatnonzero((ends >= 0) & (ends != np.arange(len(ends))))
    return np.column_stack([ends[starts], starts])


@dataclass(frozen=True)
class _Pairs:
    """Finds and judges pairs: by signatures, then by thumbnails, and last by the originals.

    A pair is two places in `images`, the lower first. Those follow the ids, so no verdict follows a name.
    """

    job: Job
    table: Table
    outlines: Table
    images: Images
    all_files: pd.DataFrame
    places: np.ndarray  # of a file for each image

    def files(self, images: np.ndarray) -> pd.DataFrame:
        return self.all_files.iloc[self.places[images]]

    def candidates(self, asking: np.ndarray) -> np.ndarray:
        """The pairs with close signatures or outlines, of which at least one is `asking`."""
        if not asking.any():
            return np.zeros((0, 2), int)
        copies = self._near(self.images.features, "signatures", duplicates.MIN_SIMILARITY, asking)
        edited = self._near(self._written_outlines(), "outlines", versions.MIN_SIMILARITY, asking)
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
            files = self.files(np.unique(pairs[alike[batch]])).sort_values(["container", "offset", "row"])
            placed = {name: array[alike[batch]] for name, array in screened.items()}
            return partial(confirm_pairs, files.to_dict("records"), rows[batch], placed, decode_seconds())

        if len(alike):
            verdicts[alike] |= self._run("confirmed", rows, _loads(self.files(pairs[alike].ravel())), work)["verdicts"]
        return verdicts

    def _near(self, holder: Table, name: str, least: float, asking: np.ndarray) -> np.ndarray:
        table = self.table.scratch("candidates", name, asking, self.job.settings.seed)
        space = Space(holder, {name: holder}, partial(signature_vectors, name))
        question = Question(space, self.images, np.flatnonzero(asking), duplicates.CANDIDATES, _PROBES)
        found = gathered(self.job, "dedupe", table, question)
        rows, places = np.nonzero(1 - found.matches.distances**2 / 2 >= least)
        return np.column_stack([found.images[rows], found.matches.neighbours[rows, places]]).astype(int)

    def _written_outlines(self) -> Table:
        features, outlines, shards = self.images.features, self.outlines, sorted(self.images.shards)
        outlines.write_metadata(shards[-1] + 1)
        todo = self.job.unfinished(outlines, dict.fromkeys(shards, 1), "shards")
        batches = (todo[start : start + _SHARDS_PER_TASK] for start in range(0, len(todo), _SHARDS_PER_TASK))
        tasks = (Task(partial(write_outlines, features, outlines, batch), len(batch)) for batch in batches)
        self.job.cluster.run("dedupe", tasks)
        return outlines

    def _run(
        self, name: str, rows: np.ndarray, batches: list[np.ndarray], work: Callable[[np.ndarray], Callable[[], Arrays]]
    ) -> Arrays:
        table = self.table.scratch(name, rows)
        todo = self.job.planned(table, dict(enumerate(batches)), "pairs")
        self.job.cluster.run("dedupe", (chunk_task(table, n, work(batches[n]), len(batches[n])) for n in todo))
        return joined(table, range(len(batches)), np.concatenate(batches))


def _tiles(pairs: np.ndarray) -> Iterator[np.ndarray]:
    """The pairs' places, in batches that span few shards on either side, since a shard's thumbnails are read whole."""
    size = np.clip(len(pairs) // 64, *_SCREENED_PER_TASK)
    for band in np.array_split(np.argsort(pairs[:, 0]), math.ceil(math.sqrt(len(pairs) / size))):
        yield from np.array_split(band[np.argsort(pairs[band, 1])], math.ceil(len(band) / size))


def _loads(files: pd.DataFrame) -> list[np.ndarray]:
    """Given two files for each pair, the pairs' places in batches of even work.

    Those that read a compressed tar are few, as each costs a pass.
    """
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
