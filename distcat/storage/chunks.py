"""Zarr arrays with one chunk for each shard.

Zarr writes the metadata. A chunk goes through its two codecs directly, which spares opening a Zarr array for each.
"""

import json
from functools import cache

import numcodecs
import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.core.buffer import Buffer

SHARD_ROWS = 128  # Row r of a table lies in shard r // SHARD_ROWS. Part of the format.
_COMPRESSION, _CHECKSUM = numcodecs.Zstd(level=1), numcodecs.CRC32C(location="end")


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
    return f"c.{shard}" + ".0" * (len(_layout(description)[0]) - 1)


def blank(description: bytes) -> np.ndarray:
    return np.zeros(*_layout(description))


def encode(description: bytes, values: np.ndarray) -> bytes:
    shape, kind = _layout(description)
    return bytes(_CHECKSUM.encode(_COMPRESSION.encode(np.ascontiguousarray(values, kind).reshape(shape))))


def decode(description: bytes, data: bytes) -> np.ndarray:
    """Raises ValueError or RuntimeError where it is damaged."""
    chunk = np.empty(*_layout(description))
    _COMPRESSION.decode(_CHECKSUM.decode(data), chunk)
    return chunk


@cache
def _layout(description: bytes) -> tuple[tuple[int, ...], np.dtype]:
    fields = json.loads(description)
    return tuple(fields["shape"]), np.dtype(fields["data_type"])
