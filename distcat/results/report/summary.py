"""The part of the report's data that is in the page itself: the account of files, and how categories relate."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from distcat.results.edited import Edited

_LISTED = 1000  # skipped files, and as many failed ones
_REASONS = 20
_NEAREST = 6


def account(files: pd.DataFrame) -> dict[str, Any]:
    def unused(status: str) -> dict[str, Any]:
        rows = files.loc[files["status"] == status, ["path", "reason"]]
        reasons = rows["reason"].value_counts().sort_index().sort_values(ascending=False, kind="stable")
        listed = rows.head(_LISTED).to_numpy().tolist()
        return {"count": len(rows), "reasons": list(reasons.head(_REASONS).items()), "files": listed}

    used = {"used": int((files["status"] == "ok").sum()), "copies": int((files["duplicate_of"] != "").sum())}
    return {"files": len(files), **used, "skipped": unused("skipped"), "failed": unused("failed")}


def nearest_categories(run: Edited, similarity: csr_array) -> dict[int, list[tuple[int, float]]]:
    """For each category, the others that its images have most edge weight to, relative to the two's whole weight."""
    places = run.images.index.to_numpy(np.int32), run.images["category"].to_numpy()
    members = csr_array(
        (np.ones(len(run.images), np.float32), places), shape=(similarity.shape[0], run.numbers[-1] + 1)
    )
    between = (members.T @ (similarity @ members)).tocoo()
    whole = between.sum(axis=1)
    strength = between.data.astype(float) / np.sqrt(whole[between.row] * whole[between.col])
    links = pd.DataFrame({"one": between.row, "other": between.col, "strength": strength.round(5)})
    links = links[links["one"] != links["other"]].sort_values(["strength", "other"], ascending=[False, True])
    nearest: dict[int, list[tuple[int, float]]] = {number: [] for number in run.numbers}
    for one, other, value in links.groupby("one").head(_NEAREST).itertuples(index=False):
        nearest[one].append((other, value))
    return nearest
