"""The three object stores on loopback, each behind a MockServer: a mock of S3, Azurite, and gcp-storage-emulator."""

import base64
import importlib.util
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import fsspec.asyn
import pytest

from distcat.storage import retries, urls
from distcat.storage.urls import filesystem
from tests.mock_servers import Bucket, MockServer, forwarding_to, s3_error
from tests.s3_server import free_ports, require

AZURE_ACCOUNT, AZURE_KEY = "tests", base64.b64encode(b"dummy-key").decode()


@dataclass
class Cloud:
    """`url` is an empty folder. The refusals are as each service documents them."""

    server: MockServer
    url: str
    expired: tuple
    forbidden: tuple
    archived: tuple
    busy: tuple

    def upload(self, files):
        fs, root = filesystem(self.url)
        for name, data in files.items():
            fs.pipe_file(f"{root}/{name}", data)

    def mark(self, folder):
        """The empty object with a slash at its end that a console's "Create folder" makes."""
        fs, root = filesystem(self.url)
        bucket, _, key = f"{root}/{folder}".partition("/")
        if self.url.startswith("az"):
            fsspec.asyn.sync(fs.loop, fs.service_client.get_blob_client(bucket, key).upload_blob, b"")
        else:
            fs.pipe_file(f"{bucket}/{key}", b"")


@contextmanager
def _running(command, port, folder, **env):
    with subprocess.Popen(command, cwd=folder, env=os.environ | env, stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield port
        finally:
            process.kill()


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    require(shutil.which("azurite-blob") and importlib.util.find_spec("adlfs"), "Azurite or adlfs")
    (port,) = free_ports(1)
    command = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port), "--disableTelemetry"]
    command += ["--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]
    with _running(command, port, tmp_path_factory.mktemp("azurite"), AZURITE_ACCOUNTS=f"{AZURE_ACCOUNT}:{AZURE_KEY}"):
        yield port


@pytest.fixture(scope="session")
def gcs_emulator(tmp_path_factory):
    require(all(map(importlib.util.find_spec, ["gcp_storage_emulator", "gcsfs"])), "gcp-storage-emulator or gcsfs")
    (port,) = free_ports(1)
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--host", "127.0.0.1", "--port", str(port)]
    with _running(
        [*command, "--in-memory", "--quiet", "--default-bucket", "tests"], port, tmp_path_factory.mktemp("gcs")
    ):
        yield port


@contextmanager
def _serving(respond, monkeypatch):
    """A driver keeps the endpoint and keys that it first saw, so none may outlive the server."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with MockServer(respond) as server:
        forget_drivers()
        yield server
        forget_drivers()


def forget_drivers(base=fsspec.AbstractFileSystem):
    for driver in base.__subclasses__():
        driver.clear_instance_cache()
        forget_drivers(driver)


def use_keys(key):
    with open(os.environ["AWS_SHARED_CREDENTIALS_FILE"], "w") as file:  # noqa: PTH123
        file.write(f"[default]\naws_access_key_id={key}\naws_secret_access_key=dummy\n")


@pytest.fixture
def amazon(monkeypatch, tmp_path):
    with _serving(Bucket(), monkeypatch) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
        use_keys("dummy")
        yield Cloud(
            server,
            "s3://tests/folder",
            expired=s3_error(400, "ExpiredToken", "The provided token has expired."),
            forbidden=s3_error(403, "AccessDenied", "Access Denied"),
            archived=s3_error(403, "InvalidObjectState", "The operation is not valid for the object's storage class"),
            busy=s3_error(503, "SlowDown"),
        )


def _azure_error(status, code):
    _, _, body = s3_error(status, code, f"{code}\nRequestId:1\nTime:2027-01-01T00:00:00Z")
    return status, {"x-ms-error-code": code, "Content-Type": "application/xml"}, body


def use_azure(monkeypatch, server, login):
    endpoint = f"BlobEndpoint={server.url}/{AZURE_ACCOUNT}"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", f"AccountName={AZURE_ACCOUNT};{login};{endpoint}")
    forget_drivers()


@pytest.fixture
def azure(azurite, monkeypatch):
    with _serving(forwarding_to(azurite), monkeypatch) as server:
        use_azure(monkeypatch, server, f"AccountKey={AZURE_KEY}")
        fs, container = filesystem(f"az://{uuid.uuid4().hex}")
        fs.mkdir(container)
        yield Cloud(
            server,
            f"az://{container}/folder",
            expired=_azure_error(403, "AuthenticationFailed"),
            forbidden=_azure_error(403, "AuthorizationPermissionMismatch"),
            archived=_azure_error(409, "BlobArchived"),
            busy=_azure_error(503, "ServerBusy"),
        )


def _google_error(status, message):
    return status, {}, json.dumps({"error": {"code": status, "message": message}}).encode()


def _with_preconditions(respond):
    """The emulator passes over ifGenerationMatch=0, which means "only if it is not there"."""

    def checked(request):
        if request.query.get("ifGenerationMatch") == "0":
            name = re.search(rb'"name": "(.*?)"', request.body)[1].decode().replace("/", "%2F")
            question = request._replace(method="GET", target=f"/storage/v1/b/tests/o/{name}", headers={}, body=b"")
            if respond(question)[0] == 200:
                return _google_error(412, "At least one of the pre-conditions you specified did not hold.")
        return respond(request)

    return checked


@pytest.fixture
def google(gcs_emulator, monkeypatch):
    with _serving(_with_preconditions(forwarding_to(gcs_emulator)), monkeypatch) as server:
        # With these, gcsfs looks for no metadata server, in this process or in its children.
        for name, value in {"GCSFS_NO_TELEMETRY": "1", "NO_GCE_CHECK": "true", "FSSPEC_GCS_TOKEN": "anon"}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setitem(fsspec.config.conf, "gcs", {"token": "anon"})
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        yield Cloud(
            server,
            f"gs://tests/{uuid.uuid4().hex}",
            expired=_google_error(401, "Invalid Credentials"),
            forbidden=_google_error(403, "The caller does not have storage.objects.get access to the object."),
            archived=_google_error(400, "The target object is encrypted by a customer-supplied encryption key."),
            busy=_google_error(429, "The object exceeded the rate limit for object mutation operations."),
        )


@pytest.fixture(params=["amazon", "azure", "google"])
def cloud(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def impatient(monkeypatch):
    """No second try, and a short wait for the first."""
    monkeypatch.setattr(retries, "PATIENCE", 0)
    monkeypatch.setattr(urls, "SILENCE_SECONDS", 0.3)
