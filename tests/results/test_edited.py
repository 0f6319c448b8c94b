"""Carrying edits over, on results that are only a table: the cuts here are whatever a test needs them to be."""

import hashlib
import tempfile
from types import SimpleNamespace

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distcat.results.edit_log import Round, keep_assignment
from distcat.results.edited import Edited
from distcat.storage.folder import Folder


def content(image):
    return hashlib.sha256(str(image).encode()).hexdigest()[:32]


def cut(folder, labels):
    """Image i is in the category of the i-th digit, or absent where there is a dot."""
    rows = [(f"/{image}", content(image), int(label)) for image, label in enumerate(labels) if label != "."]
    files = pd.DataFrame(rows, columns=["path", "hash", "category"]).assign(
        status="ok", duplicate_of="", confidence=0.5
    )
    return SimpleNamespace(files=files, store=SimpleNamespace(folder=Folder(str(folder))))


def carried(folder, then, now, names=(), merges=(), moves=()):
    shown = Edited(cut(folder, then), [])
    keep_assignment(Folder(str(folder)), shown.assignment)
    moves = {content(image)[:16]: to for image, to in dict(moves).items()}
    facts = {"report": shown.report, "first_new": shown.numbers[-1] + 1, "cut": "", "file": ""}
    return Edited(cut(folder, now), [Round(names=dict(names), merges=list(merges), moves=moves, **facts)])


def labels(run):
    return "".join(map(str, run.images["category"]))


@pytest.mark.parametrize(
    ("now", "names"),
    [
        ("1111100000", {1: "cats"}),
        ("1111000001", {1: "cats"}),  # Nearly the same images.
        ("2211100000", {1: "cats", 2: "cats (2)"}),
        ("0000011111000000000000", {0: "cats"}),  # Outnumbered by added images.
        ("0000000000", {}),  # Half of these are not cats.
        ("1000000000", {}),  # One cat is not the category.
        (".....00000", {}),
    ],
)
def test_a_name_goes_to_the_categories_made_of_its_images(tmp_path, now, names):
    run = carried(tmp_path, "0000011111", now, names={0: "cats"})
    assert run.names == names
    assert run.not_carried == ([] if names else ["the name 'cats'"])


@pytest.mark.parametrize(
    ("now", "expected", "fits"),
    [
        ("222000111", "000000111", True),
        ("230000111", "000000111", True),
        ("000000000", "000000000", True),  # Together already.
        ("000111111", "000111111", False),  # Merging would take the third category in too.
    ],
)
def test_a_merge_joins_what_holds_its_images_and_nothing_else(tmp_path, now, expected, fits):
    run = carried(tmp_path, "000111222", now, merges=[[1, 0]])
    assert (labels(run), not run.not_carried) == (expected, fits)


def test_a_move_follows_the_images_that_it_was_to(tmp_path):
    assert labels(carried(tmp_path, "000111222", "111222000", moves={0: 2})) == "011222000"
    assert labels(carried(tmp_path, "000111222", "000111111", moves={0: 2})) == "100111111"
    scattered = carried(tmp_path, "000111222", "000111012", moves={0: 2, 3: 2})
    assert (labels(scattered), scattered.not_carried) == (
        "000111012",
        ["the move of 2 images to the earlier category 2"],
    )


def test_a_made_category_keeps_its_number_when_add_makes_others(tmp_path):
    for now, expected in [("0011", "2011"), ("001122", "201133"), ("00112233", "20113344")]:
        run = carried(tmp_path, "0011", now, moves={0: "mine"})
        assert (labels(run), run.names) == (expected, {2: "mine"})


@given(
    st.text("0123", min_size=8, max_size=8).map(lambda rest: "0123" + rest),
    st.permutations("0123"),
    st.dictionaries(st.integers(0, 11), st.integers(0, 3)),
    st.lists(st.integers(0, 3), min_size=2, max_size=4, unique=True),
)
def test_edits_are_exact_however_the_same_categories_are_numbered(then, order, moves, merge):
    now = then.translate(str.maketrans("0123", "".join(order)))
    with tempfile.TemporaryDirectory() as folder:
        run = carried(folder, then, now, merges=[merge], moves=moves)
    plain = [moves.get(image, int(label)) for image, label in enumerate(then)]
    assert labels(run) == "".join(order[merge[0] if label in merge else label] for label in plain)
    assert run.not_carried == []
