"""A real S3 server (SeaweedFS) on loopback, for tests and benchmarks."""

import json
import os
import shutil
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

KEY, SECRET = "dummy-key", "dummy/secret+0123456789"
_PORTS = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]


def require(present, name):
    """Skip a test whose tool is absent, except in CI, where every tool must be there."""
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not installed")


def free_ports(count):
    """Ports below the range that outgoing connections draw from, so that they are still free after a restart."""
    ports = []
    with ExitStack() as held:
        while len(ports) < count:
            probe, port = held.enter_context(socket.socket()), 20_000 + uuid.uuid4().int % 12_000
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            ports.append(port)
    return ports


class S3Server:
    """A context manager. `stop()` and `start()` take it away and bring it back, with the same address and data.

    SeaweedFS 4.18 holds back writes for its first 15 seconds, so the first upload is slow.
    """

    def __init__(self, folder):
        self.folder = Path(folder)
        self._ports = dict(zip(_PORTS, free_ports(len(_PORTS)), strict=True))
        self.port = self._ports["s3.port"]
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self._process = None

    @property
    def env(self):
        """The environment variables that point fsspec at this server, and at nothing else."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    @property
    def fs(self):
        import s3fs

        return s3fs.S3FileSystem(
            key=KEY,
            secret=SECRET,
            endpoint_url=self.endpoint,
            use_listings_cache=False,
            client_kwargs={"region_name": "us-east-1"},
            config_kwargs={"signature_version": "s3v4"},
        )

    def folder_url(self):
        """The URL of a new, empty folder. All share one bucket, as each bucket takes storage volumes of its own."""
        return f"s3://tests/{uuid.uuid4().hex[:12]}"

    def start(self):
        (self.folder / "data").mkdir(parents=True, exist_ok=True)
        identity = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = {
            "dir": self.folder / "data",
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 8192,
            "volume.max": 100,
            "volume.minFreeSpace": "100MiB",
            "s3": "true",
            "s3.port.iceberg": 0,
            "s3.config": self.folder / "s3.json",
            **self._ports,
        }
        command = ["weed", "server", *(f"-{name}={value}" for name, value in options.items())]
        # By default a bucket gets seven volumes, slowly, and writes fail until all are there.
        env = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        env |= {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        with (self.folder / "weed.log").open("ab") as log:
            self._process = subprocess.Popen(command, cwd=self.folder, env=env, stdout=log, stderr=log)
        try:
            self._wait_until_writable()
        except BaseException:
            self.stop()
            raise
        return self

    def _wait_until_writable(self):
        deadline = time.monotonic() + 90
        while True:
            try:
                socket.create_connection(("127.0.0.1", self.port), timeout=1).close()
                if not self.fs.exists("tests"):
                    self.fs.mkdir("tests")
                self.fs.pipe_file("tests/ready", b"ready" * 1000)
                return
            except Exception as error:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    log = (self.folder / "weed.log").read_text()[-2000:]
                    raise RuntimeError(f"SeaweedFS did not start:\n{log}") from error
                time.sleep(0.1)

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    __enter__ = start

    def __exit__(self, *exception):
        self.stop()


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """A running S3Server, with this process and its future children pointed at it."""
    require(shutil.which("weed"), "SeaweedFS (weed)")
    import s3fs

    with S3Server(tmp_path_factory.mktemp("s3")) as server, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in server.env.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()  # An instance keeps the endpoint and keys that it first saw.
        yield server
