"""The Python API. Each call imports what it needs, so that opening a run or asking for its status is quick."""

from distcat.api.run import Run, open_run
from distcat.api.starting import categorize, estimate, run_study

__all__ = ["Run", "categorize", "estimate", "open_run", "run_study"]
