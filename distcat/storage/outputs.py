"""A stage's output: numbered pieces under a key, each written by one task and closed by its done-marker."""

import hashlib
import io
import json
import threading
import uuid
import zlib
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from distcat.errors import DistcatError
from distcat.storage import chunks
from distcat.storage.folder import Folder

SHARD_ROWS = 128  # Manifest row r lies in shard r // SHARD_ROWS. Part of the format.

Arrays = dict[str, np.ndarray]
Item = TypeVar("Item")
Value = TypeVar("Value")

_parsing = threading.Lock()  # NumPy reads headers with `ast`, which fails in two threads at once on Python 3.11.


class Damaged(DistcatError):
    """Part of a finished piece is missing or fails its checksum."""

    def __init__(self, output: "Output", piece: int) -> None:
        super().__init__(output, piece)
        self.output, self.piece = output, piece

    def mark(self) -> None:
        """Have the next pass over the run compute this piece again, and any other of its output that is damaged."""
        self.output.forget(self.piece)
        self.output.audit()

    def __str__(self) -> str:
        return (
            f"Piece {self.piece} of {self.output.path} is missing or damaged. "
            f"`distcat run -o {self.output.folder}` computes it again."
        )


def digest(*parts: object) -> str:
    """A key for arrays and for anything that JSON can hold."""
    state = hashlib.blake2b(digest_size=10)
    for part in parts:
        data = part.tobytes() if isinstance(part, np.ndarray) else json.dumps(part, sort_keys=True).encode()
        state.update(len(data).to_bytes(8) + data)
    return state.hexdigest()


