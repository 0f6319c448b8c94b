import errno

import pytest
from botocore.exceptions import ClientError, EndpointConnectionError, NoCredentialsError, ReadTimeoutError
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
        NoCredentialsError(),
        s3_error("AccessDenied", 403),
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
