"""The words that categories are named from, with their vectors."""

import io
from pathlib import Path

import numpy as np

from distcat.features.models import prepared
from distcat.features.siglip import TextTower
from distcat.features.siglip_model import FILES, REMEDY, prepare_tower
from distcat.methods.naming import Vocabulary
from distcat.settings import FeatureSettings

WORDS = Path(__file__).with_name("words.txt").read_text("ascii").splitlines()
PEOPLE = ("person", "man", "woman", "child", "people")  # These find pictures of people, and never name them.
NEUTRAL = ("portrait", "face", "selfie", "group photo", "crowd", "portrait painting")
SHIPPED = Path(__file__).with_name("vectors.npy")  # The default model's. Computing them takes minutes.


def general(model: str) -> Vocabulary:
    return general_of(stored_vectors(model))


def stored_vectors(model: str) -> np.ndarray:
    """Of the built-in words. Another model's are computed once, and kept beside its graphs."""
    if model == FeatureSettings().text_model:
        return np.load(SHIPPED)
    phrases = [*WORDS, *PEOPLE]
    stored = prepared(model, FILES, lambda _: packed_vectors(model), code="siglip", variant=phrases, remedy=REMEDY)
    return np.load(io.BytesIO(stored))


def general_of(stored: np.ndarray) -> Vocabulary:
    """From the vectors of `WORDS` and then `PEOPLE`, of any length."""
    vectors = stored.astype(np.float32) / np.linalg.norm(stored.astype(np.float32), axis=1, keepdims=True)
    return Vocabulary(WORDS, vectors[: len(WORDS)], vectors[len(WORDS) :], NEUTRAL)


def of_words(words: list[str], model: str) -> Vocabulary:
    return Vocabulary(words, TextTower(prepare_tower(model, "text")).prompted(words))


def packed_vectors(model: str) -> bytes:
    """The built-in words' vectors as a .npy file of int8."""
    vectors = of_words([*WORDS, *PEOPLE], model).vectors
    np.save(file := io.BytesIO(), np.round(127 * vectors / np.abs(vectors).max(axis=1, keepdims=True)).astype(np.int8))
    return file.getvalue()
