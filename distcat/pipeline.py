"""The driver: the stages in order, each doing only what the run does not hold already."""

import logging
import platform
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

import pandas as pd

from distcat.cluster.driving import driving
from distcat.cluster.gpu_weights import leave_checkpoints
from distcat.cluster.gpus import may_use_gpus
from distcat.cluster.graph import Archive
from distcat.cluster.job import Job, healing
from distcat.cluster.preflight import Needs
from distcat.cluster.tasks import Cluster
from distcat.errors import DistcatError, UsageError
from distcat.features.backbones import prepare
from distcat.memory import release_freed
from distcat.methods.codebook import import_learners
from distcat.precision import in_float16, with_precision
from distcat.progress import Progress
from distcat.request import REPLACING, Request
from distcat.results.earlier import confirmed_files, earlier_result, graph_versions, is_up_to_date, kept_of
from distcat.results.language.names import with_names
from distcat.results.migration import migrate, opened
from distcat.results.publish import publish
from distcat.results.result import Result, pack_files, read_brief, store_result
from distcat.sizing.estimate import Estimate, check_fit, dry_run
from distcat.sources.embedded_listing import check_complete, have_changed, without_embeddings
from distcat.sources.scanning import SourceGone
from distcat.stages.assign import assign
from distcat.stages.codebook import codebook
from distcat.stages.cut import TREE, check_cut, cut
from distcat.stages.dedupe import dedupe, outlines_of
from distcat.stages.encode import encode
from distcat.stages.extract import Extracted, extract, feature_table, recipe, store_model
from distcat.stages.index import index
from distcat.stages.match import match
from distcat.stages.scan import probes, scan
from distcat.stages.shortlist import shortlist
from distcat.storage.images import Images, drop_rows
from distcat.storage.journal import read_journal
from distcat.storage.keys import digest
from distcat.storage.manifest import read_manifest, write_manifest
from distcat.storage.packed import Packed
from distcat.storage.snapshot import FORMAT, Snapshot, read_snapshot, require_snapshot, write_snapshot
from distcat.storage.space import Encoding
from distcat.storage.tables import Damaged, Store

_LIBRARIES = "distcat dask distributed zarr numpy scipy scikit-learn numba onnxruntime pillow".split()  # noqa: SIM905
_COUNTS = "Files: {files:,}. Used: {ok:,}. Skipped: {skipped:,}. Failed: {failed:,}. Categories: {categories:,}."


def categorise(job: Job, request: Request, listing: pd.DataFrame) -> None:
    """The stages after the scan. `add` and a repeated run are the same list, with more that is `kept`.

    Each `del` lets go of what is hundreds of megabytes at a million files, before the driver's memory peaks.
    """
    snapshot, adding = require_snapshot(job.store.folder), request.snapshot.adding
    earlier, journal = earlier_result(job, snapshot), read_journal(job.store.folder, snapshot.decisions)

    extracted, files = extract(job, listing, None if adding else import_learners, request.embeddings)
    del listing
    files = dedupe(job, extracted.features, files, confirmed_files(earlier) if adding else None)
    images = Images.kept(extracted.features, files)
    kept = kept_of(earlier, job, files, images, adding, snapshot.afresh)
    file_table = pack_files(files)
    del earlier, files
    files = read_brief(file_table)
    release_freed()
    words = kept.codebook or codebook(job, images)
    encoding = encode(job, images, words, kept.weights)
    indexed = index(job, images, encoding, kept.index)
    candidates = shortlist(job, images, encoding, indexed, kept.edges)
    edges = match(job, candidates, kept.edges)
    archive = Archive(encoding, edges, indexed)
    found = None if kept.categories else cut(job, archive)
    assignments = assign(job, files, archive, found, kept.assignments, journal)
    assignments = with_names(job, extracted.model, images, assignments, journal)
    with job.stage("publish"):
        pointer = _pointer(job, extracted, archive)
        del files
        result = store_result(job.store, pointer, file_table, assignments, journal, edges)
        if adding and kept.categories:
            job.progress.note(kept.growth(result))
        del kept, assignments
        job.progress.check()
        snapshot = publish(
            result, replace(snapshot, adding=False, afresh=False), job.progress.note, job.spread("publish")
        )
    write_snapshot(job.store.folder, replace(snapshot, seconds=snapshot.seconds | job.progress.seconds))
    _clean_up(job, snapshot, extracted, encoding)
    job.progress.log(_COUNTS.format_map(result.pointer["summary"]), logging.INFO)


