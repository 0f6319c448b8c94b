"""The PyTorch backbone: on the CPU, and on a GPU too where there is one."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from skimage import data

from distcat.errors import DistcatError
from distcat.features import cuda
from distcat.features.backbones import make_backbone, prepare
from distcat.features.checkpoints import read_checkpoints
from distcat.features.dinov2 import resize
from distcat.presets import resolve
from distcat.settings import FeatureSettings
from tests.tiny_model import write_tiny_model
from tests.torch_models import MODELS, require_torch, write_model, write_text_model

PHOTO = data.astronaut()[::2, ::2].copy()
PICTURES = [
    PHOTO,
    PHOTO[:144],
    np.full((40, 30, 3), 200, np.uint8),
    PHOTO[:, :60],
    data.coffee()[::2, ::2],
    PHOTO[::-1],
]
RUNNABLE = [name for name in MODELS if name not in ("convnext", "multispectral vit")]


@pytest.fixture(autouse=True)
def _torch(tmp_path, monkeypatch):
    require_torch()
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path / "cache")


@pytest.fixture(params=["cpu", *cuda.visible_gpus().values()][:2])
def device(request):
    return request.param


def on_torch(settings, device="cpu"):
    return cuda.torch_backbone(settings, read_checkpoints(settings), device)


def of_folder(folder):
    settings = FeatureSettings(model=str(folder))
    return make_backbone(settings, prepare(settings))


def cosines(first, second):
    first, second = first.astype(np.float32), second.astype(np.float32)
    return (first * second).sum(axis=-1) / np.linalg.norm(first, axis=-1) / np.linalg.norm(second, axis=-1)


def change_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


@pytest.mark.parametrize(("precision", "cosine"), [("float32", 0.9995), ("float16", 0.999)])
@pytest.mark.parametrize("preset", ["default", "fast", "best"])
def test_it_gives_the_features_of_the_onnx_backbone(tiny_siglip, tmp_path, device, preset, precision, cosine):
    text_model = write_text_model(tmp_path / "siglip", tiny_siglip)
    weights = load_file(write_tiny_model(tmp_path) / "model.safetensors")
    weights["embeddings.position_embeddings"] *= 30  # So that it shows if the two interpolate them otherwise.
    save_file(weights, tmp_path / "model.safetensors")
    settings = resolve(preset, {"model": tmp_path, "text_model": text_model, "features.precision": precision}).features
    most = settings.max_features
    own, onnx = on_torch(settings, device)(PICTURES), make_backbone(settings, prepare(settings))(PICTURES)
    assert {name: (rows.shape, rows.dtype) for name, rows in own.items()} == {
        name: (rows.shape, rows.dtype) for name, rows in onnx.items()
    }
    assert own["counts"].tolist() == onnx["counts"].tolist() == [most, most, 0, most, most, most]
    for row in np.flatnonzero(own["counts"]):
        for name in own.keys() & {"vectors", "multimodal"}:
            assert cosines(own[name][row], onnx[name][row]) > cosine
        is_same_patch = np.abs(own["positions"][row][:, None] - onnx["positions"][row]).max(axis=-1) < 1e-5
        here, there = np.nonzero(is_same_patch)
        assert len(here) >= 0.9 * most
        assert cosines(own["descriptors"][row, here], onnx["descriptors"][row, there]).min() > cosine


@pytest.mark.parametrize("name", RUNNABLE)
def test_each_architecture_gives_features_of_the_picture_alone(tmp_path, name, device):
    write_model(tmp_path, name)
    backbone = on_torch(FeatureSettings(model=str(tmp_path)), device)
    found, backwards = backbone(PICTURES), backbone(PICTURES[:0:-1])
    patches = 96 if name.startswith("dino") else 16
    assert found["counts"].tolist() == [patches, patches, 0, patches, patches, patches]
    assert all(np.array_equal(found[part][:0:-1], backwards[part]) for part in found)
    assert not np.array_equal(found["vectors"][0], found["vectors"][4])
    assert len(np.unique(found["positions"][1, :patches], axis=0)) == patches
    corner = found["positions"][1].max(axis=0)
    assert corner[0] / corner[1] == pytest.approx(16 / 9, rel=0.1)  # in the picture's own shape


@pytest.mark.parametrize(("name", "mean", "deviation"), [("vit", 0.5, 0.5), ("clip", 0.3, 0.2), ("siglip", 0.5, 0.5)])
def test_the_vector_is_made_of_what_transformers_own_model_gives(tmp_path, name, mean, deviation):
    import torch

    model = write_model(tmp_path, name)
    if mean != 0.5:
        statistics = {"image_mean": [mean] * 3, "image_std": [deviation] * 3}
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(statistics))
    values = torch.tensor((resize(PHOTO, 1, 1, 64) / 255 - mean) / deviation).float().permute(2, 0, 1)[None]
    with torch.no_grad():
        output = model.vit(values) if name == "vit" else model.vision_model(values)
    whole = output.last_hidden_state[:, 0] if name == "vit" else output.pooler_output
    tokens = of_folder(tmp_path)._networks["model"](torch.tensor(resize(PHOTO, 1, 1, 64))[None]).detach()
    assert cosines(tokens[0, 0].numpy(), whole[0].numpy()) > 0.99999
    assert cosines(tokens[0, 1:].numpy(), output.last_hidden_state[0, -16:].numpy()).min() > 0.9


def test_weights_in_bfloat16_give_the_same_features(tmp_path):
    for dtype in "float32", "bfloat16":
        write_model(tmp_path / dtype, "vit", dtype)
    assert cosines(*(of_folder(tmp_path / dtype)([PHOTO])["vectors"][0] for dtype in ("float32", "bfloat16"))) > 0.999


def test_a_batch_that_runs_out_of_memory_is_halved(tiny_model, device):
    import torch

    backbone, tried, fitting = on_torch(FeatureSettings(model=str(tiny_model)), device), [], [2]
    expected, backbone.batch = backbone(PICTURES), 16

    def allocate(module, arguments, options):
        tried.append(len(options["pixel_values"]))
        if tried[-1] > fitting[0]:
            raise torch.OutOfMemoryError

    backbone._networks["model"].model.register_forward_pre_hook(allocate, with_kwargs=True)
    found = backbone(PICTURES)
    assert (tried[:3], set(tried[3:])) == ([16, 8, 4], {2})
    assert np.allclose(found["vectors"], expected["vectors"], atol=2e-3)
    fitting[0] = 0
    with pytest.raises(DistcatError, match=r"too little free memory.*--device cpu"):
        backbone(PICTURES)


def test_a_model_that_overflows_half_precision_goes_on_in_full(tmp_path, device, monkeypatch):
    weights = load_file(write_tiny_model(tmp_path) / "model.safetensors")
    for name in "mlp.fc1", "mlp.fc2":
        weights[f"encoder.layer.0.{name}.weight"] *= 1000
    save_file(weights, tmp_path / "model.safetensors")
    expected = on_torch(settings := FeatureSettings(model=str(tmp_path)))([PHOTO])
    monkeypatch.setattr("distcat.features.torch_backbone.HALF_PRECISION_ON", ("cpu", "cuda"))
    assert cosines(on_torch(settings, device)([PHOTO])["vectors"], expected["vectors"]) > 0.999


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("convnext", {}, "no sequence of patch tokens"),
        ("multispectral vit", {}, "reads 12 bands"),
        ("vit", {"num_hidden_layers": 3}, "its weights lack"),
        ("vit", {"intermediate_size": 8}, "its weights lack"),
        ("vit", {"model_type": "bert", "patch_size": None}, "bert, which is not a vision transformer"),
        ("vit", {"model_type": "home_made"}, "own code is never run"),
    ],
)
def test_another_model_is_refused_with_the_remedies(tmp_path, name, changes, cause):
    write_model(tmp_path, name)
    change_config(tmp_path, **changes)
    with pytest.raises(DistcatError, match=f"{cause}.*--model.*--embeddings"):
        of_folder(tmp_path)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_neither_a_models_own_code_nor_its_pickle_is_run(tmp_path):
    write_model(folder := tmp_path / "model", "vit")
    expected, sign = of_folder(folder)([PHOTO])["vectors"], tmp_path / "ran"
    (folder / "own.py").write_text(f"open({str(sign)!r}, 'w')")
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps(Touches(sign)))
    kernels = dict.fromkeys(["attn_implementation", "_attn_implementation_internal"], "own")
    change_config(folder, auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"}, **kernels)
    assert np.array_equal(of_folder(folder)([PHOTO])["vectors"], expected)
    (folder / "model.safetensors").unlink()
    with pytest.raises(DistcatError, match=r"never from a pickle.*save_pretrained"):
        of_folder(folder)
    assert not sign.exists()


def test_without_the_extra_another_model_says_how_to_install_it(tmp_path, monkeypatch):
    write_model(tmp_path, "vit")
    monkeypatch.setattr(cuda, "find_spec", lambda name: None)
    with pytest.raises(DistcatError, match=r'runs on PyTorch.*pip install "\.\[torch\]"'):
        of_folder(tmp_path)


def test_the_default_backbone_imports_no_pytorch(tiny_model):
    script = (
        "import sys, distcat.pipeline; from distcat.features import backbones, cuda, dinov2; cuda.has_extra();"
        "settings = dinov2.FeatureSettings(model=sys.argv[1]); cuda.visible_gpus();"
        "backbones.make_backbone(settings, backbones.prepare(settings));"
        "print(sys.modules.keys() & {'torch', 'transformers'})"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tiny_model], text=True) == "set()\n"
