import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file
from scipy.special import erf, expit, softmax
from skimage import data

from distcat.errors import DistcatError
from distcat.features import dinov2_model, models
from distcat.features.dinov2 import Dinov2, resize
from distcat.features.dinov2_central import late_patches
from distcat.features.dinov2_graph import POSITIONS, coarse_positions
from distcat.features.dinov2_model import prepare_model
from distcat.settings import FeatureSettings
from tests.tiny_model import write_tiny_model

PHOTO = data.astronaut()[::2, ::2].copy()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(models.platformdirs, "user_cache_path", lambda _: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def settings(tmp_path):
    return FeatureSettings(model=str(write_tiny_model(tmp_path / "model")), dimensions=32)


@pytest.fixture
def network(settings):
    return Dinov2(settings, prepare_model(settings))


def plain_tokens(w, square, late):
    """The textbook forward pass at the size that the model was trained on, with nothing folded or fused."""

    def linear(x, name):
        return x @ w[f"{name}.weight"].reshape(-1, x.shape[1]).T + w[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    x = (square / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    x = x.reshape(16, 14, 16, 14, 3).transpose(0, 2, 4, 1, 3).reshape(256, -1)
    x = np.vstack([w["embeddings.cls_token"][0], linear(x, "embeddings.patch_embeddings.projection")])
    x += w["embeddings.position_embeddings"][0]
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        x = x[[0, *late + 1]] if layer.endswith("1") else x
        y = norm(x, f"{layer}.norm1")
        parts = [np.hsplit(linear(y, f"{layer}.attention.attention.{part}"), 2) for part in ("query", "key", "value")]
        y = np.hstack([softmax(q @ k.T / q.shape[1] ** 0.5, axis=1) @ v for q, k, v in zip(*parts, strict=True)])
        x += linear(y, f"{layer}.attention.output.dense") * w[f"{layer}.layer_scale1.lambda1"]
        y = norm(x, f"{layer}.norm2")
        if f"{layer}.mlp.fc1.bias" in w:
            y = linear(y, f"{layer}.mlp.fc1")
            y = linear(y * (1 + erf(y / 2**0.5)) / 2, f"{layer}.mlp.fc2")
        else:
            gate, y = np.hsplit(linear(y, f"{layer}.mlp.weights_in"), 2)
            y = linear(gate * expit(gate) * y, f"{layer}.mlp.weights_out")
        x += y * w[f"{layer}.layer_scale2.lambda1"]
    x = norm(x, "layernorm")
    return x / np.linalg.norm(x, axis=1, keepdims=True)


@pytest.mark.parametrize(("precision", "cosine"), [("float32", 0.99999), ("int8", 0.995)])
@pytest.mark.parametrize("swiglu", [False, True])
@pytest.mark.parametrize(("outliers", "late"), [(False, None), (True, None), (True, 60)])
def test_the_graph_agrees_with_the_plain_formulas(tmp_path, precision, cosine, swiglu, outliers, late):
    folder = write_tiny_model(tmp_path / "model", swiglu=swiglu, outliers=outliers)
    settings = FeatureSettings(model=str(folder), side=224, precision=precision, late_patches=late)
    square = resize(PHOTO, 16, 16)
    tokens = Dinov2(settings, prepare_model(settings)).tokens(square)
    plain = plain_tokens(load_file(folder / "model.safetensors"), square, late_patches(settings))
    assert (tokens * plain).sum(axis=1).min() > cosine


def test_a_position_grid_gives_the_graph_those_positions(settings):
    coarse, square = settings.model_copy(update={"position_grid": 7}), resize(PHOTO, 16, 16)
    weights = load_file(f"{settings.model}/model.safetensors")
    weights[POSITIONS] = coarse_positions(weights[POSITIONS], 7)
    found = Dinov2(coarse, prepare_model(coarse)).tokens(square)
    assert not np.allclose(found, Dinov2(settings, prepare_model(settings)).tokens(square), atol=1e-3)
    save_file(weights, f"{settings.model}/model.safetensors")
    assert np.array_equal(found, Dinov2(settings, prepare_model(settings)).tokens(square))


def test_the_late_patches_are_those_nearest_the_centre():
    assert late_patches(FeatureSettings(side=42, late_patches=5)).tolist() == [1, 3, 4, 5, 7]
    assert late_patches(FeatureSettings(side=42, late_patches=99)).tolist() == list(range(9))


def test_the_patches_most_like_the_class_token_come_first(network):
    features, tokens = network.describe(PHOTO[:144]), network.tokens(resize(PHOTO[:144], 16, 9))
    column, row = np.round(features.positions * np.hypot(16, 9) - 0.5).astype(int).T
    likeness = tokens[1:] @ tokens[0]
    assert np.allclose(likeness[row * 16 + column], np.sort(likeness)[::-1][:96])
    assert (features.descriptors.shape, features.descriptors.dtype) == ((96, 32), np.int8)
    vector, mean = features.vector.astype(np.float32), tokens[1:].mean(axis=0)
    assert np.isclose(np.linalg.norm(vector), 1, atol=1e-2)
    assert vector @ mean > tokens[0] @ mean
    assert vector @ tokens[0] > 0.9


@given(height=st.integers(1, 5000), width=st.integers(1, 5000))
def test_the_grid_has_the_pictures_shape_at_a_bounded_cost(network, height, width):
    columns, rows = network.frame(network.settings, width, height)
    assert 130 <= columns * rows <= 3 * 144
    assert min(columns, rows) >= 6
    if max(height, width) <= 12 * min(height, width):
        assert columns / rows == pytest.approx(width / height, rel=0.2)


@given(height=st.integers(1, 300), width=st.integers(1, 300), colour=st.tuples(*[st.integers(0, 255)] * 3))
def test_a_blank_image_has_no_features(network, height, width, colour):
    features = network.describe(np.full((height, width, 3), colour, np.uint8))
    assert (features.descriptors.shape, features.positions.shape, features.vector.shape) == ((0, 32), (0, 2), (64,))
    assert not features.vector.any()


def test_features_depend_on_the_image_alone(network):
    images = [np.roll(PHOTO, 20 * step, axis=1) for step in range(8)]
    alone = [network([image])["descriptors"][0] for image in images]
    with ThreadPoolExecutor(4) as pool:
        together = [features.descriptors for features in pool.map(network.describe, images[::-1])]
    assert np.array_equal(alone, network(images)["descriptors"])
    assert np.array_equal(alone, together[::-1])


def test_a_model_is_converted_once_and_again_when_its_weights_change(settings, monkeypatch):
    first = prepare_model(settings)
    with monkeypatch.context() as patch:
        patch.delattr(dinov2_model, "_convert")
        assert prepare_model(settings) == first
    write_tiny_model(settings.model, seed=1)
    assert prepare_model(settings) != first


@pytest.mark.parametrize("kept_bytes", [0, 1000])
def test_a_damaged_cache_is_rebuilt_to_the_same_bytes(settings, cache, kept_bytes):
    first = prepare_model(settings)
    [file] = cache.rglob("*.onnx")
    file.write_bytes(file.read_bytes()[:kept_bytes])
    assert prepare_model(settings) == first


def test_a_cache_that_cannot_be_written_stops_nothing(settings, cache):
    cache.write_text("a file in the folder's place")
    assert prepare_model(settings)


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("config.json", "not JSON", "Expecting value"),
        ("config.json", json.dumps({"model_type": "dinov2"}), "lacks 'num_hidden_layers'"),
        ("model.safetensors", "half a download", "header"),
    ],
)
def test_a_wrong_model_names_the_cause_and_both_remedies(settings, tmp_path, file, content, cause):
    (tmp_path / "model" / file).write_text(content)
    with pytest.raises(DistcatError, match=f"{cause}.*--model.*--preset classic"):
        prepare_model(settings)


def test_a_missing_folder_is_not_looked_up_on_the_hub(tmp_path):
    with pytest.raises(DistcatError, match="neither a folder nor a name"):
        prepare_model(FeatureSettings(model=str(tmp_path / "absent")))


def test_an_unreachable_hub_names_both_remedies_without_retrying(tmp_path):
    script = "from distcat.features.dinov2_model import *; prepare_model(FeatureSettings(model='some/model'))"
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{refusing.getsockname()[1]}", "HF_HOME": str(tmp_path)}
        env = os.environ | hub | {"no_proxy": "127.0.0.1"}
        stderr = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True).stderr
    assert dinov2_model.REMEDIES in stderr.splitlines()[-1]
    assert "Retrying" not in stderr
