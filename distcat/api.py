"""The Python API. Each call imports what it needs, so that opening a run or asking for its status is quick."""

import io
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from distcat.errors import DistcatError, UsageError
from distcat.storage import lease
from distcat.storage.folder import Folder
from distcat.storage.snapshot import Snapshot, require_snapshot
from distcat.storage.status import read_status
from distcat.storage.urls import absolute

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from distributed import Client

    from distcat.cluster.job import Job
    from distcat.papers.summary import Study
    from distcat.request import Request
    from distcat.results.edits_file import Edits
    from distcat.results.evaluate import Labels
    from distcat.results.examples import Given
    from distcat.results.language.search import Searcher
    from distcat.results.result import Result
    from distcat.results.similar import Finder
    from distcat.settings import Settings
    from distcat.sizing.estimate import Estimate
    from distcat.sources.names import Names

Location = str | os.PathLike[str]
Sources = Location | Sequence[Location]
Vectors: TypeAlias = "Location | pd.DataFrame | Mapping[Any, Any]"
Value = TypeVar("Value")
_Where = tuple["Client | None", str | None, int | None]  # a client, a scheduler or a number of local workers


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
    _execute(request, *where, detach, progress)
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
    return _estimate(request, where, progress, started)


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


def open_run(location: Location) -> "Run":
    """The run in a folder or bucket, finished or not."""
    run = Run(location)
    run.status()
    return run


