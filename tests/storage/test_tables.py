import ast
import gc
import inspect
import threading
import time
from contextlib import suppress
from unittest.mock import patch

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from distcat.storage.chunks import SHARD_ROWS
from distcat.storage.folder import Folder
from distcat.storage.overlap import overlapped
from distcat.storage.rows import take
from distcat.storage.tables import Damaged, Store, seal, unseal

VALUES = (
    np.arange(3 * SHARD_ROWS * 2, dtype=np.int32).reshape(-1, 2) * (np.arange(3 * SHARD_ROWS) >= SHARD_ROWS)[:, None]
)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = Folder(str(tmp_path_factory.mktemp("a [1] *")))
    table = Store(folder).table("stage-key").with_arrays({"values": VALUES[0]})
    for shard, chunk in enumerate(np.split(VALUES, 3)):
        table.write_shard("values", shard, chunk)
    return table


@given(rows=st.lists(st.integers(0, len(VALUES) - 1)))
def test_rows_come_back_in_the_order_asked_zeros_included(table, rows):
    assert (take({"values": table}, np.array(rows, int))["values"] == VALUES[rows]).all()


def test_the_chunks_of_all_columns_are_read_at_once(tmp_path, monkeypatch):
    table = Store(Folder(str(tmp_path))).table("stage-key").with_arrays({"one": VALUES[0], "other": VALUES[0]})
    for name in table.zarr_arrays:
        for shard, chunk in enumerate(np.split(VALUES, 3)):
            table.write_shard(name, shard, chunk)
    all_six, read = threading.Barrier(6, timeout=30), table.folder.read

    def read_with_the_others(name):
        all_six.wait()
        return read(name)

    monkeypatch.setattr(table.folder, "read", read_with_the_others)
    taken = take(dict.fromkeys(table.zarr_arrays, table), np.arange(len(VALUES)))
    assert [(values == VALUES).all() for values in taken.values()] == [True, True]


def test_a_chunk_that_was_never_written_is_not_read_as_zeros(table):
    with pytest.raises(Damaged) as raised:
        table.read_shard("values", 3)
    assert raised.value.chunk == 3


@given(st.binary(max_size=50), st.integers(0, 10_000))
def test_a_seal_shows_any_flipped_bit_and_any_cut(data, place):
    sealed = bytearray(seal(data))
    assert unseal(bytes(sealed)) == data
    assert unseal(bytes(sealed[: place % len(sealed)])) is None
    assert unseal(bytes(len(sealed))) is None
    sealed[place // 8 % len(sealed)] ^= 1 << place % 8
    assert unseal(bytes(sealed)) is None


def test_clearing_tables_does_not_read_the_runs_name_as_a_pattern(tmp_path):
    ours, other = (Store(Folder(str(tmp_path / name))) for name in ("run[1]", "run1"))
    for store in ours, other:
        store.table("stage-key").finish(0, {})
    ours.keep_only([])
    assert (ours.table("stage-key").has(), other.table("stage-key").has()) == (False, True)


def test_threads_that_switch_during_garbage_collection_still_load_their_chunks(table):
    table.finish(0, {f"array{number}": VALUES[number] for number in range(20)})

    def load(depth):
        return load(depth - 1) if depth else table.summary(0)["array19"].tolist()

    def switch(*_):
        if inspect.currentframe().f_back.f_code is ast.parse.__code__:
            time.sleep(1e-4)

    thresholds = gc.get_threshold()
    gc.set_threshold(1, 10**6, 10**6)
    gc.callbacks.append(switch)
    try:
        assert overlapped(load, range(16)) == [VALUES[19].tolist()] * 16
    finally:
        gc.callbacks.remove(switch)
        gc.set_threshold(*thresholds)


LONG = np.random.default_rng(0).integers(-20, 20, (2 * SHARD_ROWS, 32, 128), np.int8)


def with_long_rows(path):
    table = Store(Folder(str(path))).table("stage-key").with_arrays({"long": LONG[0]})
    table.write_metadata(2)
    for shard, chunk in enumerate(np.split(LONG, 2)):
        table.write_shard("long", shard, chunk)
    return table, path / table.path / "long/c.0.0.0"


@pytest.fixture(scope="module")
def long_rows(tmp_path_factory):
    table, file = with_long_rows(tmp_path_factory.mktemp("long"))
    return table, file, file.read_bytes()


def test_zarr_reads_a_chunk_whose_rows_are_stored_apart(tmp_path):
    _, file = with_long_rows(tmp_path)
    assert (zarr.open_array(file.parent, mode="r")[:] == LONG).all()


@given(rows=st.lists(st.integers(0, len(LONG) - 1), max_size=8))
def test_a_few_long_rows_of_a_large_archive_are_read_without_their_chunks(long_rows, rows):
    table, file, whole = long_rows
    file.write_bytes(whole)
    with patch("distcat.storage.rows.CACHE_BYTES", 1), patch.object(Folder, "read", side_effect=AssertionError):
        assert (take({"long": table}, np.array(rows, int))["long"] == LONG[rows]).all()


def test_chunks_that_fit_the_cache_are_read_whole_and_once(tmp_path):
    table, file = with_long_rows(tmp_path)
    take({"long": table}, np.array([3]))
    file.unlink()
    assert (take({"long": table}, np.array([7]))["long"] == LONG[7]).all()


def test_single_rows_come_from_a_chunk_as_zarr_writes_it(tmp_path):
    table, file = with_long_rows(tmp_path)
    zarr.open_array(file.parent)[:] = LONG[::-1]
    assert (table.read_rows("long", 0, np.array([9, 2])) == LONG[::-1][[9, 2]]).all()


@given(place=st.integers(0, 9000), bit=st.none() | st.integers(0, 7))
def test_a_row_of_a_damaged_chunk_is_right_or_refused(long_rows, place, bit):
    table, file, whole = long_rows
    flipped = bytes([whole[place] ^ 1 << (bit or 0)])
    file.write_bytes(whole[:place] + (b"" if bit is None else flipped + whole[place + 1 :]))
    with suppress(Damaged):
        assert (table.read_rows("long", 0, np.array([0, 1, 2])) == LONG[:3]).all()
    with pytest.raises(Damaged):
        table.read_rows("long", 0, np.arange(SHARD_ROWS))
