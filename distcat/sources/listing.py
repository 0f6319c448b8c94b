"""The listing as it grows: the files found so far, and the archives whose members the workers have yet to index."""

import zlib
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property, partial

import pandas as pd

from distcat.errors import DistcatError
from distcat.sources import archives, parquet, webdataset
from distcat.sources.archives import Member
from distcat.sources.exclusions import Exclusions, below
from distcat.sources.parquet import IsImage
from distcat.sources.reading import can_read, read_files
from distcat.sources.walking import MISSING, Walker, outside_marked, shown, unlistable
from distcat.storage.retries import describe, with_retries
from distcat.storage.urls import PublicNames, escape, has_suffix, without_query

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
    "modified": "int64",  # seconds, of a member or a remote file; 0 if unknown. A local file's stamp is its date.
    "label": str,  # the data set's own, for `evaluate` alone
}
_BATCH = 50_000  # rows held as Python objects

Spread = Callable[[Callable, list], list]
_Archive = tuple[str, str, str, Exclusions]  # its path, location and stamp, and what to leave out of it


def _frame(rows: list[tuple]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)


def _index(is_image: IsImage, archive: _Archive) -> pd.DataFrame | str | None:
    """An archive's rows, or why it cannot be opened today. None for a Parquet file that holds no images."""
    path, location, stamp, exclusions = archive
    folder = without_query(path)
    try:
        if archives.is_parquet(location):
            members, problem = with_retries(
                parquet.index, location, is_image, lambda column: exclusions.reason(f"{folder}/{column}", True)
            )
            if not (members or problem):
                return None
        else:
            members, problem = with_retries(archives.index, location)
    except DistcatError:
        raise
    except Exception as error:  # The driver tells a bad file from a worker that lacks its drive or its keys.
        return describe(error)
    indexed = stamp + exclusions.key
    rows = [
        (archives.member_url(path, name), "", size, own_stamp or stamp, path, indexed, *rest)
        for name, size, own_stamp, *rest in _wanted(members, folder, exclusions)
    ]
    if problem:
        last = max((member.offset for member in members), default=0)
        rows.append((path, "", 0, stamp, path, indexed, last + 1, 0, "", problem, 0, ""))
    return _frame(rows)


def _wanted(members: list[Member], folder: str, exclusions: Exclusions) -> list[Member]:
    """The members that get a row, with their names escaped. They are judged as the files of a `folder`."""
    is_wanted = outside_marked(member.name for member in members)
    members = [member._replace(name=escape(member.name)) for member in members if is_wanted(member.name)]
    if archives.is_parquet(folder):  # Row numbers are no names, so only what follows them is judged.
        own = ("".join(member.name.split("/", 2)[2:]) for member in members)
        reasons = (name and exclusions.reason(f"{folder}/{name}", False) for name in own)
        return [member._replace(problem=why) if why else member for member, why in zip(members, reasons, strict=True)]
    if not has_suffix(folder, ".zip"):
        members = webdataset.samples(members)
    wanted: dict[str, Member] = {}
    left_out = below(folder, exclusions.reason)
    for member in members:
        if found := left_out(f"{folder}/{member.name}", False):
            member = Member(found[0][len(folder) + 1 :], 0, "left out", member.offset, 0, "", found[1])
        wanted.setdefault(member.name, member)
    return list(wanted.values())


