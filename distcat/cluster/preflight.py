"""Whether a worker has the driver's distcat, and can read the sources and write the run."""

import asyncio
import hashlib
import uuid
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import distcat
from distcat.errors import DistcatError
from distcat.storage.folder import Folder
from distcat.storage.urls import redact

if TYPE_CHECKING:
    from distributed import Client

_passed: set[str] = set()


@cache
def build() -> str:
    """The version and a digest of the source, since two checkouts can bear one version number."""
    files = sorted(Path(distcat.__file__).parent.rglob("*.py"))
    text = "".join(file.read_text("utf-8") for file in files)
    return f"{distcat.__version__} ({hashlib.sha256(text.encode()).hexdigest()[:8]})"


@dataclass(frozen=True)
class Needs:
    """What a job asks of each worker. `files` has a row of the listing for each source."""

    folder: Folder | None = None
    files: list[dict[str, Any]] = field(default_factory=list, repr=False)
    build: str = field(default_factory=build)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def announce(self) -> None:
        """Leave a token in the run. A worker that has a folder of the same name to itself will not find it."""
        if self.folder:
            self.folder.write("store/probe/driver", self.token.encode())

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
        if self.folder:
            if self.folder.read("store/probe/driver") != self.token.encode():
                return f"does not see the run at {self.folder}"
            self.folder.write("store/probe/worker", self.token.encode())
        if self.files:
            from distcat.sources.reading import can_read

            for file in self.files:
                if reason := can_read(file):
                    return f"cannot read {file['path']} ({reason})"
        return ""


def refusal(problems: dict[str, str]) -> DistcatError:
    lines = "".join(f"\n  {worker} {problem}" for worker, problem in sorted(problems.items()))
    return DistcatError(
        f"Not every worker can do this job:{lines}\nInstall the same distcat on each, and keep the sources and the run "
        "where all of them have access: in a bucket, or on a shared disk under the same path."
    )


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
