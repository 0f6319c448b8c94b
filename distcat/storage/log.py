"""A job's log, which goes to a file of its own in the run and through `logging`, with no secrets in either."""

import logging
import threading
import time
from dataclasses import dataclass

from distcat.storage.folder import Folder
from distcat.storage.urls import redact

_logger = logging.getLogger("distcat.job")


def utc(seconds: float) -> str:
    """A time as `time.time` gives it, in ISO 8601."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def log_name(job: str, started: float) -> str:
    """Names sort by time, and have no colon, which Windows refuses."""
    return f"logs/{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(started))}-{job}.log"


@dataclass(frozen=True)
class Retries:
    """How many storage requests were tried again, and what was logged of the last."""

    count: int = 0
    last: str = ""

    def __add__(self, later: "Retries") -> "Retries":
        return Retries(self.count + later.count, later.last or self.last)

    def told(self, where: str) -> str:
        return f"Storage retries {where}: {self.count:,}. The last: {self.last}"


class _RetryCounter(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._retries = Retries()

    def emit(self, record: logging.LogRecord) -> None:
        self._retries += Retries(1, redact(record.getMessage()))

    def take(self) -> Retries:
        """This process's retries since the last call. Jobs that share a process may take each other's."""
        self.acquire()
        taken, self._retries = self._retries, Retries()
        self.release()
        return taken


_counter = _RetryCounter()
logging.getLogger("distcat.retries").addHandler(_counter)
take_retries = _counter.take


class JobLog:
    """A bucket cannot append, so the lines are held here, and `save` writes the file whole."""

    def __init__(self, folder: Folder, job: str) -> None:
        self._folder, self._job = folder, job
        self._lines: list[str] = []
        self._saved = 0
        self._lock = threading.Lock()

    def write(self, text: str, level: int = logging.INFO) -> None:
        self._write_retries()
        self._write(text, level)

    def carry_on(self, name: str) -> None:
        """Begin with what an earlier driver of this job has saved."""
        earlier = (self._folder.read(name) or b"").decode(errors="replace")
        with self._lock:
            self._lines.insert(0, earlier)

    def save(self, name: str) -> None:
        self._write_retries()
        with self._lock:
            lines = list(self._lines)
        if len(lines) > self._saved:
            self._folder.write(name, "".join(lines).encode(errors="backslashreplace"))
            self._saved = len(lines)

    def _write_retries(self) -> None:
        if (retries := take_retries()).count:
            self._write(retries.told("in the driver"), logging.WARNING)

    def _write(self, text: str, level: int) -> None:
        text = redact(text)
        _logger.log(level, "%s", text, extra={"job": self._job, "run": str(self._folder)})
        start = f"{utc(time.time())} {logging.getLevelName(level):<7} "
        with self._lock:
            self._lines += [f"{start}{line}\n" for line in text.splitlines()]
