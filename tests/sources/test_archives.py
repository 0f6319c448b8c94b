import random
import struct
import tarfile
import zipfile
import zlib

import fsspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distcat.errors import DistcatError
from distcat.sources import archives
from distcat.sources.reading import Unreadable, is_sequential, read_url, to_address
from tests.sources.helpers import contents, listing, pack

KINDS = ["a.zip", "A.ZIP", "a.tar", "a.tar.gz", "a.tgz", "a.tar.bz2", "a.tar.xz"]
MEMBERS = {"z/é [1].jpg": b"first" * 99, "./b.jpg": random.Random(0).randbytes(9000), "empty": b"", "in.zip": b"PK"}


@pytest.mark.parametrize("name", KINDS)
def test_members_are_read_in_place_and_fsspec_opens_their_paths(tmp_path, name):
    pack(tmp_path / name, MEMBERS)
    table = listing(tmp_path)
    read = contents(table)
    assert list(read.values()) == list(MEMBERS.values())
    assert set(table["container"]) == set(table["path"].map(to_address)) == {str(tmp_path / name)}
    assert is_sequential(str(tmp_path / name)) == name.endswith(("gz", "bz2", "xz"))
    for path, data in read.items():
        with fsspec.open(path, **({"tar": {"compression": "gzip"}} if name == "a.tgz" else {})) as file:
            assert file.read() == read_url(path) == data


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_other_zip_methods(tmp_path, method):
    assert list(contents(listing(pack(tmp_path / "a.zip", MEMBERS, method))).values()) == list(MEMBERS.values())


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tgz"])
def test_only_a_changed_archive_is_indexed_again_and_only_changed_members_change(tmp_path, name):
    first = listing(pack(tmp_path / name, {"a": b"one", "b": b"two"}))
    assert listing(tmp_path, known=first, spread=None).equals(first)
    second = listing(pack(tmp_path / name, {"new": b"x" * 20_000, "a": b"one", "b": b"TWO"}), known=first)
    before, after = (table.set_index("path")["stamp"] for table in (first, second))
    assert list(after[before.index] == before) == [True, False]
    assert all(isinstance(data, Unreadable) and data.transient for data in contents(first).values())


def test_an_archive_that_only_a_worker_cannot_open_stops_the_scan(tmp_path):
    path = pack(tmp_path / "a.tar", {"a": b"one"})

    def spread_without_the_drive(function, items):
        path.rename(tmp_path / "away")
        results = [function(item) for item in items]
        (tmp_path / "away").rename(path)
        return results

    with pytest.raises(DistcatError, match=r"A worker cannot read .*a\.tar"):
        listing(path, spread=spread_without_the_drive)


def test_a_list_picks_members_without_hiding_the_others_later(tmp_path):
    whole = listing(pack(tmp_path / "a.tar", {"a.jpg": b"1", "b.jpg": b"2"}))
    (tmp_path / "list.txt").write_text(f"{whole['path'][1]}\ntar://gone.jpg::a.tar\n")
    picked = listing(tmp_path / "list.txt")
    assert list(contents(picked).values()) == [Unreadable("listed but missing", transient=False), b"2"]
    assert listing(tmp_path / "a.tar", known=picked).equals(whole)


def test_hard_links_repeated_names_and_symbolic_links_in_a_tar(tmp_path):
    with tarfile.open(pack(tmp_path / "a.tar", {"a": b"1", "b": b"2"}), "a") as archive:
        for name, kind in [("hard", tarfile.LNKTYPE), ("soft", tarfile.SYMTYPE), ("b", tarfile.REGTYPE)]:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, "a"
            archive.addfile(entry)
    read = {path[6:].partition("::")[0]: data for path, data in contents(listing(tmp_path)).items()}
    assert read == {
        "a": b"1",
        "hard": b"1",
        "b#1": b"2",
        "b": b"",
        "soft": Unreadable(read["soft"].reason, transient=False),
    }


@pytest.mark.parametrize("length", [1536, 1600, 2100])
def test_a_cut_tar_keeps_its_whole_members_and_tells_of_the_rest(tmp_path, length):
    path = pack(tmp_path / "a.tar", {"a": b"1" * 1000, "b": b"2" * 1000})
    path.write_bytes(path.read_bytes()[:length])
    whole, rest = contents(listing(path)).values()
    assert whole == b"1" * 1000
    assert rest.reason.startswith("damaged archive")


@given(name=st.sampled_from(["a.zip", "a.tgz", "a.tar.xz", "a.tar.bz2"]), place=st.floats(0, 0.999), cut=st.booleans())
def test_damage_never_stops_the_listing_or_gives_wrong_bytes(tmp_path, name, place, cut):
    members = {"a": random.Random(1).randbytes(300), "b": b"second" * 50}
    data = bytearray(pack(tmp_path / name, members).read_bytes())
    at = int(place * len(data))
    data[at] ^= 0x10
    (tmp_path / name).write_bytes(data[:at] if cut else data)
    read = list(contents(listing(tmp_path / name)).values())
    good = [item for item in read if isinstance(item, bytes)]
    assert set(good) <= set(members.values())
    assert len(good) == 2 or len(read) > len(good)


def test_a_zip_bomb_is_refused_whether_or_not_it_tells_its_size(tmp_path):
    data = bytearray(pack(tmp_path / "a.zip", {"bomb": bytes(1 << 20)}).read_bytes())
    for claimed, reason in [(1 << 30, "larger than the limit"), (100, "damaged")]:
        struct.pack_into("<I", data, data.rindex(b"PK\1\2") + 24, claimed)
        (tmp_path / "a.zip").write_bytes(data)
        (result,) = contents(listing(tmp_path)).values()
        assert reason in result.reason
    assert len(archives.unpack(bytes(data), "zip.deflate", 100)) == 100


@pytest.mark.parametrize(
    ("stored", "unicode_field", "name"),
    [
        ("猫é.jpg".encode(), False, "猫é.jpg"),
        ("é.jpg".encode("cp437"), False, "é.jpg"),
        ("猫.jpg".encode("sjis"), True, "猫.jpg"),
    ],
)
def test_zip_names_without_the_utf8_flag(tmp_path, stored, unicode_field, name):
    entry = zipfile.ZipInfo("x" * len(stored))
    if unicode_field:
        entry.extra = struct.pack("<HHBI", 0x7075, 5 + len(name.encode()), 1, zlib.crc32(stored)) + name.encode()
    path = pack(tmp_path / "a.zip", {entry: b"1"})
    path.write_bytes(path.read_bytes().replace(entry.filename.encode(), stored))
    assert contents(listing(path)) == {f"zip://{name}::file://{path}": b"1"}
    assert read_url(f"zip://{name}::{path}") == b"1"


@pytest.mark.filterwarnings("ignore:Duplicate name")
@given(st.lists(st.sampled_from(["a.jpg", "a#1.jpg", "a#2.jpg", "d.x/a", "d.x/a#1", ".a"]), min_size=1, max_size=8))
def test_a_name_stored_again_keeps_every_row_and_means_its_last_content(tmp_path, stored):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        for number, name in enumerate(stored):
            archive.writestr(name, bytes([number]))
    read = contents(listing(path))
    assert list(read.values()) == [bytes([number]) for number in range(len(stored))]
    assert {member: read_url(member) for member in read} == read
    for name, number in {name: number for number, name in enumerate(stored)}.items():
        assert read[f"zip://{name}::file://{path}"] == bytes([number])
