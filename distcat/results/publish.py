"""Publish: switch the run to a result, and write the tables, the similarity matrix and the report that users open."""

from collections.abc import Callable
from dataclasses import replace

from distcat.memory import release_freed
from distcat.methods.divided import Spread, on_threads
from distcat.results.report.write import write_report
from distcat.results.result import Result
from distcat.results.table_files import write_similarity, write_table
from distcat.storage.journal import keep_shown
from distcat.storage.snapshot import Snapshot, tables_of, write_snapshot

_NOTED = 10  # edits that are not in force; the report lists more


def publish(
    result: Result,
    snapshot: Snapshot,
    note: Callable[[str], None],
    spread: Spread = on_threads,
    *,
    same_edges: bool = False,
) -> Snapshot:
    """Make this the run's result, in one step, and then write what users open. Returns the run's new snapshot."""
    keep_shown(result.store.folder, result.shown)
    same_edges = same_edges and snapshot.is_published
    has_matrix = same_edges or _is_cut_again(result, snapshot)
    snapshot = replace(snapshot, result=result.pointer, previous=tables_of(snapshot.result), is_published=False)
    write_snapshot(result.store.folder, snapshot)
    snapshot = write_files(result, snapshot, spread, has_matrix=has_matrix)
    if result.pointer["summary"]["edited"] and not same_edges:
        found = result.brief["found"][result.is_usable].nunique()
        note(
            f"Your edits hold for their images, and turn the cut's {found:,} categories into {len(result.all_names):,}."
        )
    if listed := result.not_in_force:
        more = f"; and {len(listed) - _NOTED:,} more" if len(listed) > _NOTED else ""
        note(f"Kept, but not in force: {'; '.join(listed[:_NOTED])}{more}.")
    return snapshot


def _is_cut_again(result: Result, snapshot: Snapshot) -> bool:
    """Whether only the categories are new. A job that changes nothing writes every file, and so mends a damaged one."""
    if not (snapshot.is_published and (earlier := snapshot.result)):
        return False
    is_new = earlier["tables"]["result"] != result.pointer["tables"]["result"]
    return is_new and earlier["matrix"] == result.pointer["matrix"] and result.store.folder.exists("similarity.npz")


def write_files(
    result: Result, snapshot: Snapshot, spread: Spread = on_threads, *, has_matrix: bool = False
) -> Snapshot:
    """If this is cut short, the next command that opens the run does it again."""
    write_table(result, spread)
    if not has_matrix:
        write_similarity(result, spread)
    release_freed()
    write_report(result, spread)
    write_snapshot(result.store.folder, snapshot := replace(snapshot, is_published=True))
    return snapshot
