"""Finding files in folders and buckets, each file once however it is reached."""

import errno
import os
import stat
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any

from distcat.errors import DistcatError
from distcat.sources.exclusions import below
from distcat.storage.retries import describe, with_retries
from distcat.storage.snapshot import MARKER
from distcat.storage.urls import escape, filesystem, is_web, real_path, redact, scheme

MISSING = "listed but missing"
BROKEN_LINK = "broken link"
_MOUNT_OR_FORGET = "Mount its drive or, if it is gone for good, remove the link or line that names it"
_INVALID_NAME = 123  # Windows' answer to a name with * or ?, which no file there has
_WORTH_A_LISTING = 16  # wanted keys in one remote folder


def shown(location: str) -> str:
    """A location as the `path` column writes it."""
    return escape(redact(location) if scheme(location) else location)


def remote_stamp(info: Mapping[str, Any]) -> str:
    names = ("ETag", "etag", "generation", "LastModified", "Last-Modified", "last_modified", "mtime", "created")
    return next((str(info[name]).strip('"') for name in names if info.get(name)), "")


def remote_date(info: Mapping[str, Any]) -> int:
    """In seconds, or 0 where the server does not tell. Drivers give a number, a datetime or a text."""
    names = ("LastModified", "Last-Modified", "last_modified", "mtime", "updated")
    date = next((info[name] for name in names if info.get(name)), 0)
    with suppress(ValueError, TypeError):
        if isinstance(date, str):
            date = datetime.fromisoformat(date) if date[:4].isdigit() else parsedate_to_datetime(date)
        return int(date.timestamp() if isinstance(date, datetime) else date)
    return 0


def outside_marked(names: Iterable[str]) -> Callable[[str], bool]:
    """A test that fails for markers, and for every relative name in a subfolder that holds one."""
    marked = {name[: -len(MARKER)] for name in names if name.endswith("/" + MARKER)} - {"./"}
    prefixes = tuple(marked)
    return lambda name: not name.startswith(prefixes) and name.rpartition("/")[2] != MARKER


def unlistable(
    location: str, cause: str, remedy: str = "Check its drive, the permissions and the credentials"
) -> DistcatError:
    return DistcatError(f"Cannot list {shown(location)}: {cause}. Nothing was changed. {remedy}.")


@dataclass
class Tally:
    """What one source led to."""

    readable: int = 0  # files, also those that an earlier source had reached
    pointers: int = 0  # links to files, and lines of a list
    dangling: list[str] = field(default_factory=list)  # those of them that lead nowhere
    refused: dict[str, str] = field(default_factory=dict)  # why, where that is a server's refusal


