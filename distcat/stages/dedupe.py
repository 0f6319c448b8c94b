"""Dedupe: group the copies of each picture, so that later stages see one image of each group, and link its versions."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from distcat.methods import duplicates
from distcat.methods.duplicates import Verdict
from distcat.stages import format1
from distcat.stages.facts import select
from distcat.stages.job import Job, Selection
from distcat.stages.pairs import Pairs
from distcat.storage.outputs import Arrays, Output

_RULES = 2  # Part of the output's key: raised when pairs come to be judged otherwise.


@dataclass(frozen=True)
class Groups:
    """`files` gains `duplicate_of`, `duplicate_kind`, `version_of`, and `image`: its group's number in `images`, or -1
    where it has no features."""

    files: pd.DataFrame
    images: Selection  # The best copy of each group that has features, in order of hash.
    output: Output


def dedupe(job: Job, features: Output, files: pd.DataFrame, earlier: pd.DataFrame | None = None) -> Groups:
    """Given the files of an `earlier` result, its groups stand, and only the other images are compared."""
    with job.stage("dedupe"):
        usable = files[files["status"] == "ok"]
        distinct = usable.sort_values(["hash", "row"]).drop_duplicates("hash", ignore_index=True)
        contents = select(features, distinct)
        output = contents.output("dedupe", job.settings).derived("dedupe", _RULES)
        best, main = np.arange(len(distinct)), np.arange(len(distinct))
        if job.settings.dedupe.copies == "near" and len(signed := np.flatnonzero(distinct["signed"])) > 1:
            if output.has() and output.summary()["unread"]:
                output.clear()
            found = output.once(partial(_group, Pairs(job, output, contents[signed], distinct.iloc[signed]), earlier))
            best[signed], main[signed] = signed[found["best"]], signed[found["main"]]
            if unread := int(found["unread"]):
                job.progress.note(
                    f"Likely copies that are not marked, as an original could not be read: {unread:,}. "
                    f"`distcat run -o {job.store.folder}` tries them again."
                )

        kept = np.flatnonzero((best == np.arange(len(best))) & (contents.counts > 0))
        numbers = np.full(len(best), -1)
        numbers[kept] = np.arange(len(kept))
        files = files.merge(pd.DataFrame({"hash": distinct["hash"], "image": numbers[best]}), on="hash", how="left")
        files = files.fillna({"image": -1}).astype({"image": np.int64})
        return Groups(with_links(files, best, main), contents[kept], output)


def with_links(files: pd.DataFrame, best: np.ndarray, main: np.ndarray) -> pd.DataFrame:
    """With the table's three columns, given the best copy and the main version of each usable hash, in their order."""
    usable = files[files["status"] == "ok"]
    # Among files with equal bytes, the shortest path is likeliest to be the original.
    named = usable.assign(length=usable["path"].str.len()).sort_values(["hash", "length", "path"])
    named = named.drop_duplicates("hash")
    paths, own = named["path"].to_numpy(), pd.Index(named["hash"]).get_indexer(usable["hash"])
    is_extra = paths[best[own]] != usable["path"].to_numpy()
    links = {
        "duplicate_of": np.where(is_extra, paths[best[own]], ""),
        "duplicate_kind": np.select([best[own] != own, is_extra], ["altered", "identical"], ""),
        "version_of": np.where(main[own] != best[own], paths[main[own]], ""),
    }
    return files.assign(**pd.DataFrame(links, usable.index).reindex(files.index, fill_value=""))


def _group(pairs: Pairs, earlier: pd.DataFrame | None) -> Arrays:
    """Only the images that the earlier result has no group for are searched for."""
    files = pairs.files
    if earlier is not None and format1.wrote(earlier):
        earlier = None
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
    ends = pd.Index(earlier["path"]).get_indexer(earlier[column])
    now = pd.Index(files["hash"]).get_indexer(earlier["hash"])
    links = np.full(len(files) + 1, -1)  # The last place takes the files that are gone.
    links[now] = np.where(ends < 0, now, now[ends])
    return links[:-1]


def _linked(ends: np.ndarray) -> np.ndarray:
    starts = np.flatnonzero((ends >= 0) & (ends != np.arange(len(ends))))
    return np.column_stack([ends[starts], starts])