def drive(request: Request, cluster: Cluster, progress: Progress, *, model: bytes | None = None) -> None:
    """Bring the run up to date. It may be stopped anywhere and called again, here or on another machine.

    A detached driver is given as `model` the network that it could not prepare for itself.
    """
    folder, settings, adding = request.folder, request.settings, request.snapshot.adding
    with driving(folder, request.job, "add" if adding else "run", cluster, progress) as lease:
        with progress.stage("scan"):
            store, stored = opened(folder)
            job = Job(store, settings, cluster, progress)
            may_use_gpus(cluster, in_float16(settings).features)  # Refuses a device that cannot be had.
            listing = _scan(job, request, stored)
            healing(progress, partial(check_fit, job, listing, model, adding))
            lease.acquire()
            if (stored := read_snapshot(folder)) is None or stored.format < FORMAT:
                migrate(folder)
                stored = read_snapshot(folder)
            asked = _for_vectors(job, request, request.over(stored, _versions()), listing)
            job = replace(job, store=Store(folder, {**store.adopted, **asked.adopted}))
            if adding and lease.follows_finished and is_up_to_date(job, asked, listing):
                write_snapshot(folder, replace(asked, adding=False))
                progress.note(f"Nothing is new: the table has all {len(listing):,} files as they are.")
                return
            if stored and asked.adopted != stored.adopted:  # Before the manifest, which tells of the change, is gone.
                write_snapshot(folder, asked)
            write_manifest(folder, listing)
            cluster.require(Needs(folder, probes(listing)))
            healing(progress, partial(store_model, job.store, settings, model))
            if cluster.host:
                cluster.connect()  # Checks the workers while the submitter still watches.
            write_snapshot(folder, asked)

        request = with_precision(request, job.store, cluster)  # It may wait for workers, so the run has a status first.
        if request.settings != settings:
            job = replace(job, settings=request.settings)
            write_snapshot(folder, replace(asked, settings=request.snapshot.settings))
        # `categorise` lets go of the listing, and needs it again only after damage.
        addresses, unused = Packed.of(listing[["address"]]), [listing]
        del listing
        try:
            healing(progress, lambda: categorise(job, request, unused.pop() if unused else _relisted(job, addresses)))
        except UsageError:
            snapshot = require_snapshot(folder)
            if snapshot.result:  # Settings that were refused must not stand in the way of the next command.
                write_snapshot(folder, replace(snapshot, settings=snapshot.result["settings"], afresh=False))
            raise


def estimate(request: Request, cluster: Cluster, progress: Progress, started: float) -> Estimate:
    """Writes nothing to the run. `started` is when the caller began, by `time.monotonic`."""
    store, stored = opened(request.folder)
    job = Job(store, request.settings, cluster, progress)
    with progress.stage("scan"):
        listing = _scan(job, request, stored)
    with progress.stage("sample"):
        cluster.require(Needs(probes=probes(listing)))
        job = replace(job, settings=with_precision(request, store, cluster).settings)
        return dry_run(job, listing, request.snapshot.adding, started)


def model_to_send(request: Request, cluster: Cluster) -> bytes | None:
    """For a detached driver, whose worker may have neither the internet nor the model's folder."""
    table = feature_table(opened(request.folder)[0], request.settings, "model")
    model = None if table.has() else prepare(request.settings.features)
    leave_checkpoints(cluster, replace(table, folder=request.folder), request.settings.features, model)
    return model


def _for_vectors(job: Job, request: Request, asked: Snapshot, listing: pd.DataFrame) -> Snapshot:
    """A table holds one vector for each picture, so changed embeddings get a new table of features."""
    if not (request.embeddings and request.sources):
        return asked
    name, known = recipe("features", job.settings).table_name(job.settings), _known(job, asked)
    if name in asked.adopted and known is not None and "vector" in known and not have_changed(known, listing):
        return asked
    if name in asked.adopted:
        outcome = "their categories stay" if asked.adding else "sorted afresh"
        job.progress.note(f"The embeddings have changed, so the images are read again, and {outcome}.")
    table = f"features-{digest(name, request.job)}"
    return replace(asked, adopted=asked.adopted | {name: table}, afresh=not asked.adding)


def _known(job: Job, stored: Snapshot | None) -> pd.DataFrame | None:
    known = read_manifest(job.store.folder)
    if known is None and stored and stored.result:
        with suppress(Damaged):
            known = Result(job.store, stored.result).file_table.read()
    return known


def _relisted(job: Job, addresses: Packed) -> pd.DataFrame:
    """The job's listing once more. The manifest has all of it but the addresses, which may hold secrets."""
    if (manifest := read_manifest(job.store.folder)) is None:
        raise DistcatError(f"Files of {job.store.folder} were damaged while the job ran. Give the same command again.")
    return manifest.assign(address=addresses.read()["address"])


def _scan(job: Job, request: Request, stored: Snapshot | None) -> pd.DataFrame:
    known, embeddings = _known(job, stored), request.embeddings
    if known is not None and "vector" in known:
        known = without_embeddings(known)
    is_addition = stored is not None and not set(request.snapshot.added) <= set(stored.added)
    try:
        listing = scan(job, request.sources, known, request.exclusions, new_images=is_addition, embeddings=embeddings)
    except SourceGone as error:
        if stored and error.source in stored.sources + stored.added:
            raise UsageError(f"{error} The run has it as a source. {REPLACING}") from None
        raise
    if embeddings and request.snapshot.adding and known is not None and "vector" in known:
        check_complete(known, listing, embeddings.location)
    check_cut(job.settings, len(listing), "files")
    return listing


def _pointer(job: Job, extracted: Extracted, archive: Archive) -> dict[str, Any]:
    encoding, edges, indexed = archive.encoding, archive.edges, archive.index and archive.index.table
    tables = {"features": extracted.features, "model": extracted.model, "edges": edges.table, "index": indexed}
    tables |= {"codebook": encoding.codebook, "weights": encoding.weights, "words": encoding.words}
    tables["tree"] = job.table(TREE, edges.table.name)  # for another -k
    return {
        "settings": job.settings.model_dump(mode="json"),
        "versions": graph_versions(),
        "tables": {role: table.name for role, table in tables.items() if table},
        "reach": sorted(job.reached),
        "unconfirmed": False,
    }


def _clean_up(job: Job, snapshot: Snapshot, extracted: Extracted, encoding: Encoding) -> None:
    """Keep what the last two results reach, but no likeness of an image that has left the archive."""
    job.store.keep_only(snapshot.reach)
    for table in outlines_of(job, extracted.features), *dict.fromkeys(encoding.columns.values()):
        table.keep_chunks(extracted.used)
    drop_rows(extracted.features, extracted.unused_rows)


def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
