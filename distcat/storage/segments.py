"""The files of a shuffle. A writer puts all readers' records into a few files, and a reader takes byte ranges."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from distcat.storage.overlap import overlapped
from distcat.storage.tables import Damaged, Table, seal, unseal

_FILE_BYTES = 64 * 2**20

Segment = tuple[int, int, int, int]  # The writer's chunk, the number of its file, and where the bytes start and stop.


def write_segments(table: Table, chunk: int, records: Iterable[tuple[int, np.ndarray]]) -> None:
    """`records` are each reader's number and its array."""
    listed, number, held = [], 0, bytearray()
    for reader, own in records:
        if len(held) >= _FILE_BYTES:
            table.folder.write(_path(table, chunk, number), bytes(held))
            number, held = number + 1, bytearray()
        start = len(held)
        held += seal(own.tobytes())
        listed.append((reader, number, start, len(held)))
    table.folder.write(_path(table, chunk, number), bytes(held))
    table.finish(chunk, {"segments": np.array(listed, np.int64).reshape(-1, 4)})


def segments_by_reader(table: Table, chunks: list[int]) -> dict[int, list[Segment]]:
    """In the order of `chunks`."""
    segments = defaultdict(list)
    for chunk, marker in zip(chunks, overlapped(table.summary, chunks), strict=True):
        for reader, number, start, stop in marker["segments"].tolist():
            segments[reader].append((chunk, number, start, stop))
    return segments


def read_segments(table: Table, segments: list[Segment], kind: np.dtype) -> np.ndarray:
    """Their records, end to end."""
    return np.concatenate([np.zeros(0, np.uint8), *read_each(table, segments)]).view(kind)


def read_each(table: Table, segments: list[Segment]) -> list[np.ndarray]:
    """The bytes of each."""

    def read(segment: Segment) -> np.ndarray:
        chunk, number, start, stop = segment
        data = table.folder.read_range(_path(table, chunk, number), start, stop)
        if len(data or b"") != stop - start or (data := unseal(data)) is None:
            raise Damaged(table, chunk)
        return np.frombuffer(data, np.uint8)

    return overlapped(read, segments)


def _path(table: Table, chunk: int, number: int) -> str:
    return f"{table.path}/segments/{chunk}.{number}"
