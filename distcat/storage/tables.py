"""A table: numbered chunks under a key, each written by one task and closed by its done-marker."""

import io
import re
import uuid
import zlib
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from distcat.errors import DistcatError
from distcat.storage import chunks
from distcat.storage.folder import Folder
from distcat.storage.keys import digest
from distcat.storage.npz import read_npz
from distcat.storage.overlap import overlapped

TABLES = "store/outputs"

Arrays = dict[str, np.ndarray]


class Damaged(DistcatError):
    """Part of a finished chunk is missing or fails its checksum."""

    def __init__(self, table: "Table", chunk: int) -> None:
        super().__init__(table, chunk)
        self.table, self.chunk = table, chunk

    def mark(self) -> None:
        """Have the next pass over the run compute this chunk again, and any other of its table that is damaged."""
        self.table.forget(self.chunk)
        self.table.audit()

    def __str__(self) -> str:
        return (
            f"Chunk {self.chunk} of {self.table.path} is missing or damaged. "
            f"`distcat run -o {self.table.folder}` computes it again."
        )


def seal(data: bytes) -> bytes:
    return data + _checksum(data)


def unseal(sealed: bytes | None) -> bytes | None:
    """What `seal` was given, or None where the checksum fails."""
    return sealed[:-4] if sealed and _is_intact(sealed) else None


def _is_intact(sealed: bytes) -> bool:
    return _checksum(memoryview(sealed)[:-4]) == sealed[-4:]


def _checksum(data: bytes | memoryview) -> bytes:
    return zlib.crc32(data, 1).to_bytes(4)  # Starting from 1, a file of zeros fails too.


def write_arrays(folder: Folder, path: str, arrays: Arrays, *, durable: bool = False) -> None:
    np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
    buffer.write(_checksum(buffer.getbuffer()))  # Sealed in place: the graph is too large to copy.
    folder.write(path, buffer.getvalue(), durable=durable)


def read_arrays(folder: Folder, path: str) -> Arrays | None:
    """None where the file is missing or damaged."""
    sealed = folder.read(path)
    return read_npz(sealed) if sealed and _is_intact(sealed) else None


@dataclass(frozen=True)
class Store:
    """A run's tables. `visit` tells one opening of it from another, so that no cache outlives its truth."""

    folder: Folder
    adopted: Mapping[str, str] = field(default_factory=dict)  # Where a table lies, by the name that it would have.
    visit: str = field(default_factory=lambda: uuid.uuid4().hex)

    def table(self, name: str) -> "Table":
        return Table(self.folder, self.visit, self.adopted.get(name, name))

    def keep_only(self, names: Collection[str]) -> None:
        others = set(self.folder.names(TABLES)).difference(names)
        overlapped(Table.clear, (Table(self.folder, self.visit, name) for name in others))


