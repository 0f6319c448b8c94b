"""Which workers run the network on a GPU, and the one model that each GPU holds."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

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
_LEAST_MEMORY = 6 * 2**30  # With less, Dask would pause a worker that holds CUDA's libraries and waiting pixels.
_TRIAL_PICTURE = np.arange(192, dtype=np.uint8).reshape(8, 8, 3)

# In the workers' processes. A GPU is known by its UUID, and a worker by its address.
_held: dict[str, str] = {}  # each worker's GPU
_undeclared: set[str] = set()  # workers that have the resource from distcat
_loaded: dict[str, tuple[str, "TorchBackbone"]] = {}  # by GPU, with the key of its `GpuModel`


class GpusGone(Exception):
    """Every GPU worker has left the cluster."""


class Offer(NamedTuple):
    """A worker's answer."""

    is_declared: bool  # It was started with the resource.
    gpus: list[str]  # that it sees; none without the extra
    held: str = ""  # the one that it has been given
    problem: str = ""  # why it can use none


@dataclass(frozen=True)
class GpuModel:
    """Tasks carry this, and a worker reads the checkpoints once."""

    key: str
    settings: FeatureSettings
    checkpoints: Callable[[], Checkpoints] = field(repr=False)

    def backbone(self, worker: str) -> "TorchBackbone":
        if not (devices := cuda.visible_gpus()):
            raise _refusal({worker: "sees no GPU"})
        gpu = _held.setdefault(worker, next(iter(devices)))  # It may have joined a moment ago.
        if gpu not in _loaded or _loaded[gpu][0] != self.key:
            _loaded.pop(gpu, None)  # First, as the GPU may not hold both.
            backbone = cuda.torch_backbone(self.settings, self.checkpoints(), devices[gpu])
            backbone([_TRIAL_PICTURE])  # What fails on this GPU fails now, while the job can still choose CPUs.
            _loaded[gpu] = self.key, backbone
        return _loaded[gpu][1]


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
        """How many there are, with those that have joined. Raises GpusGone once there has been none for a while."""
        if (now := time.monotonic()) - self.counted >= _COUNT_SECONDS:
            self.counted = now
            offers = _offers(self.client)
            given, _ = assigned(offers)
            new = [worker for worker in given if not offers[worker].held]
            if new and len(new) == len(given):  # Dask leaves a task stranded if a worker gains its resource later.
                raise GpusGone
            if new:
                self.client.run(_take, None, given, workers=new, on_error="ignore")
            if given:
                self.count, self.seen = len(given), now
            elif now - self.seen >= _ABSENT_SECONDS:
                raise GpusGone
        return self.count

    def release(self) -> None:
        """Workers outlive the job, and others may want their GPUs' memory."""
        self.client.run(_unload, self.model.key, on_error="ignore")


def may_use_gpus(cluster: Cluster, settings: FeatureSettings) -> bool:
    """Without asking any worker. Refuses `--device cuda` where it cannot work."""
    if cluster.device == "cpu":
        return False
    if not backbone_of(settings).has_gpu_form or settings.late_patches:
        problem = "these features are computed on CPUs alone. Leave it out"
    elif settings.precision == "int8":
        problem = (
            "the run's features are in int8, which a GPU's would not match. Leave it out, "
            "or extract them all again with `distcat run --set features.precision=float16`"
        )
    elif cluster.is_local and not cuda.has_extra():
        problem = f"PyTorch is missing. {cuda.INSTALL[:-1]}"
    elif cluster.is_local and not cuda.visible_gpus():
        problem = "this machine shows no NVIDIA GPU, or its PyTorch is built for CPUs. Check `nvidia-smi`"
    else:
        return True
    if cluster.device == "cuda":
        raise DistcatError(f"--device cuda cannot be used: {problem}.")
    return False


def expects_gpus(cluster: Cluster, settings: FeatureSettings) -> bool:
    """Whether a job that began now would have any."""
    if not may_use_gpus(cluster, settings):
        return False
    return cluster.device == "cuda" or cluster.is_local or bool(assigned(_offers(cluster.connect()))[0])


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
    given, problems = assigned(_awaited_offers(cluster, progress))
    resizers: list[Resizer] = []
    client = cluster.connect()
    if given:
        try:
            model = prepare()
        except DistcatError as error:
            if cluster.device == "cuda":
                raise
            progress.note(f"The GPUs are not used. {error}", logging.WARNING)
            return None
        answers, _ = together(
            lambda: client.run(_take, model, given, workers=list(given), on_error="return"), meanwhile or int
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
    """The GPU of each worker that is to have one, and what is wrong with those that could have had one.

    Workers that declare the resource spread over the GPUs that they see. A GPU that none of them sees goes to one of
    the workers that do. A worker keeps the GPU that it has.
    """
    given = {worker: offer.held for worker, offer in offers.items() if offer.held}
    problems, users = {}, Counter(given.values())
    spoken_for = {gpu for offer in offers.values() if offer.is_declared for gpu in offer.gpus}
    for worker, offer in sorted(offers.items(), key=lambda item: (len(item[1].gpus), item[0])):
        free = [gpu for gpu in offer.gpus if offer.is_declared or not (gpu in spoken_for or users[gpu])]
        if offer.problem and offer.is_declared:
            problems[worker] = offer.problem
        elif free and not (offer.problem or offer.held):
            given[worker] = min(free, key=users.__getitem__)
            users[given[worker]] += 1
    if not (given or problems):
        problems = {worker: offer.problem for worker, offer in offers.items() if offer.gpus}
    return given, problems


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
        "an NVIDIA GPU, the extra `torch` with a CUDA build of PyTorch, and room in its --memory-limit. "
        "Mend or remove these, or give --device cpu."
    )


async def _offer(dask_worker: "Worker") -> Offer:
    held, has_extra = _held.get(dask_worker.address, ""), cuda.has_extra()
    gpus = list(await asyncio.to_thread(cuda.visible_gpus)) if has_extra else []
    if not has_extra:
        problem = "lacks PyTorch or transformers"
    elif not gpus:
        problem = "sees no GPU, or has a PyTorch for CPUs"
    elif 0 < (dask_worker.memory_manager.memory_limit or 0) < _LEAST_MEMORY:
        problem = f"has a memory limit under {_LEAST_MEMORY / 2**30:g} GiB"
    else:
        problem = ""
    return Offer(_has_resource(dask_worker) and dask_worker.address not in _undeclared, gpus, held, problem)


def _has_resource(worker: "Worker") -> bool:
    return worker.state.total_resources.get(RESOURCE, 0) >= 1


async def _take(model: GpuModel | None, given: dict[str, str], dask_worker: "Worker") -> Resizer | str | None:
    """Take the GPU, and load any model onto it. A string says why it cannot."""
    address, resizer = dask_worker.address, None
    _held[address] = given[address]
    if model:
        try:
            resizer = (await asyncio.to_thread(model.backbone, address)).resizer
        except Exception as error:
            return f"cannot start it: {error}"
    if not _has_resource(dask_worker):
        _undeclared.add(address)
        await dask_worker.set_resources(**ONE_GPU)
    return resizer


async def _unload(key: str) -> None:
    for gpu in [gpu for gpu, (own, _) in _loaded.items() if own == key]:
        await asyncio.to_thread(_loaded.pop(gpu)[1].close)
