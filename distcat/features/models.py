"""From a model's name or folder to the graph that workers run, kept on disk for the next time."""

import contextlib
import hashlib
import os
import re
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import platformdirs

from distcat.errors import DistcatError

WEIGHTS = "model.safetensors"
# Commits on the hub. Other weights under one of these names need a new version of the backbone.
REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
}
HUB_TIMEOUT = 15  # seconds


def prepared(
    model: str, files: Sequence[str], convert: Callable[[list[Path]], bytes], *, code: str, variant: object, remedy: str
) -> bytes:
    """What `convert` makes of the model's files. That depends on the module `code` and the `variant` alone."""
    with explained(model, remedy):
        local = _in_folder(model, files)
        cached = platformdirs.user_cache_path("distcat") / "models" / f"{_key(model, local, code, variant)}.onnx"
        if (graph := _recall(cached)) is not None:
            return graph
        with model_files(model, files) as paths:
            graph = convert(paths)
    with contextlib.suppress(OSError):  # a read-only home only costs the conversion each time
        cached.parent.mkdir(parents=True, exist_ok=True)
        partial = cached.with_suffix(f".{os.getpid()}")
        partial.write_bytes(graph + _checksum(graph))
        partial.replace(cached)
    return graph


@contextlib.contextmanager
def explained(model: str, remedy: str) -> Iterator[None]:
    """Within, any error is told as the model's."""
    try:
        yield
    except DistcatError:
        raise
    except Exception as error:  # the hub, its HTTP client and safetensors each have errors of their own
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).strip().partition("\n")[0]
        raise DistcatError(f"The model {model} cannot be loaded: {cause.rstrip('.')}. {remedy}") from error


def model_files(model: str, files: Sequence[str]) -> contextlib.AbstractContextManager[list[Path]]:
    """Raises FileNotFoundError where the folder or the hub has no such file."""
    local = _in_folder(model, files)
    return contextlib.nullcontext(local) if local else _downloaded(model, files)


def _in_folder(model: str, files: Sequence[str]) -> list[Path] | None:
    folder = Path(model).expanduser()
    if not folder.is_dir():
        return None
    for name in files:
        if not (folder / name).exists():
            raise _lacking(name)
    return [folder / name for name in files]


def _lacking(file: str) -> FileNotFoundError:
    if file != WEIGHTS:
        return FileNotFoundError(f"it has no {file}")
    return FileNotFoundError(
        f"it has no {file}. Weights are read from that one file, and never from a pickle such as pytorch_model.bin, "
        "which can run code: transformers' save_pretrained converts a model that you trust"
    )


def _key(model: str, local: list[Path] | None, code: str, variant: object) -> str:
    key = hashlib.sha256(repr((None if local else _repository(model), variant)).encode())
    for path in [*(Path(__file__).with_name(f"{name}.py") for name in (code, "transformer")), *(local or [])]:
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
def _downloaded(model: str, files: Sequence[str]) -> Iterator[list[Path]]:
    """The files in the hub's cache or, where that cannot be written, in a temporary folder."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import huggingface_hub as hub
    from huggingface_hub.errors import EntryNotFoundError

    name, revision = _repository(model)
    token: bool | None = None
    try:
        hub.get_token()
    except OSError:  # Each request would fail on a home folder that cannot be read.
        token = False

    def fetch(**options: Any) -> list[Path]:
        return [Path(hub.hf_hub_download(name, file, revision=revision, token=token, **options)) for file in files]

    if all(isinstance(hub.try_to_load_from_cache(name, file, revision=revision), str) for file in files):
        yield fetch(local_files_only=True)
        return
    # One request that is not retried: with no network, the download would go on trying for half a minute.
    main = WEIGHTS if WEIGHTS in files else files[0]
    try:
        found = hub.get_hf_file_metadata(
            hub.hf_hub_url(name, main, revision=revision), token=token, timeout=HUB_TIMEOUT
        )
    except Exception as error:  # A mirror's 404 may not say whether the file or the model is missing.
        is_404 = getattr(getattr(error, "response", None), "status_code", None) == 404
        if isinstance(error, EntryNotFoundError) or (is_404 and main != WEIGHTS):
            raise _lacking(main) from None
        raise
    if main == WEIGHTS:
        print(f"Downloading the model {name} ({(found.size or 0) / 1e6:,.0f} MB) from Hugging Face.", file=sys.stderr)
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