class Walker:
    """Calls `emit(location, size, stamp, problem[, date])` for each new file under the locations that it is given.

    `left_out(path, is_folder)` gives the reason, if there is one, to give an entry a row and look no further.
    """

    def __init__(
        self,
        emit: Callable[..., None],
        held_files: Callable[[str], bool],
        run_folder: str,
        left_out: Callable[[str, bool], str],
    ):
        self.tally = Tally()
        self._emit, self._left_out = emit, left_out
        self._held_files = held_files  # whether the earlier listing has files under a folder
        self._run = shown(run_folder).rstrip("/") if scheme(run_folder) else run_folder and real_path(run_folder)
        self._folders: set[str] = set()  # real paths, every file of which is taken
        self._singles: dict[str, set[str]] = defaultdict(set)  # real folder: names of the files taken one by one
        self._real: dict[str, str] = {}
        self._links: deque[str] = deque()

    def take(self, locations: Iterable[str], *, listed: bool = False) -> None:
        """Files and folders. Those that are `listed` get a row even when they are missing."""
        remote = []
        for location in locations:
            self.tally.pointers += listed
            if scheme(location):
                remote.append(location)
            elif not listed and os.path.islink(location) and os.path.isfile(location):  # noqa: PTH113, PTH114
                self._links.append(location)
            else:
                self._local(location)
        for location, info in zip(remote, _infos(remote), strict=True):
            self._remote(location, info)
        # Links come last, so that a file goes by its own name where the source holds both.
        while self._links:
            self._link(self._links.popleft())

    def _dangling(self, location: str, problem: str) -> None:
        if self._held_files(location):
            raise unlistable(location, f"{problem}, though it held files before", _MOUNT_OR_FORGET)
        self.tally.dangling.append(shown(location))
        self._emit(location, 0, "", problem)

    def _refused(self, location: str, error: OSError) -> None:
        if self._held_files(location):
            raise unlistable(location, describe(error))
        self._emit(location, 0, "", f"cannot be listed ({describe(error)})")

    def _file(self, path: str, status: os.stat_result) -> None:
        problem = "" if stat.S_ISREG(status.st_mode) else "a socket, pipe or device, not a file"
        self._emit(path, status.st_size, str(status.st_mtime_ns), problem)

    def _local(self, path: str) -> None:
        folder, name = os.path.split(path)
        is_link = os.path.islink(path)  # noqa: PTH114 (pathlib would double the time of a long list)
        try:
            status = os.stat(path)  # noqa: PTH116
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EPERM, errno.ENAMETOOLONG):
                return self._refused(path, error)
            return self._dangling(path, BROKEN_LINK if is_link else MISSING)
        if stat.S_ISDIR(status.st_mode):
            return self._tree(path)
        if is_link:
            folder, name = os.path.split(real_path(path))
        else:
            folder = self._real.get(folder) or self._real.setdefault(folder, real_path(folder))
        self.tally.readable += 1
        if folder not in self._folders and name not in self._singles[folder]:
            self._singles[folder].add(name)
            self._file(path, status)

    def _link(self, path: str) -> None:
        if not os.path.isdir(path):  # noqa: PTH112 (Path's raises where the target is out of reach)
            self.tally.pointers += 1
            self._local(path)
        elif not (leads_up(*os.path.split(path)) or _is_marked(path)):
            before = self.tally.readable
            self._tree(path)
            if self.tally.readable == before and not _holds_files(path) and self._held_files(path):
                raise unlistable(path, "the link leads to an empty folder, which held files before", _MOUNT_OR_FORGET)

    def _tree(self, root: str) -> None:
        pending = [(root, real_path(root))]
        while pending:
            folder, real = pending.pop()
            if real in self._folders:
                self.tally.readable += _holds_files(folder)
                continue
            if real == self._run or (folder != root and _is_marked(folder)):
                continue
            try:
                subfolders = self._scan(folder, real)
            except OSError as error:
                if not self.tally.readable and folder == root and not isinstance(error, PermissionError):
                    raise unlistable(folder, describe(error)) from None
                self._refused(folder, error)
                continue
            self._folders.add(real)
            pending += [(f"{folder.rstrip('/')}/{name}", f"{real.rstrip('/')}/{name}") for name in subfolders]

    def _scan(self, folder: str, real: str) -> list[str]:
        """Take a folder's files, put its links aside, and return the names of its subfolders."""
        subfolders, links, taken, prefix = [], [], self._singles.get(real, ()), folder.rstrip("/") + "/"
        with os.scandir(folder) as entries:
            for entry in entries:
                path = prefix + entry.name
                if entry.name == MARKER:
                    continue
                is_folder = leads_to_folder(entry)
                if reason := self._left_out(escape(path), is_folder):
                    # It shows that the drive is mounted, unless it is an empty folder.
                    self.tally.readable = self.tally.readable or int(not is_folder or _holds_files(path))
                    self._emit(path, 0, "", reason)
                elif entry.is_symlink():
                    links.append(path)
                elif is_folder:
                    subfolders.append(entry.name)
                else:
                    self._entry(path, entry, is_new=entry.name not in taken)
        self._links += sorted(links)
        return sorted(subfolders, reverse=True)

    def _entry(self, path: str, entry: os.DirEntry[str], *, is_new: bool) -> None:
        try:
            status = entry.stat()
        except FileNotFoundError:  # deleted this moment
            return
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:  # Any other tells of the folder or its drive.
                raise
            return self._refused(path, error)
        self.tally.readable += 1
        if is_new:
            self._file(path, status)

    def _remote(self, url: str, info: dict[str, Any] | OSError) -> None:
        if isinstance(info, FileNotFoundError):
            self._dangling(url, MISSING)
        elif isinstance(info, OSError):
            self.tally.dangling.append(shown(url))
            self.tally.refused[shown(url)] = describe(info)
            self._refused(url, info)
        elif info["type"] != "directory":
            self.tally.readable += 1
            self._emit(url, -1 if info.get("size") is None else info["size"], remote_stamp(info), "", remote_date(info))
        else:
            found, prefix = list(_files_below(url)), url.rstrip("/") + "/"
            is_wanted, public = outside_marked(name for name, *_ in found), shown(prefix)
            left_out, reported = below(public, self._left_out), set()
            for name, size, stamp, date in found:
                is_placeholder = not name or name.endswith("/")
                if is_placeholder or not is_wanted(name) or (public + name).startswith(self._run + "/"):
                    continue
                self.tally.readable += 1
                if not (part := left_out(public + name, False)):
                    self._emit(prefix + name, size, stamp, "", date)
                elif part not in reported:
                    reported.add(part)
                    self._emit(prefix + part[0][len(public) :], 0, "", part[1])


