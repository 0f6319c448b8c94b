"""The calls that start a run or a study."""

import os
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from distcat.api.execution import Location, Sources, Vectors, Where, dry_run, execute, listed
from distcat.api.run import Run
from distcat.errors import UsageError
from distcat.storage.folder import Folder
from distcat.storage.urls import absolute

if TYPE_CHECKING:
    from distributed import Client

    from distcat.papers.summary import Study
    from distcat.request import Request
    from distcat.sizing.estimate import Estimate


def categorize(
    sources: Sources | None = None,
    output: Location | None = None,
    k: int | str | None = None,
    *,
    granularity: str | None = None,
    preset: str | None = None,
    model: Location | None = None,
    embeddings: "Vectors | None" = None,
    job: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    exclude: Sources | None = None,
    include_clutter: bool | None = None,
    client: "Client | None" = None,
    scheduler: str | None = None,
    workers: int | None = None,
    device: str | None = None,
    detach: bool = False,
    replace_sources: bool = False,
    afresh: bool = False,
    progress: bool = True,
) -> "Run":
    """Sort the images of `sources` into categories, in the folder `output`, as `distcat run` does.

    A run remembers its sources and settings, and does only what is not done. `settings` maps names such as
    "shortlist.size" to values. Without `client` or `scheduler`, the job runs on a local cluster of `workers` processes.
    `exclude` is one pattern or several. It and `include_clutter` are remembered too, and None leaves them as they are.
    `embeddings` are your own vectors to sort by: a Parquet file or a DataFrame of `path` and `embedding`, or a mapping.
    `device` is "auto", which uses the workers' GPUs where there are any, "cpu" or "cuda".
    """
    named = {"k": k, "granularity": granularity, "model": model}
    where = client, scheduler, workers
    request, where = _requested(
        sources,
        output,
        preset,
        job,
        settings,
        named,
        where,
        exclude,
        include_clutter,
        replace_sources,
        afresh,
        embeddings,
        device=device,
    )
    execute(request, *where, detach, progress)
    return Run(request.folder.url)


def estimate(
    sources: Sources | None = None,
    output: Location | None = None,
    k: int | str | None = None,
    *,
    granularity: str | None = None,
    preset: str | None = None,
    model: Location | None = None,
    job: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    exclude: Sources | None = None,
    include_clutter: bool | None = None,
    client: "Client | None" = None,
    scheduler: str | None = None,
    workers: int | None = None,
    device: str | None = None,
    replace_sources: bool = False,
    progress: bool = True,
) -> "Estimate":
    """The time, storage and memory that `categorize` would take, as `distcat run --dry-run` gives. Writes nothing."""
    started = time.monotonic()
    named = {"k": k, "granularity": granularity, "model": model}
    request, where = _requested(
        sources,
        output,
        preset,
        job,
        settings,
        named,
        (client, scheduler, workers),
        exclude,
        include_clutter,
        replace_sources,
        device=device,
    )
    return dry_run(request, where, progress, started)


def run_study(
    job: Location,
    output: Location,
    *,
    images: Location | None = None,
    backgrounds: Location | None = None,
    repeats: int | None = None,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    client: "Client | None" = None,
    scheduler: str | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> "Study":
    """Run a study file's grid into the folder `output`, as `distcat study` does. The options replace the file's."""
    from distcat.cluster.tasks import Cluster
    from distcat.papers.plan import read_plan
    from distcat.progress import Progress

    options = {"images": images, "backgrounds": backgrounds, "repeats": repeats, "preset": preset}
    plan, shown = read_plan(os.fspath(job), options, settings or {}), Progress(progress)
    with Cluster(shown, client, scheduler, workers) as cluster:
        from distcat.papers.driver import drive_study

        return drive_study(plan, Folder(absolute(output)), cluster, shown)


def _requested(
    sources: Sources | None,
    output: Location | None,
    preset: str | None,
    job: Location | None,
    settings: Mapping[str, Any] | None,
    named: Mapping[str, Any],
    where: Where,
    exclude: Sources | None,
    include_clutter: bool | None,
    replace_sources: bool,
    afresh: bool = False,
    embeddings: "Vectors | None" = None,
    device: str | None = None,
) -> tuple["Request", Where]:
    """What the call asks for, with the job file filling in what it leaves out."""
    from distcat.presets import JobFile, read_job_file
    from distcat.request import request_run

    file = read_job_file(os.fspath(job)) if job else JobFile()
    if not (output := output or file.output):
        raise UsageError("Name the folder for the run with -o, such as `distcat run photos/ -o out/`.")
    changes = file.changes, {**(settings or {}), **{name: value for name, value in named.items() if value is not None}}
    request = request_run(
        Folder(absolute(output)),
        listed(sources) or file.sources,
        preset or file.preset,
        *changes,
        replace_sources=replace_sources,
        afresh=afresh,
        embeddings=embeddings,
        exclude=file.exclude if exclude is None else listed(exclude),
        include_clutter=file.include_clutter if include_clutter is None else include_clutter,
    ).on(device or file.device)
    return request, (None, file.scheduler, file.workers) if where == (None, None, None) else where
