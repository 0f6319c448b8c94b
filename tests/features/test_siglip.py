"""Our SigLIP graphs beside transformers', whose answers for the real model are in siglip_reference.npz.

That file holds SiglipTokenizer's tokens and the unit vectors of get_text_features and get_image_features, in float16.
The pictures are scikit-image's, resized to 224 by bicubic interpolation.
"""

from pathlib import Path

import numpy as np
import pytest
import skimage
from PIL import Image

from distcat import DistcatError, vocabulary
from distcat.features.siglip import ImageTower, TextTower, as_prompt
from distcat.features.siglip_model import prepare_tower
from distcat.settings import FeatureSettings

MODEL = FeatureSettings().text_model
REFERENCE = np.load(Path(__file__).with_name("siglip_reference.npz"))


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "least"), [("float32", 0.999), ("int8", 0.97)])
def test_the_towers_and_the_tokeniser_match_transformers(precision, least):
    text, image = (
        TextTower(prepare_tower(MODEL, "text", precision)),
        ImageTower(prepare_tower(MODEL, "image", precision)),
    )
    texts = REFERENCE["texts"].tolist()
    pictures = [Image.open(Path(skimage.__file__).parent / "data" / name).convert("RGB") for name in REFERENCE["files"]]
    assert [text.tokens(words) for words in texts] == REFERENCE["tokens"].tolist()
    assert np.vecdot([text(words) for words in texts], REFERENCE["text_vectors"]).min() > least
    assert np.vecdot([image(np.asarray(picture)) for picture in pictures], REFERENCE["image_vectors"]).min() > least


@pytest.mark.slow
def test_the_shipped_vectors_are_those_of_the_words():
    general = vocabulary.general(MODEL)
    words, shipped = [*general.words[::500], general.words[-1]], [*general.vectors[::500], general.vectors[-1]]
    computed = vocabulary.of_words([*words, *vocabulary.PEOPLE], MODEL).vectors
    assert np.vecdot(computed, [*shipped, *general.people]).min() > 0.99


def test_every_word_has_a_shipped_vector():
    assert len(np.load(vocabulary.SHIPPED)) == len(vocabulary.WORDS) + len(vocabulary.PEOPLE)
    assert set(vocabulary.NEUTRAL) <= set(vocabulary.WORDS)


def test_a_folders_name_reads_as_words():
    assert as_prompt("sea_lion") == as_prompt("sea-lion") == as_prompt("sea lion")


def test_any_text_gives_tokens_of_the_models_length(tiny_siglip):
    tower = TextTower(prepare_tower(str(tiny_siglip), "text"))
    assert {len(tower.tokens(text)) for text in ("", "fox", "fox " * 500, "\udcff\0")} == {48}
    assert tower.tokens("The  FOX!") == tower.tokens("the fox")


def test_another_kind_of_model_names_the_cause_and_the_remedy(tiny_model, tmp_path):
    for name in "config.json", "model.safetensors":
        (tmp_path / name).symlink_to(tiny_model / name)
    (tmp_path / "spiece.model").touch()
    with pytest.raises(DistcatError, match=r"dinov2, not siglip.*--text-model"):
        prepare_tower(str(tmp_path), "image")
