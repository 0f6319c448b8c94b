import errno
import time

import pytest
from botocore.exceptions import (
    ClientError,
    EndpointConnectionError,
    NoCredentialsError,
    ReadTimeoutError,
    UnauthorizedSSOTokenError,
)
from s3fs.errors import translate_boto_error

from distcat.errors import DistcatError
from distcat.storage import retries


def s3_error(code, status):
    return translate_boto_error(
        ClientError({"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}, "")
    )


def failing_once(error):
    errors = [error]

    def call(value):
        if errors:
            raise errors.pop()
        return value

    return call


@pytest.mark.parametrize(
    "error",
    [
        ConnectionResetError(),
        TimeoutError(),
        EndpointConnectionError(endpoint_url="x"),
        ReadTimeoutError(endpoint_url="x"),
        s3_error("InternalError", 500),
        s3_error("SlowDown", 503),
        s3_error("RequestTimeout", 400),
        s3_error("ConditionalRequestConflict", 409),
    ],
)
def test_passing_errors_are_retried(error):
    assert retries.with_retries(failing_once(error), value=7) == 7


@pytest.mark.parametrize(
    "error",
    [
        FileNotFoundError(),
        FileExistsError(),
        OSError(errno.ENOSPC, "full"),
        s3_error("AccessDenied", 403),
        s3_error("InvalidObjectState", 403),
        s3_error("XMinioStorageFull", 507),
        ValueError(),
    ],
)
def test_lasting_errors_pass_straight_through(error):
    with pytest.raises(type(error)):
        retries.with_retries(failing_once(error), 7)


def test_giving_up_names_the_cause_without_its_secret(monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE", 0)
    with pytest.raises(DistcatError, match=r"no route to https://host/a\).*run the same command again"):
        retries.with_retries(failing_once(ConnectionError("no route to https://me:hunter2@host/a")), 7)


@pytest.mark.parametrize(
    "error",
    [
        NoCredentialsError(),
        UnauthorizedSSOTokenError(),
        RuntimeError("Credentials were refreshed, but the refreshed credentials are still expired."),
        s3_error("ExpiredToken", 400),
        s3_error("InvalidAccessKeyId", 403),
    ],
)
def test_bad_credentials_are_no_fault_of_a_file(error):
    with pytest.raises(retries.CredentialsError, match="Renew them") as refusal:
        retries.with_retries(failing_once(error), 7)
    assert not isinstance(refusal.value, OSError)


def test_each_retry_is_logged_without_its_secret(caplog):
    retries.with_retries(failing_once(ConnectionError("no route to https://host/a?sig=hunter2")), 7)
    assert caplog.record_tuples == [("distcat.retries", 30, "Try 1 failed: no route to https://host/a")]


def test_a_transfer_that_outlasts_the_patience_is_still_tried_again(monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE", 0.01)
    call = failing_once(ConnectionResetError())
    assert retries.with_retries(lambda: time.sleep(0.02) or call(7)) == 7
