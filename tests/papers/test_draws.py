import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from distcat.errors import UsageError
from distcat.papers.draws import drawn, find_classes
from distcat.papers.plan import Draw
from distcat.papers.randomise import DIAGONALS, SIDE, composite

CLASSES = {name: np.array([f"/{name}/{n}.jpg" for n in range(size)]) for size, name in enumerate("abcdef", 3)}


def test_classes_are_the_folders_of_files_named_as_images():
    paths = ["/s/cat/2.JPG", "/s/cat/1.png", "/s/cat/Thumbs.db", "/s/cover.jpg", "/s/test/dog/1.jpg"]
    found = find_classes(pd.DataFrame({"path": paths}), "/s")
    assert {name: list(members) for name, members in found.items()} == {"cat": paths[1::-1], "dog": paths[4:]}
    with pytest.raises(UsageError, match="two classes or more"):
        find_classes(pd.DataFrame({"path": paths[:4]}), "/s")


@given(st.integers(2, 5), st.integers(1, 8), st.integers(0, 2**32 - 1))
def test_a_draw_has_its_sizes_and_lies_within_a_larger_one(classes, per_class, seed):
    small = drawn(CLASSES, Draw(classes=classes, per_class=per_class), seed)
    assert small.nunique() == classes
    assert all(count == min(per_class, len(CLASSES[name])) for name, count in small.value_counts().items())
    assert all(path in CLASSES[name] for path, name in small.items())
    assert set(small.index) < set(drawn(CLASSES, Draw(classes=classes + 1, per_class=per_class + 1), seed).index)


def test_seeds_draw_other_classes_and_other_images():
    assert len({frozenset(drawn(CLASSES, Draw(classes=2), seed)) for seed in range(10)}) > 5
    assert len({frozenset(drawn(CLASSES, Draw(per_class=2), seed).index) for seed in range(10)}) == 10


@given(st.integers(50, 600), st.integers(50, 600), st.integers(0, 1000))
def test_a_randomised_picture_lies_whole_on_its_background(width, height, seed):
    picture, background = Image.new("RGB", (width, height), "red"), Image.new("RGB", (30, 20), "blue")
    red, _, blue = np.asarray(composite(picture, background, np.random.default_rng(seed))).sum(axis=(0, 1)) / 255
    diagonal = np.sqrt(red * (width / height + height / width)) / SIDE
    assert 0.97 * DIAGONALS[0] < diagonal < 1.03 * DIAGONALS[1]
    assert red + blue == pytest.approx(SIDE**2, rel=0.01)


@pytest.mark.parametrize(
    "pattern",
    [
        "/.home/s/{}/images/1.jpg",
        "s3://bucket/{}/1.jpg",
        "tar://top/{}/1.jpg::file:///a.tar",
        "zip://{}/1.png::s3://b/a.zip",
    ],
)
def test_classes_are_found_in_archives_buckets_and_deeper_folders(pattern):
    paths = [pattern.format(name) for name in ("cat", "dog")]
    hidden = [paths[0].replace("1.", name) for name in ("._1.", ".ipynb_checkpoints/1.", "__MACOSX/1.")]
    found = find_classes(pd.DataFrame({"path": hidden + paths}), "source")
    assert {name: list(members) for name, members in found.items()} == {"cat": paths[:1], "dog": paths[1:]}
