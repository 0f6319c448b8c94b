"""Publish: write the tables and the similarity matrix that users open."""

import io
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import sparse

from distcat.methods.graph import similarity_matrix
from distcat.results.result import Result

COLUMNS = ["path", "status", "reason", "category", "name", "confidence", "outlier_score", "duplicate_of"]


def publish(result: Result, note: Callable[[str], None]) -> pd.DataFrame:
    """Returns the table as written."""
    files, folder = result.files, result.store.folder
    category = files["category"].astype("Int64").where(files["category"] >= 0)
    names = category.map("category_{:03.0f}".format, na_action="ignore").fillna("")
    table = files.assign(category=category, name=names)[COLUMNS].round(4)
    folder.write("categories.parquet", table.to_parquet(index=False))
    folder.write("categories.csv", table.to_csv(index=False, lineterminator="\n").encode())
    folder.write("similarity.npz", _similarity(result))
    return table


def _similarity(result: Result) -> bytes:
    """The matrix with a row and a column for each row of the table."""
    edges = similarity_matrix(result.graph.matches, result.settings.cut).tocoo()
    rows, columns = (result.file_of_node.astype(np.int32)[ends] for ends in (edges.row, edges.col))
    present, size = (rows >= 0) & (columns >= 0), len(result.files)
    buffer = io.BytesIO()
    matrix = sparse.csr_array((edges.data[present], (rows[present], columns[present])), shape=(size, size))
    sparse.save_npz(buffer, matrix, compressed=False)
    return buffer.getvalue()
