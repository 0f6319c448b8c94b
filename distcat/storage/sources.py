"""The listing of the sources: one row for every file in them, archive members included."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

import pandas as pd

from distcat.errors import DistcatError, UsageError
from distcat.storage import archives
from distcat.storage.lists import is_list, read_paths
from distcat.storage.reading import can_read
from distcat.storage.retries import describe, patiently
from distcat.storage.urls import absolute, escape, redact, unescape
from distcat.storage.walking import (
    MARKER,
    MISSING,
    Tally,
    Walker,
    expand,
    is_pattern,
    kind_of,
    outside_marked,
    shown,
    unlistable,
)

__all__ = ["COLUMNS", "MARKER", "SourceGone", "list_sources"]

COLUMNS = {
    "path": str,
    "address": str,  # escaped like `path`, with its secrets
    "size": "int64",  # -1 where a web server does not tell
    "stamp": str,
    "container": str,
    "container_stamp": str,
    "offset": "int64",
    "span": "int64",
    "packing": str,
    "problem": str,
}
_BATCH = 50_000  # rows held as Python objects


class SourceGone(UsageError):
    """A source is missing or empty."""

    def __init__(self, source: str, message: str) -> None:
        super().__init__(redact(source), message)
        self.source, self._message = redact(source), message

    def __str__(self) -> str:
        return self._message


def list_sources(
    sources: Sequence[str], *, spread: Callable[[Callable, list], list], known: pd.DataFrame | None, exclude: str
) -> pd.DataFrame:
    """List folders, files, patterns, archives and path lists. The members of an archive lie together, by offset.

    `spread` maps a function over items on the workers. `known` is the earlier listing, which spares indexing an
    unchanged archive and tells an unmounted drive from a deletion. `exclude` is the run's own folder.
    """
    listing = _Listing(_frame([]) if known is None else known)
    exclude = exclude and absolute(exclude)
    walker = Walker(listing.add, listing.held_files, exclude)
    for source in map(absolute, sources):
        walker.tally = Tally()
        try:
            _take(source, walker, listing, exclude)
        except DistcatError:
            raise
        except Exception as error:  # Each driver has its own classes, for missing credentials as for the rest.
            raise unlistable(source, describe(error)) from None
        _check(source, walker.tally, listing)
    return listing.finish(spread)


def _take(source: str, walker: Walker, listing: "_Listing", exclude: str) -> None:
    member = archives.split_member(source)
    kind = kind_of(member[0] if member else source)
    if kind == "file" and not member and is_list(source):
        locations = [unescape(path) for path in read_paths(source)]
    elif kind:
        locations = [source]
    elif not is_pattern(source):
        raise SourceGone(source, f"{shown(source)} does not exist. Check the spelling, and that its drive is mounted.")
    elif not (locations := expand(source, exclude, listing.held_files)):
        raise SourceGone(source, f"Nothing matches {shown(source)}. Check the pattern, and that its drive is mounted.")
    members = [archives.split_member(location) for location in locations]
    listed = kind == "file" and locations != [source]
    walker.take([place for place, found in zip(locations, members, strict=True) if not found], listed=listed)
    for container, name in filter(None, members):
        walker.tally.readable += listing.add_member(absolute(container), name)


def _check(source: str, tally: Tally, listing: "_Listing") -> None:
    vanished = listing.were_readable(tally.dangling)
    if vanished and (not tally.readable or len(vanished) > max(1, tally.pointers / 2)):
        raise DistcatError(
            f"{len(vanished):,} of the {tally.pointers:,} files that {shown(source)} points to have vanished, such as "
            f"{vanished[0]}. Nothing was changed. Mount their drive or, if they are gone for good, remove the links or "
            "lines that name them."
        )
    if not tally.readable and tally.dangling:
        raise UsageError(
            f"None of the files that {shown(source)} points to can be found, such as {tally.dangling[0]}. Check that "
            "their drive is mounted. Relative paths in a list start from the list's own folder."
        )
    if not tally.readable:
        raise SourceGone(
            source,
            f"{shown(source)} holds no files that can be listed. Check the path and its permissions, and that its "
            "drive is mounted.",
        )


def _frame(rows: list[tuple]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)


def _index(archive: tuple[str, str]) -> pd.DataFrame | str:
    """An archive's rows, or why it cannot be opened today."""
    location, stamp = archive
    try:
        members, problem = patiently(archives.index, location)
    except DistcatError:
        raise
    except Exception as error:  # The driver tells a bad file from a worker that lacks its drive or its keys.
        return describe(error)
    path, is_wanted = shown(location), outside_marked(member.name for member in members)
    rows = [
        (archives.member_url(path, escape(name)), "", size, own_stamp or stamp, path, stamp, *place)
        for name, size, own_stamp, *place in members
        if is_wanted(name)
    ]
    if problem:
        last = max((member.offset for member in members), default=0)
        rows.append((path, "", 0, stamp, path, stamp, last + 1, 0, "", problem))
    return _frame(rows)


