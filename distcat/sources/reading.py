"""Reading the files of a listing, ahead of whoever computes on them."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from distcat.errors import DistcatError, UsageError
from distcat.sources import archives
from distcat.sources.archives import LARGE_BYTES, MAX_BYTES, PARQUET_PACKING, is_sequential
from distcat.sources.exclusions import LEFT_OUT
from distcat.sources.walking import shown
from distcat.storage.retries import describe, with_retries
from distcat.storage.urls import absolute, escape, filesystem, is_web, scheme, unescape

if TYPE_CHECKING:
    from distcat.sources.parquet import Cursor

__all__ = ["MAX_BYTES", "Unreadable", "can_read", "is_sequential", "read_files", "read_url", "to_address"]

HEAD_BYTES = 4096
ANY_TIME = "any"  # The stamp of a row whose reader checks its content instead.
_PACKED_HEAD_BYTES = 1 << 20  # of a zip member: enough for its header and a block of bzip2
_AHEAD_BYTES = 64 << 20
_AHEAD_REQUESTS = 32
_THREADS = 16
_JOINED_BYTES = 4 << 20  # Neighbours in an archive are fetched together, up to this much.
_GAP_BYTES = 256 << 10

Row = dict[str, Any]


@dataclass(frozen=True)
class Unreadable:
    reason: str
    transient: bool  # whether another day may succeed

    @property
    def left_out(self) -> bool:
        return self.reason.startswith(LEFT_OUT)


_CHANGED = Unreadable("changed since it was listed", transient=True)
_TOO_LARGE = Unreadable(archives.TOO_LARGE, transient=False)


def read_files(files: list[Row], wanted: Callable[[bytes], bool]) -> Iterator[bytes | Unreadable]:
    """Each row's content, in order. Of a large file that is not `wanted` by its first bytes, only those.

    Rows in the listing's order cost one pass over a compressed tar or a Parquet file.
    """
    ahead: deque[tuple[Future[list[bytes | Unreadable]], int]] = deque()
    reader = _Reader(wanted)
    # One thread, so that a compressed tar is read front to back.
    pool, in_turn = ThreadPoolExecutor(_THREADS, "read"), ThreadPoolExecutor(1, "read-in-turn")
    try:
        for group in _groups(files):
            weight = sum(row["size"] if row["size"] >= 0 else _JOINED_BYTES for row in group)
            while ahead and (len(ahead) >= _AHEAD_REQUESTS or weight + sum(held for _, held in ahead) > _AHEAD_BYTES):
                yield from ahead.popleft()[0].result()
            packing = group[0]["packing"]
            executor = in_turn if packing in archives.STREAMS or packing.startswith(PARQUET_PACKING) else pool
            ahead.append((executor.submit(reader.read, group), weight))
        while ahead:
            yield from ahead.popleft()[0].result()
    finally:
        for future, _ in ahead:
            future.cancel()
        in_turn.submit(reader.close)
        in_turn.shutdown(wait=False)
        pool.shutdown(wait=False)


def _groups(files: list[Row]) -> Iterator[list[Row]]:
    """Runs of rows that one read serves."""
    group: list[Row] = []
    size = 0
    for row in files:
        if group and not (size + row["size"] <= _JOINED_BYTES and _follows(group, row)):
            yield group
            group, size = [], 0
        group.append(row)
        size += row["size"]
    if group:
        yield group


def _follows(group: list[Row], row: Row) -> bool:
    last = group[-1]
    if not row["container"] or row["container"] != last["container"] or row["problem"] or last["problem"]:
        return False
    is_near = last["offset"] <= row["offset"] <= last["offset"] + last["span"] + _GAP_BYTES
    return is_near and row["offset"] + row["span"] - group[0]["offset"] <= _JOINED_BYTES


class _Reader:
    """Reads groups of rows, and keeps its place in the compressed tar or Parquet file that it read last."""

    def __init__(self, wanted: Callable[[bytes], bool]):
        self._wanted = wanted
        self._open = ExitStack()
        self._stream: tuple[str, IO[bytes]] | None = None
        self._cursor: tuple[tuple[str, str], Cursor] | None = None
        self._last = (0, b"")  # the latest bytes of the stream and their offset, which hard links ask for again

    def close(self) -> None:
        self._stream, self._cursor, self._last = None, None, (0, b"")
        self._open.close()

    def read(self, group: list[Row]) -> list[bytes | Unreadable]:
        first = group[0]
        if first["problem"]:
            return [Unreadable(first["problem"], transient=False)]
        location = unescape(first["address"])
        try:
            if first["packing"].startswith(PARQUET_PACKING):
                return with_retries(self._cells, location, group)
            if first["container"]:
                return with_retries(self._members, location, group)
            return [with_retries(self._remote, location, first) if scheme(location) else self._local(location, first)]
        except Exception as error:
            if not (isinstance(error, OSError) or archives.is_damage(error)):
                raise
            return [Unreadable(f"cannot be read ({describe(error)})", transient=True)] * len(group)

    def _local(self, path: str, row: Row) -> bytes | Unreadable:
        # Non-blocking, in case a pipe has taken the file's place.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | getattr(os, "O_NONBLOCK", 0))) as file:
            if row["size"] > LARGE_BYTES and not self._wanted(head := file.read(HEAD_BYTES)):
                return head
            file.seek(0)
            data = file.read(row["size"] + 1)
            is_same = len(data) == row["size"] and row["stamp"] in (ANY_TIME, str(os.fstat(file.fileno()).st_mtime_ns))
        return data if is_same else _CHANGED

    def _remote(self, url: str, row: Row) -> bytes | Unreadable:
        if row["size"] < 0:
            return _read_whole(url)
        if row["size"] > LARGE_BYTES and not self._wanted(head := _read_range(url, 0, HEAD_BYTES)):
            return head
        fs, path = filesystem(url)
        # One byte more than was listed shows that a file has grown, without fetching all of it.
        data = fs.cat_file(path) if is_web(url) or not row["size"] else _read_range(url, 0, row["size"] + 1)
        return data if len(data) == row["size"] else _CHANGED

    def _members(self, location: str, group: list[Row]) -> list[bytes | Unreadable]:
        first = group[0]
        start, packing = first["offset"], first["packing"]

        def fetch(length: int) -> bytes:
            if packing in archives.STREAMS:
                return self._from_stream(location, packing, start, length)
            return _read_range(location, start, length)

        if first["size"] > LARGE_BYTES:
            stored = fetch(min(first["span"], _PACKED_HEAD_BYTES if packing.startswith("zip") else HEAD_BYTES))
            if not self._wanted(head := archives.unpack(stored, packing, HEAD_BYTES)):
                return [head]
        stored = fetch(max(row["offset"] + row["span"] for row in group) - start)
        return [_unpack(stored[row["offset"] - start : row["offset"] - start + row["span"]], row) for row in group]

    def _cells(self, location: str, group: list[Row]) -> list[bytes | Unreadable]:
        from distcat.sources import parquet  # Here, so that workers with no such file never load Arrow.

        column = group[0]["packing"].removeprefix(PARQUET_PACKING)
        try:
            if self._cursor is None or self._cursor[0] != (location, column):
                self.close()
                file = self._open.enter_context(parquet.opened(location))
                self._cursor = (location, column), parquet.Cursor(file, column)
            return [_unpack(self._cursor[1].read(row["offset"], row["span"]), row) for row in group]
        except BaseException:
            self.close()
            raise

    def _from_stream(self, location: str, packing: str, start: int, length: int) -> bytes:
        try:
            if self._stream is None or self._stream[0] != location:
                self.close()
                self._stream = location, archives.STREAMS[packing](self._open.enter_context(archives.opened(location)))
            offset, last = self._last
            held = last[start - offset :] if start >= offset else b""
            if len(held) < length:
                self._stream[1].seek(start + len(held))
                held += self._stream[1].read(length - len(held))
                self._last = start, held
            return held[:length]
        except BaseException:
            self.close()
            raise


def _unpack(stored: bytes, row: Row) -> bytes | Unreadable:
    try:
        data = archives.unpack(stored, row["packing"], row["size"])
        if len(data) == row["size"] and (
            not row["stamp"].startswith("crc:") or archives.checksum(data) == row["stamp"]
        ):
            return data
    except Exception as error:
        if not archives.is_damage(error):
            raise
    return Unreadable("its archive is damaged, or changed since it was listed", transient=True)


def _read_range(location: str, start: int, length: int) -> bytes:
    if not length:
        return b""
    if scheme(location):
        fs, path = filesystem(location)
        return fs.cat_file(path, start=start, end=start + length)[:length]
    with Path(location).open("rb") as file:
        file.seek(start)
        return file.read(length)


def _read_whole(location: str) -> bytes | Unreadable:
    """A file of unknown size, up to the limit."""
    data = bytearray()
    with archives.opened(location, seekable=False) as file:
        while len(data) <= MAX_BYTES and (block := file.read(LARGE_BYTES)):
            data += block
    return bytes(data) if len(data) <= MAX_BYTES else _TOO_LARGE


def to_address(path: str) -> str:
    """The `address` of a stored row, for sources that need no secret in their URL."""
    member = archives.split_member(path)
    return member[0] if member else path


def read_url(url: str) -> bytes:
    """One file, by a local path, a URL, or any value of the `path` column."""
    location = absolute(url)
    if not os.path.lexists(location):
        location = unescape(location)
    try:
        member = archives.split_member(location)
        data = _read_member(absolute(member[0]), member[1]) if member else with_retries(_read_whole, location)
    except (OSError, archives.DamagedArchive) as error:
        data = Unreadable(describe(error), transient=True)
    if isinstance(data, Unreadable):
        raise UsageError(f"Cannot read {shown(location)}: {data.reason}. Give the path or URL of an image.")
    return data


def _read_member(container: str, name: str) -> bytes | Unreadable:
    if archives.is_parquet(container):
        from distcat.sources import parquet

        return with_retries(parquet.read_member, container, name) or Unreadable(
            "the file has no such image", transient=False
        )
    members, problem = with_retries(archives.index, container)
    for member in members:
        if member.name in (name, archives.as_utf8(name)):
            row = member._asdict() | {"container": container, "address": escape(container)}
            return next(read_files([row], lambda head: True))
    return Unreadable(problem or "the archive has no such member", transient=False)


def can_read(file: Row) -> str:
    """Why this machine cannot read a row's file, or "" if it can.

    Raises where the fault is not the file's: the server is away, or rejects the credentials.
    """
    try:
        location = unescape(file["address"])
        if file["size"] or not scheme(location):
            with_retries(_read_range, location, 0, 1)
        else:  # An empty object has no first byte to ask for.
            fs, path = filesystem(location)
            with_retries(fs.cat_file, path)
    except DistcatError:
        raise
    except Exception as error:  # The caller names the worker, whatever the driver raised.
        return describe(error)
    return ""
