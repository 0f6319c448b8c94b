"""Whether a worker has the driver's distcat, and can read the sources and write the run."""

import asyncio
import hashlib
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import distcat
from distcat.errors import DistcatError
from distcat.storage.folder import Folder
from distcat.storage.urls import redact

if TYPE_CHECKING:
    from distributed import Client

Probe = list[dict[str, Any]]  # Neighbouring rows of the listing. To read any one of them is to have access there.

_TOKEN = "store/probe/driver"
_passed: set[str] = set()


@cache
def build() -> str:
    """The version and a digest of the source, since two checkouts can bear one version number."""
    files = sorted(Path(distcat.__file__).parent.rglob("*.py"))
    text = "".join(file.read_text("utf-8") for file in files)
    return f"{distcat.__version__} ({hashlib.sha256(text.encode()).hexdigest()[:8]})"


@dataclass(frozen=True)
class Needs:
    """What a job asks of each worker."""

    folder: Folder | None = None
    probes: list[Probe] = field(default_factory=list, repr=False)
    build: str = field(default_factory=build)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def announced(self) -> "Needs":
        """For the driver. Without the probes that it cannot read itself, which are no worker's fault.

        It leaves a token in the run. A worker that has a folder of the same name to itself will not find it.
        """
        with ThreadPoolExecutor(len(self.probes) + 1) as threads:
            problems = threads.map(_reading_problem, self.probes)
            if self.folder:
                self.folder.write(_TOKEN, self.token.encode())
        return replace(self, probes=[probe for probe, why in zip(self.probes, problems, strict=True) if not why])

    def problem(self) -> str:
        """Why this process cannot do the job's tasks; empty if it can."""
        if self.token in _passed:
            return ""
        if build() != self.build:
            return f"has distcat {build()}, and the driver has {self.build}"
        try:
            if reason := self._storage_problem():
                return redact(reason)
        except Exception as error:
            return redact(f"cannot use the job's storage: {error}")
        _passed.add(self.token)
        return ""

    def _storage_problem(self) -> str:
        with ThreadPoolExecutor(len(self.probes) + 1) as threads:
            problems = threads.map(_reading_problem, self.probes)
            return self._run_problem() or next(filter(None, problems), "")

    def _run_problem(self) -> str:
        if not self.folder:
            return ""
        if self.folder.read(_TOKEN) != self.token.encode():
            return f"does not see the run at {self.folder}"
        own = f"store/probe/{uuid.uuid4().hex}"  # A bucket throttles many writers of one object.
        self.folder.write(own, b"")
        with suppress(OSError, DistcatError):  # A worker needs no right to delete.
            self.folder.delete(own)
        return ""


def _reading_problem(probe: Probe) -> str:
    from distcat.sources.reading import can_read

    for file in probe:
        if not (reason := can_read(file)):
            return ""
    return f"cannot read {file['path']} ({reason})"


def refusal(problems: dict[str, str]) -> DistcatError:
    lines = "".join(f"\n  {worker} {problem}" for worker, problem in sorted(problems.items()))
    remedies = {
        "Install the same distcat on each."
        if problem.startswith(("has distcat", "cannot load distcat"))
        else "Keep the sources and the run where all of them have access: in a bucket for which each has credentials, "
        "or on a shared disk under the same path."
        for problem in problems.values()
    }
    return DistcatError(f"Not every worker can do this job:{lines}\n{' '.join(sorted(remedies))}")


def check_workers(client: "Client", needs: Needs) -> None:
    answers = client.run(_problem, needs, on_error="return")
    problems = {
        worker: answer if isinstance(answer, str) else f"cannot load distcat {needs.build}: {answer}"
        for worker, answer in answers.items()
        if answer and not isinstance(answer, OSError)  # An OSError is a worker that left while it was asked.
    }
    if problems:
        raise refusal(problems)


async def _problem(needs: Needs) -> str:
    return await asyncio.to_thread(needs.problem)
