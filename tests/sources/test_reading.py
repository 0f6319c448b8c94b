import gzip
import io
import os
import random
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from distcat.errors import UsageError
from distcat.sources import archives, reading
from distcat.sources.reading import can_read, read_files, read_url
from tests.sources.helpers import contents, listing, pack, write


def test_a_vanished_or_changed_file_may_succeed_another_day(tmp_path):
    write(tmp_path, "changed", "fine", "gone")
    table = listing(tmp_path)
    (tmp_path / "gone").unlink()
    os.utime(tmp_path / "changed", (1, 1))
    changed, fine, gone = contents(table).values()
    assert (changed.transient, fine, gone.transient) == (True, b"fine", True)
    assert [can_read(row) for row in table.to_dict("records")] == ["", "", "No such file or directory"]


@pytest.mark.parametrize("container", ["", "a.zip", "a.tar", "a.tgz"])
def test_only_the_head_of_a_large_unwanted_file_is_read(tmp_path, container):
    files = {"film": b"film" + bytes(17 << 20), "scan": b"scan" + bytes(17 << 20), "small": b"film" * 2000}
    if container:
        pack(tmp_path / container, files)
    else:
        for name, data in files.items():
            (tmp_path / name).write_bytes(data)
    read = list(contents(listing(tmp_path), lambda head: head.startswith(b"scan")).values())
    assert read == [files["film"][:4096], files["scan"], files["small"]]


def test_a_compressed_tar_costs_one_pass(tmp_path, monkeypatch):
    members = {str(number): random.Random(number).randbytes(30_000) for number in range(20)}
    path = tmp_path / "a.tar.gz"
    path.write_bytes(gzip.compress(pack(tmp_path / "a.tar", members).read_bytes(), 1))
    table, lengths = listing(path), []

    class Counting(io.BytesIO):
        def read(self, size):
            lengths.append(len(data := super().read(size)))
            return data

    monkeypatch.setattr(reading, "_JOINED_BYTES", 70_000)
    monkeypatch.setattr(archives, "opened", contextmanager(lambda name: (yield Counting(Path(name).read_bytes()))))
    assert list(contents(table).values()) == list(members.values())
    assert 0 < sum(lengths) <= path.stat().st_size


def test_reads_overlap_and_stay_within_their_budget(tmp_path, monkeypatch):
    write(tmp_path, *(f"{number:010}" for number in range(30)))
    together, started = threading.Barrier(3, timeout=10), []

    def read(self, group):
        started.append(group)
        if len(started) <= 3:
            together.wait()
        return [b""]

    monkeypatch.setattr(reading, "_AHEAD_BYTES", 30)
    monkeypatch.setattr(reading._Reader, "read", read)
    for taken, _ in enumerate(read_files(listing(tmp_path).to_dict("records"), bool)):
        assert len(started) <= taken + 3
    assert len(started) == 30


def test_one_file_is_read_by_its_real_or_its_escaped_name(tmp_path):
    name = os.fsdecode(b"caf\xe9 [1].jpg")
    write(tmp_path, name)
    assert read_url(str(tmp_path / name)) == read_url(listing(tmp_path)["path"][0]) == b"caf\xe9 [1].jpg"
    for wrong in [f"{tmp_path}/gone.jpg", str(tmp_path), f"zip://gone::{pack(tmp_path / 'a.zip', {'a': b''})}"]:
        with pytest.raises(UsageError, match="Cannot read"):
            read_url(wrong)
