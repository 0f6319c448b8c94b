"""A driver's claim on a run. While it holds the claim, it keeps the run's status and its own log up to date.

Claims are numbered files, made exclusively, and the highest holds. Its owner renews it by rewriting the status.
"""

import logging
import os
import socket
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psutil

import distcat
from distcat.errors import Cancelled, DistcatError
from distcat.storage.folder import Folder
from distcat.storage.log import JobLog, log_name
from distcat.storage.snapshot import mark
from distcat.storage.status import (
    BRIEF,
    EXPIRE_SECONDS,
    WITH_OWN_ARGUMENTS,
    Report,
    cause_of_death,
    machine,
    position,
    read_report,
    read_status,
    resume_command,
    state_of,
    write_report,
)
from distcat.storage.urls import redact

RENEW_SECONDS = 2.0  # Google Cloud Storage allows one object about one write a second.
_POLL_SECONDS = 0.25
_MOST_LOSSES = 4  # of a detached driver's worker, at one point of the job
_CLAIMS = "store/claims"


class Lease:
    """Holds a run for one job. A job that comes back under the same name, on another worker, takes over at once.

    A detached job outlives its driver's process, so only silence shows it dead. It gives `evicted`, which tells
    whether its worker is shutting down: an error at that time ends this driver, but not the job.
    `options` are those that the command needs to resume in the same place. Nothing is written before `acquire`.
    """

    def __init__(
        self,
        folder: Folder,
        job: str,
        report: Callable[[], dict[str, Any]],
        evicted: Callable[[], bool] | None = None,
        *,
        command: str = "run",
        options: Sequence[str] = (),
    ) -> None:
        self.log = JobLog(folder, job)
        self.follows_finished = False  # Whether the job before this one got to its end. Known once acquired.
        self._folder, self._job, self._report, self._evicted = folder, job, report, evicted
        self._command, self._options = command, [redact(option) for option in options]
        self._claim, self._started = 0, time.time()
        self._losses: list[str] = []  # Where the job was, each time that it lost its driver.
        self._stop: DistcatError | None = None
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def __enter__(self) -> "Lease":
        self.log.write(
            f"Job {self._job} started: {' '.join([self._command, str(self._folder), *self._options])} "
            f"(distcat {distcat.__version__}, process {os.getpid()} on {socket.gethostname()})"
        )
        return self

    def acquire(self) -> None:
        if self._claim:
            return
        names = self._folder.names(_CLAIMS)
        if names and outwait_brief(self._folder):
            names = self._folder.names(_CLAIMS)
        if _cancel_name(self._job) in names:  # while its driver was moving
            _record_cancelled(self._folder, self._job)
            raise self._cancelled()
        latest = _latest_claim(names)
        earlier = self._outwait(latest)
        mark(self._folder)
        if not self._folder.create(f"{_CLAIMS}/{latest + 1}"):
            raise self._refusal()
        self._claim = latest + 1
        if earlier:
            self._succeed(earlier)
        self._renew()
        self._renewer.start()
        self.check()

    def await_vacancy(self) -> None:
        """Raise if another job is running."""
        self._outwait(_latest_claim(self._folder.names(_CLAIMS)))

    def check(self) -> None:
        """Raise if the job was cancelled or has lost its claim."""
        if self._stop:
            raise self._stop

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._released.set()
        if self._renewer.is_alive():
            self._renewer.join()
        state, cause = self._ending(error)
        if not self._claim:
            return
        is_replaced = self._stop and not isinstance(self._stop, Cancelled)
        if state == "running" and is_replaced:
            return  # The log is its next driver's now.
        with suppress(DistcatError):  # First, so that whoever waits for the status finds the log whole.
            self._save_log()
        if is_replaced or state == "running":
            return
        try:
            self._write(state, cause)
        except DistcatError:
            if error is None:  # The first failure is the one to tell.
                raise

    def _ending(self, error: BaseException | None) -> tuple[str, str | None]:
        """Logs how the driver ends, and returns the job's state and the cause of a failure."""
        after = f"after {time.time() - self._started:.1f} s"
        where = f"in {position(self._report())} {after}"
        if error is None:
            self.log.write(f"Job {self._job} finished {after}")
            return "finished", None
        if isinstance(error, Cancelled | KeyboardInterrupt):
            by = "`distcat cancel`" if isinstance(error, Cancelled) else "Ctrl-C or SIGTERM"
            self.log.write(f"Job {self._job} was cancelled {where}, by {by}", logging.WARNING)
            return "cancelled", None
        if self._evicted and self._evicted():
            self.log.write(f"The driver's worker is shutting down {where}", logging.WARNING)
            return "running", None
        is_foreseen = isinstance(error, DistcatError)
        told = str(error) if is_foreseen else "".join(traceback.format_exception(error))
        self.log.write(f"Job {self._job} failed {where}: {told}", logging.ERROR)
        return "failed", redact(str(error) if is_foreseen else repr(error))

    def _succeed(self, earlier: Report) -> None:
        """Take over from the driver that reported last, which may be an earlier one of this job."""
        self.follows_finished = earlier["state"] == "finished"
        if earlier["job"] == self._job:
            self._started, self._losses = earlier["started"], earlier["losses"]
            self.log.carry_on(log_name(self._job, self._started))
            if earlier["state"] == "running":
                self._count_loss(earlier)
        elif earlier["state"] == "running":
            self.log.write(
                f"Job {earlier['job']} died in {position(earlier)}: {cause_of_death(earlier)}", logging.WARNING
            )
            if _may_return(earlier):
                self._folder.write(f"{_CLAIMS}/{_cancel_name(earlier['job'])}", b"")

    def _count_loss(self, earlier: Report) -> None:
        """A job that gets on may lose any number of workers. One that does not is what kills them."""
        self._losses = [*self._losses, where := position(earlier)]
        held = f"{earlier['memory'] / 1e9:.1f} GB"
        self.log.write(f"The driver lost its worker on {earlier['host']} in {where}, holding {held}", logging.WARNING)
        if self._losses.count(where) >= _MOST_LOSSES:
            self._report = lambda: {name: earlier.get(name) for name in ("stage", "done", "total", "unit")}
            raise DistcatError(
                f"The driver's worker died {_MOST_LOSSES} times in {where}, most likely for lack of memory: it held "
                f"{held} at its last report. Raise the workers' memory limit, or drive the job without --detach. "
                "Finished work is kept."
            )

    def _outwait(self, claim: int) -> Report | None:
        """Returns the last report once the claim's owner is known to be gone, and raises at its first sign of life."""
        first = report = read_report(self._folder) if claim else None
        deadline = time.monotonic() + EXPIRE_SECONDS
        while claim and time.monotonic() < deadline:
            if report and report["claim"] > claim:
                raise self._refusal()
            if report and report["claim"] == claim:
                if report["job"] == self._job or state_of(report) != "running":
                    break
                if report != first:
                    raise self._refusal()
            time.sleep(_POLL_SECONDS)
            report = read_report(self._folder)
        return report

    def _refusal(self) -> DistcatError:
        return DistcatError(
            f"Another job is running on {self._folder}. Wait for it, or stop it with `distcat cancel {self._folder}`."
        )

    def _cancelled(self) -> Cancelled:
        if self._command in WITH_OWN_ARGUMENTS:
            return Cancelled("Cancelled. The same command resumes.")
        return Cancelled(f"Cancelled. `{resume_command(self._folder, self._command, self._options)}` resumes.")

    def _keep_renewing(self) -> None:
        # If storage is away, the job's own writes will say so.
        with suppress(DistcatError, OSError):
            self._save_log()
            if self._claim > 2:
                self._folder.delete(f"{_CLAIMS}/{self._claim - 2}")
        while not self._released.wait(RENEW_SECONDS):
            with suppress(DistcatError, OSError):
                self._renew()
                if not self._stop:
                    self._save_log()

    def _renew(self) -> None:
        names = self._folder.names(_CLAIMS)
        if _latest_claim(names) > self._claim:
            self._stop = DistcatError(f"Another job has taken over {self._folder}. Watch it with `distcat status`.")
            return
        if _cancel_name(self._job) in names:
            self._stop = self._cancelled()
        self._write("running")

    def _save_log(self) -> None:
        self.log.save(log_name(self._job, self._started))

    def _write(self, state: str, error: str | None = None) -> None:
        job = {"job": self._job, "command": self._command, "options": self._options, "started": self._started}
        job |= {"claim": self._claim, "detached": self._evicted is not None, "losses": self._losses}
        driver = {"host": socket.gethostname(), "machine": machine(), "pid": os.getpid()}
        now = {"updated": time.time(), "memory": psutil.Process().memory_info().rss}
        write_report(self._folder, {"state": state, "error": error, **self._report(), **now, **job, **driver})