class Run:
    """A run folder. It always answers from the latest result."""

    def __init__(self, location: Location) -> None:
        self._folder = Folder(absolute(location))
        self._loaded: tuple[object, Result] | None = None
        self._finder: Finder | None = None
        self._searcher: Searcher | None = None
        self._table: tuple[bytes, pd.DataFrame] | None = None

    def __repr__(self) -> str:
        return f"Run({str(self._folder)!r})"

    @property
    def location(self) -> str:
        return str(self._folder)

    def status(self) -> dict[str, Any]:
        """`state` (running, finished, failed, cancelled or dead), the job's id, times and counts, and a summary."""
        return read_status(self._folder)

    def wait(self, timeout: float | None = None) -> dict[str, Any]:
        """The status once no job is running, or else after `timeout` seconds."""
        lease.wait(self._folder, math.inf if timeout is None else timeout)
        return self.status()

    def cancel(self) -> bool:
        """Stop the job that is running, wherever it is. False if there was none."""
        return lease.cancel(self._folder)

    def table(self) -> "pd.DataFrame":
        """A row for each file, as in categories.parquet."""
        return self._current_table().copy()

    def evaluate(self, labels: "Labels | None" = None) -> dict[str, Any]:
        """Agreement with a labels file or a {path: label} mapping, or else with a data set's own labels or folders."""
        from distcat.results.evaluate import evaluate

        def files() -> "pd.DataFrame":
            with self._result() as result:
                return result.files

        table = self._current_table()
        return evaluate(table, labels, _note, files, self._first_source())

    def suspects(self, labels: "Labels | None" = None, file: Location | None = None) -> "pd.DataFrame":
        """Each labelled image's `path`, `label`, `likelier_label` and `score`, with the likeliest to be wrong first.

        `labels` are as for `evaluate`. Given a CSV `file`, it writes them there too.
        """
        from distcat.results.suspects import suspects, write_suspects

        with self._result() as result:
            listed = suspects(result, labels, _note, self._first_source())
        if file is not None:
            write_suspects(listed, file, labels)
        return listed

    def embeddings(self) -> "pd.DataFrame":
        """The `path` and `embedding` of each file that has features, under the index of its row in `table()`."""
        from distcat.results.embeddings import embeddings_frame

        with self._result() as result:
            return embeddings_frame(result)

    def export_embeddings(self, file: Location) -> int:
        """Write `embeddings()` to a Parquet file, a block at a time. Returns the number of rows."""
        from distcat.results.embeddings import export_embeddings

        with self._result() as result:
            return export_embeddings(result, file)

    def similar(self, image: Location, n: int = 10) -> list[dict[str, Any]]:
        """The `n` images most like a picture, best first, each as {"path", "score", "category"}."""
        from distcat.results.similar import Finder

        if not isinstance(image, str | os.PathLike):
            raise UsageError(f"Give the picture's path or URL, not a {type(image).__name__}.")
        _check_count(n)
        with self._result() as result:
            self._finder = self._finder or Finder(result)
            return _matches(result, *self._finder.nearest(os.fspath(image), n))

    def add(
        self,
        sources: Sources | None = None,
        *,
        embeddings: "Vectors | None" = None,
        exclude: Sources | None = None,
        include_clutter: bool | None = None,
        client: "Client | None" = None,
        scheduler: str | None = None,
        workers: int | None = None,
        device: str | None = None,
        detach: bool = False,
        replace_sources: bool = False,
        progress: bool = True,
    ) -> "Run":
        """Place what is new in `sources` and in those that the run remembers. Numbers, names and members stay."""
        request = self._addition(sources, exclude, include_clutter, replace_sources, embeddings).on(device)
        _execute(request, client, scheduler, workers, detach, progress)
        return self

    def estimate_add(
        self,
        sources: Sources | None = None,
        *,
        exclude: Sources | None = None,
        include_clutter: bool | None = None,
        client: "Client | None" = None,
        scheduler: str | None = None,
        workers: int | None = None,
        device: str | None = None,
        replace_sources: bool = False,
        progress: bool = True,
    ) -> "Estimate":
        """What `add` would take, as `distcat add --dry-run` gives. Writes nothing."""
        started = time.monotonic()
        request = self._addition(sources, exclude, include_clutter, replace_sources).on(device)
        return _estimate(request, (client, scheduler, workers), progress, started)

    def name(
        self,
        vocabulary: "Names | None" = None,
        *,
        clear: bool = False,
        text_model: Location | None = None,
        client: "Client | None" = None,
        scheduler: str | None = None,
        workers: int | None = None,
        progress: bool = True,
    ) -> "Run":
        """Suggest a name for each category, from the built-in words or from yours. `clear` takes the names away."""
        from distcat.results.language.names import name, vocabulary_for

        with self._result() as result:
            settings = _text_settings(result, text_model, "name")
            words = vocabulary_for(settings, vocabulary, clear)
            _revise(result, settings, "name", (client, scheduler, workers), progress, partial(name, vocabulary=words))
        return self

    def search(
        self,
        text: str,
        n: int = 10,
        *,
        text_model: Location | None = None,
        client: "Client | None" = None,
        scheduler: str | None = None,
        workers: int | None = None,
        progress: bool = True,
    ) -> list[dict[str, Any]]:
        """The `n` images that a text describes best, as `similar` gives them. The first search runs a job."""
        from distcat.results.language.mapping import map_images, mapped_vectors
        from distcat.results.language.search import Searcher, check_query
        from distcat.results.revising import healing_text_tables

        check_query(text)
        _check_count(n)
        with self._result() as result:
            settings = _text_settings(result, text_model, "search")

            def searcher() -> Searcher:
                mapped = mapped_vectors(result, settings)
                mapped = mapped or _revise(
                    result, settings, "search", (client, scheduler, workers), progress, map_images
                )
                return Searcher(result, mapped, settings.features.text_model)

            if self._searcher is None or self._searcher.model != settings.features.text_model:
                self._searcher = healing_text_tables(searcher)
            return _matches(result, *self._searcher.best(text, n))

    def classify(
        self,
        classes: "Names | None" = None,
        examples: "Given | Sequence[Given] | None" = None,
        *,
        use_moves: bool = False,
        to_label: int = 50,
        text_model: Location | None = None,
        client: "Client | None" = None,
        scheduler: str | None = None,
        workers: int | None = None,
        progress: bool = True,
    ) -> dict[str, Any]:
        """Sort the images into your classes, by their names, by labelled `examples` or by both.

        Returns the number of images in each of the `classes` and `outside` them, and the file `to_label`, which lists
        the images most worth labelling next. With no classes and no examples, it only writes that file.
        """
        from distcat.results.classify import classify, read_task

        with self._result() as result:
            settings = _text_settings(result, text_model, "classify --classes" if classes else None)
            work = partial(classify, task=read_task(result, classes, examples, use_moves, to_label, _note))
            return _revise(result, settings, "classify", (client, scheduler, workers), progress, work)

    def edit(self, edits: "Edits") -> "Run":
        """Apply an edits.json, or a mapping of the same shape, to the tables and the report."""
        from distcat.results.edit import edit

        with self._result() as result:
            edit(result, edits, _note)
        return self

    def undo(self) -> "Run":
        """Take back the latest edits that are in force."""
        from distcat.results.edit import undo

        with self._result() as result:
            undo(result, _note)
        return self

    def export(
        self,
        folders: Location,
        *,
        copy: bool = False,
        drop_duplicates: bool = False,
        min_confidence: float = 0.0,
        validation: float = 0.0,
        per_category: int | None = None,
    ) -> dict[str, int]:
        """Write a folder for each category, or train/ and val/ of them. Returns its `images` and `categories`."""
        from distcat.results.export import export

        with self._result() as result:
            return export(result, folders, copy, drop_duplicates, min_confidence, validation, _note, per_category)

    def _repr_html_(self) -> str | None:
        """A contact sheet for notebooks, which fall back on `repr` while there is no result."""
        from distcat.results.contact_sheet import contact_sheet

        if not self.status()["result"]:
            return None
        with self._result() as result:
            return contact_sheet(result)

    def _first_source(self) -> str:
        return next(iter(require_snapshot(self._folder).sources), "")

    def _addition(
        self,
        sources: Sources | None,
        exclude: Sources | None,
        include_clutter: bool | None,
        replace_sources: bool,
        embeddings: "Vectors | None" = None,
    ) -> "Request":
        from distcat.request import request_add

        return request_add(
            self._folder,
            _listed(sources),
            replace_sources=replace_sources,
            exclude=_listed(exclude),
            include_clutter=include_clutter,
            embeddings=embeddings,
        )

    @contextmanager
    def _result(self) -> Iterator["Result"]:
        """The latest result. A damaged chunk met within is marked, so that the next run computes it again."""
        from distcat.results.migration import opened
        from distcat.results.result import load_result
        from distcat.storage.tables import Damaged

        snapshot = self._snapshot()
        if self._loaded is None or self._loaded[0] != snapshot.result:
            store, current = opened(self._folder)
            self._loaded = snapshot.result, load_result(store, current or snapshot)
            self._finder = self._searcher = None
        try:
            yield self._loaded[1]
        except Damaged as damage:
            damage.mark()
            raise

    def _snapshot(self) -> Snapshot:
        """Where a job was cut short as it published, this first writes the rest, so that all files tell one story."""
        snapshot = require_snapshot(self._folder)
        if not (snapshot.is_published or lease.is_held(self._folder)):
            from distcat.results.publish import finish_publishing

            with suppress(DistcatError):  # A run that cannot be written still answers, from its snapshot.
                snapshot = finish_publishing(self._folder)
        return snapshot

    def _current_table(self) -> "pd.DataFrame":
        import pandas as pd

        snapshot = self._snapshot()
        if not snapshot.is_published:
            from distcat.results.publish import published_table

            with self._result() as result:
                return published_table(result)
        finished = snapshot.result
        data = self._folder.read("categories.parquet")
        try:
            if not (finished and data):
                raise ValueError("it has not been written")
            if self._table is None or self._table[0] != data:
                self._table = data, pd.read_parquet(io.BytesIO(data))
        except (ValueError, OSError) as error:
            remedy = f"See `distcat status {self._folder}`; `distcat run -o {self._folder}` writes it."
            raise DistcatError(f"Cannot read the table of {self._folder}: {error}. {remedy}") from None
        return self._table[1]


