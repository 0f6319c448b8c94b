"""The worker's half of dedupe."""

from contextlib import closing
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np

from distcat.features.confirm import confirm
from distcat.features.decoding import BadImage, looks_like_image
from distcat.features.fingerprint import outline
from distcat.features.isolation import isolated
from distcat.methods.descriptors import unit_vectors
from distcat.methods.duplicates import Verdict, copy_placement, unpack
from distcat.methods.versions import are_versions
from distcat.sources.reading import read_files
from distcat.storage.images import VERIFICATION_THUMBNAILS, content_hash
from distcat.storage.overlap import overlapped
from distcat.storage.rows import take_packed
from distcat.storage.tables import Arrays, Table

HELD_BYTES = 2**27  # of originals in a task's memory; more go to a temporary file


def signature_vectors(name: str, arrays: Arrays) -> np.ndarray:
    return unit_vectors(arrays[name], binary=False)


def write_outlines(features: Table, outlines: Table, shards: list[int]) -> None:
    def write(shard: int) -> None:
        rows = outlines.blank_shard("outlines")
        for place, thumbnail in enumerate(features.load_pack(VERIFICATION_THUMBNAILS, shard)):
            if thumbnail:
                rows[place] = outline(unpack(thumbnail)[0])
        outlines.write_shard("outlines", shard, rows)
        outlines.finish(shard, {})

    overlapped(write, shards)


def screen_pairs(features: Table, pairs: np.ndarray) -> Arrays:
    """What the stored thumbnails say of each pair of rows, and how those that are alike lie."""
    thumbnails = take_packed(features, VERIFICATION_THUMBNAILS, np.unique(pairs))
    verdicts, turns = np.zeros((2, len(pairs)), np.uint8)
    placements = np.zeros((len(pairs), 2, 2))
    for place, (first, second) in enumerate(pairs.tolist()):
        if found := copy_placement(thumbnails[first], thumbnails[second]):
            verdicts[place] |= Verdict.ALIKE.value
            turns[place], placements[place] = found
        if are_versions(thumbnails[first], thumbnails[second]):
            verdicts[place] |= Verdict.VERSIONS.value
    return {"verdicts": verdicts, "turns": turns, "placements": placements}


def confirm_pairs(files: list[dict[str, Any]], pairs: np.ndarray, screened: Arrays, seconds: float) -> Arrays:
    """What the originals say of each pair of rows. `files` are those rows, which are read in one pass."""
    with SpooledTemporaryFile(HELD_BYTES) as held:
        spans = {}
        with closing(read_files(files, looks_like_image)) as contents:  # type: ignore[type-var]
            for file, data in zip(files, contents, strict=True):
                if isinstance(data, bytes) and content_hash(data) == file["hash"]:
                    spans[file["row"]] = held.tell(), held.write(data)

        def original(row: int) -> bytes:
            held.seek(spans[row][0])
            return held.read(spans[row][1])

        def verdict(pair: list[int], turns: int, placement: np.ndarray) -> Verdict:
            if not set(pair) <= spans.keys():
                return Verdict.UNREAD
            try:
                return isolated(confirm, *map(original, pair), turns, placement, seconds=seconds)
            except BadImage:
                return Verdict.VERSIONS

        found = map(verdict, pairs.tolist(), screened["turns"].tolist(), screened["placements"])
        return {"verdicts": np.array(list(found), np.uint8)}
