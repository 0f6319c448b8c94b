"""Leaving the driver to run on a worker, so that the job outlives the process that submitted it."""

import time
import warnings
from collections.abc import Callable
from functools import partial

from distcat.cluster.tasks import Cluster, Task
from distcat.errors import DistcatError
from distcat.progress import Progress
from distcat.storage.folder import Folder
from distcat.storage.lease import Lease, current_job, read_status

_WATCH_SECONDS = 20  # Most wrong calls fail in the scan, so the submitter stays for that, but no longer than this.


def submit(
    folder: Folder, job: str, drive: Callable[..., None], prepare_model: Callable[[], bytes | None], cluster: Cluster
) -> None:
    """Returns once the job is under way and its workers have passed their checks."""
    from distributed import fire_and_forget

    Lease(folder, job, dict).await_vacancy()
    driver = partial(drive, model=prepare_model())
    with warnings.catch_warnings():
        # The model must be part of the task: scattered data would die with its worker, and the job with it.
        warnings.filterwarnings("ignore", "Sending large graph")
        future = cluster.connect().submit(_drive_here, Task(driver), key=f"driver-{job}", priority=1)
    fire_and_forget(future)
    deadline = None
    while not future.done():
        if current_job(folder) == job:
            deadline = deadline or time.monotonic() + _WATCH_SECONDS
            if read_status(folder)["stage"] not in ("", "scan") or time.monotonic() > deadline:
                return
        time.sleep(0.2)
    if error := future.result():
        raise error


def _drive_here(driver: Task) -> DistcatError | None:
    from distributed import Reschedule, Status, get_worker, worker_client

    progress, worker = Progress(shown=False), get_worker()

    def evicted() -> bool:
        return worker.status in (Status.closing, Status.closed)

    try:
        with worker_client() as client, Cluster(progress, client) as cluster:
            driver.call(cluster, progress, evicted=evicted)
    except Exception as error:
        if evicted():  # Or Dask could take the error for the task's outcome, and not start the driver elsewhere.
            raise Reschedule from error
        if isinstance(error, DistcatError):
            return error
        raise
    return None
