"""Zarr arrays in a `Folder`, one chunk for each shard, that never pass off a lost chunk as zeros."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterable

import numpy as np
import zarr
from zarr.abc.store import ByteRequest, Store
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.core.buffer import Buffer, BufferPrototype

from distcat.storage.folder import Folder


def describe(shape: tuple[int, ...], dtype: np.dtype, chunk_rows: int) -> bytes:
    """The content of zarr.json for an array that is split along its first axis alone."""
    files: dict[str, Buffer] = {}
    zarr.create_array(
        files,
        shape=shape,
        dtype=dtype,
        chunks=(chunk_rows, *(max(size, 1) for size in shape[1:])),
        compressors=[ZstdCodec(level=1), Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},
    )
    return files["zarr.json"].to_bytes()


def open_array(folder: Folder, name: str, description: bytes) -> zarr.Array:
    """A handle that reads and writes chunks only. Reading a missing chunk raises FileNotFoundError."""
    path = zarr.storage.StorePath(_ChunkStore(folder), name)
    return zarr.Array(zarr.AsyncArray(json.loads(description), path, config={"write_empty_chunks": True}))


class _ChunkStore(Store):
    """Gives Zarr the retries and whole-file writes of a Folder."""

    supports_writes = True
    supports_deletes = False
    supports_listing = False

    def __init__(self, folder: Folder) -> None:
        super().__init__()
        self._folder = folder

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ChunkStore) and other._folder.url == self._folder.url

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer:
        data = await asyncio.to_thread(self._folder.read, key)
        if not data:
            raise FileNotFoundError(key)
        return prototype.buffer.from_bytes(data)

    async def set(self, key: str, value: Buffer) -> None:
        await asyncio.to_thread(self._folder.write, key, value.to_bytes())

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self._folder.exists, key)

    # Zarr declares the rest abstract, and calls none of it for whole chunks.
    async def get_partial_values(self, prototype: BufferPrototype, key_ranges: Iterable) -> list[Buffer | None]:
        raise NotImplementedError

    async def delete(self, key: str) -> None:
        raise NotImplementedError

    def list(self) -> AsyncIterator[str]:
        raise NotImplementedError

    def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        raise NotImplementedError

    def list_dir(self, prefix: str) -> AsyncIterator[str]:
        raise NotImplementedError
