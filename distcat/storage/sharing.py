"""Windows refuses to replace or delete a file that any program has open, and to open one that is being replaced."""

import sys
from collections.abc import Callable
from typing import TypeVar

import tenacity

T = TypeVar("T")

IS_WINDOWS = sys.platform == "win32"
PATIENCE = 3.0  # seconds: enough for `distcat status` or a virus scanner, and not for a spreadsheet

_retrying = tenacity.Retrying(
    retry=tenacity.retry_if_exception_type(PermissionError),
    wait=tenacity.wait_random(0.005, 0.05),
    stop=lambda state: (state.seconds_since_start or 0) >= PATIENCE,
    reraise=True,
)


def when_free(call: Callable[..., T], *arguments: object) -> T:
    return _retrying(call, *arguments) if IS_WINDOWS else call(*arguments)
