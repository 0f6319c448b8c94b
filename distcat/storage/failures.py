"""What a driver's error means: that the server is away, that it takes the credentials no more, or neither.

Classes go by name, so that no driver has to be imported.
"""

import errno
import socket
from collections.abc import Iterator
from typing import NamedTuple

from distcat.errors import DistcatError

# The bases in botocore, aiohttp, requests, urllib3, google-auth and Azure.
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
    "TransportError",
    "ServiceRequestError",
    "ServiceResponseError",
}
_TRANSIENT_ERRNOS = {errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EHOSTDOWN, socket.EAI_AGAIN}
_TRANSIENT_CODES = {
    "SlowDown",
    "RequestTimeout",
    "Throttling",
    "ThrottlingException",
    "RequestLimitExceeded",
    "XAmzContentSHA256Mismatch",  # The body was altered on its way.
    "BadDigest",
    "ConditionalRequestConflict",  # Two writers at once, neither of whom has won yet.
    "OperationAborted",
}
_CREDENTIAL_CLASSES = {
    "NoCredentialsError",
    "PartialCredentialsError",
    "CredentialRetrievalError",
    "TokenRetrievalError",
    "SSOError",
    "LoginError",
    "RefreshError",  # Google's
    "ClientAuthenticationError",  # Azure's
}
# These tell of the caller. AccessDenied and its like may tell of one object, and are not among them.
_CREDENTIAL_CODES = {
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidToken",
    "TokenRefreshRequired",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "SignatureDoesNotMatch",
    "RequestTimeTooSkewed",
    "AuthenticationFailed",  # Azure's, from here on
    "InvalidAuthenticationInfo",
    "AuthorizationFailure",
}


class Answer(NamedTuple):
    """A server's refusal."""

    status: int
    code: str = ""  # the service's own name for it


def answer(error: BaseException) -> Answer | None:
    """The refusal behind an error. s3fs wraps botocore's in an OSError."""
    return next(filter(None, map(_own_answer, _causes(error))), None)


def is_transient(error: BaseException) -> bool:
    for cause in _causes(error):
        if isinstance(cause, DistcatError):
            return False
        if refusal := _own_answer(cause):
            is_down = refusal.status >= 500 and refusal.status not in (501, 507)  # 507: the disk is full
            return is_down or refusal.status in (408, 429) or refusal.code in _TRANSIENT_CODES
        if _classes(cause) & _TRANSIENT_CLASSES or getattr(cause, "errno", None) in _TRANSIENT_ERRNOS:
            return True
    return False


def blames_credentials(error: BaseException) -> bool:
    """Whether every other request would fail in the same way."""
    if (refusal := answer(error)) and (refusal.status == 401 or refusal.code in _CREDENTIAL_CODES):
        return True
    if type(error) is RuntimeError:  # botocore has no class for this one.
        return "credentials are still expired" in str(error)
    return any(_classes(cause) & _CREDENTIAL_CLASSES for cause in _causes(error))


def _own_answer(error: BaseException) -> Answer | None:
    if isinstance(response := getattr(error, "response", None), dict):  # botocore
        status, code = response.get("ResponseMetadata", {}).get("HTTPStatusCode"), response.get("Error", {}).get("Code")
    else:  # aiohttp, Azure or gcsfs
        status = getattr(error, "status", None) or getattr(error, "status_code", None) or getattr(error, "code", None)
        code = getattr(error, "error_code", None)
    if isinstance(status, int) and status >= 400:
        return Answer(status, getattr(code, "value", code) or "")
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _classes(error: BaseException) -> set[str]:
    return {base.__name__ for base in type(error).__mro__}
