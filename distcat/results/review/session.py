"""One review of a run. An edit is confirmed once it is in the journal, and the tables follow when edits pause."""

import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from distcat.errors import DistcatError
from distcat.results.edit import is_current, record
from distcat.results.edits_file import read_edits
from distcat.results.entries import with_edits
from distcat.results.migration import migrate
from distcat.results.result import load_result
from distcat.results.review.publisher import publish_apart
from distcat.results.review.view import View
from distcat.results.revising import finish_publishing, require_finished
from distcat.results.standing import Standing
from distcat.storage.folder import Folder
from distcat.storage.lease import brief_lease, is_held, outwait_brief
from distcat.storage.snapshot import FORMAT, has_entry, has_later_edits, require_snapshot
from distcat.storage.status import is_unfinished, read_status
from distcat.storage.tables import Store

PAUSE_SECONDS = 5.0  # without an edit, after which the tables and the static report are written


class Stale(DistcatError):
    """The run is no longer as the page showed it."""


class Session:
    """It holds the lease only while it writes, so other commands can use the run meanwhile."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.problem = ""  # Why the tables could not be written, if so.
        self._job = uuid.uuid4().hex
        self._lock = threading.RLock()
        self._lease, self._holders = ExitStack(), 0
        self._timer: threading.Timer | None = None
        self._publishing = threading.Lock()
        self._is_closed = False
        self.view = self._opened()

    def current(self) -> View:
        """With whatever other commands and other reviews have done."""
        with self._lock:
            if self._holders:  # Nobody else can have written, and the child's result is taken up when it ends.
                return self.view
            snapshot, now = require_snapshot(self.folder), self.view.now
            if snapshot.result != now.result.pointer:
                if not is_held(self.folder):
                    self.view, self.problem = self._opened(), ""
            elif has_entry(self.folder, len(now.journal)):
                self.view = self.view.under(Standing.of(now.result, for_undoing=True))
            return self.view

    def edit(self, version: str, edits: dict[str, Any]) -> dict[str, Any]:
        """Returns the page's new state, once the edit is on the disk."""
        file = read_edits(edits)
        with self._lock:
            if version != (view := self.current()).version:
                raise Stale("The run has changed since this page showed it.")
            require_finished(self.folder)
            # As if saved from a report of this very state, and in a draft of its own, so that it replaces none.
            source = {"report": f"{view.now.shown.key}-{len(view.now.journal)}", "draft": uuid.uuid4().hex}
            after = with_edits(view.now, file.model_copy(update=source), lambda _: None)
            if after is not view.now:
                with self._holding(if_current=True):
                    record(self.folder, view.now, after)
                self.view = view.under(after)
                self._publish_later()
            return self.view.state(since=view)

    def close(self) -> None:
        """Write the tables and the static report, unless a job holds the run. It or the next command will."""
        with self._lock:
            self._is_closed = True
            if self._timer:
                self._timer.cancel()
        with self._publishing:
            outwait_brief(self.folder)
            if self._is_ours_to_publish():
                with self._holding():
                    finish_publishing(self.folder)

    def _opened(self) -> View:
        snapshot = require_snapshot(self.folder)
        load_result(Store(self.folder), snapshot)  # Refuses a run that has no result.
        if snapshot.format == FORMAT and snapshot.is_published and (view := View.of(self.folder, snapshot)):
            return view
        with self._holding():
            migrate(self.folder)
            finish_publishing(self.folder, again=True)
            view = View.of(self.folder, require_snapshot(self.folder))
        assert view
        return view

    def _publish_later(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = threading.Timer(PAUSE_SECONDS, self._publish)
        self._timer.daemon = True
        self._timer.start()

    def _publish(self) -> None:
        try:
            with self._publishing, ExitStack() as held:
                with self._lock:
                    if self._is_closed:
                        return
                    if not self._is_ours_to_publish():
                        if is_held(self.folder):  # by a job that may publish nothing, such as a search
                            self._publish_later()
                        return
                    held.enter_context(self._holding(if_current=True))
                publish_apart(self.folder)
                self._take_up_published()
            self.problem = ""
        except Stale:  # Another command has published them.
            pass
        except DistcatError as error:
            self.problem = f"Your edits are in the run, but its tables could not be written: {error}"

    def _is_ours_to_publish(self) -> bool:
        """Not while another job runs, nor after one that was cut short, which takes the edits in as it resumes."""
        snapshot, status = require_snapshot(self.folder), read_status(self.folder)
        is_behind = not snapshot.is_published or has_later_edits(self.folder, snapshot)
        return is_behind and status["state"] != "running" and not is_unfinished(status)

    def _take_up_published(self) -> None:
        """Loaded outside the lock, so that edits go on. Those that come meanwhile are then laid over it."""
        published = View.of(self.folder, require_snapshot(self.folder))
        assert published
        with self._lock:
            for entry in self.view.now.journal[len(published.now.journal) :]:
                published = published.under(published.now.after(entry))
            self.view = published

    @contextmanager
    def _holding(self, *, if_current: bool = False) -> Iterator[None]:
        """One lease serves the publishing and the edits that come during it."""
        with self._lock:
            if not self._holders:
                # The job keeps its name, and so its log, unless the lease is refused: the name may be cancelled.
                job, self._job = self._job, uuid.uuid4().hex
                self._check_lease = self._lease.enter_context(brief_lease(self.folder, "edit", job)).check
                self._job = job
            self._holders += 1
            is_first = self._holders == 1
        try:
            self._check_lease()
            if if_current and is_first and not is_current(self.folder, self.view.now):
                raise Stale("Another job has just changed the run.")
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._lease.close()
