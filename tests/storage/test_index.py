"""Reading an index's lists by byte range."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distcat.storage import index
from distcat.storage.folder import Folder
from distcat.storage.space import Space
from distcat.storage.tables import Damaged, Store

PARTITIONS, LISTS, ROWS = 3, 8, 40  # The last two are a partition's.
VECTORS = np.random.default_rng(0).normal(size=(PARTITIONS * ROWS, 5)).astype(np.float16)
LIST_OF = np.arange(len(VECTORS)) // ROWS * LISTS + np.arange(len(VECTORS)) % LISTS
PLACES = np.where(np.arange(len(VECTORS)) % 7 == 0, -1, np.arange(len(VECTORS))[::-1])


def written(folder):
    table = Store(Folder(str(folder))).table("index-0")
    for chunk, numbers in enumerate(np.split(np.arange(len(VECTORS), dtype=np.int32), PARTITIONS), 1):
        arrays = {"vectors": VECTORS[numbers], "numbers": numbers}
        table.finish(chunk, index.write_lists(table, chunk, arrays, LIST_OF[numbers] % LISTS, np.zeros((LISTS, 5))))
    index.write_quantiser(table, np.zeros((PARTITIONS, 5)))
    columns = {"vectors": table.with_arrays({"vectors": VECTORS[0]})}
    return index.Reader(table, Space(table, columns, lambda arrays: arrays["vectors"]), lambda: PLACES)


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    return written(tmp_path_factory.mktemp("run"))


@given(st.sets(st.integers(0, PARTITIONS * LISTS - 1)), st.integers(0, 300), st.integers(1, 2000))
def test_the_wanted_lists_come_with_their_present_images(reader, wanted, gap, held):
    with patch.multiple(index, _GAP_BYTES=gap, _HELD_BYTES=held):
        found = list(reader.lists(np.array(sorted(wanted), int)))
    assert [number for number, _, _ in found] == sorted(wanted)
    for number, images, vectors in found:
        is_member = (number == LIST_OF) & (PLACES >= 0)
        assert images.tolist() == PLACES[is_member].tolist()
        assert vectors.tolist() == VECTORS[is_member].tolist()


def test_lists_that_lie_close_share_a_request_and_nothing_else_is_read(reader, monkeypatch):
    list_bytes = ROWS // LISTS * (VECTORS[0].nbytes + 4)
    monkeypatch.setattr(index, "_GAP_BYTES", list_bytes)
    with patch.object(Folder, "read_range", autospec=True, side_effect=Folder.read_range) as read:
        list(reader.lists(np.array([0, 2, 7, 8])))
    lengths = [(stop - start) / list_bytes for (_, _, start, stop), _ in read.call_args_list]
    assert sorted(lengths) == [1, 1, 3]


@pytest.mark.parametrize("harm", ["changed", "cut short", "deleted"])
def test_a_damaged_list_names_its_chunk(tmp_path, harm):
    reader = written(tmp_path)
    file = tmp_path / reader.table.path / "done/2"
    data = file.read_bytes()
    at = data.index(VECTORS[ROWS + 1].tobytes())
    file.unlink()
    if harm != "deleted":
        file.write_bytes(data[:at] + (bytes([data[at] ^ 1]) + data[at + 1 :]) * (harm == "changed"))
    with pytest.raises(Damaged, match="Chunk 2 "):
        list(reader.lists(np.array([1, LISTS + 1])))


def test_a_partition_of_format_1_is_read_too(tmp_path):
    reader, numbers = written(tmp_path), np.arange(ROWS)
    reader.table.finish(1, {"vectors": VECTORS[numbers], "numbers": numbers})
    images, arrays = reader.partition(0)
    present = numbers[PLACES[numbers] >= 0]
    assert images.tolist() == PLACES[present].tolist()
    assert arrays["vectors"].tolist() == VECTORS[present].tolist()
