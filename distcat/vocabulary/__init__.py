"""The words that categories are named from, with their vectors."""

import io
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from distcat.features.models import prepared
from distcat.features.siglip import TextTower
from distcat.features.siglip_model import FILES, REMEDY, prepare_tower
from distcat.settings import FeatureSettings

WORDS = Path(__file__).with_name("words.txt").read_text("ascii").splitlines()
SHIPPED = Path(__file__).with_name("vectors.npy")  # The default model's. Computing them takes minutes.


@dataclass(frozen=True)
class Vocabulary:
    words: list[str]
    vectors: np.ndarray  # (words, width) of unit length


def general(model: str) -> Vocabulary:
    """The built-in words. Another model's vectors are computed once, and kept beside its graphs."""
    if model == FeatureSettings().text_model:
        stored = SHIPPED.read_bytes()
    else:
        compute = partial(packed_vectors, model)
        stored = prepared(model, FILES, lambda _: compute(), code="siglip", variant=WORDS, remedy=REMEDY)
    vectors = np.load(io.BytesIO(stored)).astype(np.float32)
    return Vocabulary(WORDS, vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def of_words(words: list[str], model: str) -> Vocabulary:
    return Vocabulary(words, TextTower(prepare_tower(model, "text")).prompted(words))


def packed_vectors(model: str) -> bytes:
    """The built-in words' vectors as a .npy file of int8."""
    vectors = of_words(WORDS, model).vectors
    np.save(file := io.BytesIO(), np.round(127 * vectors / np.abs(vectors).max(axis=1, keepdims=True)).astype(np.int8))
    return file.getvalue()
