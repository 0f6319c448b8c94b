"""A run's latest result and table, kept between calls. Whatever is not published yet is published first."""

import io
from contextlib import suppress
from typing import TYPE_CHECKING

from distcat.errors import DistcatError
from distcat.storage import lease
from distcat.storage.folder import Folder, Overlay
from distcat.storage.snapshot import FORMAT, Snapshot, has_later_edits, read_snapshot, require_snapshot
from distcat.storage.status import is_unfinished, read_status

if TYPE_CHECKING:
    import pandas as pd

    from distcat.results.result import Result


class Latest:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._loaded: tuple[object, Result] | None = None
        self._table: tuple[bytes, pd.DataFrame] | None = None

    def result(self) -> "Result":
        from distcat.results.migration import opened
        from distcat.results.result import load_result

        snapshot, is_published = self._published()
        if self._loaded is None or self._loaded[0] != snapshot.result:
            store, current = opened(self._folder)
            self._loaded = snapshot.result, load_result(store, current or snapshot)
        if not is_published and self._lacks_edits(snapshot):
            return self._with_later_edits(self._loaded[1])
        return self._loaded[1]

    def table(self) -> "pd.DataFrame":
        import pandas as pd

        snapshot, is_published = self._published()
        if not is_published:
            from distcat.results.table_files import published_table

            return published_table(self.result())
        data = self._folder.read("categories.parquet")
        try:
            if not (snapshot.result and data):
                raise ValueError("it has not been written")
            if self._table is None or self._table[0] != data:
                self._table = data, pd.read_parquet(io.BytesIO(data))
        except (ValueError, OSError) as error:
            remedy = f"See `distcat status {self._folder}`; `distcat run -o {self._folder}` writes it."
            raise DistcatError(f"Cannot read the table of {self._folder}: {error}. {remedy}") from None
        return self._table[1]

    def take_in_edits(self) -> None:
        """Publish what `review` has put in the journal, unless a job is at work. Quick where there is nothing."""
        snapshot = read_snapshot(self._folder)
        if snapshot and self._lacks_edits(snapshot) and not lease.is_held(self._folder):
            self._published()

    def _published(self) -> tuple[Snapshot, bool]:
        """The snapshot, and whether the files that users open tell the whole story."""
        snapshot = require_snapshot(self._folder)
        if snapshot.is_published and not self._lacks_edits(snapshot):
            return snapshot, True
        lease.outwait_brief(self._folder)
        # A job that was cut short before it published takes the edits in when it resumes.
        awaits_job = snapshot.is_published and is_unfinished(read_status(self._folder))
        if not (awaits_job or lease.is_held(self._folder)):
            from distcat.results.revising import finish_publishing

            # A run that cannot be written still answers, from its snapshot and its journal.
            with suppress(DistcatError), lease.brief_lease(self._folder, "publish"):
                finish_publishing(self._folder)
        snapshot = require_snapshot(self._folder)
        return snapshot, snapshot.is_published and not self._lacks_edits(snapshot)

    def _lacks_edits(self, snapshot: Snapshot) -> bool:
        return snapshot.format == FORMAT and has_later_edits(self._folder, snapshot)

    def _with_later_edits(self, result: "Result") -> "Result":
        """In memory alone."""
        from distcat.results.result import store_result
        from distcat.storage.journal import read_journal
        from distcat.storage.tables import Store

        journal = read_journal(self._folder, result.pointer["decisions"])
        store = Store(Overlay(self._folder.url), result.store.adopted)
        return store_result(store, result.pointer, result.file_table, result.assignments, journal)
