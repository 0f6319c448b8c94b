"""Whether this process has a GPU and PyTorch, found out without the seconds that importing PyTorch takes."""

import ctypes
import os
import runpy
import socket
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from distcat.errors import DistcatError

if TYPE_CHECKING:
    from distcat.features.checkpoints import Checkpoints
    from distcat.features.torch_backbone import TorchBackbone
    from distcat.settings import FeatureSettings

INSTALL = 'In a checkout, `pip install ".[torch]"` adds PyTorch and transformers.'


def has_extra() -> bool:
    return bool(find_spec("torch") and find_spec("transformers"))


def visible_gpus() -> dict[str, str]:
    """PyTorch's name for each NVIDIA GPU that CUDA_VISIBLE_DEVICES leaves, by its UUID. None for a build for CPUs."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return {}
    count, uuid, found = ctypes.c_int(), ctypes.create_string_buffer(16), {}
    if not _is_built_for_cuda() or driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return {}
    for number in range(count.value):
        # The second version tells the parts of a divided GPU apart.
        getattr(driver, "cuDeviceGetUuid_v2", driver.cuDeviceGetUuid)(uuid, number)
        found[uuid.raw.hex()] = f"cuda:{number}"
    return found


def _is_built_for_cuda() -> bool:
    spec = find_spec("torch")
    return bool(spec and spec.origin and runpy.run_path(str(Path(spec.origin).with_name("version.py"))).get("cuda"))


def torch_backbone(settings: "FeatureSettings", checkpoints: "Checkpoints", device: str) -> "TorchBackbone":
    if not has_extra():
        raise DistcatError(f"The model {settings.model} runs on PyTorch, which {socket.gethostname()} lacks. {INSTALL}")
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read on import
    from distcat.features.torch_backbone import TorchBackbone

    return TorchBackbone(settings, checkpoints, device)