def _note(text: str) -> None:
    print(text, file=sys.stderr)


def _check_count(n: int) -> None:
    if n < 1:
        raise UsageError(f"Ask for at least 1 image, not {n}.")


def _matches(result: "Result", rows: "np.ndarray", scores: "np.ndarray") -> list[dict[str, Any]]:
    found = result.files[["path", "category"]].iloc[rows]
    return [
        {"path": path, "score": round(float(score), 4), "category": int(category)}
        for path, category, score in zip(found["path"], found["category"], scores, strict=True)
    ]


def _text_settings(result: "Result", text_model: Location | None, command: str | None) -> "Settings":
    """`command` is the one that shows pictures to the model, if any."""
    from distcat.presets import model_name
    from distcat.results.describing import require_pictures
    from distcat.results.revising import require_features, with_text_model

    require_features(result)
    if command:
        require_pictures(result, command)
    return with_text_model(result, model_name(os.fspath(text_model)) if text_model else None)


def _revise(
    result: "Result",
    settings: "Settings",
    command: str,
    where: _Where,
    shown: bool,
    work: Callable[["Job", "Result"], Value],
) -> Value:
    from distcat.cluster.tasks import Cluster
    from distcat.progress import Progress
    from distcat.results.revising import healing_text_tables, revising

    progress = Progress(shown)
    with Cluster(progress, *where) as cluster, revising(result, settings, command, cluster, progress) as (job, held):
        return healing_text_tables(partial(work, job, held))


