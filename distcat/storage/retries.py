"""The one way to call a storage server. The drivers' own retries are off, since they would multiply these."""

import errno
import logging
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import tenacity

from distcat.errors import DistcatError
from distcat.storage.failures import answer, blames_credentials, is_transient
from distcat.storage.urls import redact

P = ParamSpec("P")
T = TypeVar("T")

PATIENCE = 90.0  # seconds from the first failure

_log = logging.getLogger("distcat.retries")


class UnreachableError(DistcatError):
    """A server gave no good answer for as long as distcat waits."""


class CredentialsError(DistcatError):
    """The credentials have expired, are wrong or are missing. That is no fault of any one file."""


def with_retries(call: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call, and call again with growing pauses while the error is one that passes.

    Whatever the driver, a refusal of this one request is an `OSError`.
    """
    return _call(_retrying, lambda: call(*args, **kwargs))


def without_retries(call: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """One try, with the errors of `with_retries`."""
    return _call(_trying_once, lambda: call(*args, **kwargs))


def describe(error: BaseException | None) -> str:
    """An error in a few words, without secrets."""
    if isinstance(error, FileNotFoundError) and not error.strerror:
        return "No such file or directory"
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return redact(" ".join(text.partition("\nRequestId:")[0].split()))  # Azure goes on, with the text that it signed.


def _call(trying: tenacity.Retrying, call: Callable[[], T]) -> T:
    """The errors made here have no cause, since the driver's own message may hold a signed URL."""
    try:
        return trying(call)
    except (DistcatError, FileNotFoundError):
        raise
    except Exception as error:
        if blames_credentials(error):
            raise CredentialsError(
                f"The storage credentials have expired, are wrong or are missing ({describe(error).rstrip('.')}). "
                "Renew them, here and on every worker, then run the same command again: finished work is kept."
            ) from None
        if not isinstance(error, OSError) and (refusal := answer(error)):
            raise OSError(errno.EACCES if refusal.status == 403 else errno.EIO, describe(error)) from None
        raise


def _give_up(state: tenacity.RetryCallState) -> None:
    tries = f"{state.attempt_number} {'try' if state.attempt_number == 1 else 'tries'}"
    raise UnreachableError(
        f"The storage server gave no good answer to {tries} in {state.seconds_since_start:.0f} seconds "
        f"({_cause(state)}). Check its address and the network, then run the same command again: finished work is kept."
    ) from None


def _cause(state: tenacity.RetryCallState) -> str:
    return describe(state.outcome.exception() if state.outcome else None)


def _is_out_of_patience(state: Any) -> bool:
    """Not from the start of the call, which may have been a long transfer."""
    if state.attempt_number == 1:
        state.first_failure = state.outcome_timestamp
    return state.outcome_timestamp - state.first_failure >= PATIENCE


# Shared by all calls. Each Retrying owns a thread-local, and before Python 3.11.9 collecting one of those can deadlock
# with the stack sampling of Dask's profiler.
_retrying = tenacity.Retrying(
    retry=tenacity.retry_if_exception(is_transient),
    wait=tenacity.wait_random_exponential(multiplier=0.2, max=5),
    stop=_is_out_of_patience,
    before_sleep=lambda state: _log.warning("Try %d failed: %s", state.attempt_number, _cause(state)),
    retry_error_callback=_give_up,
)
_trying_once = _retrying.copy(stop=tenacity.stop_after_attempt(1))
