"""Tar and zip files: an index made in one pass, from which any member is read by its offset."""

import bz2
import gzip
import io
import lzma
import posixpath
import struct
import tarfile
import time
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from distcat.sources.remote_file import RemoteFile
from distcat.storage.retries import describe, with_retries
from distcat.storage.urls import filesystem, has_suffix, is_web, scheme, without_query

MAX_BYTES = 512 << 20  # of one file or member
LARGE_BYTES = 16 << 20  # above this, a file's first bytes decide whether the rest is read
MAX_MEMBERS = 2_000_000
MAX_HEADER_BYTES = 1 << 20  # of a tar member's name and attributes
TOO_LARGE = f"larger than the limit of {MAX_BYTES >> 20} MiB"
TOO_MANY = f"an archive with more than {MAX_MEMBERS:,} members: split it"
MEMBER_SCHEMES = ("zip", "tar", "parquet")

_COMPRESSED_TARS = (".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
PARQUET = (".parquet", ".pq")
PARQUET_PACKING = "parquet:"  # and the column's name
_SUFFIXES = (".zip", ".tar", *_COMPRESSED_TARS, *PARQUET)
_LABEL_BYTES = 256  # of a WebDataset's .cls file
_UTF8_FLAG, _UNICODE_PATH, _UNIX_TIME = 0x800, 0x7075, 0x5455  # zip's flag bit, and two of its extra fields
_MAGIC = {b"\x1f\x8b\x08": "tar.gz", b"BZh91AY": "tar.bz2", b"\xfd7zXZ\0": "tar.xz"}
_MAGIC |= {b"BZh%d1AY" % level: "tar.bz2" for level in range(1, 9)}
STREAMS: dict[str, Callable[[IO[bytes]], Any]] = {"tar.gz": gzip.open, "tar.bz2": bz2.open, "tar.xz": lzma.open}
_ZIP_METHODS = {0: "zip", 8: "zip.deflate", 12: "zip.bz2", 14: "zip.lzma"}
_ZIP_HEADER = struct.Struct("<4s22xHH")  # signature, then the lengths of the name and the extra field
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError, struct.error)


class DamagedArchive(Exception):
    """What a reader with no error class of its own found wrong with the bytes."""


class Member(NamedTuple):
    name: str
    size: int
    stamp: str  # "crc:" and the CRC-32, so that a member outlives changes to its archive; "" where not computed
    offset: int
    span: int  # bytes from the offset that hold the member
    packing: str  # "tar", a key of STREAMS, a value of _ZIP_METHODS, or a Parquet column's
    problem: str = ""
    modified: int = 0  # seconds
    label: str = ""


def is_archive(location: str) -> bool:
    return has_suffix(location, _SUFFIXES)


def is_parquet(location: str) -> bool:
    return has_suffix(location, PARQUET)


def is_sequential(container: str) -> bool:
    """Whether reaching a member takes a pass over what is before it: in the file, or in its row group."""
    return has_suffix(container, _COMPRESSED_TARS + PARQUET)


def member_url(container: str, name: str) -> str:
    kind = "zip" if has_suffix(container, ".zip") else "parquet" if is_parquet(container) else "tar"
    return f"{kind}://{name}::{container if scheme(container) else 'file://' + container}"


def split_member(url: str) -> tuple[str, str] | None:
    """The container and the member's name in a member's URL; None for any other location."""
    if scheme(url) in MEMBER_SCHEMES:
        pieces = url.partition("://")[2].split("::")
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
    is_bz2s = type(error) is OSError and str(error) == "Invalid data stream"
    return isinstance(error, (*_DAMAGE, DamagedArchive)) or is_bz2s


@contextmanager
def opened(location: str, *, seekable: bool = True, block: int = 8 << 20) -> Iterator[IO[bytes]]:
    """Without `seekable`, a web server need not know the size, and the file ends just past `MAX_BYTES`."""
    fs, path = filesystem(location)
    if is_web(location) and not seekable:
        yield io.BytesIO(with_retries(fs.cat_file, path, start=0, end=MAX_BYTES + 1))
        return
    with RemoteFile(fs, path, block) if scheme(location) else Path(path).open("rb") as file:
        yield file


