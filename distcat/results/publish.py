"""Publish: switch the run to a result, and write the tables, the similarity matrix and the report that users open."""

import csv
import io
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from distcat.memory import release_freed
from distcat.methods.graph import similarity_matrix
from distcat.results.report.write import write_report
from distcat.results.result import Result
from distcat.storage.journal import keep_shown
from distcat.storage.snapshot import Snapshot, tables_of, write_snapshot

COLUMNS = ["path", "status", "reason", "category", "name", "confidence", "outlier_score", "duplicate_of"]
COLUMNS += ["version_of", "duplicate_kind", "width", "height", "exif_time", "name_source", "other_names", "discarded"]
_NOTED = 10  # edits that are not in force; the report lists more
# Where a spreadsheet would start a formula. In many locales it also starts a new cell at a semicolon.
_FORMULA = r"""(^|;)(["\s]*[=+\-@])"""


def publish(result: Result, snapshot: Snapshot, note: Callable[[str], None], *, same_edges: bool = False) -> Snapshot:
    """Make this the run's result, in one step, and then write what users open. Returns the run's new snapshot."""
    keep_shown(result.store.folder, result.shown)
    same_edges = same_edges and snapshot.is_published
    snapshot = replace(snapshot, result=result.pointer, previous=tables_of(snapshot.result), is_published=False)
    write_snapshot(result.store.folder, snapshot)
    snapshot = write_files(result, snapshot, same_edges=same_edges)
    if result.pointer["summary"]["edited"] and not same_edges:
        found = result.usable["found"].nunique()
        note(
            f"Your edits hold for their images, and turn the cut's {found:,} categories into {len(result.all_names):,}."
        )
    if listed := result.not_in_force:
        more = f"; and {len(listed) - _NOTED:,} more" if len(listed) > _NOTED else ""
        note(f"Kept, but not in force: {'; '.join(listed[:_NOTED])}{more}.")
    return snapshot


def write_files(result: Result, snapshot: Snapshot, *, same_edges: bool = False) -> Snapshot:
    """If this is cut short, the next command that opens the run does it again."""
    folder, table = result.store.folder, published_table(result)
    folder.write("categories.csv", as_csv(table, ("name", "other_names")))
    folder.write("categories.parquet", table.to_parquet(index=False))
    del table
    if not same_edges:
        release_freed()
        sparse.save_npz(buffer := io.BytesIO(), _file_similarity(result), compressed=False)
        folder.write("similarity.npz", buffer.getvalue())
        del buffer
    write_report(result)
    write_snapshot(folder, snapshot := replace(snapshot, is_published=True))
    return snapshot


def published_table(result: Result) -> pd.DataFrame:
    usable = result.usable
    numbers = usable[["category", "width", "height"]].astype("Int64")
    by_category = {
        "name": result.all_names,
        "name_source": dict.fromkeys(result.suggested, "suggested") | dict.fromkeys(result.names, "user"),
        "other_names": {number: "; ".join(words[1:]) for number, words in result.suggested.items()},
    }
    categories, places = np.unique(result.files["category"], return_inverse=True)
    texts = {
        column: pd.Series([values.get(number, "") for number in categories.tolist()]).array.take(places)
        for column, values in by_category.items()
    }
    table = result.files.assign(**numbers, **texts, confidence=usable["confidence"])
    return table[COLUMNS].round({"confidence": 4, "outlier_score": 4})


def _file_similarity(result: Result) -> sparse.csr_array:
    """The matrix with a row and a column for each row of the table."""
    files, size = result.kept_files.astype(np.int32), len(result.files)
    nodes = np.argsort(files)
    # Rows are reordered and columns renamed in place, since this matrix is the largest thing that the driver holds.
    edges = similarity_matrix(result.edges.read(), result.settings.cut)[nodes]
    edges.indices[:] = files[edges.indices]
    starts = edges.indptr[np.searchsorted(files[nodes], np.arange(size + 1))]
    matrix = sparse.csr_array((edges.data, edges.indices, starts), shape=(size, size))
    matrix.sort_indices()
    return matrix


def as_csv(table: pd.DataFrame, free_text: Sequence[str]) -> bytes:
    """Of a table with a `path` column. A spreadsheet takes nothing in the `free_text` columns for a formula."""
    texts = {name: table[name].str.replace(_FORMULA, r"\1'\2", regex=True) for name in free_text}
    inert = table.assign(**texts)
    # Before 3.11.8, Python leaves a lone carriage return unquoted, and readers end the row there.
    quoting = csv.QUOTE_NONNUMERIC if table["path"].str.contains("\r", regex=False).any() else csv.QUOTE_MINIMAL
    return inert.to_csv(index=False, lineterminator="\n", quoting=quoting, date_format="%Y-%m-%dT%H:%M:%S").encode()
