import os
import shutil

import dask
import pytest
from distributed import Client, LocalCluster
from hypothesis import HealthCheck, settings

import distcat
from distcat.cluster import extraction
from tests.archives import QUICK, SUBJECTS, write_archive
from tests.s3_server import s3  # noqa: F401
from tests.tiny_model import write_tiny_model, write_tiny_siglip

# No driver is to look for a cloud's metadata server.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def client():
    """Two real workers in this process, where a test can watch them."""
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(n_workers=2, threads_per_worker=1, processes=False, memory_limit=None, **local) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def tiny_siglip(tmp_path_factory):
    return write_tiny_siglip(tmp_path_factory.mktemp("siglip"))


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    """A folder for each subject. Tests only read it."""
    return write_archive(tmp_path_factory.mktemp("archive"))


@pytest.fixture
def photos(archive, tmp_path):
    """A copy of the archive that a test may change."""
    return shutil.copytree(archive, tmp_path / "photos")


@pytest.fixture(scope="session")
def sort(client):
    """`distcat.categorize` with quick settings, on the shared workers."""

    def sort(sources, output, k=3, settings=None, preset="classic", **options):
        quick = {**QUICK, **(settings or {})}
        return distcat.categorize(sources, output, k, preset=preset, settings=quick, client=client, **options)

    return sort


@pytest.fixture
def small_partitions(monkeypatch):
    """Has the test archive searched as a large one is."""
    limits = {
        "cluster.partitions.EXACT_IMAGES": 10,
        "cluster.partitions.PARTITION_IMAGES": 5,
        "cluster.search.FEW_QUERIES": 10,
        "methods.ivf.LIST_IMAGES": 3,
        "stages.match.PART_IMAGES": 8,
        "storage.packed.PART_ROWS": 7,
        "storage.matrix.BLOCK_ROWS": 12,
    }
    for name, value in limits.items():
        monkeypatch.setattr(f"distcat.{name}", value)


@pytest.fixture
def extracted(monkeypatch):
    """The images that workers have fingerprinted, and so decoded, during the test."""
    seen, real = [], extraction.fingerprint
    monkeypatch.setattr(extraction, "fingerprint", lambda pixels: seen.append(pixels.shape) or real(pixels))
    return seen


@pytest.fixture(scope="session")
def _first_run(sort, archive, tmp_path_factory):
    return sort(archive, tmp_path_factory.mktemp("run"), len(SUBJECTS)).location


@pytest.fixture
def finished(_first_run, tmp_path):
    """The folder of a finished run of `archive`, for this test alone."""
    return shutil.copytree(_first_run, tmp_path / "run")
