"""Files on web servers: URLs go out as they were signed, and a server need not send parts of a file."""

import asyncio
import errno
import re
import string
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import IO, Any
from urllib.parse import quote

from aiohttp import ClientResponse, TooManyRedirects
from fsspec.implementations.http import HTTPFileSystem
from yarl import URL

from distcat.errors import DistcatError
from distcat.storage.retries import CredentialsError
from distcat.storage.signatures import has_expired
from distcat.storage.urls import has_secret, redact

_COPIES = 4  # downloaded files that a process keeps
_BLOCK_BYTES = 1 << 20
_ORIGIN = re.compile(r"(\w+://[^/?#]*)(.*)", re.S)
_BARE_PERCENT = re.compile(r"%(?![0-9a-f]{2})", re.I)
_LEGAL = re.sub('["<>]', "", string.punctuation)
_REJECTED = re.compile(rb"expired|AuthenticationFailed|InvalidAccessKeyId", re.I)  # in S3's, GCS's and Azure's words

_Version = tuple[str | None, ...]


class Web(HTTPFileSystem):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._copies: dict[tuple[str, _Version], asyncio.Task[IO[bytes]]] = {}

    def encode_url(self, url: str) -> URL:
        """Only what cannot be sent is encoded. A signature covers the spelling, so %2F must stay %2F."""
        _, origin, rest, _ = _ORIGIN.split(url, 1)
        rest = quote(_BARE_PERCENT.sub("%25", rest), safe=_LEGAL, errors="surrogateescape")
        return URL(str(URL(origin)).rstrip("/") + rest, encoded=True)

    async def _info(self, url: str, **_: Any) -> dict[str, Any]:
        """By GET, since a URL is signed for one method."""
        async with self._get(url, "bytes=0-0") as response:
            if _is_part(response):
                await response.read()  # so that the connection can be used again
            stamps = {name: response.headers[name] for name in ("ETag", "Last-Modified") if name in response.headers}
            if not stamps:  # Nothing shows that a copy is still good.
                self._copies.pop((url, _version(response)), None)
            return {"name": url, "type": "file", "size": _size(response), **stamps}

    async def _size(self, url: str) -> int:
        size = (await self._info(url))["size"]
        if size is not None:
            return size
        async with self._get(url) as response:
            version = _version(response)
        return (await self._copy(url, version)).seek(0, 2)

    async def _cat_file(self, url: str, start: int = 0, end: int | None = None, **_: Any) -> bytes:
        """All of the file, or from `start` to `end`."""
        async with self._get(url, "" if end is None else f"bytes={start}-{end - 1}") as response:
            if response.status == 416:  # past the end
                return b""
            if end is None or _is_part(response):
                return await response.read()
            if response.status == 200 and not start:
                return await _first_bytes(response, end)
            version = _version(response)
        copy = await self._copy(url, version)
        copy.seek(start)
        return copy.read(end - start)

    async def _copy(self, url: str, version: _Version) -> IO[bytes]:
        """The file on the local disk. Those who ask at the same time share one download."""
        download = self._copies.pop((url, version), None) or asyncio.create_task(self._download(url))
        self._copies[url, version] = download  # the most recently used last
        if len(self._copies) > _COPIES:
            del self._copies[next(iter(self._copies))]
        try:
            return await download
        except Exception:
            self._copies.pop((url, version), None)
            raise

    async def _download(self, url: str) -> IO[bytes]:
        copy = tempfile.TemporaryFile()  # noqa: SIM115 (It goes with its last reader.)
        async with self._get(url) as response:
            async for block in response.content.iter_chunked(_BLOCK_BYTES):
                try:
                    copy.write(block)
                    copy.flush()
                except OSError as error:
                    raise DistcatError(
                        f"The server of {redact(url)} does not send parts of a file, and {tempfile.gettempdir()} "
                        f"cannot hold all of it ({error.strerror}). Point TMPDIR at a larger disk, or download it."
                    ) from None
        return copy

    @asynccontextmanager
    async def _get(self, url: str, part: str = "") -> AsyncIterator[ClientResponse]:
        session = await self.set_session()
        headers = self.kwargs.get("headers", {}) | ({"Range": part, "Accept-Encoding": "identity"} if part else {})
        try:
            response = await session.get(self.encode_url(url), **self.kwargs | {"headers": headers})
        except TooManyRedirects:
            raise OSError(errno.ELOOP, "Too many redirects") from None
        except ValueError as error:
            if isinstance(error, OSError):  # A bad certificate is both.
                raise
            raise OSError(errno.EINVAL, "Not a valid URL") from None
        async with response:
            if not response.ok and response.status != 416:
                raise await _refusal(url, response)
            yield response


async def _refusal(url: str, response: ClientResponse) -> Exception:
    status, cause = response.status, f"HTTP {response.status} {response.reason or ''}".strip()
    if status == 404:
        return FileNotFoundError(url)
    may_be_signature = status in (400, 401, 403, 410) and has_secret(url)
    if may_be_signature and (status == 401 or has_expired(url) or _REJECTED.search(await _first_bytes(response, 4096))):
        return CredentialsError(
            f"The signature or password for {redact(url)} has expired or is wrong ({cause}). Run the command again "
            "with fresh URLs, in the same order: finished work is kept."
        )
    if status in (401, 403):
        return PermissionError(errno.EACCES, cause)
    error = OSError(errno.EIO, cause)
    error.status = status  # type: ignore[attr-defined]  # which tells whether to try again
    return error


async def _first_bytes(response: ClientResponse, count: int) -> bytes:
    data = bytearray()
    while len(data) < count and (block := await response.content.read(min(count - len(data), _BLOCK_BYTES))):
        data += block
    return bytes(data)


def _is_encoded(response: ClientResponse) -> bool:
    """Then lengths and offsets count the compressed bytes."""
    return response.headers.get("Content-Encoding", "") not in ("", "identity")


def _is_part(response: ClientResponse) -> bool:
    return response.status == 206 and not _is_encoded(response)


def _size(response: ClientResponse) -> int | None:
    if response.status == 416:  # It has no first byte.
        return 0
    if _is_encoded(response):
        return None
    total = response.headers.get("Content-Range", "").rpartition("/")[2]
    return response.content_length if response.status != 206 else int(total) if total.isdigit() else None


def _version(response: ClientResponse) -> _Version:
    return response.headers.get("ETag"), response.headers.get("Last-Modified"), str(_size(response))
