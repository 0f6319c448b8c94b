"""`Run`, and what can be asked of one."""

import math
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from distcat.api.execution import Location, Sources, Vectors, dry_run, execute, listed, revise
from distcat.api.latest import Latest
from distcat.errors import UsageError
from distcat.storage import lease
from distcat.storage.folder import Folder
from distcat.storage.snapshot import require_snapshot
from distcat.storage.status import read_status
from distcat.storage.urls import absolute

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from distributed import Client

    from distcat.request import Request
    from distcat.results.edits_file import Edits
    from distcat.results.evaluate import Labels
    from distcat.results.examples import Given
    from distcat.results.language.search import Searcher
    from distcat.results.result import Result
    from distcat.results.review.server import Review
    from distcat.results.similar import Finder
    from distcat.settings import Settings
    from distcat.sizing.estimate import Estimate
    from distcat.sources.names import Names


def open_run(location: Location) -> "Run":
    """The run in a folder or bucket, finished or not."""
    run = Run(location)
    run.status()
    return run


class Run:
    """A run folder. It always answers from the latest result."""

    def __init__(self, location: Location) -> None:
        self._folder = Folder(absolute(location))
        self._latest = Latest(self._folder)
        self._searched: Result | None = None  # The result that the next two belong to.
        self._finder: Finder | None = None
        self._searcher: Searcher | None = None

    def __repr__(self) -> str:
        return f"Run({str(self._folder)!r})"

    @property
    def location(self) -> str:
        return str(self._folder)

    def status(self) -> dict[str, Any]:
        """`state` (running, finished, failed, cancelled or dead), the job's id, times and counts, and a summary."""
        self._latest.take_in_edits()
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
        return self._latest.table().copy()

    def evaluate(self, labels: "Labels | None" = None) -> dict[str, Any]:
        """Agreement with a labels file or a {path: label} mapping, or else with a data set's own labels or folders."""
        from distcat.results.evaluate import evaluate

        def files() -> "pd.DataFrame":
            with self._result() as result:
                return result.files

        table = self._latest.table()
        return evaluate(table, labels, _note, files, self._first_source())

    def suspects(self, labels: "Labels | None" = None, file: Location | None = None) -> "pd.DataFrame":
        """Each labelled image's `path`, `label`, `likelier_label` and `score`, with the likeliest to be wrong first.

        `labels` are as for `evaluate`. Given a CSV `file`, it writes them there too.
        """
        from distcat.results.suspects import suspects, write_suspects

        with self._result() as result:
            found = suspects(result, labels, _note, self._first_source())
        if file is not None:
            write_suspects(found, file, labels)
        return found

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
        execute(request, client, scheduler, workers, detach, progress)
        self._latest.take_in_edits()  # An `add` that finds nothing new publishes nothing.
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
        return dry_run(request, (client, scheduler, workers), progress, started)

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
            revise(result, settings, "name", (client, scheduler, workers), progress, partial(name, vocabulary=words))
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
                mapped = mapped or revise(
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
            return revise(result, settings, "classify", (client, scheduler, workers), progress, work)

    def edit(self, edits: "Edits") -> "Run":
        """Apply an edits.json, or a mapping of the same shape, to the tables and the report."""
        from distcat.results.edit import edit

        with self._result() as result:
            edit(result, edits, _note)
        return self

    def undo(self, edit: int | None = None) -> "Run":
        """Take back the edit of this number in `history()`, or else the latest that is in force."""
        from distcat.results.edit import undo

        with self._result() as result:
            undo(result, edit, _note)
        return self

    def history(self) -> list[dict[str, Any]]:
        """Each applied edit, oldest first, as {"edit", "time", "what", "state", "takes_back"}."""
        with self._result() as result:
            return [dict(edit) for edit in result.history]

    def preview_split(self, category: int, parts: int = 2) -> "pd.DataFrame":
        """The `path` and `part` of each of a category's images, as `edit({"splits": {category: parts}})` divides them.

        Part 0 is the largest, which keeps the category's number and name. Nothing is changed.
        """
        from distcat.results.splitting import preview

        with self._result() as result:
            return preview(result, category, parts)

    def review(
        self,
        *,
        port: int = 0,
        text_model: Location | None = None,
        client: "Client | None" = None,
        scheduler: str | None = None,
        workers: int | None = None,
    ) -> "Review":
        """Serve the report on this machine, with edits that go straight into the run, and return at once.

        Open the result's `url`. Its `close()`, or the end of a `with` block, stops it and writes the tables.
        The options but `port` are those of `search`.
        """
        from distcat.results.review.questions import WordSearch
        from distcat.results.review.server import Review

        def prepare_search() -> None:
            where: dict[str, Any] = {"client": client, "scheduler": scheduler, "workers": workers}
            Run(self._folder.url).search("a picture", 1, text_model=text_model, **where)

        settings = partial(_text_settings, text_model=text_model, command="search")
        return Review(self._folder, WordSearch(settings, prepare_search), port)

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
            listed(sources),
            replace_sources=replace_sources,
            exclude=listed(exclude),
            include_clutter=include_clutter,
            embeddings=embeddings,
        )

    @contextmanager
    def _result(self) -> Iterator["Result"]:
        """The latest result. A damaged chunk met within is marked, so that the next run computes it again."""
        from distcat.storage.tables import Damaged

        if (result := self._latest.result()) is not self._searched:
            self._searched, self._finder, self._searcher = result, None, None
        try:
            yield result
        except Damaged as damage:
            damage.mark()
            raise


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
