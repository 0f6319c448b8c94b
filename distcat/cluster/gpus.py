"""Which workers run the network on a GPU, and the one model that each GPU holds."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from distcat.cluster.tasks import Cluster
from distcat.errors import DistcatError
from distcat.features import cuda
from distcat.features.backbones import backbone_of
from distcat.features.checkpoints import Checkpoints
from distcat.features.inputs import Resizer
from distcat.progress import Progress
from distcat.settings import FeatureSettings
from distcat.storage.overlap import together

if TYPE_CHECKING:
    from distributed import Client, Worker

    from distcat.features.torch_backbone import TorchBackbone

RESOURCE = "GPU"
ONE_GPU = {RESOURCE: 1.0}
_COUNT_SECONDS = 10  # between two looks at the cluster
_ABSENT_SECONDS = 30  # Long enough for Dask to restart a worker.

_devices: dict[str, str] = {}  # by worker
_loaded: dict[str, tuple[str, "TorchBackbone"]] = {}  # by device, with the key of its `GpuModel`


class GpusGone(Exception):
    """Every GPU worker has left the cluster."""


class Offer(NamedTuple):
    """A worker's answer."""

    is_declared: bool  # It has the resource.
    has_extra: bool
    gpus: dict[str, str]  # as from `visible_gpus`


@dataclass(frozen=True)
class GpuModel:
    """Tasks carry this, and a worker reads the checkpoints once."""

    key: str
    settings: FeatureSettings
    checkpoints: Callable[[], Checkpoints] = field(repr=False)

    def backbone(self, worker: str) -> "TorchBackbone":
        device = _devices.get(worker) or next(iter(cuda.visible_gpus().values()), None)  # It may have joined late.
        if device is None:
            raise _refusal({worker: "sees no GPU"})
        if device not in _loaded or _loaded[device][0] != self.key:
            _loaded.pop(device, None)  # First, as the GPU may not hold both.
            _loaded[device] = self.key, cuda.torch_backbone(self.settings, self.checkpoints(), device)
        return _loaded[device][1]


@dataclass
class Gpus:
    """The workers that have loaded a model."""

    client: "Client"
    model: GpuModel
    resizer: Resizer
    count: int
    counted: float = field(default_factory=time.monotonic)
    seen: float = field(default_factory=time.monotonic)

    def present(self) -> int:
        """How many there are by now. Raises GpusGone once there has been none for a while."""
        if (now := time.monotonic()) - self.counted >= _COUNT_SECONDS:
            self.counted = now
            if count := sum(answer is True for answer in self.client.run(_is_declared, on_error="return").values()):
                self.count, self.seen = count, now
            elif now - self.seen >= _ABSENT_SECONDS:
                raise GpusGone
        return self.count

    def release(self) -> None:
        """Workers outlive the job, and others may want their GPUs' memory."""
        self.client.run(_unload, on_error="ignore")


def may_use_gpus(cluster: Cluster, settings: FeatureSettings) -> bool:
    """Without asking any worker. Refuses `--device cuda` where it cannot work."""
    if cluster.device == "cpu":
        return False
    if not backbone_of(settings).has_gpu_form or settings.late_patches:
        problem = "these features are computed on CPUs alone. Leave it out"
    elif cluster.is_local and not cuda.has_extra():
        problem = f"PyTorch is missing. {cuda.INSTALL[:-1]}"
    elif cluster.is_local and not cuda.visible_gpus():
        problem = "this machine shows no NVIDIA GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or leave it out"
    else:
        return True
    if cluster.device == "cuda":
        raise DistcatError(f"--device cuda cannot be used: {problem}.")
    return False


def expects_gpus(cluster: Cluster, settings: FeatureSettings) -> bool:
    """Whether a job that began now would look for a model to give them."""
    if not may_use_gpus(cluster, settings):
        return False
    return cluster.device == "cuda" or any(offer.gpus for offer in _offers(cluster.connect()).values())