def _listed(sources: Sources | None) -> list[str]:
    single = isinstance(sources, str | os.PathLike)
    return [os.fspath(source) for source in ([sources] if single else sources or [])]  # type: ignore[arg-type, union-attr]


def _requested(
    sources: Sources | None,
    output: Location | None,
    preset: str | None,
    job: Location | None,
    settings: Mapping[str, Any] | None,
    named: Mapping[str, Any],
    where: _Where,
    exclude: Sources | None,
    include_clutter: bool | None,
    replace_sources: bool,
    afresh: bool = False,
    embeddings: "Vectors | None" = None,
    device: str | None = None,
) -> tuple["Request", _Where]:
    """What the call asks for, with the job file filling in what it leaves out."""
    from distcat.presets import JobFile, read_job_file
    from distcat.request import request_run

    file = read_job_file(os.fspath(job)) if job else JobFile()
    if not (output := output or file.output):
        raise UsageError("Name the folder for the run with -o, such as `distcat run photos/ -o out/`.")
    changes = file.changes, {**(settings or {}), **{name: value for name, value in named.items() if value is not None}}
    request = request_run(
        Folder(absolute(output)),
        _listed(sources) or file.sources,
        preset or file.preset,
        *changes,
        replace_sources=replace_sources,
        afresh=afresh,
        embeddings=embeddings,
        exclude=file.exclude if exclude is None else _listed(exclude),
        include_clutter=file.include_clutter if include_clutter is None else include_clutter,
    ).on(device or file.device)
    return request, (None, file.scheduler, file.workers) if where == (None, None, None) else where


def _estimate(request: "Request", where: _Where, shown: bool, started: float) -> "Estimate":
    from distcat.cluster.tasks import Cluster
    from distcat.pipeline import estimate
    from distcat.progress import Progress

    progress = Progress(shown)
    with Cluster(progress, *where, device=request.device) as cluster:
        return estimate(request, cluster, progress, started)


def _execute(
    request: "Request", client: "Client | None", scheduler: str | None, workers: int | None, detach: bool, shown: bool
) -> None:
    from distcat.cluster.tasks import Cluster
    from distcat.progress import Progress

    progress = Progress(shown)
    with Cluster(progress, client, scheduler, workers, device=request.device) as cluster:
        if not detach:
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
