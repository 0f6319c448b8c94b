"""What a job takes over from the result before it."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from distcat.cluster.job import Job
from distcat.methods.assignments import Assignments, find
from distcat.results.result import Result
from distcat.stages.codebook import CODEBOOK
from distcat.stages.encode import WEIGHTS, WORDS
from distcat.stages.extract import count_unsettled
from distcat.stages.match import EDGES
from distcat.stages.shortlist import SHORTLIST
from distcat.storage.edges import Inherited
from distcat.storage.images import Images, file_keys
from distcat.storage.snapshot import Snapshot
from distcat.storage.tables import Damaged, Table
from distcat.storage.texts import is_among


@dataclass(frozen=True)
class Kept:
    """A stage makes anew whatever is None here. The `assignments` tell of the past even where the categories go."""

    assignments: Assignments | None = None
    categories: bool = False
    codebook: Table | None = None
    weights: Table | None = None
    edges: Inherited | None = None
    index: Table | None = None
    paths: pd.Series | None = None  # Of the earlier files, for an `add`.

    def growth(self, result: Result) -> str:
        """What an `add` did, in words."""
        assert self.assignments and self.paths is not None
        files, usable = result.file_table.read(["path"]), result.brief.loc[result.is_usable, ["image", "keeper"]]
        stayed = int(is_among(files["path"], self.paths).sum())
        is_new = self.assignments.places_of_groups(usable["image"].to_numpy(), usable["keeper"].to_numpy()) < 0
        started = [number for number in result.all_names if number >= self.assignments.next_number]
        return (
            f"New files: {len(files) - stayed:,}. Files gone: {len(self.paths) - stayed:,}. "
            f"New images, not counting copies: {is_new.sum():,}. New categories: {len(started):,}."
        )


def earlier_result(job: Job, snapshot: Snapshot) -> Result | None:
    result = Result(job.store, snapshot.result) if snapshot.result else None
    if result and not result.table("result").has():
        job.progress.note("The earlier result is damaged. Sorting all the images afresh.", logging.WARNING)
        return None
    return result


def is_up_to_date(job: Job, snapshot: Snapshot, listing: pd.DataFrame) -> bool:
    """Whether the published result is of these very files, and none of them is worth another try."""
    if not (snapshot.result and snapshot.is_published) or snapshot.result["unconfirmed"]:
        return False
    if snapshot.result["summary"]["files"] != len(listing):
        return False
    result, listed = Result(job.store, snapshot.result), listing.drop(columns="address").sort_values("path")
    try:
        return (
            result.settings == job.settings
            and all((listed[name].array == result.file_table.read([name])[name].array).all() for name in listed)
            and not count_unsettled(job, listing)
        )
    except Damaged:
        return False


def confirmed_files(earlier: Result | None) -> pd.DataFrame | None:
    """Its files and their links, if their groups of copies may stand."""
    if earlier is None or earlier.pointer["unconfirmed"]:
        return None
    return earlier.file_table.read(["path", "image", "duplicate_of", "version_of"])


def graph_versions() -> dict[str, object]:
    return {recipe.name: recipe.version for recipe in (CODEBOOK, WORDS, WEIGHTS, SHORTLIST, EDGES)}


def kept_of(earlier: Result | None, job: Job, files: pd.DataFrame, images: Images, adding: bool, afresh: bool) -> Kept:
    """`add` keeps all. So does a run of the same images, as far as its settings are the same."""
    if earlier is None:
        return Kept()
    if afresh:
        return Kept(earlier.assignments)
    if not (adding or _is_the_same_archive(earlier, files, images)):
        job.progress.note(
            "The images have changed, so all are sorted afresh, and their category numbers may change. "
            f"`distcat add {job.store.folder}` places new images and keeps the categories.",
            logging.WARNING,
        )
        return Kept(earlier.assignments)
    if earlier.settings != job.settings:
        job.progress.note("The settings have changed, so the categories are made anew, and their numbers may change.")
    categories = earlier.settings == job.settings and len(earlier.edges.images) > 0
    kept = Kept(earlier.assignments, categories, paths=earlier.file_table.read(["path"])["path"] if adding else None)
    codebook, weights, edges = map(earlier.table, ("codebook", "weights", "edges"))
    graph_stands = (
        earlier.settings.model_copy(update={"cut": job.settings.cut}) == job.settings
        and (earlier.table("features").name, earlier.pointer["versions"]) == (images.features.name, graph_versions())
        and codebook.has()
        and weights.has()
        and edges.has_all_parts()
    )
    if not graph_stands:
        return kept
    # A cut divides the graph by its index, which must then have all the images.
    index = earlier.index if categories else None
    return replace(kept, codebook=codebook, weights=weights, edges=_inherited(earlier, files, images), index=index)


def _is_the_same_archive(earlier: Result, files: pd.DataFrame, images: Images) -> bool:
    if not earlier.pointer["unconfirmed"]:
        return np.array_equal(earlier.edges.images.ids, images.ids)
    # A migrated run's first job tells its copies apart and reads more of its files, so it is the files that count.
    is_listed = np.isin(file_keys(files[files["status"] == "ok"]), file_keys(earlier.files))
    return bool(is_listed.all() and earlier.usable["image"].isin(files["image"]).all())


def _inherited(earlier: Result, files: pd.DataFrame, images: Images) -> Inherited:
    """An image takes over its own edges, or else those of the copy that it replaces."""
    old = earlier.edges.images.ids
    places = find(old, images.ids)
    members = files.loc[(files["status"] == "ok") & files["keeper"].isin(images.ids[places < 0]), ["image", "keeper"]]
    before = earlier.assignments.places_of_groups(members["image"].to_numpy(), members["keeper"].to_numpy())
    replaced = np.where(before >= 0, find(old, earlier.assignments.ids[before]), -1)
    is_free = ~np.isin(replaced, places) & ~pd.Series(replaced).duplicated().to_numpy()
    places[places < 0] = np.where(is_free, replaced, -1)
    return Inherited(replace(earlier.edges), places, is_whole=np.array_equal(old, images.ids))
