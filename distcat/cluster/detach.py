"""Leaving the driver to run on a worker, so that the job outlives the process that submitted it."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from distcat.cluster.tasks import Cluster, Host
from distcat.errors import DistcatError
from distcat.progress import Progress
from distcat.storage.folder import Folder
from distcat.storage.lease import Lease
from distcat.storage.status import Report, read_report

if TYPE_CHECKING:
    from distributed import Client, Future

_WATCH_SECONDS = 20  # Most wrong calls fail in the scan, so the submitter stays for that, but no longer than this.
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class _Driver:
    folder: Folder
    job: str
    drive: Callable[[Cluster, Progress], None] = field(repr=False)  # It may hold signed URLs, which Dask would log.
    options: list[str]
    device: str
    last_claim: int = 0  # The job's, when this was submitted.

    def report(self) -> Report | None:
        report = read_report(self.folder)
        return report if report and report["job"] == self.job else None


def submit(
    folder: Folder, job: str, drive: Callable[..., None], prepare_model: Callable[[], bytes | None], cluster: Cluster
) -> None:
    """Returns once the job is under way and its workers have passed their checks."""
    from distributed import KilledWorker

    Lease(folder, job, dict).await_vacancy()
    driver = _Driver(folder, job, partial(drive, model=prepare_model()), [*cluster.options, "--detach"], cluster.device)
    future, deadline = _leave(cluster.connect(), driver), None
    while not future.done():
        if report := driver.report():
            deadline = deadline or time.monotonic() + _WATCH_SECONDS
            if report["stage"] not in ("", "scan") or time.monotonic() > deadline:
                return
        time.sleep(_POLL_SECONDS)
    try:
        error = future.result()
    except KilledWorker:
        raise DistcatError(
            "Several workers died as the driver started on them, most likely for lack of memory. "
            "Raise the workers' memory limit, or drive the job without --detach."
        ) from None
    if error:
        raise error


def _leave(client: "Client", driver: _Driver) -> "Future":
    from distributed import fire_and_forget

    with warnings.catch_warnings():
        # The model must be part of the task: scattered data would die with its worker, and the job with it.
        warnings.filterwarnings("ignore", "Sending large graph")
        future = client.submit(_drive_here, driver, key=f"driver-{driver.job}-{driver.last_claim}", priority=1)
    fire_and_forget(future)
    return future


def _drive_here(driver: _Driver) -> DistcatError | None:
    from distributed import Reschedule, get_worker, worker_client

    progress, host = Progress(shown=False), Host(get_worker(), driver.options)
    try:
        with worker_client() as client, Cluster(progress, client, host=host, device=driver.device) as cluster:
            if (report := driver.report()) and report["claim"] != driver.last_claim:
                _hand_over(client, replace(driver, last_claim=report["claim"]))
            else:
                driver.drive(cluster, progress)
    except Exception as error:
        if host.is_closing():  # Or Dask could take the error for the task's outcome, and not start it elsewhere.
            raise Reschedule from error
        if isinstance(error, DistcatError):
            return error
        raise
    return None


def _hand_over(client: "Client", driver: _Driver) -> None:
    """Dask drops a task at its fourth dead worker, with nobody left to tell. A new task starts that count again.

    The lease keeps the count in its place, and says why when it gives up.
    """
    future = _leave(client, driver)
    while not future.done() and (driver.report() or {}).get("claim") == driver.last_claim:
        time.sleep(_POLL_SECONDS)  # This task stands in, should its worker die before the scheduler has the new one.
