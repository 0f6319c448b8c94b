"""Tar and zip files: an index made in one pass, from which any member is read by its offset."""

import bz2
import gzip
import lzma
import posixpath
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from distcat.storage.retries import describe
from distcat.storage.urls import filesystem, has_suffix, is_web, scheme, without_query

MAX_BYTES = 512 << 20  # of one file or member
LARGE_BYTES = 16 << 20  # above this, a file's first bytes decide whether the rest is read
MAX_MEMBERS = 2_000_000
MAX_HEADER_BYTES = 1 << 20  # of a tar member's name and attributes
TOO_LARGE = f"larger than the limit of {MAX_BYTES >> 20} MiB"

_COMPRESSED_TARS = (".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
_SUFFIXES = (".zip", ".tar", *_COMPRESSED_TARS)
_MAGIC = {b"\x1f\x8b\x08": "tar.gz", b"BZh91AY": "tar.bz2", b"\xfd7zXZ\0": "tar.xz"}
_MAGIC |= {b"BZh%d1AY" % level: "tar.bz2" for level in range(1, 9)}
STREAMS: dict[str, Callable[[IO[bytes]], Any]] = {"tar.gz": gzip.open, "tar.bz2": bz2.open, "tar.xz": lzma.open}
_ZIP_METHODS = {0: "zip", 8: "zip.deflate", 12: "zip.bz2", 14: "zip.lzma"}
_ZIP_HEADER = struct.Struct("<4s22xHH")  # signature, then the lengths of the name and the extra field
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError, struct.error)


class Member(NamedTuple):
    name: str
    size: int
    stamp: str  # "crc:" and the CRC-32, so that a member outlives changes to its archive; "" where not computed
    offset: int
    span: int  # bytes from the offset that hold the member
    packing: str  # "tar", a key of STREAMS, or a value of _ZIP_METHODS
    problem: str = ""


def is_archive(location: str) -> bool:
    return has_suffix(location, _SUFFIXES)


def is_sequential(container: str) -> bool:
    """Whether reaching a member takes a pass over everything before it."""
    return has_suffix(container, _COMPRESSED_TARS)


def member_url(container: str, name: str) -> str:
    kind = "zip" if has_suffix(container, ".zip") else "tar"
    return f"{kind}://{name}::{container if scheme(container) else 'file://' + container}"


def split_member(url: str) -> tuple[str, str] | None:
    """The container and the member's name in a member's URL; None for any other location."""
    if scheme(url) in ("zip", "tar"):
        pieces = url[len("zip://") :].split("::")
        start = next((at for at in range(1, len(pieces)) if scheme(pieces[at])), len(pieces) - 1)
        if start:
            return "::".join(pieces[start:]).removeprefix("file://"), "::".join(pieces[:start])
    return None


def file_name(path: str) -> str:
    """The last name in a value of the `path` column: a member's own, and a web address's without its query."""
    member = split_member(path)
    return posixpath.basename(member[1] if member else without_query(path))


def checksum(data: bytes) -> str:
    return f"crc:{zlib.crc32(data):08x}"


def is_damage(error: BaseException) -> bool:
    """Whether an error tells of the archive's bytes, not of the storage that holds them."""
    return isinstance(error, _DAMAGE) or (type(error) is OSError and str(error) == "Invalid data stream")  # bz2's


@contextmanager
def opened(location: str, *, seekable: bool = True) -> Iterator[IO[bytes]]:
    fs, path = filesystem(location)
    block = 8 << 20 if seekable or not is_web(location) else 0  # 0 streams, which needs no ranges from the server
    with fs.open(path, "rb", block_size=block) if scheme(location) else Path(path).open("rb") as file:
        yield file


def index(location: str) -> tuple[list[Member], str]:
    """The members that could be found, and what is wrong with the archive, if anything."""
    members: dict[str, Member] = {}  # A name stored twice means its later content, as when unpacking.
    with opened(location) as file:
        try:
            for count, member in enumerate(_zip_members(file) if has_suffix(location, ".zip") else _tar(file)):
                if count >= MAX_MEMBERS:
                    return [], f"an archive with more than {MAX_MEMBERS:,} members: split it"
                members[member.name] = member
        except Exception as error:
            if not (is_damage(error) or isinstance(error, UnicodeDecodeError | NotImplementedError)):
                raise
            problem = f"damaged archive ({describe(error)})"
            # Members before a cut are whole. Other damage to a compressed stream shows only some way after it.
            is_cut = isinstance(error, EOFError)
            return [
                member._replace(problem=problem) if member.packing in STREAMS and not is_cut else member
                for member in members.values()
            ], problem
    return list(members.values()), "" if members else "an archive with no files"