def _files_below(url: str) -> Iterator[tuple[str, int, str, int]]:
    """The relative name, size, stamp and date of everything under a remote folder."""
    fs, root = filesystem(url)
    root = root.rstrip("/")
    if scheme(url) in ("s3", "s3a"):
        # Page by page: `find` holds a kilobyte for each key, and starts over after an error.
        bucket = fs.split_path(root)[0]  # An access point's ARN holds a slash.
        prefix = f"{root}/"[len(bucket) + 1 :]
        request = {"Bucket": bucket, "Prefix": prefix, **fs.req_kw}
        while True:
            page = with_retries(fs.call_s3, "list_objects_v2", **request)
            for key in page.get("Contents", ()):
                yield key["Key"][len(prefix) :], key["Size"], remote_stamp(key), remote_date(key)
            if not page.get("IsTruncated"):
                return
            request["ContinuationToken"] = page["NextContinuationToken"]
    # Drivers that walk folder by folder would pass over one that they cannot list.
    options = {} if scheme(url) in ("gs", "gcs", "az", "abfs", "abfss") else {"on_error": "raise"}
    for key, entry in with_retries(fs.find, root, detail=True, **options).items():
        yield key[len(root) + 1 :], entry["size"], remote_stamp(entry), remote_date(entry)


def leads_to_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112


def _is_marked(folder: str) -> bool:
    return os.path.lexists(f"{folder}/{MARKER}")


def _holds_files(folder: str) -> bool:
    return any(files for _, _, files in os.walk(folder))


def _info(url: str) -> dict[str, Any] | OSError:
    fs, path = filesystem(url)
    try:
        return with_retries(fs.info, path)
    except OSError as error:
        return error


def children(folder: str) -> dict[str, dict[str, Any]]:
    """A remote folder's entries by name."""
    fs, path = filesystem(folder)
    entries = with_retries(fs.ls, path, detail=True)
    return {name.rpartition("/")[2]: entry for entry in entries if (name := entry["name"].rstrip("/")) != path}


def _infos(urls: list[str]) -> Iterator[dict[str, Any] | OSError]:
    """What each URL is. One listing answers for many keys of a folder."""
    by_folder = defaultdict(set)
    for url in urls:
        by_folder[url.rpartition("/")[0]].add(url)

    def list_wanted(folder: str) -> dict[str, Any]:
        try:
            entries = children(folder)
        except (FileNotFoundError, PermissionError):  # Keys may allow reading and not listing.
            return {}
        return {url: entries[name] for url in by_folder[folder] if (name := url.rpartition("/")[2]) in entries}

    crowded = [folder for folder, wanted in by_folder.items() if len(wanted) >= _WORTH_A_LISTING and not is_web(folder)]
    with ThreadPoolExecutor(16) as pool:
        infos = {url: info for listed in pool.map(list_wanted, crowded) for url, info in listed.items()}
        rest = [url for url in urls if url not in infos]
        infos.update(zip(rest, pool.map(_info, rest), strict=True))
    return (infos[url] for url in urls)


def kind_of(location: str) -> str:
    """What is at a location: "file", "directory", or "" for nothing."""
    try:
        if not scheme(location):
            return "directory" if stat.S_ISDIR(Path(location).stat().st_mode) else "file"
        fs, path = filesystem(location)
        return "directory" if with_retries(fs.info, path)["type"] == "directory" else "file"
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        if getattr(error, "winerror", None) == _INVALID_NAME:
            return ""
        raise


def leads_up(folder: str, name: str) -> bool:
    """Whether an entry is a link to its own folder or one above: a loop, which would also leave the source."""
    return not scheme(folder) and Path(folder + "/").resolve().is_relative_to(Path(f"{folder}/{name}").resolve())
