"""A driver's claim on a run, and the status that it reports while it holds it.

Claims are numbered files, made exclusively, and the highest holds. Its owner renews it by rewriting the status.
"""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from distcat.errors import DistcatError, UsageError
from distcat.storage.folder import Folder
from distcat.storage.snapshot import is_study, mark, read_snapshot
from distcat.storage.urls import redact

RENEW_SECONDS = 1.0
EXPIRE_SECONDS = 30.0
_STATUS = "store/status.json"
_CLAIMS = "store/claims"


class Cancelled(DistcatError):
    """The job was told to stop."""


class Lease:
    """Holds a run for one job. A job that comes back under the same name, on another worker, takes over at once.

    A detached job outlives its driver's process, so only silence shows it dead. It gives `evicted`, which tells
    whether its worker is shutting down: an error at that time ends this driver, but not the job.
    """

    def __init__(
        self, folder: Folder, job: str, report: Callable[[], dict[str, Any]], evicted: Callable[[], bool] | None = None
    ) -> None:
        self._folder, self._job, self._report, self._evicted = folder, job, report, evicted
        self._claim = 0
        self._stop: DistcatError | None = None
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def __enter__(self) -> "Lease":
        return self

    def acquire(self) -> None:
        if self._claim:
            return
        if self._folder.exists(_cancel_file(self._job)):  # while its driver was moving
            _record_cancelled(self._folder, self._job)
            raise self._cancelled()
        latest = self.await_vacancy()
        mark(self._folder)
        if not self._folder.create(f"{_CLAIMS}/{latest + 1}"):
            raise self._refusal()
        self._claim = latest + 1
        if (earlier := _read(self._folder)) and earlier["job"] != self._job and _may_return(earlier):
            self._folder.write(_cancel_file(earlier["job"]), b"")
        self._renew()
        self._renewer.start()
        self._folder.delete(f"{_CLAIMS}/{latest - 1}")

    def await_vacancy(self) -> int:
        """Raise if another job is running. Returns the number of the last claim, whose owner is gone."""
        latest = _latest_claim(self._folder.names(_CLAIMS))
        if latest:
            self._outwait(latest)
        return latest

    def check(self) -> None:
        """Raise if the job was cancelled or has lost its claim."""
        if self._stop:
            raise self._stop

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._released.set()
        if self._renewer.is_alive():
            self._renewer.join()
        if not self._claim or (self._stop and not isinstance(self._stop, Cancelled)):
            return
        if error is None:
            self._write("finished")
            return
        with suppress(DistcatError):  # The first failure is the one to tell.
            if isinstance(error, Cancelled | KeyboardInterrupt):
                self._write("cancelled")
            elif not (self._evicted and self._evicted()):
                self._write("failed", redact(str(error) if isinstance(error, DistcatError) else repr(error)))

    def _outwait(self, claim: int) -> None:
        """Return once the claim's owner is known to be gone, and raise at its first sign of life."""
        first = _read(self._folder)
        deadline = time.monotonic() + EXPIRE_SECONDS
        while time.monotonic() < deadline:
            status = _read(self._folder)
            if status and status["claim"] > claim:
                raise self._refusal()
            if status and status["claim"] == claim:
                if status["job"] == self._job or _state(status) != "running":
                    return
                if status != first:
                    raise self._refusal()
            time.sleep(RENEW_SECONDS / 4)

    def _refusal(self) -> DistcatError:
        return DistcatError(
            f"Another job is running on {self._folder}. Wait for it, or stop it with `distcat cancel {self._folder}`."
        )

    def _cancelled(self) -> Cancelled:
        return Cancelled(f"Cancelled. `distcat run -o {self._folder}` resumes.")

    def _keep_renewing(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            with suppress(DistcatError, OSError):  # If storage is away, the job's own writes will say so.
                self._renew()

    def _renew(self) -> None:
        names = self._folder.names(_CLAIMS)
        if _latest_claim(names) > self._claim:
            self._stop = DistcatError(f"Another job has taken over {self._folder}. Watch it with `distcat status`.")
            return
        if Path(_cancel_file(self._job)).name in names:
            self._stop = self._cancelled()
        self._write("running")

    def _write(self, state: str, error: str | None = None) -> None:
        owner = {"claim": self._claim, "job": self._job, "detached": self._evicted is not None}
        owner |= {"machine": _machine(), "pid": os.getpid()}
        status = {"state": state, "error": error, **self._report(), "updated": time.time(), **owner}
        self._folder.write(_STATUS, json.dumps(status).encode())


@contextmanager
def brief_lease(folder: Folder, stage: str) -> Iterator[Lease]:
    """For work that has nothing to count."""
    report = {"stage": stage, "done": 0, "total": 0, "unit": "", "seconds_left": None}
    with Lease(folder, uuid.uuid4().hex, lambda: report) as lease:
        lease.acquire()
        yield lease


def read_status(folder: Folder) -> dict[str, Any]:
    """The state (running, finished, failed, cancelled or dead), the stage, its counts and its seconds left."""
    snapshot, status = read_snapshot(folder), _read(folder)
    if status is None and snapshot is None:
        raise UsageError(f"{folder} is not a distcat run. Give the folder that was passed to `distcat run -o`.")
    result = snapshot.result if snapshot else None
    state = _state(status) if status else "finished" if result else "dead"
    shown = {name: (status or {}).get(name) for name in ("error", "stage", "done", "total", "unit", "seconds_left")}
    if state != "running":
        shown["seconds_left"] = None
    return {"state": state, **shown, "result": result["summary"] if result else None, "study": is_study(folder)}


def cancel(folder: Folder) -> bool:
    """Ask the running job to stop, and wait a while for that. False where none was running or could return."""
    is_running, status = read_status(folder)["state"] == "running", _read(folder)
    if status is None or not (is_running or _may_return(status)):
        return False
    folder.write(_cancel_file(status["job"]), b"")
    deadline = time.monotonic() + EXPIRE_SECONDS
    while time.monotonic() < deadline and is_held(folder):
        time.sleep(RENEW_SECONDS / 4)
    if not is_held(folder):
        _record_cancelled(folder, status["job"])
    return True


def is_held(folder: Folder) -> bool:
    status = _read(folder)
    return status is not None and _state(status) == "running"


def current_job(folder: Folder) -> str | None:
    """The job that reported last."""
    status = _read(folder)
    return status["job"] if status else None


def _read(folder: Folder) -> dict[str, Any] | None:
    with suppress(ValueError):
        return json.loads(folder.read(_STATUS) or b"null")
    return None


def _cancel_file(job: str) -> str:
    return f"{_CLAIMS}/cancel-{job}"


def _record_cancelled(folder: Folder, job: str) -> None:
    """For a job that has no driver to say so."""
    if (status := _read(folder)) and status["job"] == job and status["state"] == "running":
        folder.write(_STATUS, json.dumps(status | {"state": "cancelled"}).encode())


def _latest_claim(names: list[str]) -> int:
    return max((int(name) for name in names if name.isdigit()), default=0)


def _state(status: dict[str, Any]) -> str:
    if status["state"] != "running":
        return status["state"]
    gone = not status.get("detached") and status["machine"] == _machine() and not _is_running(status["pid"])
    return "dead" if gone or time.time() - status["updated"] > EXPIRE_SECONDS else "running"


def _may_return(status: dict[str, Any]) -> bool:
    """Whether the job is detached and has not ended. However long it is silent, Dask may start its driver again."""
    return status["state"] == "running" and status.get("detached", False)


def _is_running(pid: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def _machine() -> str:
    """Names the space in which a process id means something: containers may share a host name, but not this."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {int(psutil.boot_time())} {namespace.readlink() if namespace.is_symlink() else ''}"