def engage(
    cluster: Cluster,
    progress: Progress,
    settings: FeatureSettings,
    prepare: Callable[[], GpuModel],
    meanwhile: Callable[[], None] | None = None,
) -> Gpus | None:
    """Have a worker for each GPU load the model. None where the job is to run on CPUs."""
    if not may_use_gpus(cluster, settings):
        return None
    devices, problems = assigned(_awaited_offers(cluster, progress))
    resizers: list[Resizer] = []
    client = cluster.connect()
    if devices:
        try:
            model = prepare()
        except DistcatError as error:
            if cluster.device == "cuda":
                raise
            progress.note(f"The GPUs are not used. {error}", logging.WARNING)
            return None
        answers, _ = together(
            lambda: client.run(_load, model, devices, workers=list(devices), on_error="return"), meanwhile or int
        )
        resizers = [answer for answer in answers.values() if isinstance(answer, Resizer)]
        problems |= {worker: answer for worker, answer in answers.items() if isinstance(answer, str)}
    if problems and (resizers or cluster.device == "cuda"):  # Dask would give tasks to the others too.
        raise _refusal(problems)
    if problems:
        progress.note(f"The GPUs are not used.{_listed(problems)}", logging.WARNING)
    if not resizers:
        return engage(cluster, progress, settings, prepare) if cluster.device == "cuda" else None  # They have left.
    progress.note(f"GPU workers: {len(resizers):,}.")
    return Gpus(client, model, resizers[0], len(resizers))


def assigned(offers: dict[str, Offer]) -> tuple[dict[str, str], dict[str, str]]:
    """A device for each worker that is to have one, and what is wrong with those that declare one in vain.

    Workers that declare the resource spread over the GPUs that they see. A GPU that none of them sees goes to one of
    the workers that do.
    """
    devices, problems, users = {}, {}, Counter[str]()
    spoken_for = {gpu for offer in offers.values() if offer.is_declared for gpu in offer.gpus}
    for worker, offer in sorted(offers.items(), key=lambda item: (len(item[1].gpus), item[0])):
        free = [gpu for gpu in offer.gpus if offer.is_declared or not (gpu in spoken_for or users[gpu])]
        if free:
            gpu = min(free, key=users.__getitem__)
            devices[worker] = offer.gpus[gpu]
            users[gpu] += 1
        elif offer.is_declared:
            problems[worker] = "sees no GPU" if offer.has_extra else "lacks PyTorch or transformers"
    return devices, problems


def _awaited_offers(cluster: Cluster, progress: Progress) -> dict[str, Offer]:
    """With `--device cuda`, those of a cluster that has a GPU worker."""
    is_told = False
    while True:
        offers = _offers(cluster.connect())
        if cluster.device != "cuda" or any(offer.gpus or offer.is_declared for offer in offers.values()):
            return offers
        if not is_told:
            progress.note("No worker has a GPU and PyTorch. Waiting for one to join.")
            is_told = True
        progress.check()
        time.sleep(1)


def _offers(client: "Client") -> dict[str, Offer]:
    return {worker: own for worker, own in client.run(_offer, on_error="return").items() if isinstance(own, Offer)}


def _listed(problems: dict[str, str]) -> str:
    return "".join(f"\n  {worker} {problem}" for worker, problem in sorted(problems.items()))


def _refusal(problems: dict[str, str]) -> DistcatError:
    return DistcatError(
        f"Not every GPU worker can run the model:{_listed(problems)}\nEach worker with the resource {RESOURCE} needs "
        "an NVIDIA GPU and the extra `torch`, with a CUDA build of PyTorch. Mend or remove these, or give --device cpu."
    )


def _is_declared(dask_worker: "Worker") -> bool:
    return dask_worker.state.total_resources.get(RESOURCE, 0) >= 1


async def _offer(dask_worker: "Worker") -> Offer:
    has_extra = cuda.has_extra()
    return Offer(_is_declared(dask_worker), has_extra, await asyncio.to_thread(cuda.visible_gpus) if has_extra else {})


async def _load(model: GpuModel, devices: dict[str, str], dask_worker: "Worker") -> Resizer | str:
    """Or else why it cannot."""
    _devices[dask_worker.address] = devices[dask_worker.address]
    try:
        backbone = await asyncio.to_thread(model.backbone, dask_worker.address)
    except Exception as error:
        return f"cannot start it: {error}"
    if not _is_declared(dask_worker):
        await dask_worker.set_resources(**ONE_GPU)
    return backbone.resizer


def _unload() -> None:
    while _loaded:
        _loaded.popitem()[1][1].close()
