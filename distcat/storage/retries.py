"""Riding out a server that is away or busy."""

import errno
import socket
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

import tenacity

from distcat.errors import DistcatError
from distcat.storage.urls import redact

P = ParamSpec("P")
T = TypeVar("T")

PATIENCE = 90.0  # seconds

# By name, so that no driver has to be imported: the bases in botocore, aiohttp, requests, urllib3 and Azure.
_TRANSIENT_CLASSES = {
    "ConnectionError",
    "TimeoutError",
    "Timeout",
    "HTTPClientError",
    "ClientConnectionError",
    "ClientPayloadError",
    "IncompleteRead",
    "IncompleteReadError",
    "ResponseParserError",
    "ServiceRequestError",
    "ServiceResponseError",
}
_TRANSIENT_ERRNOS = {errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EHOSTDOWN, socket.EAI_AGAIN}
_THROTTLED = {"SlowDown", "RequestTimeout", "Throttling", "ThrottlingException", "RequestLimitExceeded"}


class UnreachableError(DistcatError):
    """A server gave no good answer for as long as distcat waits."""


def with_retries(call: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call, and call again with growing pauses while the error is one that passes."""
    try:
        return _retrying(lambda: call(*args, **kwargs))
    except tenacity.RetryError as gave_up:
        # Not chained: the driver's own message may hold a signed URL.
        raise UnreachableError(
            f"The storage server gave no good answer for {PATIENCE:.0f} seconds "
            f"({describe(gave_up.last_attempt.exception())}). Check its address and the network, then run the same "
            "command again: finished work is kept."
        ) from None


def describe(error: BaseException | None) -> str:
    """An error in a few words, without secrets."""
    if isinstance(error, FileNotFoundError) and not error.strerror:
        return "No such file or directory"
    return redact(getattr(error, "strerror", None) or str(error) or type(error).__name__)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _is_transient(error: BaseException) -> bool:
    # Causes count: s3fs wraps a 503 in an OSError, and fsspec reports a web server that is down as a missing file.
    for cause in _causes(error):
        if isinstance(cause, DistcatError):
            return False
        response = getattr(cause, "response", None)
        status = getattr(cause, "status", None) or getattr(cause, "status_code", None) or getattr(cause, "code", None)
        if isinstance(response, dict):
            if response.get("Error", {}).get("Code") in _THROTTLED:
                return True
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        if isinstance(status, int) and status >= 400:
            return status in (408, 429) or (status >= 500 and status not in (501, 507))  # 507: the disk is full
        names = {base.__name__ for base in type(cause).__mro__}
        if names & _TRANSIENT_CLASSES or getattr(cause, "errno", None) in _TRANSIENT_ERRNOS:
            return True
    return False


# One for all calls. Each Retrying owns a thread-local, and before Python 3.11.9 collecting one of those can deadlock
# with the stack sampling of Dask's profiler.
_retrying = tenacity.Retrying(
    retry=tenacity.retry_if_exception(_is_transient),
    wait=tenacity.wait_random_exponential(multiplier=0.2, max=5),
    stop=lambda state: (state.seconds_since_start or 0) >= PATIENCE,
)
