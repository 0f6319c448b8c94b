import csv
import os

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distcat.errors import UsageError
from distcat.sources import lists
from distcat.sources.lists import read_paths
from tests.sources.helpers import write

NAMES = ["a, b.jpg", "sub/é.png"]


@pytest.fixture(params=["files present", "files absent"])
def folder(request, tmp_path):
    if request.param == "files present":
        write(tmp_path, *NAMES)
    return tmp_path


def read_labels(url):
    return lists.read_labels(url).to_dict()


def save(folder, content):
    (folder / "list.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(folder / "list.csv")


@pytest.mark.parametrize(
    "content",
    [
        "a, b.jpg\nsub/é.png",
        "\ufeffa, b.jpg\r\n\r\n  ./sub/é.png \r\n",
        "a, b.jpg\rsub\\é.png\r",
        '"a, b.jpg"\n"sub/é.png"\n"a, b.jpg"\n',
        "My photos, 2027\n\nFile Name\na, b.jpg\n# the rest\nsub/é.png\n",
        'id,Image_Path,size\n1,"a, b.jpg",2.5\n,,\n2,sub/é.png,3\n',
        "sep=;\nTitle;;\n;;\nsize;PATH;filename\n1,5;a, b.jpg;x.jpg\n2;sub/é.png;y.jpg\n",
        "1\ta, b.jpg\n2\tsub/é.png\n",
        "Datei;Art\na, b.jpg;Katze\nsub/é.png;Hund\n".encode("cp1252"),
        "path\r\na, b.jpg\r\nsub/é.png\r\n".encode("utf-16"),
    ],
)
def test_path_lists_as_people_save_them(folder, content):
    assert read_paths(save(folder, content)) == [f"{folder}/{name}" for name in NAMES]


@pytest.mark.parametrize(
    "content",
    [
        'path,label\n"a, b.jpg",NA\nsub/é.png,007\nother.jpg,\n',
        '"a, b.jpg", NA\r\nsub\\é.png, 007\r\n',
        "NA;a, b.jpg\n007;sub/é.png\n",
        'Labels, checked\n\n,Class,note,Image\n0,NA,"x\ny","a, b.jpg"\n1,007,,sub/é.png\n2,007,,sub/é.png\n',
        "path\tcategory\tlabel\na, b.jpg\t1\tNA\npath\tcategory\tlabel\nsub/é.png\t2\t007\n",
        "Datei;Art;\na, b.jpg;NA;\nsub/é.png;007;\n",
    ],
)
def test_labels_as_people_save_them(folder, content):
    assert read_labels(save(folder, content)) == {f"{folder}/{NAMES[0]}": "NA", f"{folder}/{NAMES[1]}": "007"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,label\na.jpg,cat\n\n./a.jpg,dog\n", "line 2 labels .* 'cat', and line 4 labels it 'dog'"),
        ("a.jpg,cat,black\n", "line 1, 'cat' and 'black' could each be the label"),
        ("a.jpg,b.jpg\n", "line 1, 'a.jpg' and 'b.jpg' could each be the path"),
        ("path,label\na.jpg,cat\nb, c.jpg,dog\n", "line 3 has more cells"),
        ('path,label\na.jpg,"cat\nb.jpg,dog\n', "line 2 is not valid CSV"),
        ("a.jpg\nb.jpg\n", "no column holds the label"),
        ("path,label\n", "names no files"),
        (b"PK\3\4\0\0", "not text"),
    ],
)
def test_what_is_ambiguous_is_named_by_its_line(tmp_path, content, message):
    with pytest.raises(UsageError, match=message):
        read_labels(save(tmp_path, content))


def test_labels_that_look_alike_are_one_label(tmp_path):
    labels = read_labels(save(tmp_path, "a.jpg,big\xa0caf\xe9\nb.jpg,big  cafe\u0301\n"))
    assert list(labels.values()) == ["big café"] * 2


def test_a_folder_named_like_a_header_is_not_dropped_in_silence(tmp_path):
    write(tmp_path, "photos/a.jpg", "scans/b.jpg")
    assert read_paths(save(tmp_path, "photos\nphotos/a.jpg\n")) == [f"{tmp_path}/photos/a.jpg"]
    with pytest.raises(UsageError, match="line 1, 'photos' could be a header or the folder"):
        read_paths(save(tmp_path, "photos\nscans\n"))


def test_parquet(tmp_path):
    table = pd.DataFrame({"image": [b"", b""], "URL": ["s3://k:s@b/a.jpg", "b.jpg"], "label": [7, 8]})
    table.to_parquet(path := str(tmp_path / "list.parquet"))
    assert read_paths(path) == ["s3://k:s@b/a.jpg", f"{tmp_path}/b.jpg"]
    assert read_labels(path) == {"s3://b/a.jpg": "7", f"{tmp_path}/b.jpg": "8"}


def test_escapes_and_backslashes_in_real_names_are_understood(tmp_path):
    write(tmp_path, os.fsdecode(b"caf\xe9.jpg"), "a\\b.jpg")
    assert read_paths(save(tmp_path, "caf\\xe9.jpg\na\\b.jpg")) == [f"{tmp_path}/caf\\xe9.jpg", f"{tmp_path}/a\\b.jpg"]


TEXT = st.text("ab1 ,;'\"é|#", min_size=1, max_size=8).map(lambda text: " ".join(text.split())).filter(bool)


@given(st.dictionaries(TEXT.map("{}.jpg".format), TEXT, min_size=1), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_wrote_is_read_back(tmp_path, labels, separator):
    with (tmp_path / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("path", "label"), *labels.items()])
    assert read_labels(str(tmp_path / "labels.csv")) == {f"{tmp_path}/{name}": label for name, label in labels.items()}


def test_a_quoted_carriage_return_stays_part_of_a_name(tmp_path):
    (tmp_path / "labels.csv").write_bytes(b'path,label\r\n"a\rb.jpg",cat\r\n')
    assert read_labels(str(tmp_path / "labels.csv")) == {f"{tmp_path}/a\rb.jpg": "cat"}
