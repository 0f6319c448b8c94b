"""The stage in hand: its counts, rate and time left, as a bar on a terminal and as plain lines elsewhere."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich import progress as bars
from rich.console import Console

_LINE_SECONDS = 10.0


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class Progress:
    """Writes to standard error unless `shown` is false.

    `check` is called often, and raises to stop the job. `log` gets each note and its level, shown or not.
    """

    def __init__(self, shown: bool = True) -> None:
        self.seconds: dict[str, float] = {}
        self.check: Callable[[], None] = lambda: None
        self.log: Callable[[str, int], None] = lambda text, level: None
        self._console = Console(file=sys.stderr, quiet=not shown, markup=False, highlight=False, soft_wrap=True)
        self._bar: bars.Progress | None = None
        self._stage, self._unit, self._done, self._total = "", "", 0, 0
        self._counted_from, self._skipped, self._last_line = 0.0, 0, 0.0

    def note(self, text: str, level: int = logging.INFO) -> None:
        self.log(text, level)
        self._console.print(text)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self.check()
        self._stage, self._unit, self._done, self._total = name, "", 0, 0
        started = self._last_line = time.monotonic()
        self.log(f"{name:<10} started", logging.INFO)
        if self._console.is_terminal and not self._console.quiet:
            columns = bars.TextColumn(f"{name:<10}"), bars.BarColumn(), bars.TextColumn("{task.description}")
            self._bar = bars.Progress(*columns, console=self._console, transient=True, refresh_per_second=4)
            self._bar.add_task("", total=None)
            self._bar.start()
        try:
            yield
        finally:
            if self._bar:
                self._bar.stop()
                self._bar = None
        took = time.monotonic() - started
        self.seconds[name] = round(self.seconds.get(name, 0) + took, 2)
        self.note(f"{name:<10} {f'{self._counts()}, ' if self._total else ''}done in {took:.1f} s")

    def count(self, total: int, unit: str, done: int = 0) -> None:
        """Start counting. `done` were finished by an earlier job, and do not enter the rate."""
        self._total, self._unit, self._done, self._skipped = total, unit, done, done
        self._counted_from = time.monotonic()
        self.advance(0)

    def advance(self, amount: int) -> None:
        self._done += amount
        left = self._seconds_left()
        text = self._counts() + ("" if left is None else f", {clock(left)} left")
        if self._bar:
            self._bar.update(self._bar.task_ids[0], description=text, total=self._total, completed=self._done)
        elif time.monotonic() - self._last_line > _LINE_SECONDS:
            self._last_line = time.monotonic()
            self._console.print(f"{self._stage:<10} {text}")

    def report(self) -> dict[str, Any]:
        counts = {"done": self._done, "total": self._total, "unit": self._unit}
        return {"stage": self._stage, **counts, "seconds_left": self._seconds_left()}

    def _rate(self) -> float:
        return (self._done - self._skipped) / max(time.monotonic() - self._counted_from, 1e-9)

    def _seconds_left(self) -> float | None:
        rate = self._rate()
        return round((self._total - self._done) / rate, 1) if self._total and rate > 0 else None

    def _counts(self) -> str:
        rate = self._rate()
        return f"{self._done:,}/{self._total:,} {self._unit}" + (f", {rate:,.1f}/s" if rate > 0 else "")
