import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from distcat.errors import UsageError
from distcat.sources.exclusions import LEFT_OUT, Exclusions, stored_pattern
from tests.sources.helpers import listing, pack, write

PHOTOS = ["a.jpg", "recycled/b.jpg", "_c.jpg", ".hidden/d.jpg", "x.photoslibrary/originals/e.jpg", "resources/f.jpg"]
CLUTTER = {
    "@eaDir": "@eaDir/a.jpg/SYNOPHOTO_THUMB_M.jpg",
    "trip/.@__thumb": "trip/.@__thumb/s100a.jpg",
    ".thumbnails": ".thumbnails/normal/1.jpg",
    "#recycle": "#recycle/._old.jpg",
    "$Recycle.Bin": "$Recycle.Bin/S-1/$R1.jpg",
    ".Trashes": ".Trashes/501/old.jpg",
    ".Trash-1000": ".Trash-1000/files/old.jpg",
    "__MACOSX": "__MACOSX/._a.jpg",
    "._a.jpg": "._a.jpg",
    "x.photoslibrary/resources": "x.photoslibrary/resources/derivatives/e.jpg",
}


def split(table, folder):
    """The names that are taken, and those that are left out."""
    names = table["path"].str.replace(r"^(zip|tar)://|::.*", "", regex=True).str.removeprefix(f"{folder}/")
    left_out = table["problem"].str.startswith(LEFT_OUT)
    return sorted(names[~left_out]), sorted(names[left_out])


@pytest.fixture(params=["folder", "pattern", "list", "a.zip", "a.tar", "members"])
def source_of(request, tmp_path):
    """Puts files where one kind of source leads."""

    def make(names):
        if request.param in ("a.zip", "a.tar"):
            return pack(tmp_path / request.param, dict.fromkeys(names, b"1"))
        if request.param == "members":
            pack(tmp_path / "a.zip", dict.fromkeys(names, b"1"))
            (tmp_path / "list.txt").write_text("\n".join(f"zip://{name}::a.zip" for name in names))
            return tmp_path / "list.txt"
        write(tmp_path / "photos", *names)
        (tmp_path / "list.txt").write_text("\n".join(f"photos/{name}" for name in names))
        return tmp_path / {"folder": "photos", "pattern": "photos/**/*.jpg", "list": "list.txt"}[request.param]

    return make


def test_clutter_gets_one_row_for_each_folder_or_file_unless_it_is_asked_for(source_of, tmp_path):
    source = source_of(everything := [*PHOTOS, *CLUTTER.values()])
    table = listing(source)
    assert split(table, tmp_path / "photos") == (sorted(PHOTOS), sorted(CLUTTER))
    assert listing(source, known=table).equals(table)
    assert split(listing(source, known=table, include_clutter=True), tmp_path / "photos") == (sorted(everything), [])


@pytest.mark.parametrize(
    ("pattern", "left_out"),
    [
        ("raw", ["2019/raw", "raw"]),
        ("raw/", ["2019/raw", "raw"]),
        ("**/raw/**", ["2019/raw", "raw"]),
        ("2019/raw", ["2019/raw"]),
        ("2019/*.jpg", ["2019/b.jpg"]),
        ("2019/**/*.jpg", ["2019/b.jpg", "2019/raw/c.jpg"]),
        ("{a,b}.jpg", ["2019/b.jpg", "a.jpg"]),
        ("*.jpg/", []),
        ("RAW", []),
        ("tré [2020]", ["tre\u0301 [2020]"]),
    ],
)
def test_patterns(source_of, tmp_path, pattern, left_out):
    names = [
        "a.jpg",
        "2019/b.jpg",
        "2019/raw/c.jpg",
        "raw/d.jpg",
        "raw/e.jpg",
        "tre\u0301 [2020]/f.jpg",
        "drawer/g.jpg",
    ]
    taken = [name for name in sorted(names) if not any(f"{name}/".startswith(f"{gone}/") for gone in left_out)]
    assert split(listing(source_of(names), exclude=[pattern]), tmp_path / "photos") == (taken, left_out)


def test_a_source_is_taken_whatever_its_name_unless_a_star_swept_it_in(tmp_path):
    write(tmp_path, "#recycle/old/a.jpg", "trip/b.jpg", "c.png")
    assert split(listing(tmp_path / "#recycle"), tmp_path) == (["#recycle/old/a.jpg"], [])
    assert split(listing(tmp_path / "#recycle/old/*.jpg"), tmp_path) == (["#recycle/old/a.jpg"], [])
    assert split(listing(tmp_path, tmp_path / "#recycle"), tmp_path)[1] == []
    swept = listing(*tmp_path.iterdir(), exclude=["*.png"])
    assert split(swept, tmp_path) == (["trip/b.jpg"], ["#recycle", "c.png"])


def test_a_pattern_may_start_from_a_place_and_keeps_no_secret(tmp_path, monkeypatch):
    write(tmp_path, "raw/a.jpg", "2019/raw/b.jpg")
    monkeypatch.chdir(tmp_path)
    assert split(listing(tmp_path, exclude=[stored_pattern("./raw/")]), tmp_path) == (["2019/raw/b.jpg"], ["raw"])
    assert stored_pattern("s3://key:secret@bucket/raw") == "s3://bucket/raw"
    with pytest.raises(UsageError, match="more than 1,000 names"):
        stored_pattern("{1..1001}.jpg")


def test_an_empty_clutter_folder_does_not_pass_for_a_mounted_drive(tmp_path):
    (tmp_path / "@eaDir").mkdir()
    with pytest.raises(UsageError, match="mounted"):
        listing(tmp_path)


@given(
    st.lists(st.sampled_from(["a", "b", "*", "a*", "**"]), min_size=1, max_size=4).filter(lambda p: p[-1] != "**"),
    st.lists(st.lists(st.sampled_from(["a", "b", "ab"]), min_size=1, max_size=5), min_size=10, max_size=10),
)
def test_a_pattern_matches_as_its_plain_regular_expression_does(parts, paths):
    plain = "".join("(/[^/]+)*" if part == "**" else "/" + part.replace("*", "[^/]*") for part in parts) + "$"
    for path in map("/".join, paths):
        assert bool(Exclusions(["/".join(parts)]).reason(path, False)) == bool(re.search(plain, f"/{path}"))
