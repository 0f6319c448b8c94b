import pytest

from distcat import UsageError
from distcat.sources.names import read_names

NAMES = ["cat", "sea lion", "café"]


@pytest.mark.parametrize(
    "content",
    [
        "cat\nsea lion\ncafé\n".encode(),
        "\r\n cat \r\n\r\nsea  lion\r\ncafé\r\nCAT\r\nsea_lion".encode("utf-8-sig"),
        "cat\nsea lion\ncafe\u0301".encode("utf-16"),
        "cat, sea lion, café".encode("cp1252"),
        "cat;sea lion;café;\n".encode(),
        "# my classes\ncat,\nsea lion,\n,\ncafé,\n".encode(),
        "```\ncat,\nsea\tlion,\ncafé,\n```".encode(),
        "Class\ncat\nsea lion\ncafé".encode(),
        "My classes\n\nid;Name\n1;cat\n2;sea lion\n;\n3;café".encode(),
        'label\tcount\n"cat"\t3\nsea lion\t4\ncafé\t5'.encode(),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_names(tmp_path, content):
    (file := tmp_path / "classes").write_bytes(content)
    assert read_names(str(file), "classes", 10) == NAMES


@pytest.mark.parametrize("typed", ["cat,sea lion,café", " cat ; sea lion,, café,Cat", NAMES])
def test_names_may_be_typed(typed):
    assert read_names(typed, "classes", 10) == NAMES


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (" , ", "No classes"),
        ("absent.txt", "absent.txt.*No such file"),
        ("a,b,c,d", "4 classes, and the limit is 3"),
        ("./", "is a folder"),
        ("x" * 300, "at most 200 characters"),
    ],
)
def test_what_cannot_be_used_is_refused_with_its_cause(given, cause):
    with pytest.raises(UsageError, match=cause):
        read_names(given, "classes", 3)


def test_a_table_without_a_header_is_ambiguous(tmp_path):
    (file := tmp_path / "classes.csv").write_text("1,cat\n2,dog\n")
    with pytest.raises(UsageError, match="both '1' and 'cat'"):
        read_names(file, "classes", 10)


def test_a_header_alone_is_no_name(tmp_path):
    (file := tmp_path / "classes.csv").write_text("name,count\n")
    with pytest.raises(UsageError, match="No classes"):
        read_names(file, "classes", 10)