class Listing:
    """`known` is the earlier listing, if there is one."""

    def __init__(self, known: pd.DataFrame | None, exclusions: Exclusions):
        self._known = _frame([]) if known is None else known
        self._exclusions = exclusions
        self._rows: list[tuple] = []
        self._frames: list[pd.DataFrame] = []
        self._archives: dict[str, tuple[str, str]] = {}  # path: location and stamp
        self._as_files: dict[str, tuple] = {}  # each Parquet file's row, should it hold no images
        self._whole: set[str] = set()  # archives of which every member is wanted
        self._picked: dict[str, set[str]] = defaultdict(set)  # the wanted members of the others
        self._names = PublicNames()

    @cached_property
    def _readable(self) -> pd.Series:
        rows = self._known[self._known["problem"].isin(["", archives.TOO_LARGE])]
        return rows["path"].where(rows["container"] == "", rows["container"])

    @cached_property
    def _known_files(self) -> set[str]:
        return set(self._readable)

    @cached_property
    def _known_folders(self) -> set[str]:
        folders: set[str] = set()
        for path in self._readable:
            while (path := path.rpartition("/")[0]) and path not in folders:
                folders.add(path)
        return folders

    def held_files(self, folder: str) -> bool:
        return shown(folder).rstrip("/") in self._known_folders

    def had(self, path: str) -> bool:
        """Whether the earlier listing has a file at or under a path."""
        return path in self._known_folders or path in self._known_files

    def were_readable(self, paths: list[str]) -> list[str]:
        return sorted(set(self._readable[self._readable.isin(paths)])) if paths else []

    def add(self, location: str, size: int, stamp: str, problem: str, modified: int = 0) -> None:
        address = path = escape(location)
        if not location.startswith("/"):
            path = self._remote_path(location, size, stamp)
        is_archive = not problem and archives.is_archive(location)
        problem = problem or (archives.TOO_LARGE if size > archives.MAX_BYTES else "")
        if not is_archive:
            return self._append((path, address, size, stamp, "", "", 0, 0, "", problem, modified, ""))
        self._archives.setdefault(path, (location, f"{size}:{stamp}"))
        self._whole.add(path)
        if archives.is_parquet(location):
            self._as_files[path] = (path, address, size, stamp, "", self._exclusions.key, 0, 0, "", problem, 0, "")

    def _remote_path(self, url: str, size: int, stamp: str) -> str:
        path = escape(self._names(url))
        # Format 1 told such URLs apart by a checksum. A file that has its row under that name keeps it.
        earlier = f"{shown(url)}#{zlib.crc32(f'{size}{stamp}'.encode()):08x}" if path != shown(url) else ""
        return earlier if earlier and self.had(earlier) else path

    def _append(self, row: tuple) -> None:
        self._rows.append(row)
        if len(self._rows) == _BATCH:
            self._frames.append(_frame(self._rows))
            self._rows = []

    def add_member(self, container: str, name: str) -> bool:
        """Want one member of an archive. Returns whether the archive is there."""
        path = escape(self._names(container))
        if path not in self._picked and path not in self._archives:
            Walker(self.add, self.held_files, "", lambda *_: "").take([container])
            self._whole.discard(path)
        self._picked[path].add(archives.member_url(path, escape(name)))
        return path in self._archives

    def finish(self, spread: Spread, is_image: IsImage) -> pd.DataFrame:
        indexed = self._indexed_before()
        if new := [path for path in self._archives if path not in indexed]:
            everything = Exclusions(include_clutter=True)  # Members that are named one by one were judged then.
            work = [(at, *self._archives[at], self._exclusions if at in self._whole else everything) for at in new]
            indexed |= zip(new, spread(partial(_index, is_image), work), strict=True)
        for path, rows in indexed.items():
            self._add_archive(path, rows)
        table = pd.concat([*self._frames, _frame(self._rows)], ignore_index=True).astype(COLUMNS)
        table = table.drop_duplicates("path").sort_values(["container", "offset", "span", "path"], ignore_index=True)
        return self._stamped(table)

    def _indexed_before(self) -> dict[str, pd.DataFrame | str | None]:
        """What `_index` gave for the archives that have not changed. A stamp that is only a size proves nothing."""
        key = self._exclusions.key
        stamps = {path: stamp + key for path, (_, stamp) in self._archives.items() if not stamp.endswith(":")}
        members = self._known[self._known["container"] != ""]
        members = members[members["container"].map(stamps) == members["container_stamp"]]
        indexed = {path: rows.assign(address="")[list(COLUMNS)] for path, rows in members.groupby("container")}
        for file in self._known[
            self._known["path"].isin(self._as_files) & (self._known["container"] == "")
        ].itertuples():
            if stamps.get(file.path) == f"{file.size}:{file.stamp}{file.container_stamp}":
                indexed[file.path] = None
        return indexed

    def _add_archive(self, path: str, rows: pd.DataFrame | str | None) -> None:
        location, stamp = self._archives[path]
        if rows is None:
            return self._append(self._as_files[path])
        if isinstance(rows, str):
            if not can_read({"address": escape(location), "size": 1}):
                raise DistcatError(
                    f"A worker cannot read {path} ({rows}), though this machine can. Keep the sources where every "
                    "worker reaches them at the same path, and give each worker the credentials."
                )
            if self.were_readable([path]):
                raise unlistable(location, rows)
            return self.add(location, 0, "", f"cannot be opened ({rows})")
        members = rows
        if path not in self._whole:  # The altered stamp keeps these rows from passing for the whole index.
            members = rows[rows["path"].isin(self._picked[path])].assign(container_stamp=f"{stamp}:some")
        for missing in self._picked[path].difference(members["path"]) if path in self._picked else ():
            self._append((missing, missing, 0, "", "", "", 0, 0, "", MISSING, 0, ""))
        self._frames.append(members.assign(address=escape(location)))

    def _stamped(self, table: pd.DataFrame) -> pd.DataFrame:
        """Numbered URLs change their paths with their order. Where the server gives no stamp, their content is one."""
        if numbered := [escape(name) for name in self._names.numbered()]:
            files = table[table["path"].isin(numbered) & (table["stamp"] == "") & (table["problem"] == "")]
            contents = read_files(files.to_dict("records"), lambda head: False)
            table.loc[files.index, "stamp"] = [archives.checksum(d) if isinstance(d, bytes) else "" for d in contents]
        return table
