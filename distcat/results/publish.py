"""Publish: write the tables, the similarity matrix and the report that users open."""

import csv
import io
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import sparse

from distcat.methods.graph import similarity_matrix
from distcat.results.edit_log import keep_assignment, write_rounds
from distcat.results.edited import Edited
from distcat.results.report.write import write_report
from distcat.results.result import Result

COLUMNS = ["path", "status", "reason", "category", "name", "confidence", "outlier_score", "duplicate_of"]
COLUMNS += ["version_of", "duplicate_kind", "width", "height", "exif_time"]
_NOTED = 10  # edits that could not be carried over; the report lists more
# Where a spreadsheet would start a formula. In many locales it also starts a new cell at a semicolon.
_FORMULA = r"""(^|;)(["\s]*[=+\-@])"""


def publish(result: Result, note: Callable[[str], None]) -> pd.DataFrame:
    """Returns the table as written, with the run's edits."""
    sparse.save_npz(buffer := io.BytesIO(), _file_similarity(result), compressed=False)
    result.store.folder.write("similarity.npz", buffer.getvalue())
    del buffer
    run = Edited(result)
    if run.completed != run.rounds:
        write_rounds(result.store.folder, run.completed)
    if (cut := result.files["category"][run.images.index].nunique()) != len(run.numbers):
        note(f"Your merges and moves turn the cut's {cut:,} categories into {len(run.numbers):,}.")
    return publish_categories(run, note)


def publish_categories(run: Edited, note: Callable[[str], None]) -> pd.DataFrame:
    """The part that edits change."""
    folder = run.result.store.folder
    category = run.images["category"].astype("Int64")
    edited = {"category": category, "name": category.map(run.all_names), "confidence": run.images["confidence"]}
    sizes = run.images[["width", "height"]].astype("Int64")
    table = run.result.files.assign(**edited, **sizes).fillna({"name": ""})[COLUMNS]
    table = table.round({"confidence": 4, "outlier_score": 4})
    keep_assignment(folder, run.assignment)
    write_report(run)
    folder.write("categories.parquet", table.to_parquet(index=False))
    folder.write("categories.csv", _csv(table))
    if lost := run.not_carried:
        more = f"; and {len(lost) - _NOTED:,} more" if len(lost) > _NOTED else ""
        note(f"Could not carry over to these categories, and kept for a later cut: {'; '.join(lost[:_NOTED])}{more}.")
    return table


def _file_similarity(result: Result) -> sparse.csr_array:
    """The matrix with a row and a column for each row of the table."""
    files, size = result.file_of_node.astype(np.int32), len(result.files)
    nodes = np.argsort(files)[(files < 0).sum() :]
    # Rows are reordered and columns renamed in place, since this matrix is the largest thing that the driver holds.
    edges = similarity_matrix(result.graph.matches, result.settings.cut)[nodes]
    edges.data[(files < 0)[edges.indices]] = 0
    edges.eliminate_zeros()
    edges.indices[:] = files[edges.indices]
    starts = edges.indptr[np.searchsorted(files[nodes], np.arange(size + 1))]
    matrix = sparse.csr_array((edges.data, edges.indices, starts), shape=(size, size))
    matrix.sort_indices()
    return matrix


def _csv(table: pd.DataFrame) -> bytes:
    inert = table.assign(name=table["name"].str.replace(_FORMULA, r"\1'\2", regex=True))
    # Before 3.11.8, Python leaves a lone carriage return unquoted, and readers end the row there.
    quoting = csv.QUOTE_NONNUMERIC if table["path"].str.contains("\r", regex=False).any() else csv.QUOTE_MINIMAL
    return inert.to_csv(index=False, lineterminator="\n", quoting=quoting, date_format="%Y-%m-%dT%H:%M:%S").encode()
