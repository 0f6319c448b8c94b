"""Sort an unlabelled image archive into categories."""

import importlib
import logging
import os
from typing import TYPE_CHECKING, Any

from distcat.errors import Cancelled, DistcatError, UsageError

if TYPE_CHECKING:
    from distcat.api import Run, categorize, estimate, open_run, run_study

__all__ = ["Cancelled", "DistcatError", "Run", "UsageError", "categorize", "estimate", "open_run", "run_study"]
__version__ = "0.1.0"

# Both libraries read these as they are imported, and every process of a job imports this package first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

logging.getLogger(__name__).addHandler(logging.NullHandler())  # Or Python would print each warning a second time.


def __getattr__(name: str) -> Any:
    """The API loads on first use, which spares workers and `distcat status` its imports."""
    if name in __all__:
        return getattr(importlib.import_module("distcat.api"), name)
    raise AttributeError(f"module 'distcat' has no attribute {name!r}")