class _Listing:
    """The rows found so far, and the archives still to be indexed."""

    def __init__(self, known: pd.DataFrame):
        self._known = known
        self._rows: list[tuple] = []
        self._frames: list[pd.DataFrame] = []
        self._archives: dict[str, tuple[str, str]] = {}  # path: location and stamp
        self._whole: set[str] = set()  # archives of which every member is wanted
        self._picked: dict[str, set[str]] = defaultdict(set)  # the wanted members of the others
        self._signed: dict[str, tuple[int, str]] = {}

    @cached_property
    def _readable(self) -> pd.Series:
        rows = self._known[self._known["problem"] == ""]
        return rows["path"].where(rows["container"] == "", rows["container"])

    @cached_property
    def _known_folders(self) -> set[str]:
        folders: set[str] = set()
        for path in self._readable:
            while (path := path.rpartition("/")[0]) and path not in folders:
                folders.add(path)
        return folders

    def held_files(self, folder: str) -> bool:
        return shown(folder).rstrip("/") in self._known_folders

    def were_readable(self, paths: list[str]) -> list[str]:
        return sorted(set(self._readable[self._readable.isin(paths)])) if paths else []

    def add(self, location: str, size: int, stamp: str, problem: str) -> None:
        address = path = escape(location)
        if not location.startswith("/"):
            path = shown(location)
            # Where a parameter that looks like a secret tells two files apart, both keep a row.
            if path != address and "?" in address and self._signed.setdefault(path, (size, stamp)) != (size, stamp):
                path += f"#{zlib.crc32(f'{size}{stamp}'.encode()):08x}"
        if not problem and archives.is_archive(location):
            self._archives.setdefault(path, (location, f"{size}:{stamp}"))
            self._whole.add(path)
            return
        problem = problem or (archives.TOO_LARGE if size > archives.MAX_BYTES else "")
        self._rows.append((path, address, size, stamp, "", "", 0, 0, "", problem))
        if len(self._rows) == _BATCH:
            self._frames.append(_frame(self._rows))
            self._rows = []

    def add_member(self, container: str, name: str) -> bool:
        """Want one member of an archive. Returns whether the archive is there."""
        path = shown(container)
        if path not in self._picked and path not in self._archives:
            Walker(self.add, self.held_files, "").take([container])
            self._whole.discard(path)
        self._picked[path].add(archives.member_url(path, escape(name)))
        return path in self._archives

    def finish(self, spread: Callable[[Callable, list], list]) -> pd.DataFrame:
        stamps = {path: stamp for path, (_, stamp) in self._archives.items()}
        members = self._known[self._known["container"] != ""]
        members = members[members["container"].map(stamps) == members["container_stamp"]]
        # A stamp that is only a size proves nothing.
        indexed = {
            path: rows.assign(address="")[list(COLUMNS)]
            for path, rows in members.groupby("container")
            if not stamps[path].endswith(":")
        }
        if new := [path for path in self._archives if path not in indexed]:
            indexed |= zip(new, spread(_index, [self._archives[path] for path in new]), strict=True)
        for path, rows in indexed.items():
            self._add_archive(path, rows)
        table = pd.concat([*self._frames, _frame(self._rows)], ignore_index=True).astype(COLUMNS)
        return table.drop_duplicates("path").sort_values(["container", "offset", "path"], ignore_index=True)

    def _add_archive(self, path: str, rows: pd.DataFrame | str) -> None:
        location, stamp = self._archives[path]
        if isinstance(rows, str):
            if not can_read({"address": escape(location), "size": 1}):
                raise DistcatError(
                    f"A worker cannot read {path} ({rows}), though this machine can. Keep the sources where every "
                    "worker reaches them at the same path, and give each worker the credentials."
                )
            if self.were_readable([path]):
                raise unlistable(location, rows)
            self.add(location, 0, "", f"cannot be opened ({rows})")
            return
        if path not in self._whole:  # The altered stamp keeps these rows from passing for the whole index.
            rows = rows[rows["path"].isin(self._picked[path])].assign(container_stamp=f"{stamp}:some")
        for missing in self._picked[path].difference(rows["path"]) if path in self._picked else ():
            self._rows.append((missing, missing, 0, "", "", "", 0, 0, "", MISSING))
        self._frames.append(rows.assign(address=escape(location)))