def overlapped(function: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    """Map over threads, so that the round trips to a bucket overlap."""
    with ThreadPoolExecutor(16) as threads:
        return list(threads.map(function, items))


def seal(data: bytes) -> bytes:
    return data + _checksum(data)


def unseal(sealed: bytes | None) -> bytes | None:
    """What `seal` was given, or None where the checksum fails."""
    return sealed[:-4] if sealed and _checksum(memoryview(sealed)[:-4]) == sealed[-4:] else None


def _checksum(data: bytes | memoryview) -> bytes:
    return zlib.crc32(data, 1).to_bytes(4)  # Starting from 1, a file of zeros fails too.


def write_arrays(folder: Folder, path: str, arrays: Arrays) -> None:
    np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
    buffer.write(_checksum(buffer.getbuffer()))  # Sealed in place: the graph is too large to copy.
    folder.write(path, buffer.getvalue())


def read_arrays(folder: Folder, path: str) -> Arrays | None:
    """None where the file is missing or damaged."""
    if (data := unseal(folder.read(path))) is None:
        return None
    with _parsing:
        return dict(np.load(io.BytesIO(data)))


@dataclass(frozen=True)
class Store:
    """The `store/` part of a run. `visit` tells one opening of it from another, so that no cache outlives its truth."""

    folder: Folder
    visit: str = field(default_factory=lambda: uuid.uuid4().hex)

    def output(self, stage: str, key: str) -> "Output":
        return Output(self.folder, self.visit, f"store/outputs/{stage}-{key}")

    def keep_only(self, outputs: Iterable["Output"]) -> None:
        kept = {output.path for output in outputs}
        for name in self.folder.names("store/outputs"):
            if (path := f"store/outputs/{name}") not in kept:
                Output(self.folder, self.visit, path).clear()


@dataclass(frozen=True)
class Output:
    """Each piece has a marker, which holds its small arrays, and may have Zarr chunks and further files."""

    folder: Folder = field(compare=False)
    visit: str
    path: str
    zarr_arrays: Mapping[str, bytes] = field(default_factory=dict, repr=False, compare=False)
    shards: int = 0  # that the Zarr arrays have room for
    packs: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return self.path.rpartition("-")[2]

    def derived(self, stage: str, *parts: object) -> "Output":
        """Another output, whose key follows from this one's and the parts."""
        return Store(self.folder, self.visit).output(stage, digest(self.path, *parts))

    def finished(self) -> set[int]:
        return {int(name) for name in self.folder.names(f"{self.path}/done") if name.isdigit()}

    def has(self, piece: int = 0) -> bool:
        return self.folder.exists(f"{self.path}/done/{piece}")

    def finish(self, piece: int, summary: Arrays) -> None:
        self.save("done", piece, summary)

    def summary(self, piece: int = 0) -> Arrays:
        return self.load("done", piece)

    def forget(self, piece: int) -> None:
        self.folder.delete(f"{self.path}/done/{piece}")

    def audit(self) -> None:
        """Read every finished piece whole, and forget those that are damaged."""

        def check(piece: int) -> None:
            try:
                for name in "done", *self.packs:
                    self.load(name, piece)
                for name in self.zarr_arrays:
                    self.read_chunk(name, piece)
            except Damaged:
                self.forget(piece)

        overlapped(check, self.finished())

    def clear(self) -> None:
        self.folder.delete_tree(f"{self.path}/done")  # First, so that an interruption leaves no marker without data.
        self.folder.delete_tree(self.path)

    def once(self, compute: Callable[[], Arrays]) -> Arrays:
        """The arrays of an output that is a single piece, computed unless they are stored."""
        if self.has():
            return self.summary()
        arrays = compute()
        self.finish(0, arrays)
        return arrays

    def save(self, name: str, piece: int, arrays: Arrays) -> None:
        write_arrays(self.folder, f"{self.path}/{name}/{piece}", arrays)

    def load(self, name: str, piece: int) -> Arrays:
        if (arrays := read_arrays(self.folder, f"{self.path}/{name}/{piece}")) is None:
            raise Damaged(self, piece)
        return arrays

    def save_pack(self, name: str, piece: int, items: list[bytes]) -> None:
        """Store one string of bytes for each row of a shard."""
        ends = np.cumsum([len(item) for item in items])
        self.save(name, piece, {"ends": ends, "data": np.frombuffer(b"".join(items), np.uint8)})

    def load_pack(self, name: str, piece: int) -> list[bytes]:
        pack = self.load(name, piece)
        return [item.tobytes() for item in np.split(pack["data"], pack["ends"][:-1])]

    def with_arrays(self, shards: int, rows: Arrays, packs: tuple[str, ...] = ()) -> "Output":
        """This output with Zarr arrays, each shaped as `shards` shards of the example row given for it."""
        described = {
            name: chunks.describe((shards * SHARD_ROWS, *row.shape), row.dtype, SHARD_ROWS)
            for name, row in rows.items()
        }
        return replace(self, zarr_arrays=described, shards=shards, packs=packs)

    def write_metadata(self) -> None:
        """For the driver alone. Tasks carry the metadata with them, and so never meet a stale or damaged copy."""
        overlapped(
            lambda item: self.folder.write(f"{self.path}/{item[0]}/zarr.json", item[1]), self.zarr_arrays.items()
        )

    def blank_chunk(self, name: str) -> np.ndarray:
        array = chunks.open_array(self.folder, f"{self.path}/{name}", self.zarr_arrays[name])
        return np.zeros((SHARD_ROWS, *array.shape[1:]), array.dtype)

    def write_chunk(self, name: str, shard: int, values: np.ndarray) -> None:
        array = chunks.open_array(self.folder, f"{self.path}/{name}", self.zarr_arrays[name])
        array[shard * SHARD_ROWS : (shard + 1) * SHARD_ROWS] = values

    def read_chunk(self, name: str, shard: int) -> np.ndarray:
        array = chunks.open_array(self.folder, f"{self.path}/{name}", self.zarr_arrays[name])
        try:
            return np.asarray(array[shard * SHARD_ROWS : (shard + 1) * SHARD_ROWS])
        except DistcatError:
            raise
        except (FileNotFoundError, ValueError) as error:  # Zarr reports a failed checksum as a ValueError.
            raise Damaged(self, shard) from error