@dataclass(frozen=True)
class Table:
    """Each chunk has a marker, which holds its small arrays, and may have a shard of each Zarr array and pack."""

    folder: Folder = field(compare=False)
    visit: str
    name: str  # Its kind, a hyphen and its key.
    zarr_arrays: Mapping[str, bytes] = field(default_factory=dict, repr=False, compare=False)
    packs: tuple[str, ...] = ()

    @property
    def path(self) -> str:
        return f"{TABLES}/{self.name}"

    def scratch(self, kind: str, *inputs: object) -> "Table":
        """A table for work on the way to this one. No snapshot reaches it."""
        return Table(self.folder, self.visit, f"{kind}-{digest(self.name, *inputs)}")

    def finished(self) -> set[int]:
        return {int(name) for name in self.folder.names(f"{self.path}/done") if name.isdigit()}

    def has(self, chunk: int = 0) -> bool:
        return self.folder.exists(f"{self.path}/done/{chunk}")

    def has_all_parts(self) -> bool:
        """For a table whose chunk 0 comes last, with the further chunks' `sizes`. An index of format 1 lacks them."""
        return self.has() and "sizes" in (head := self.summary()) and len(self.finished()) > len(head["sizes"])

    def finish(self, chunk: int, summary: Arrays, *, durable: bool = False) -> None:
        write_arrays(self.folder, f"{self.path}/done/{chunk}", summary, durable=durable)

    def summary(self, chunk: int = 0) -> Arrays:
        return self.load("done", chunk)

    def summary_range(self, chunk: int, start: int, stop: int) -> bytes:
        """Some bytes of a marker, which the caller has to check. Fewer where it is missing or cut short."""
        return self.folder.read_range(f"{self.path}/done/{chunk}", start, stop) or b""

    def forget(self, chunk: int) -> None:
        self.folder.delete(f"{self.path}/done/{chunk}")

    def audit(self) -> None:
        """Read every finished chunk whole, and forget those that are damaged."""

        def check(chunk: int) -> None:
            try:
                for name in "done", *self.packs:
                    self.load(name, chunk)
                for name in self.zarr_arrays:
                    self.read_shard(name, chunk)
            except Damaged:
                self.forget(chunk)

        overlapped(check, self.finished())

    def clear(self) -> None:
        self.folder.delete_tree(f"{self.path}/done")  # First, so that an interruption leaves no marker without data.
        self.folder.delete_tree(self.path)

    def keep_chunks(self, kept: Collection[int]) -> None:
        """Delete the other chunks, markers first, with whatever an interrupted task left of them."""

        def stale(part: str) -> list[str]:
            names = self.folder.names(f"{self.path}/{part}")
            numbers = {name: int(found[1]) for name in names if (found := re.match(r"(?:c\.)?(\d+)", name))}
            return [f"{self.path}/{part}/{name}" for name, number in numbers.items() if number not in kept]

        for paths in overlapped(stale, ["done", *self.packs, *self.zarr_arrays]):
            overlapped(self.folder.delete, paths)

    def once(self, compute: Callable[[], Arrays]) -> "Table":
        """Compute a table that is a single chunk, unless it is stored."""
        if not self.has():
            self.finish(0, compute())
        return self

    def save(self, name: str, chunk: int, arrays: Arrays) -> None:
        write_arrays(self.folder, f"{self.path}/{name}/{chunk}", arrays)

    def load(self, name: str, chunk: int) -> Arrays:
        if (arrays := read_arrays(self.folder, f"{self.path}/{name}/{chunk}")) is None:
            raise Damaged(self, chunk)
        return arrays

    def save_pack(self, name: str, shard: int, items: list[bytes]) -> None:
        """Store one string of bytes for each row of a shard."""
        ends = np.cumsum([len(item) for item in items])
        self.save(name, shard, {"ends": ends, "data": np.frombuffer(b"".join(items), np.uint8)})

    def load_pack(self, name: str, shard: int) -> list[bytes]:
        pack = self.load(name, shard)
        return [item.tobytes() for item in np.split(pack["data"], pack["ends"][:-1])]

    def with_arrays(self, rows: Arrays, packs: tuple[str, ...] = ()) -> "Table":
        """This table with Zarr arrays, given an example row of each."""
        return replace(self, zarr_arrays={name: chunks.describe(row) for name, row in rows.items()}, packs=packs)

    def write_metadata(self, shards: int) -> None:
        """For the driver alone. Tasks carry the metadata with them, and so never meet a stale or damaged copy."""

        def write(name: str) -> None:
            self.folder.write(f"{self.path}/{name}/zarr.json", chunks.lengthened(self.zarr_arrays[name], shards))

        overlapped(write, self.zarr_arrays)

    def blank_shard(self, name: str) -> np.ndarray:
        return chunks.blank(self.zarr_arrays[name])

    def write_shard(self, name: str, shard: int, values: np.ndarray) -> None:
        self.folder.write(self._shard_path(name, shard), chunks.encode(self.zarr_arrays[name], values))

    def read_shard(self, name: str, shard: int) -> np.ndarray:
        """Unlike Zarr's own reading, this never passes off a lost chunk as zeros."""
        if data := self.folder.read(self._shard_path(name, shard)):
            with suppress(ValueError, RuntimeError):
                return chunks.decode(self.zarr_arrays[name], data)
        raise Damaged(self, shard)

    def read_rows(self, name: str, shard: int, places: np.ndarray) -> np.ndarray:
        """As `read_shard(name, shard)[places]`, with a request for each row where rows are stored apart."""
        path = self._shard_path(name, shard)

        def read(start: int, stop: int) -> bytes:
            return self.folder.read_range(path, start, stop) or b""

        rows = chunks.decode_rows(self.zarr_arrays[name], read, places)
        return self.read_shard(name, shard)[places] if rows is None else rows

    def _shard_path(self, name: str, shard: int) -> str:
        return f"{self.path}/{name}/{chunks.file_name(self.zarr_arrays[name], shard)}"
