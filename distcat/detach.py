"""Leaving the driver to run on a worker, so that the job outlives the process that submitted it."""

import time
import warnings
from typing import TYPE_CHECKING

from distcat.cluster.tasks import Cluster
from distcat.errors import DistcatError
from distcat.features.extractors import prepare
from distcat.progress import Progress
from distcat.request import Request
from distcat.stages.facts import feature_output
from distcat.storage.lease import Lease, current_job, read_status
from distcat.storage.outputs import Store

if TYPE_CHECKING:
    from distributed import Client, Future

_WATCH_SECONDS = 20  # Most wrong calls fail in the scan, so the submitter stays for that, but no longer than this.


def submit(request: Request, cluster: Cluster) -> None:
    """Returns once the job is under way and its workers have passed their checks."""
    from distributed import fire_and_forget

    Lease(request.folder, request.job, dict).await_vacancy()
    settings = request.settings.features
    stored = feature_output(Store(request.folder), settings, "model").has()
    model = None if stored else prepare(settings)  # Here, since workers may have neither the internet nor the folder.
    client = cluster.connect()
    future = _start(client, request, model)
    fire_and_forget(future)
    deadline = None
    while not future.done():
        if current_job(request.folder) == request.job:
            deadline = deadline or time.monotonic() + _WATCH_SECONDS
            if read_status(request.folder)["stage"] not in ("", "scan") or time.monotonic() > deadline:
                return
        time.sleep(0.2)
    if error := future.result():
        raise error


def _start(client: "Client", request: Request, model: bytes | None) -> "Future":
    with warnings.catch_warnings():
        # The model must be part of the task: scattered data would die with its worker, and the job with it.
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(_drive_here, request, model, key=f"driver-{request.job}", priority=1)


def _drive_here(request: Request, model: bytes | None) -> DistcatError | None:
    from distributed import Reschedule, Status, get_worker, worker_client

    from distcat.pipeline import drive

    progress, worker = Progress(shown=False), get_worker()

    def evicted() -> bool:
        return worker.status in (Status.closing, Status.closed)

    try:
        with worker_client() as client, Cluster(progress, client) as cluster:
            drive(request, cluster, progress, evicted=evicted, model=model)
    except Exception as error:
        if evicted():  # Or Dask could take the error for the task's outcome, and not start the driver elsewhere.
            raise Reschedule from error
        if isinstance(error, DistcatError):
            return error
        raise
    return None
