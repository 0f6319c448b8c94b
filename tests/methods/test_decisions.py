"""Decisions under cuts that are whatever a test needs them to be."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distcat.methods.assignments import Assignments
from distcat.methods.decisions import Entry, Replay, settle
from distcat.results.statements import statements
from distcat.storage.journal import Shown


def cut(labels):
    """Image i is in the category of the i-th digit, or absent where there is a dot."""
    found = {image + 1: int(label) for image, label in enumerate(labels) if label != "."}
    return replace(Assignments.plain(np.array(list(found), np.uint64), np.array(list(found.values()))), cut=labels)


def edited(labels, journal=(), names=(), merges=(), moves=(), seen=None):
    """The journal, with edits to the report that showed the first `seen` of its entries."""
    seen, assignments = len(journal) if seen is None else seen, cut(labels)
    shown = Shown(assignments.ids, settle(assignments, journal[:seen]).numbers)
    moves = {image + 1: to for image, to in dict(moves).items()}
    stated = statements(dict(names), list(merges), moves, shown, seen, settle(assignments, journal))
    return [*journal, Entry(len(journal), stated, seen, labels)]


def outcome(labels, journal):
    categories = settle(cut(labels), journal)
    return "".join(map(str, categories.numbers)), categories.names, categories.decided.not_in_force


@pytest.mark.parametrize(
    ("now", "numbers", "cats"),
    [
        ("0000011111", "0000011111", 0),
        ("1111100000", "1111100000", 1),
        ("2211100000", "1111100000", 1),  # A finer cut does not split it,
        ("0000000000", "1111100000", 1),  # nor does a coarser one swallow it.
        ("...0011111", "0011111", 0),
    ],
)
def test_a_name_holds_for_its_images_under_any_cut(now, numbers, cats):
    assert outcome(now, edited("0000011111", names={0: "cats"})) == (numbers, {cats: "cats"}, [])


def test_what_has_no_images_left_is_listed():
    journal = edited("000111222333", names={0: "cats"}, merges=[[1, 2]], moves={10: 0, 11: 0})
    assert outcome(".........3..", journal)[2] == [
        "the move of 2 images that the archive no longer holds (edit 0)",
        "a merge, whose images the archive no longer holds (edit 0)",
        "the name 'cats', whose images the archive no longer holds (edit 0)",
    ]
    assert outcome("000...", edited("000111", moves={0: 1}))[2] == [
        "the move of 1 image to images that the archive no longer holds (edit 0)"
    ]


def test_a_merge_joins_its_images_and_no_others():
    journal = edited("000111222", merges=[[1, 0]])
    assert [outcome(now, journal)[0] for now in ("000111222", "000111111")] == ["111111222", "000000111"]


def test_a_move_follows_most_of_the_images_that_it_was_to_and_leaves_them_to_the_cut():
    journal = edited("000111222", moves={0: 2})
    assert [outcome(now, journal)[0] for now in ("111222000", "000111133")] == ["011222000", "300111133"]


def test_an_empty_name_hands_a_category_back_to_the_cut():
    journal = edited("000111", edited("000111", names={0: "cats"}, moves={3: 0}), names={0: ""})
    assert [outcome(now, journal) for now in ("000111", "002111")] == [("000011", {}, []), ("002011", {}, [])]


def test_a_rename_reaches_the_images_that_were_away():
    journal = edited("..0111", edited("000111", names={0: "cats"}), names={0: "kittens"})
    assert outcome("000111", journal) == ("000111", {0: "kittens"}, [])


def test_edits_to_an_earlier_report_leave_later_moves_alone():
    journal = edited("000111", edited("000111", moves={0: 1, 3: 0}), names={0: "cats"}, seen=0)
    assert outcome("000111", journal) == ("100011", {0: "cats"}, [])


def test_a_name_that_an_edit_replaced_unseen_is_listed():
    journal = edited("0011", edited("0011", names={0: "cats"}), names={0: "dogs"}, seen=0)
    assert outcome("0011", journal)[1:] == (
        {0: "dogs"},
        ["the name 'cats', whose images later edits put elsewhere (edit 0)"],
    )


def test_two_categories_may_swap_names():
    journal = edited("0011", edited("0011", names={0: "a", 1: "b"}), names={0: "b", 1: "a"})
    assert outcome("0011", journal) == ("0011", {0: "b", 1: "a"}, [])


@given(
    st.text("0123", min_size=8, max_size=8).map(lambda rest: "0123" + rest),
    st.permutations("0123"),
    st.dictionaries(st.integers(0, 11), st.integers(0, 3)),
    st.lists(st.integers(0, 3), min_size=2, max_size=4, unique=True),
)
def test_edits_are_exact_however_the_same_categories_are_numbered(then, order, moves, merge):
    journal = edited(then, merges=[merge], moves=moves)
    plain = [moves.get(image, int(label)) for image, label in enumerate(then)]
    expected = "".join(str(merge[0] if label in merge else label) for label in plain)
    assert outcome(then, journal) == (expected, {}, [])
    renumbered = outcome(then.translate(str.maketrans("0123", "".join(order))), journal)[0]
    assert len(set(zip(renumbered, expected, strict=True))) == len(set(expected)) == len(set(renumbered))
    assert outcome(then, [*journal, Entry(1, undoes=0)])[0] == then


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 11), st.integers(0, 11)), max_size=15), st.integers(0, 3))
def test_going_on_from_a_checkpoint_gives_what_a_whole_replay_does(steps, checkpoints):
    labels, journal = "000111222333", []
    replay = Replay(assignments := cut(labels), checkpoints)
    for kind, one, other in steps:
        first, second = settle(assignments, journal).numbers[[one, other]].tolist()
        if kind == 3 and journal:
            journal = [*journal, Entry(len(journal), undoes=len(journal) - 1 - one % len(journal))]
        else:
            edits = [{"names": {first: f"name {other}"}}, {"merges": [[first, second]]}, {"moves": {one: second}}]
            journal = edited(labels, journal, **edits[kind % 3])
        quick, whole = settle(assignments, journal, replay), settle(assignments, journal)
        assert (quick.numbers.tolist(), quick.names) == (whole.numbers.tolist(), whole.names)
        assert quick.decided.not_in_force == whole.decided.not_in_force
