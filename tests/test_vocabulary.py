"""The vocabulary from which names for categories are suggested."""

import re
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "distcat" / "vocabulary"
TEXT = (FOLDER / "words.txt").read_text(encoding="ascii")
WORDS = TEXT.splitlines()


def test_words_are_sorted_and_unique():
    assert sorted(set(WORDS)) == WORDS
    assert TEXT.endswith("\n")
    assert 4000 <= len(WORDS) <= 7000


def test_each_entry_is_at_most_three_lower_case_words():
    form = re.compile(r"[a-z][a-z'-]*( [a-z][a-z'-]*){0,2}")
    assert [word for word in WORDS if not form.fullmatch(word)] == []


@pytest.mark.parametrize(
    "expected",
    [
        pytest.param({"beach", "kitchen", "city street", "sunset"}, id="scenes"),
        pytest.param({"receipt", "invoice", "handwritten note", "bar chart"}, id="documents"),
        pytest.param({"screenshot", "web page", "spreadsheet"}, id="screenshots"),
        pytest.param({"portrait", "face", "crowd"}, id="people"),
    ],
)
def test_common_subjects_are_there(expected):
    assert expected <= set(WORDS)


@pytest.mark.parametrize(
    "unwanted",
    [
        pytest.param({"foreigner", "immigrant", "refugee", "european", "asian"}, id="origin"),
        pytest.param({"christian", "muslim", "buddhist", "atheist", "priest"}, id="religion"),
        pytest.param({"patient", "diabetes", "acne", "pregnancy"}, id="health"),
        pytest.param({"liar", "coward", "criminal", "genius"}, id="character"),
        pytest.param({"man", "woman", "boy", "girl", "teenager"}, id="age and gender"),
    ],
)
def test_no_entry_describes_a_person(unwanted):
    assert not unwanted & {part for word in WORDS for part in word.split()}


def test_wordnet_notice_comes_with_the_words():
    assert "WordNet 3.0 Copyright 2006 by Princeton University" in (FOLDER / "LICENSE-WordNet.txt").read_text()
