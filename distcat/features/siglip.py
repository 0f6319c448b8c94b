"""SigLIP, which gives a picture and a text that describes it vectors that point the same way."""

import base64
import os
import string
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from distcat.features.dinov2 import one_thread_session

PROMPT = "this is a photo of {}."  # What a name or a query is put into, as in the model's own examples.
TOKENISER = "tokeniser"  # the text tower's metadata that holds it
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


class ImageTower:
    """Runs on the calling thread. Several threads may share one instance."""

    def __init__(self, model: bytes) -> None:
        self._session = one_thread_session(model)
        self.side: int = self._session.get_inputs()[0].shape[0]
        self.width: int = self._session.get_outputs()[0].shape[-1]

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """(width,) of unit length, for (h, w, 3) uint8 RGB. The model was trained on pictures squashed to a square."""
        square = Image.fromarray(pixels).resize((self.side, self.side), Image.Resampling.BICUBIC)
        return _unit(self._session.run(None, {"pixels": np.asarray(square)})[0])


class TextTower:
    def __init__(self, model: bytes) -> None:
        from sentencepiece import SentencePieceProcessor

        self._session = one_thread_session(model)
        self._length = self._session.get_inputs()[0].shape[1]
        stored = self._session.get_modelmeta().custom_metadata_map[TOKENISER]
        self._pieces = SentencePieceProcessor(model_proto=base64.b64decode(stored))

    def tokens(self, text: str) -> list[int]:
        """Without case or punctuation, cut or padded to the model's length, and ending in the end-of-text token."""
        plain = " ".join(text.lower().translate(_NO_PUNCTUATION).split())
        found = self._pieces.encode(plain.encode(errors="replace"))[: self._length - 1]
        return found + [self._pieces.eos_id()] * (self._length - len(found))

    def __call__(self, text: str) -> np.ndarray:
        """(width,) of unit length."""
        return _unit(self._session.run(None, {"tokens": np.array([self.tokens(text)], np.int64)})[0])

    def prompted(self, phrases: Sequence[str]) -> np.ndarray:
        """(phrases, width) for pictures of these things."""
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            return np.array(list(threads.map(self, map(as_prompt, phrases))))


def as_prompt(phrase: str) -> str:
    """Folder names join their words with _ or -, which the tokeniser would drop and leave one word."""
    return PROMPT.format(phrase.replace("_", " ").replace("-", " "))


def _unit(output: np.ndarray) -> np.ndarray:
    return output.ravel() / np.linalg.norm(output)