@contextmanager
def brief_lease(folder: Folder, stage: str, job: str | None = None) -> Iterator[Lease]:
    """For work that has nothing to count. Leases of one `job` share a log."""
    report = {"stage": stage, "done": 0, "total": 0, "unit": "", "seconds_left": None}
    with Lease(folder, job or uuid.uuid4().hex, lambda: report, command=stage) as lease:
        lease.acquire()
        yield lease


def cancel(folder: Folder) -> bool:
    """Ask the running job to stop, and wait a while for that. False where none was running or could return."""
    is_running, report = read_status(folder)["state"] == "running", read_report(folder)
    if report is None or not (is_running or _may_return(report)):
        return False
    folder.write(f"{_CLAIMS}/{_cancel_name(report['job'])}", b"")
    if wait(folder, EXPIRE_SECONDS):
        _record_cancelled(folder, report["job"])
    return True


def wait(folder: Folder, seconds: float) -> bool:
    """Until no job is running. False if one still is after so long."""
    deadline, pause = time.monotonic() + seconds, _POLL_SECONDS
    while is_held(folder):
        if (left := deadline - time.monotonic()) <= 0:
            return False
        time.sleep(min(pause, left))
        pause = min(1.2 * pause, RENEW_SECONDS)
    return True


def outwait_brief(folder: Folder) -> bool:
    """Until no edit is being written or published. Returns whether one was."""
    has_waited = False
    while (report := read_report(folder)) and report.get("command") in BRIEF and state_of(report) == "running":
        has_waited = True
        time.sleep(_POLL_SECONDS)
    return has_waited


def is_held(folder: Folder) -> bool:
    report = read_report(folder)
    return report is not None and state_of(report) == "running"


def _cancel_name(job: str) -> str:
    return f"cancel-{job}"


def _record_cancelled(folder: Folder, job: str) -> None:
    """For a job that has no driver to say so."""
    if (report := read_report(folder)) and report["job"] == job and report["state"] == "running":
        write_report(folder, report | {"state": "cancelled", "updated": time.time()})


def _latest_claim(names: list[str]) -> int:
    return max((int(name) for name in names if name.isdigit()), default=0)


def _may_return(report: Report) -> bool:
    """Whether the job is detached and has not ended. However long it is silent, Dask may start its driver again."""
    return report["state"] == "running" and report.get("detached", False)
