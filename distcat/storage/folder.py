"""A local folder or a prefix in a bucket, with whole-file writes that either happen or do not."""

import errno
import os
import posixpath
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from fsspec.implementations.local import LocalFileSystem

from distcat.errors import DistcatError, UsageError
from distcat.storage import urls
from distcat.storage.overlap import overlapped
from distcat.storage.retries import UnreachableError, describe, with_retries, without_retries
from distcat.storage.sharing import IS_WINDOWS, when_free
from distcat.storage.urls import filesystem, redact

PARTIAL = ".partial"
_SLOWEST_UPLOAD = 100_000  # bytes a second


class StorageError(DistcatError, OSError):
    """A file of a folder cannot be read or deleted. `strerror` is the cause alone."""


class Folder:
    def __init__(self, url: str) -> None:
        self.url = url
        self._fs, self._root = filesystem(url)
        self.is_local = isinstance(self._fs, LocalFileSystem)
        self._cat = _cat_local if self.is_local else self._fs.cat_file
        self._is_away = False

    def __reduce__(self) -> tuple[type["Folder"], tuple[str]]:
        # Only the URL travels: each worker connects with credentials of its own.
        return Folder, (self.url,)

    def __str__(self) -> str:
        return redact(self.url)

    @property
    def real(self) -> "Folder":
        """The same place, with writes that reach it."""
        return Folder(self.url)

    def read(self, name: str) -> bytes | None:
        """The file's content, or None where there is no such file."""
        with self._failing_to("read"), suppress(FileNotFoundError, NotADirectoryError):
            return self._call(when_free, self._cat, self._path(name))
        return None

    def read_range(self, name: str, start: int, stop: int) -> bytes | None:
        with self._failing_to("read"), suppress(FileNotFoundError, NotADirectoryError):
            return self._call(self._cat, self._path(name), start, stop)
        return None

    def exists(self, name: str) -> bool:
        with self._failing_to("read"):
            return self._call(self._fs.exists, self._path(name))

    def names(self, name: str = "") -> list[str]:
        """What a subfolder holds directly; nothing where it is missing."""
        with self._failing_to("list"), suppress(FileNotFoundError):
            paths = [path.rstrip("/") for path in self._call(self._fs.ls, self._path(name), detail=False)]
            return [posixpath.basename(path) for path in paths if path != self._path(name)]  # not its own marker
        return []

    def contents(self) -> set[str]:
        """What this folder holds, but for a file manager's own files. Refuses a place that is a file."""
        if self._root.strip("/") and self._call(self._fs.isfile, self._path("")):
            raise UsageError(f"{self} is a file, and a folder is needed. Give another name.")
        return set(self.names()) - {".DS_Store", "Thumbs.db", "desktop.ini"}

    def write(self, name: str, data: bytes, *, durable: bool = False) -> None:
        """`durable` is for what cannot be computed again: it reaches the disk before it replaces its predecessor."""
        with self._writing(name) as path:
            if self.is_local:
                with _replacing(path, durable=durable) as file:
                    file.write(data)
            else:
                self._upload(self._fs.pipe_file, len(data), path, data)

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        """To write a file bit by bit. It appears whole. For a bucket, it first goes to the temporary folder."""
        with self._writing(name) as path:
            if self.is_local:
                with _replacing(path) as file:
                    yield file
                return
            with tempfile.TemporaryDirectory() as scratch:
                with (held := Path(scratch, "upload")).open("wb") as file:
                    yield file
                self._upload(self._fs.put_file, held.stat().st_size, str(held), path)

    def create(self, name: str) -> bool:
        """Make a file that is not there yet. Of several callers who race for one name, one gets True."""
        token = uuid.uuid4().hex.encode()
        with self._writing(name) as path, suppress(FileExistsError):
            if self.is_local:
                Path(path).touch(exist_ok=False)
            else:
                self._upload(self._fs.pipe_file, len(token), path, token, mode="create")
            return True
        # Where the answer to a first try was lost, the file in the way is the caller's own.
        return not self.is_local and self.read(name) == token

    def delete(self, name: str) -> None:
        """Remove one file, if it is there."""
        with self._failing_to("delete from"):
            self._delete(self._path(name))

    def delete_tree(self, name: str) -> None:
        """Remove a subfolder, if it is there. (fsspec's recursive `rm` would read brackets in the path as a glob.)"""
        with self._failing_to("delete from"), suppress(FileNotFoundError):
            if self.is_local:
                self._fs.rm(self._path(name), recursive=True)
            else:
                overlapped(self._delete, self._call(self._fs.find, self._path(name)))

    def _path(self, name: str) -> str:
        return posixpath.join(self._root, name).rstrip("/")

    def _delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._call(when_free, self._fs.rm_file, path)

    def _upload(self, send: Callable[..., Any], size: int, *args: Any, **options: Any) -> None:
        if self._fs.async_impl:  # aiohttp's own clock starts only once the server has taken the whole body.
            options["timeout"] = urls.SILENCE_SECONDS + size / _SLOWEST_UPLOAD
        self._call(send, *args, **options)

    def _call(self, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Once the server has been given up, a call gets one try. Otherwise a failed job would wait again to say so."""
        is_away = False
        try:
            return (without_retries if self._is_away else with_retries)(call, *args, **kwargs)
        except UnreachableError:
            is_away = True
            raise
        finally:
            self._is_away = is_away

    @contextmanager
    def _failing_to(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = describe(error).rstrip(".")
            failure = StorageError(f"Cannot {verb} {self}: {cause}. Check its permissions and the credentials.")
            failure.strerror = cause
            raise failure from None

    @contextmanager
    def _writing(self, name: str) -> Iterator[str]:
        path = self._path(name)
        try:
            if self.is_local:
                self._fs.makedirs(posixpath.dirname(path), exist_ok=True)
            yield path
        except OSError as error:
            if IS_WINDOWS and isinstance(error, PermissionError) and Path(path).is_file():
                raise DistcatError(
                    f"Cannot replace {path}, which is read-only or open in another program. Close it, and run the "
                    "same command again."
                ) from error
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise DistcatError(
                    f"The disk that holds {self} is full. Free some space and run the same command again: "
                    "finished work is kept."
                ) from error
            raise DistcatError(
                f"Cannot write to {self}: {describe(error)}. Check that the place exists and may be written."
            ) from error


class Overlay(Folder):
    """A folder whose writes stay in this process's memory."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._written: dict[str, bytes] = {}

    def read(self, name: str) -> bytes | None:
        return self._written[name] if name in self._written else super().read(name)

    def exists(self, name: str) -> bool:
        return name in self._written or super().exists(name)

    def names(self, name: str = "") -> list[str]:
        written = (posixpath.basename(path) for path in list(self._written) if posixpath.dirname(path) == name)
        return list({*super().names(name), *written})

    def write(self, name: str, data: bytes, *, durable: bool = False) -> None:
        self._written[name] = data


def _cat_local(path: str, start: int = 0, stop: int | None = None) -> bytes:
    """fsspec's own is far slower for a small file, and a large run has tens of thousands."""
    with open(path, "rb") as file:  # noqa: PTH123
        if start:
            file.seek(start)
        return file.read(-1 if stop is None else stop - start)


@contextmanager
def _replacing(path: str, *, durable: bool = False) -> Iterator[BinaryIO]:
    partial = Path(f"{path}.{uuid.uuid4().hex}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        when_free(partial.replace, path)  # `os.replace`, which is atomic on Windows too
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
    if durable:
        _sync_folder(partial.parent)


def _sync_folder(folder: Path) -> None:
    """Puts a new name on the disk. Windows and some network file systems cannot do this."""
    with suppress(OSError), ExitStack() as stack:
        descriptor = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        os.fsync(descriptor)
