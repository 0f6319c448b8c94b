"""The run's own pictures, for the page: stored thumbnails, and originals as a browser can show them."""

import re
from contextlib import closing
from functools import lru_cache

from distcat.cluster.extraction import decode_seconds
from distcat.errors import DistcatError
from distcat.features.decoding import BadImage, NotAnImage, looks_like_image
from distcat.features.isolation import isolated
from distcat.results.rendering import rendered
from distcat.results.result import Result
from distcat.sources.reading import ANY_TIME, Unreadable, read_files, to_address
from distcat.storage.chunks import SHARD_ROWS
from distcat.storage.images import THUMBNAILS, content_hash
from distcat.storage.tables import Table

_FOR_BROWSERS = {"jpeg": rb"\xff\xd8\xff", "png": rb"\x89PNG", "gif": rb"GIF8", "webp": rb"RIFF"}
_COPIES_TRIED = 3


class NoPicture(DistcatError):
    """The message says why."""


def thumbnail(result: Result, row: int) -> bytes:
    if not (result.files["row"].to_numpy() == row).any():
        raise NoPicture("The run has no such image.")
    return _thumbnails(result.features, row // SHARD_ROWS)[row % SHARD_ROWS]


@lru_cache(maxsize=256)  # about 0.4 MB each
def _thumbnails(features: Table, shard: int) -> list[bytes]:
    return features.load_pack(THUMBNAILS, shard)


def original(result: Result, image: int) -> tuple[str, bytes]:
    """The media type and the content. A file is served only while it still has the bytes that the run sorted."""
    files = result.files
    copies = files[(files["image"].to_numpy() == image) & (files["width"].to_numpy() > 0)]
    cause = "the run has no such image"
    for file in copies.head(_COPIES_TRIED).to_dict("records"):
        stamp = file["stamp"] if file["container"] else ANY_TIME
        row = file | {"address": to_address(file["path"]), "stamp": stamp}
        with closing(read_files([row], looks_like_image)) as contents:  # type: ignore[type-var]
            data = next(contents)
        if isinstance(data, Unreadable):
            cause = data.reason
        elif content_hash(data) != file["hash"]:
            cause = "changed since it was listed"
        else:
            return _for_a_browser(data, file["plain"])
    raise NoPicture(f"The original cannot be shown: {cause}.")


def _for_a_browser(data: bytes, is_plain: bool) -> tuple[str, bytes]:
    for kind, signature in _FOR_BROWSERS.items():
        if is_plain and re.match(signature, data):
            return f"image/{kind}", data
    try:
        kind, content = isolated(rendered, data, seconds=decode_seconds())
    except (BadImage, NotAnImage) as error:
        raise NoPicture(f"The original cannot be shown: {error}.") from None
    return f"image/{kind.lower()}", content
