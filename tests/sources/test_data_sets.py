import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distcat.errors import UsageError
from distcat.sources import archives
from distcat.sources.reading import Unreadable, read_files, read_url
from tests.sources.helpers import contents, listing, pack, save_parquet, write

IMAGES = [b"\xff\xd8\xff" + random.Random(number).randbytes(50) for number in range(20)]


def column(table, name):
    return dict(zip(table["path"].str.replace(r"^\w+://|::.*", "", regex=True), table[name], strict=True))


def test_a_samples_side_files_get_no_rows_and_its_cls_is_its_label(tmp_path):
    members = {"0.cls": b"3\n", "0.jpg": b"a", "0.json": b"{}", "0.seg.png": b"b", "._0.cls": b"junk"}
    members |= {"d.1/1.jpg": b"c", "d.1/1.meta.json": b"{}", "2.jpg": b"d", "README.txt": b"e"}
    labels = {"0.jpg": "3", "0.seg.png": "3", "._0.cls": "", "d.1/1.jpg": "", "2.jpg": "", "README.txt": ""}
    assert column(listing(pack(tmp_path / "a.tar", members)), "label") == labels


def test_an_ordinary_tar_keeps_every_row(tmp_path):
    names = ["a.jpg", "a.txt", "b.jpg", "b.mov", "c.jpg"]
    assert list(column(listing(pack(tmp_path / "a.tar", dict.fromkeys(names, b"1"))), "size")) == names


def test_a_range_of_shards_is_those_shards_and_no_fewer(tmp_path):
    shards = [pack(tmp_path / f"shard-{number:03}.tar", {"0.jpg": b"1"}) for number in range(4)]
    assert listing(tmp_path / "shard-{000..002}.tar").equals(listing(*shards[:3]))
    shards[1].unlink()
    for last, missing in ("002", "001"), ("999", "999"):
        with pytest.raises(UsageError, match=f"shard-{missing}.tar does not exist"):
            listing(tmp_path / f"shard-{{000..{last}}}.tar")


def test_a_hugging_face_file_gives_its_images_names_and_labels(tmp_path):
    cells = [{"bytes": IMAGES[0], "path": "x/cat.jpg"}, {"bytes": IMAGES[1], "path": None}, None]
    cells += [{"bytes": b"text", "path": "https://host/b.jpg?token=secret"}]
    about = {"huggingface": json.dumps({"info": {"features": {"label": {"names": ["cat", "dog"]}}}})}
    path = save_parquet(tmp_path / "a.parquet", {"image": cells, "label": [0, -1, 1, None]}, 3, about)
    table = listing(path)
    assert column(table, "label") == {"image/0/cat.jpg": "cat", "image/1": "", "image/2": "dog", "image/3/b.jpg": ""}
    failures = [Unreadable(reason, False) for reason in ("a row with no image bytes", "its bytes are not an image")]
    assert list(contents(table).values()) == [*IMAGES[:2], *failures]
    assert [read_url(member) for member in table["path"][:2]] == IMAGES[:2]
    assert listing(tmp_path).equals(table) and listing(tmp_path, known=table, spread=None).equals(table)
    (tmp_path / "some.txt").write_text(table["path"][1])
    assert list(contents(listing(tmp_path / "some.txt")).values()) == [IMAGES[1]]
    for member in "image/9", "label/0", "image":
        with pytest.raises(UsageError, match="no such image"):
            read_url(f"parquet://{member}::{path}")


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        (
            {"md5": [b"1", b"2"], "content": IMAGES[:2], "path": ["/a/1.jpg", "2.jpg"]},
            ["content/0/1.jpg", "content/1/2.jpg"],
        ),
        ({"jpg": pa.array(IMAGES[:2], pa.large_binary())}, ["jpg/0", "jpg/1"]),
        ({"images": [[{"bytes": image, "path": None} for image in IMAGES[:2]]]}, ["images/0", "images/0.1"]),
    ],
)
def test_other_shapes_of_an_image_column(tmp_path, columns, names):
    table = listing(save_parquet(tmp_path / "a.parquet", columns))
    assert list(column(table, "size")) == names
    assert list(contents(table).values()) == [read_url(path) for path in table["path"]] == IMAGES[:2]


def test_one_of_two_image_columns_is_taken_and_exclude_chooses_the_other(tmp_path):
    path = save_parquet(tmp_path / "a.parquet", {"mask": IMAGES[:1], "image": IMAGES[1:2]})
    problems = {"image/0": "", "mask": "left out: the images are taken from the column image"}
    assert column(listing(path), "problem") == problems
    assert column(listing(path, exclude=["image"]), "problem") == {
        "image": "left out: matches --exclude image",
        "mask/0": "",
    }


@pytest.mark.parametrize(
    "columns", [{"path": ["a.jpg"], "md5": [b"12"]}, {"image": [{"bytes": None, "path": "a.jpg"}]}]
)
def test_a_file_without_images_is_a_list_and_inside_a_folder_only_a_file(tmp_path, columns):
    write(tmp_path, "a.jpg")
    path = save_parquet(tmp_path / "b.parquet", columns | {"label": [0]})
    assert list(listing(path)["path"]) == [f"{tmp_path}/a.jpg"]
    table = listing(tmp_path)
    assert list(table["path"]) == [f"{tmp_path}/a.jpg", str(path)]
    assert listing(tmp_path, known=table, spread=None).equals(table)


@given(group_rows=st.integers(1, 21), rows=st.lists(st.integers(0, 19), max_size=12))
def test_rows_are_read_in_any_order_and_in_order_each_needed_group_once(tmp_path, group_rows, rows):
    files = listing(save_parquet(tmp_path / "a.parquet", {"image": IMAGES}, group_rows)).to_dict("records")
    assert list(read_files([files[row] for row in rows], bool)) == [IMAGES[row] for row in rows]
    groups, batches = [], pq.ParquetFile.iter_batches

    def watched(self, size, row_groups, **options):
        groups.extend(row_groups)
        return batches(self, size, row_groups, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pq.ParquetFile, "iter_batches", watched)
        list(read_files([files[row] for row in sorted(rows)], bool))
    assert groups == sorted({row // group_rows for row in rows})


@given(place=st.floats(0, 0.999), cut=st.booleans())
def test_damage_after_the_listing_never_gives_wrong_bytes_and_before_it_never_stops_it(tmp_path, place, cut):
    table = listing(path := save_parquet(tmp_path / "a.parquet", {"image": IMAGES}, 7))
    data = bytearray(path.read_bytes())
    data[at := int(place * len(data))] ^= 0x10
    path.write_bytes(data[:at] if cut else data)
    for read, image in zip(contents(table).values(), IMAGES, strict=True):
        assert read == image or isinstance(read, Unreadable)
    after = listing(tmp_path)
    assert len(after) == len(IMAGES) or str(path) in set(after["path"])


def test_a_file_with_too_many_rows_gets_one_row(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_MEMBERS", 10)
    assert list(listing(save_parquet(tmp_path / "a.parquet", {"image": IMAGES}))["problem"]) == [archives.TOO_MANY]
