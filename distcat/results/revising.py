"""What the commands that work on a finished result share: the check that they may, the job, and publishing again."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from distcat.cluster.driving import driving
from distcat.cluster.job import Job
from distcat.cluster.preflight import Needs
from distcat.cluster.tasks import Cluster
from distcat.errors import DistcatError, UsageError
from distcat.methods.assignments import Assignments
from distcat.methods.decisions import Entry
from distcat.progress import Progress
from distcat.results.migration import migrate
from distcat.results.publish import publish, write_files
from distcat.results.result import Result, load_result, store_result
from distcat.settings import Settings
from distcat.storage.folder import Folder
from distcat.storage.journal import read_journal
from distcat.storage.snapshot import has_later_edits, require_snapshot, write_snapshot
from distcat.storage.status import is_unfinished, read_status
from distcat.storage.tables import Damaged, Store

Value = TypeVar("Value")

_REPAIRS = 3  # one for each table


def require_finished(folder: Folder) -> None:
    if is_unfinished(status := read_status(folder)):
        raise DistcatError(f"The last job on {folder} did not finish. Finish it first: `{status['resume']}`.")


def require_features(result: Result) -> None:
    if not len(result.edges.images):
        raise UsageError("No image of this run has features to compare. Add some with `distcat add`.")


def with_text_model(result: Result, given: str | None) -> Settings:
    """The result's settings, with the image-text model that is given, or else the one that was given last."""
    model = given or require_snapshot(result.store.folder).text_model or result.settings.features.text_model
    features = result.settings.features.model_copy(update={"text_model": model})
    return result.settings.model_copy(update={"features": features})


@contextmanager
def revising(
    result: Result, settings: Settings, command: str, cluster: Cluster, progress: Progress
) -> Iterator[tuple[Job, Result]]:
    """Holds the run. Within, the result is one that can be written to."""
    folder = result.store.folder.real
    require_finished(folder)
    with driving(folder, uuid.uuid4().hex, command, cluster, progress) as lease:
        lease.acquire()
        migrate(folder)
        snapshot = require_snapshot(folder)
        if snapshot.result != result.pointer:
            raise DistcatError(f"Another job has just changed {folder}. Give the command again.")
        held = Result(Store(folder, snapshot.adopted), result.pointer)
        cluster.require(Needs(folder))
        yield Job(held.store, settings, cluster, progress), held
        model = settings.features.text_model
        if model != (snapshot.text_model or result.settings.features.text_model):
            write_snapshot(folder, replace(require_snapshot(folder), text_model=model))


def healing_text_tables(work: Callable[[], Value]) -> Value:
    """The image-text model's tables are these commands' own to compute again. The others are `distcat run`'s."""
    for _ in range(_REPAIRS):
        try:
            return work()
        except Damaged as damage:
            if damage.table.name not in require_snapshot(damage.table.folder).text_tables.values():
                raise
            damage.mark()
    return work()


def republish(
    store: Store, result: Result, assignments: Assignments, journal: list[Entry], note: Callable[[str], None]
) -> Result:
    """The same images and edges, under other decisions or names. For the holder of the lease."""
    revised = store_result(store, result.pointer, result.file_table, assignments, journal, result.edges)
    store.keep_only(publish(revised, require_snapshot(store.folder), note, same_edges=True).reach)
    return revised


def finish_publishing(folder: Folder, *, again: bool = False) -> None:
    """Bring the result, the tables and the report up to the journal. For the holder of the lease."""
    snapshot = require_snapshot(folder)
    result = load_result(Store(folder, snapshot.adopted), snapshot)
    if again or has_later_edits(folder, snapshot):
        republish(result.store, result, result.assignments, read_journal(folder, snapshot.decisions), lambda _: None)
    elif not snapshot.is_published:
        write_files(result, snapshot)