def _zip_members(file: IO[bytes]) -> Iterator[Member]:
    with zipfile.ZipFile(file) as archive:
        entries = sorted(archive.infolist(), key=lambda entry: entry.header_offset)
        ends = [entry.header_offset for entry in entries[1:]] + [archive.start_dir]
    for entry, end in zip(entries, ends, strict=False):
        if entry.filename.endswith(("/", "\\")):
            continue
        span = min(end - entry.header_offset, entry.compress_size + _ZIP_HEADER.size + 2 * 0xFFFF)
        problem = ""
        if max(entry.file_size, entry.compress_size) > MAX_BYTES:
            problem = TOO_LARGE
        elif entry.flag_bits & 1:
            problem = "encrypted: pack the archive again without a password"
        elif entry.compress_type not in _ZIP_METHODS:
            problem = f"compressed by zip method {entry.compress_type}: pack the archive again with deflate"
        elif span < entry.compress_size or entry.header_offset < 0:
            problem = "damaged archive (members overlap)"
        packing = _ZIP_METHODS.get(entry.compress_type, "zip")
        size = min(entry.file_size, 1 << 62)
        yield Member(entry.filename, size, f"crc:{entry.CRC:08x}", entry.header_offset, span, packing, problem)


class _StrictHeader(tarfile.TarInfo):
    """Raises where tarfile would take a cut or damaged header for the archive's end, or load a huge one."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from None

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        if self.size < 0 or (self.type in b"xgXLK" and self.size > MAX_HEADER_BYTES):
            raise tarfile.ReadError("a header of impossible size")
        return super()._proc_member(archive)  # type: ignore[misc]


def _tar(file: IO[bytes]) -> Iterator[Member]:
    head = file.read(8)
    file.seek(0)
    packing = next((name for magic, name in _MAGIC.items() if head.startswith(magic)), "tar")
    stream = STREAMS[packing](file) if packing in STREAMS else file
    stored: dict[str, Member] = {}
    with tarfile.open(fileobj=stream, mode="r:", tarinfo=_StrictHeader, encoding="utf-8") as archive:
        while entry := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            member = Member(entry.name, min(entry.size, 1 << 62), "", entry.offset_data, 0, packing)
            if entry.isdir():
                continue
            if entry.islnk() and (target := stored.get(posixpath.normpath(entry.linkname))):
                member = target._replace(name=entry.name)
            elif not entry.isreg() or entry.issparse():
                member = member._replace(problem="a link, device or sparse file inside an archive")
            elif entry.size > MAX_BYTES:
                member = member._replace(problem=TOO_LARGE)
            elif entry.size > LARGE_BYTES:
                member = member._replace(span=entry.size)
            elif len(data := stream.read(entry.size)) == entry.size:
                member = member._replace(span=entry.size, stamp=checksum(data))
            else:
                raise tarfile.ReadError(f"it ends inside {entry.name!a}")
            stored[posixpath.normpath(entry.name)] = member
            yield member
    if packing in STREAMS:
        stream.read(MAX_HEADER_BYTES)  # The stream's own checksum lies behind the padding.


def unpack(stored: bytes, packing: str, size: int) -> bytes:
    """At most `size` bytes of a member, from the start of its span. A header that lies cannot make it more."""
    if not packing.startswith("zip"):
        return stored[:size]
    signature, name, extra = _ZIP_HEADER.unpack_from(stored)
    if signature != b"PK\3\4":
        raise zipfile.BadZipFile("no member at its offset")
    data = stored[_ZIP_HEADER.size + name + extra :]
    if packing == "zip" or size == 0:
        return data[:size]
    if packing == "zip.deflate":
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, size)
    if packing == "zip.bz2":
        return bz2.BZ2Decompressor().decompress(data, size)
    # Zip's LZMA header is a version, a length and five bytes of properties; the .lzma format wants a size after those.
    return lzma.LZMADecompressor(lzma.FORMAT_ALONE, MAX_BYTES).decompress(data[4:9] + b"\xff" * 8 + data[9:], size)
