"""What the calls share: the types of their arguments, and running a job on a cluster."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from distcat.errors import UsageError

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client

    from distcat.cluster.job import Job
    from distcat.request import Request
    from distcat.results.result import Result
    from distcat.settings import Settings
    from distcat.sizing.estimate import Estimate

Location = str | os.PathLike[str]
Sources = Location | Sequence[Location]
Vectors: TypeAlias = "Location | pd.DataFrame | Mapping[Any, Any]"
Value = TypeVar("Value")
Where = tuple["Client | None", str | None, int | None]  # a client, a scheduler or a number of local workers


def revise(
    result: "Result",
    settings: "Settings",
    command: str,
    where: Where,
    shown: bool,
    work: Callable[["Job", "Result"], Value],
) -> Value:
    from distcat.cluster.tasks import Cluster
    from distcat.progress import Progress
    from distcat.results.revising import healing_text_tables, revising

    progress = Progress(shown)
    with Cluster(progress, *where) as cluster, revising(result, settings, command, cluster, progress) as (job, held):
        return healing_text_tables(partial(work, job, held))


def listed(sources: Sources | None) -> list[str]:
    single = isinstance(sources, str | os.PathLike)
    return [os.fspath(source) for source in ([sources] if single else sources or [])]  # type: ignore[arg-type, union-attr]


def dry_run(request: "Request", where: Where, shown: bool, started: float) -> "Estimate":
    from distcat.cluster.tasks import Cluster
    from distcat.pipeline import estimate
    from distcat.progress import Progress

    progress = Progress(shown)
    with Cluster(progress, *where, device=request.device) as cluster:
        return estimate(request, cluster, progress, started)


def execute(
    request: "Request", client: "Client | None", scheduler: str | None, workers: int | None, detach: bool, shown: bool
) -> None:
    from distcat.cluster.tasks import Cluster
    from distcat.methods.precompile import precompiling
    from distcat.progress import Progress

    progress = Progress(shown)
    with Cluster(progress, client, scheduler, workers, device=request.device) as cluster:
        if not detach:
            with nullcontext() if client or scheduler else precompiling():  # First, so that the imports overlap it.
                from distcat.pipeline import drive

                drive(request, cluster, progress)
        elif client or scheduler:
            from distcat.cluster.detach import submit
            from distcat.pipeline import drive, model_to_send
            from distcat.precision import with_precision
            from distcat.results.migration import opened

            if (asked := request.snapshot).result and not (asked.adding or asked.afresh):
                progress.note(  # By the time that the driver knows, it has only its log to say so.
                    "If the images have changed, all are sorted afresh, and their category numbers may change. "
                    f"`distcat add {request.folder}` places new images and keeps the categories."
                )
            request = with_precision(request, opened(request.folder)[0], cluster)
            model = partial(model_to_send, request, cluster)
            submit(request.folder, request.job, partial(drive, request), model, cluster)
        else:
            raise UsageError("--detach leaves the job on a running cluster. Name one with --scheduler ADDRESS.")
