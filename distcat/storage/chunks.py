"""Zarr arrays with one chunk for each shard.

Zarr writes the metadata. A chunk goes through its two codecs directly, which spares opening a Zarr array for each.

Long rows can be read alone. Each is a Zstandard frame of its own, and the chunk starts with a frame that decoders skip,
which has each row's end and checksum. Short rows, and all those that format 1 wrote, share one frame.
"""

import json
import math
import struct
import zlib
from collections.abc import Callable
from functools import cache

import numcodecs
import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.core.buffer import Buffer

SHARD_ROWS = 128  # Row r of a table lies in shard r // SHARD_ROWS. Part of the format.
_COMPRESSION, _CHECKSUM = numcodecs.Zstd(level=1), numcodecs.CRC32C(location="end")
_LONG_ROW = 4096  # bytes. A shorter one compresses badly alone, and its whole chunk is quickly read.
_FRAME = np.dtype([("end", "<u4"), ("checksum", "<u4")])
_SKIPPED = struct.pack("<II", 0x184D2A50, SHARD_ROWS * _FRAME.itemsize)  # RFC 8878, section 3.1.2
_ROWS_START = len(_SKIPPED) + SHARD_ROWS * _FRAME.itemsize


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
    chunk = np.ascontiguousarray(values, kind).reshape(shape)
    return bytes(_CHECKSUM.encode(_row_by_row(chunk) if has_long_rows(description) else _COMPRESSION.encode(chunk)))


def decode(description: bytes, data: bytes) -> np.ndarray:
    """Raises ValueError or RuntimeError where it is damaged."""
    chunk = np.empty(*_layout(description))
    _COMPRESSION.decode(_CHECKSUM.decode(data), chunk)
    return chunk


def size(description: bytes) -> int:
    """The bytes of a decoded chunk."""
    shape, kind = _layout(description)
    return math.prod(shape) * kind.itemsize


def has_long_rows(description: bytes) -> bool:
    return size(description) >= SHARD_ROWS * _LONG_ROW


def decode_rows(description: bytes, read: Callable[[int, int], bytes], places: np.ndarray) -> np.ndarray | None:
    """Some rows, given what reads a range of the chunk's bytes. None where the chunk must be read whole.

    That is also so where anything is amiss, since only the whole chunk's checksum has the last word.
    """
    head = read(0, _ROWS_START)
    if len(head) < _ROWS_START or not head.startswith(_SKIPPED):
        return None
    frames = np.frombuffer(head, _FRAME, offset=len(_SKIPPED))
    bounds, checksums = [_ROWS_START, *frames["end"].tolist()], frames["checksum"]
    shape, kind = _layout(description)
    rows = np.empty((len(places), *shape[1:]), kind)
    for row, place in zip(rows, places.tolist(), strict=True):
        start, stop = bounds[place : place + 2]
        if not 0 < stop - start <= 2 * row.nbytes or zlib.crc32(frame := read(start, stop), 1) != checksums[place]:
            return None
        _COMPRESSION.decode(frame, row)
    return rows


def _row_by_row(chunk: np.ndarray) -> bytes:
    rows = [_COMPRESSION.encode(row) for row in chunk]
    frames = np.empty(SHARD_ROWS, _FRAME)
    frames["end"] = _ROWS_START + np.cumsum([len(row) for row in rows])
    frames["checksum"] = [zlib.crc32(row, 1) for row in rows]
    return b"".join([_SKIPPED, frames.tobytes(), *rows])


@cache
def _layout(description: bytes) -> tuple[tuple[int, ...], np.dtype]:
    fields = json.loads(description)
    return tuple(fields["shape"]), np.dtype(fields["data_type"])
