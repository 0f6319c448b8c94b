"""The driver: the stages in order, each doing only what the run does not hold already."""

import platform
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

import pandas as pd

from distcat.cluster.tasks import Cluster
from distcat.errors import UsageError
from distcat.memory import release_freed
from distcat.methods.codebook import import_learners
from distcat.progress import Progress
from distcat.request import REPLACING, Request
from distcat.results.publish import publish
from distcat.results.result import Result, load_result, store_result
from distcat.sizing import check_fit
from distcat.stages import format1
from distcat.stages.cells import cells_output
from distcat.stages.cut import check_cut, cut
from distcat.stages.dedupe import Groups, dedupe
from distcat.stages.extract import extract, store_model
from distcat.stages.facts import feature_output
from distcat.stages.graph import OF_GRAPH, Graph, build_graph, grown_output
from distcat.stages.index import build_index
from distcat.stages.job import DEPENDS_ON, Job, healing
from distcat.stages.place import place_new
from distcat.stages.scan import list_files, record_files
from distcat.storage.lease import Lease, is_held
from distcat.storage.outputs import Output, Store
from distcat.storage.record import Record, read_record, write_record
from distcat.storage.sources import SourceGone

_LIBRARIES = "distcat dask distributed zarr numpy scipy scikit-learn numba onnxruntime pillow".split()  # noqa: SIM905


def drive(
    request: Request,
    cluster: Cluster,
    progress: Progress,
    *,
    evicted: Callable[[], bool] | None = None,
    model: bytes | None = None,
) -> None:
    """Bring the run up to date. It may be stopped anywhere and called again, here or on another machine.

    A detached driver gives `evicted` (see `Lease`), and as `model` the network that it could not prepare for itself.
    """
    folder, settings, detached = request.folder, request.settings, evicted is not None
    job = Job(Store(folder), settings, cluster, progress)
    with Lease(folder, request.job, progress.report, evicted) as lease:
        progress.check = lease.check
        # A job that stops at a wrong source leaves no trace, unless its status is the only way to tell of it.
        if detached or is_held(folder):
            lease.acquire()
        with job.stage("scan"):
            listing = _listing(job, request)
            check_cut(settings, len(listing), "files")
            healing(progress, partial(check_fit, job, listing, model))
            lease.acquire()
            manifest = record_files(job, listing)
            del listing
            healing(progress, partial(store_model, job.store, settings.features, model))
            if detached:
                cluster.connect()  # Checks the workers while the submitter still watches.
            stored = read_record(folder) or request.record
            record = replace(request.record, result=stored.result, seconds=stored.seconds, versions=_versions())
            write_record(folder, record)

        try:
            pointer, needed = healing(progress, partial(categorise, job, record, manifest, request.afresh))
        except UsageError:
            if stored.result:  # Settings that were refused must not stand in the way of the next command.
                write_record(folder, replace(record, settings=stored.result["settings"]))
            raise
        lease.check()
        write_record(folder, replace(record, result=pointer, adding=False, seconds=record.seconds | progress.seconds))
        job.store.keep_only(needed)


def categorise(job: Job, record: Record, manifest: pd.DataFrame, afresh: bool) -> tuple[dict[str, Any], list[Output]]:
    """Returns the pointer to the published result, and the outputs that are still of use.

    Each table is let go once used: at a million files it is hundreds of megabytes, and the driver's peak comes later.
    """
    settings = job.settings
    features, files = extract(job, manifest, meanwhile=None if record.adding else import_learners)
    keeps_categories = record.adding or (not afresh and _only_copies_are_stale(job, record, files))
    earlier = _intact(job, record) if keeps_categories else None
    groups = dedupe(job, features, files, earlier.files if earlier else None)
    del files
    if earlier:
        place_new(job, groups, earlier.files, earlier.graph, earlier.categories)
    del earlier
    if afresh:
        grown_output(settings, groups.images).clear()
    graph = build_graph(job, groups.images)
    build_index(job, graph.founders)
    categories = cut(job, graph)
    needed = _needed(job, groups, graph)
    with job.stage("publish"):
        result = store_result(job.store, settings, groups, graph, categories)
        del groups
        release_freed()
        table = publish(result, job.progress.note)
    return result.pointer(table["category"].nunique()), [*needed, result.output]


def _needed(job: Job, groups: Groups, graph: Graph) -> list[Output]:
    settings, founders = job.settings, graph.founders
    needed = [founders.features, feature_output(job.store, settings.features, "model"), groups.output]
    needed += [graph.output(stage) if stage in OF_GRAPH else founders.output(stage, settings) for stage in DEPENDS_ON]
    return [*needed, grown_output(settings, groups.images), cells_output(founders.output("shortlist", settings))]


def _listing(job: Job, request: Request) -> pd.DataFrame:
    stored = read_record(request.folder)
    is_addition = stored is not None and not set(request.record.added) <= set(stored.added)
    try:
        return list_files(job, request.sources, request.exclusions, new_images=is_addition)
    except SourceGone as error:
        if stored and error.source in stored.sources + stored.added:
            raise UsageError(f"{error} The run has it as a source. {REPLACING}") from None
        raise


def _intact(job: Job, record: Record) -> Result | None:
    """The result to add to, unless it is damaged or has no nodes."""
    earlier = load_result(job.store, record)
    if earlier.output.has() and earlier.graph.output("graph").has() and earlier.graph.output("cut").has():
        return earlier if len(earlier.graph.nodes) else None
    job.progress.note("The earlier result is damaged. Sorting all the images afresh.")
    return None


def _only_copies_are_stale(job: Job, record: Record, files: pd.DataFrame) -> bool:
    """Whether the result is of format 1, and of these settings and files."""
    if record.result is None or not format1.summed_up(record.result["summary"]):
        return False
    earlier = load_result(job.store, record)
    return earlier.settings == job.settings and earlier.output.has() and format1.has_seen(earlier.files, files)


def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
