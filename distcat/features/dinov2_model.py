"""From a model's name or folder to the graph that workers run, kept on disk for the next time."""

import contextlib
import hashlib
import json
import os
import re
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

from distcat.errors import DistcatError
from distcat.features.dinov2_central import late_patches
from distcat.settings import FeatureSettings

FILES = ("config.json", "model.safetensors")
# Commits on the hub. Other weights under one of these names need a new version of the backbone.
REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
}
HUB_TIMEOUT = 15  # seconds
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
        if (model := _recall(cached)) is not None:
            return model
        with contextlib.nullcontext(local) if local else _downloaded(settings.model) as files:
            model = _convert(files, settings)
    except Exception as error:  # the hub, its HTTP client and safetensors each have errors of their own
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise DistcatError(f"The model {settings.model} cannot be loaded: {cause.rstrip('.')}. {REMEDIES}") from error
    with contextlib.suppress(OSError):  # a read-only home only costs the conversion each time
        cached.parent.mkdir(parents=True, exist_ok=True)
        partial = cached.with_suffix(f".{os.getpid()}")
        partial.write_bytes(model + _checksum(model))
        partial.replace(cached)
    return model


def _key(settings: FeatureSettings, local: list[Path] | None) -> str:
    origin = None if local else _repository(settings.model)
    key = hashlib.sha256(repr((origin, settings.precision)).encode())
    if settings.late_patches:
        key.update(late_patches(settings).tobytes())
    for path in [Path(__file__).with_name("dinov2_graph.py"), *(local or [])]:
        with path.open("rb") as file:
            key.update(hashlib.file_digest(file, "sha256").digest())
    return key.hexdigest()[:32]


def _recall(path: Path) -> bytes | None:
    """The kept model, unless it is missing or damaged."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    model = content[:-4]
    return model if model and content[-4:] == _checksum(model) else None


def _checksum(model: bytes) -> bytes:
    return zlib.crc32(model).to_bytes(4)


def _repository(model: str) -> tuple[str, str]:
    """The name on the hub and the revision, which may follow the name after an @."""
    if not (found := re.fullmatch(r"(\w[\w.-]*/[\w.-]+)(?:@(\w[\w.-]*))?", model)):
        raise ValueError("it is neither a folder nor a name like facebook/dinov2-small")
    return found[1], found[2] or REVISIONS.get(found[1], "main")


@contextlib.contextmanager
def _downloaded(model: str) -> Iterator[list[Path]]:
    """The files in the hub's cache or, where that cannot be written, in a temporary folder."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import huggingface_hub as hub

    name, revision = _repository(model)
    token: bool | None = None
    try:
        hub.get_token()
    except OSError:  # Each request would fail on a home folder that cannot be read.
        token = False

    def fetch(**options: Any) -> list[Path]:
        return [Path(hub.hf_hub_download(name, file, revision=revision, token=token, **options)) for file in FILES]

    if all(isinstance(hub.try_to_load_from_cache(name, file, revision=revision), str) for file in FILES):
        yield fetch(local_files_only=True)
        return
    # One request that is not retried: with no network, the download would go on trying for half a minute.
    hub.get_hf_file_metadata(hub.hf_hub_url(name, FILES[0], revision=revision), token=token, timeout=HUB_TIMEOUT)
    if _is_writable(Path(hub.constants.HF_HUB_CACHE)):
        yield fetch()
    else:
        hub.constants.HF_HUB_DISABLE_XET = True  # That downloader has a cache of its own beside the hub's.
        with tempfile.TemporaryDirectory() as scratch:
            yield fetch(cache_dir=scratch)


def _is_writable(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        return True
    return False


def _convert(files: list[Path], settings: FeatureSettings) -> bytes:
    from safetensors.numpy import load_file

    from distcat.features.dinov2_graph import build_model

    config = json.loads(files[0].read_bytes())
    for key, wanted, default in (("model_type", "dinov2", None), ("hidden_act", "gelu", "gelu")):
        if config.get(key, default) != wanted:
            raise ValueError(f"its {key} is {config.get(key)}, not {wanted}")
    weights = {name.removeprefix("dinov2."): value.astype("float32") for name, value in load_file(files[1]).items()}
    late = late_patches(settings) if settings.late_patches else None
    return build_model(config, weights, late, int8=settings.precision == "int8").SerializeToString()