def index(location: str) -> tuple[list[Member], str]:
    """The members that could be found, and what is wrong with the archive, if anything."""
    members: list[Member] = []
    with opened(location) as file:
        try:
            for member in _zip_members(file) if has_suffix(location, ".zip") else _tar(file):
                if len(members) >= MAX_MEMBERS:
                    return [], TOO_MANY
                members.append(member)
        except Exception as error:
            if not (is_damage(error) or isinstance(error, UnicodeDecodeError | NotImplementedError)):
                raise
            problem = f"damaged archive ({describe(error)})"
            # Members before a cut are whole. Other damage to a compressed stream shows only some way after it.
            is_cut = isinstance(error, EOFError)
            return [
                member._replace(problem=problem) if member.packing in STREAMS and not is_cut else member
                for member in _named_apart(members)
            ], problem
    return _named_apart(members), "" if members else "an archive with no files"


def _named_apart(members: list[Member]) -> list[Member]:
    """A name stored twice means its last content, as when unpacking. The earlier ones become a#1.jpg, a#2.jpg."""
    members = list(dict.fromkeys(members))  # A tar that is given one file twice links its name to itself.
    last = {member.name: at for at, member in enumerate(members)}
    numbers: Counter[str] = Counter()
    for at, member in enumerate(members):
        if last[member.name] != at:
            # Before the first dot, so that the files of a WebDataset sample still share their name.
            dot = member.name.find(".", member.name.rfind("/") + 2)
            key, suffixes = (member.name, "") if dot < 0 else (member.name[:dot], member.name[dot:])
            name = member.name
            while name in last:
                numbers[member.name] += 1
                name = f"{key}#{numbers[member.name]}{suffixes}"
            members[at] = member._replace(name=name)
    return members


def as_utf8(name: str) -> str:
    """A zip's name that was read as code page 437, if its bytes are UTF-8, as they rarely are by chance."""
    with suppress(UnicodeError):
        return name.encode("cp437").decode()
    return name


def _extra_fields(entry: zipfile.ZipInfo) -> dict[int, bytes]:
    fields, at = {}, 0
    while at + 4 <= len(entry.extra):
        kind, length = struct.unpack_from("<HH", entry.extra, at)
        fields[kind] = entry.extra[at + 4 : (at := at + 4 + length)]
    return fields


def _zip_name(entry: zipfile.ZipInfo, extra: dict[int, bytes]) -> str:
    if entry.flag_bits & _UTF8_FLAG:
        return entry.filename
    # Info-ZIP's field holds a version, the CRC-32 of the header's name, and the name in UTF-8.
    field = extra.get(_UNICODE_PATH, b"")
    if field[5:] and field[1:5] == zlib.crc32(entry.orig_filename.encode("cp437")).to_bytes(4, "little"):
        return field[5:].decode(errors="surrogateescape")
    return as_utf8(entry.filename)


def _zip_date(entry: zipfile.ZipInfo, extra: dict[int, bytes]) -> int:
    """The header's own date is in local time, and in steps of two seconds."""
    field = extra.get(_UNIX_TIME, b"")
    if len(field) >= 5 and field[0] & 1:
        return int.from_bytes(field[1:5], "little")
    return int(time.mktime((*entry.date_time, 0, 0, -1)))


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
        extra = _extra_fields(entry)
        name, modified = _zip_name(entry, extra), _zip_date(entry, extra)
        yield Member(name, size, f"crc:{entry.CRC:08x}", entry.header_offset, span, packing, problem, modified)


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
            modified = int(entry.mtime) if abs(entry.mtime) < 1 << 33 else 0
            member = Member(entry.name, min(entry.size, 1 << 62), "", entry.offset_data, 0, packing, "", modified)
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
                is_label = entry.name.lower().endswith(".cls") and entry.size <= _LABEL_BYTES
                label = " ".join(data.decode("utf-8-sig", "backslashreplace").split()) if is_label else ""
                member = member._replace(span=entry.size, stamp=checksum(data), label=label)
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
