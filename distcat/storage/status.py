"""What a job last reported of itself, as anyone who can read the run sees it."""

import json
import shlex
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from distcat.errors import UsageError
from distcat.storage.folder import Folder
from distcat.storage.log import log_name, utc
from distcat.storage.snapshot import is_study, read_snapshot

EXPIRE_SECONDS = 30.0
_NAME = "store/status.json"
_RESUMED_BY = {"add": "add"}  # `run -o` finishes the work of any other command.
BRIEF = ("edit", "publish")  # Other commands wait for these, and are not refused.
REVISING = (*BRIEF, "name", "search", "classify")  # If one of these stops, the result stands as it was.
WITH_OWN_ARGUMENTS = ("name", "search", "classify")  # The run does not keep them, so only the same command resumes.

Report = dict[str, Any]


def read_report(folder: Folder) -> Report | None:
    with suppress(ValueError):
        return json.loads(folder.read(_NAME) or b"null")
    return None


def write_report(folder: Folder, report: Report) -> None:
    folder.write(_NAME, json.dumps(report).encode())


def read_status(folder: Folder) -> dict[str, Any]:
    """What `distcat status --json` prints."""
    # The report first, so that a job that is seen to have finished is seen with its result.
    report, snapshot = read_report(folder), read_snapshot(folder)
    if report is None and snapshot is None:
        raise UsageError(f"{folder} is not a distcat run. Give the folder that was passed to `distcat run -o`.")
    result, study = snapshot.result if snapshot else None, is_study(folder)
    state = state_of(report) if report else "finished" if result else "dead"
    report = report or {}
    times = {name: utc(report[name]) if name in report else None for name in ("started", "updated")}
    can_resume = state not in ("running", "finished") and not study and report.get("command") not in WITH_OWN_ARGUMENTS
    return {
        "state": state,
        "error": cause_of_death(report) if state == "dead" else report.get("error"),
        **{name: report.get(name) for name in ("stage", "done", "total", "unit")},
        "seconds_left": report.get("seconds_left") if state == "running" else None,
        "result": result["summary"] if result else None,
        "study": study,
        **{name: report.get(name) for name in ("job", "command", "host")},
        **times,
        "ended": None if state in ("running", "dead") else times["updated"],
        "log": f"{folder}/{log_name(report['job'], report['started'])}" if "started" in report else None,
        "resume": resume_command(folder, report.get("command", "run"), report.get("options", ()))
        if can_resume
        else None,
    }


def is_unfinished(status: dict[str, Any]) -> bool:
    """Whether the last job stopped with images left to sort. A later command's success would hide that."""
    return status["state"] not in ("finished", "running") and status["command"] not in REVISING


def resume_command(folder: Folder, command: str, options: Sequence[str]) -> str:
    return f"distcat {_RESUMED_BY.get(command, 'run -o')} {shlex.join([str(folder), *options])}"


def state_of(report: Report) -> str:
    """Running, finished, failed, cancelled or dead."""
    if report["state"] != "running":
        return report["state"]
    return "dead" if _is_gone(report) or time.time() - report["updated"] > EXPIRE_SECONDS else "running"


def cause_of_death(report: Report) -> str:
    """A driver that is killed cannot say why, so this is what it last said, and what is likeliest."""
    if not report:
        return "No job has left a status in this run."
    driver = f"The driver (process {report['pid']} on {report.get('host') or report['machine'].split()[0]})"
    held = f", holding {report['memory'] / 1e9:.1f} GB of memory" if "memory" in report else ""
    last = f"{driver} last reported at {utc(report['updated'])}{held}."
    if report.get("detached"):
        return (
            f"{last} Its worker died or lost the storage, and no other has taken the job up. "
            "Check that the scheduler is running and has workers, and their logs for lack of memory."
        )
    if _is_gone(report):
        return f"{last} It was killed, most likely for lack of memory or at a time limit."
    return f"{last} It was killed, or its machine has stopped or lost the storage."


def position(report: Report) -> str:
    """The stage, and how far it had come."""
    counts = " at {done:,}/{total:,} {unit}".format_map(report) if report.get("total") else ""
    return (report.get("stage") or "scan") + counts


def machine() -> str:
    """Names the space in which a process id means something: containers may share a host name, but not this."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {int(psutil.boot_time())} {namespace.readlink() if namespace.is_symlink() else ''}"


def _is_gone(report: Report) -> bool:
    if report.get("detached") or report["machine"] != machine():
        return False
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(report["pid"]).status() == psutil.STATUS_ZOMBIE
    return True
