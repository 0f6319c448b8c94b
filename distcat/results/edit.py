"""`distcat edit`: check a file of edits against the run, add it to the journal, and publish again."""

from dataclasses import replace

from distcat.errors import DistcatError, UsageError
from distcat.methods.decisions import displacement
from distcat.results.edits_file import Edits, EditsFile, read_edits
from distcat.results.entries import Note, with_edits
from distcat.results.history import to_undo, what
from distcat.results.migration import migrate
from distcat.results.result import Result
from distcat.results.revising import republish, require_finished
from distcat.results.standing import Standing
from distcat.storage.folder import Folder
from distcat.storage.journal import write_entry
from distcat.storage.lease import brief_lease
from distcat.storage.snapshot import has_entry, require_snapshot
from distcat.storage.tables import Store


def edit(result: Result, edits: Edits, note: Note) -> None:
    file = read_edits(edits)
    require_finished(result.store.folder)
    _apply(Standing.of(result), file, note)


def undo(result: Result, number: int | None, note: Note) -> None:
    """Take back the edit of this number, or else the latest that is in force."""
    require_finished(result.store.folder)
    now, cut = Standing.of(result), result.assignments.cut
    if number is None and (number := to_undo(now.journal, cut)) is None:
        raise UsageError(f"{result.store.folder} has no edits to undo.")
    if _apply(now, read_edits({"take_back": [number]}), note):
        note(f"Took back edit {number}: {what(now.journal[number], cut)}.")


def is_current(folder: Folder, now: Standing) -> bool:
    """Whether no job has changed the run's result or added to its journal."""
    return require_snapshot(folder).result == now.result.pointer and not has_entry(folder, len(now.journal))


def record(folder: Folder, now: Standing, after: Standing) -> None:
    """For the holder of the lease."""
    for entry in after.journal[len(now.journal) :]:
        if entry.undoes is None:  # Taking it back after another cut needs to know what it did under this one.
            alone = after if entry is after.journal[-1] else now.after(entry)
            displaced, left_behind = displacement(now.categories, alone.categories)
            entry = replace(entry, displaced=displaced, left_behind=left_behind)
        write_entry(folder, entry)


def _apply(now: Standing, file: EditsFile, note: Note) -> bool:
    """Whether it added anything. All is checked before the lease, so that a refusal leaves no job looking failed."""
    result, after = now.result, with_edits(now, file, note)
    folder = result.store.folder.real
    result.edges.check()  # The report needs them, and damage must show before the entry is written.
    with brief_lease(folder, "edit") as lease:
        migrate(folder)
        lease.check()
        if is_recorded := is_current(folder, now):
            record(folder, now, after)
            republish(Store(folder, require_snapshot(folder).adopted), result, result.assignments, after.journal, note)
    if not is_recorded:
        raise DistcatError(f"Another job changed {folder} while the edits were checked. Apply them again.")
    return after is not now
