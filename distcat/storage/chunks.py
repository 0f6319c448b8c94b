"""Zarr arrays with one chunk for each shard. Zarr codes a chunk in memory, and a `Folder` reads and writes its file."""

import json

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.core.buffer import Buffer, cpu

SHARD_ROWS = 128  # Row r of a table lies in shard r // SHARD_ROWS. Part of the format.


def describe(row: np.ndarray) -> bytes:
    """The content of zarr.json for one shard of such rows."""
    files: dict[str, Buffer] = {}
    zarr.create_array(
        files,
        shape=(SHARD_ROWS, *row.shape),
        dtype=row.dtype,
        chunks=(SHARD_ROWS, *row.shape),
        compressors=[ZstdCodec(level=1), Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},
    )
    return files["zarr.json"].to_bytes()


def lengthened(description: bytes, shards: int) -> bytes:
    fields = json.loads(description)
    fields["shape"][0] = shards * SHARD_ROWS
    return json.dumps(fields, indent=2).encode()


def file_name(description: bytes, shard: int) -> str:
    return f"c.{shard}" + ".0" * (len(json.loads(description)["shape"]) - 1)


def blank(description: bytes) -> np.ndarray:
    fields = json.loads(description)
    return np.zeros(fields["shape"], fields["data_type"])


def encode(description: bytes, values: np.ndarray) -> bytes:
    files: dict[str, Buffer] = {}
    _array(description, files)[...] = values
    return files[file_name(description, 0)].to_bytes()


def decode(description: bytes, data: bytes) -> np.ndarray:
    """Raises ValueError where the checksum fails."""
    return np.asarray(_array(description, {file_name(description, 0): cpu.Buffer.from_bytes(data)})[...])


def _array(description: bytes, files: dict[str, Buffer]) -> zarr.Array:
    path = zarr.storage.StorePath(zarr.storage.MemoryStore(files))
    return zarr.Array(zarr.AsyncArray(json.loads(description), path, config={"write_empty_chunks": True}))
