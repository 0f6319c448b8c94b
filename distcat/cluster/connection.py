"""A Dask client: for a new local cluster that listens on loopback alone, or for a running scheduler."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import ModuleType

import dask
import psutil
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster
from distributed.system import MEMORY_LIMIT
from distributed.utils import silence_logging_cmgr

from distcat.errors import DistcatError
from distcat.storage.urls import redact

_WORKER_BYTES = 1.5 * 2**30
_LOCAL_CONFIG = {
    # Dask's own threshold hands each freed array back to the system, and the next one then pays for fresh pages.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**28,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "250ms",
}


@contextmanager
def local_client(workers: int | None) -> Iterator[Client]:
    """One single-threaded worker for each core, as far as memory allows."""
    workers = workers or max(1, min(CPU_COUNT, int(MEMORY_LIMIT // _WORKER_BYTES)))
    with (
        _shielded_caller(),
        silence_logging_cmgr(logging.CRITICAL),
        dask.config.set(_LOCAL_CONFIG),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Port 8787 is already in use")
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            protocol="tcp://",
            dashboard_address="127.0.0.1:8787",
            memory_limit=None,
            silence_logs=logging.CRITICAL,
        )
        with cluster, Client(cluster, set_as_default=False) as client:
            try:
                yield client
            finally:
                _end_workers(cluster)


def _end_workers(cluster: LocalCluster) -> None:
    """They hold nothing that is not in the run, and a polite stop would wait for the task in hand."""
    for nanny in cluster.workers.values():
        nanny.close_gracefully()  # Or it would start another.
        if pid := nanny.pid:
            with suppress(psutil.NoSuchProcess):
                psutil.Process(pid).kill()


@contextmanager
def remote_client(address: str) -> Iterator[Client]:
    """TLS and time limits come from Dask's own configuration."""
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise DistcatError(
            redact(f"Cannot reach a Dask scheduler at {address}: {error}. ")
            + "Check the address and Dask's TLS settings, or leave --scheduler out to work on this machine."
        ) from error
    with silence_logging_cmgr(logging.CRITICAL), client:  # Its tracebacks would bury the driver's own message.
        yield client


@contextmanager
def _shielded_caller() -> Iterator[None]:
    """Keep new workers from running the caller's script again, and their variables out of the caller's environment."""
    main, environment = sys.modules["__main__"], dict(os.environ)
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
