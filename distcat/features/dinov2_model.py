"""From a model's name or folder to the graph that workers run, kept on disk for the next time."""

import contextlib
import hashlib
import json
import os
from pathlib import Path

import platformdirs

from distcat.errors import DistcatError
from distcat.settings import FeatureSettings

FILES = ("config.json", "model.safetensors")
REMEDIES = (
    f"Give --model a folder that holds a DINOv2 model's {' and '.join(FILES)}, "
    "or use --preset classic, which needs no model."
)


def prepare_model(settings: FeatureSettings) -> bytes:
    """The serialised ONNX graph for these settings. The same weights always give the same bytes."""
    folder = Path(settings.model).expanduser()
    local = [folder / name for name in FILES] if folder.is_dir() else None
    try:
        cached = platformdirs.user_cache_path("distcat") / "models" / f"{_key(settings, local)}.onnx"
        if model := _recall(cached):
            return model
        model = _convert(local or _download(settings.model), settings)
    except Exception as error:  # the hub, its HTTP client and safetensors each have errors of their own
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise DistcatError(f"The model {settings.model} cannot be loaded: {cause.rstrip('.')}. {REMEDIES}") from error
    with contextlib.suppress(OSError):  # a read-only home only costs the conversion each time
        cached.parent.mkdir(parents=True, exist_ok=True)
        partial = cached.with_suffix(f".{os.getpid()}")
        partial.write_bytes(model)
        partial.replace(cached)
    return model


def _key(settings: FeatureSettings, local: list[Path] | None) -> str:
    key = hashlib.sha256(repr((None if local else settings.model, settings.side, settings.precision)).encode())
    for path in [Path(__file__).with_name("dinov2_graph.py"), *(local or [])]:
        with path.open("rb") as file:
            key.update(hashlib.file_digest(file, "sha256").digest())
    return key.hexdigest()[:32]


def _recall(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _download(name: str) -> list[Path]:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import hf_hub_download

    return [Path(hf_hub_download(name, file)) for file in FILES]


def _convert(files: list[Path], settings: FeatureSettings) -> bytes:
    from safetensors.numpy import load_file

    from distcat.features.dinov2_graph import build_model

    config = json.loads(files[0].read_bytes())
    if config.get("model_type") != "dinov2":
        raise ValueError(f"it is of type {config.get('model_type')}, not dinov2")
    weights = {name.removeprefix("dinov2."): value.astype("float32") for name, value in load_file(files[1]).items()}
    return build_model(config, weights, settings.side, int8=settings.precision == "int8").SerializeToString()
