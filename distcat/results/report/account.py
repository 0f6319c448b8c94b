"""The report's account of every file."""

from typing import Any

import numpy as np
import pandas as pd

from distcat.results.result import Result

_LISTED = 1000  # skipped files, and as many failed ones
_REASONS = 20


def _causes(reasons: pd.Series) -> pd.Series:
    """Without what tells one file from another of the same fate: a decoder's own words, and figures in brackets."""
    return reasons.str.replace(r"^(truncated or damaged): .*", r"\1", regex=True).str.replace(
        r" \([^()]*\d[^()]*\)$", "", regex=True
    )


def account(result: Result) -> dict[str, Any]:
    files = result.brief
    others = result.file_table.rows(np.flatnonzero(~result.is_usable), ["path", "status", "reason"])

    def unused(status: str) -> dict[str, Any]:
        rows = others.loc[others["status"] == status, ["path", "reason"]]
        reasons = _causes(rows["reason"]).value_counts().sort_index().sort_values(ascending=False, kind="stable")
        listed = rows.head(_LISTED).to_numpy().tolist()
        return {"count": len(rows), "reasons": list(reasons.head(_REASONS).items()), "files": listed}

    used = {"used": int((files["status"] == "ok").sum()), "copies": int((files["duplicate_row"] >= 0).sum())}
    return {"files": len(files), **used, "skipped": unused("skipped"), "failed": unused("failed")}
