"""Running a stage's tasks, a bounded number at a time, with progress and a prompt stop."""

import logging
import queue
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TYPE_CHECKING, Any

from distcat.cluster.preflight import Needs, check_workers, refusal
from distcat.errors import DistcatError, UsageError
from distcat.progress import Progress
from distcat.storage.log import Retries, take_retries

if TYPE_CHECKING:
    from distributed import Client, Future, Worker

_POLL_SECONDS = 0.2
_BAG_PARTITIONS = 64
_MOST_WORKERS = 512


@dataclass(frozen=True, repr=False)  # Dask logs the arguments of a failed task, and these may hold signed URLs.
class Task:
    """One call, and how many of the stage's units it gets done."""

    call: Callable[..., Any]
    size: int = 1
    resources: Mapping[str, float] | None = None  # Dask's, which the worker must have
    inputs: Mapping[str, Sequence["Task"]] = field(default_factory=dict)  # By name. Their results are its arguments.


@dataclass(frozen=True)
class Host:
    """The worker that a detached driver runs on, and the options with which it was submitted."""

    worker: "Worker"
    options: list[str]

    def is_closing(self) -> bool:
        return self.worker.status.name in ("closing", "closed")

    def usable_memory(self) -> int | None:
        """In bytes. Beyond it, Dask pauses the worker or kills it. None where the worker has no limit."""
        manager = self.worker.memory_manager
        return int(manager.memory_limit * (manager.memory_pause_fraction or 1)) if manager.memory_limit else None


class Cluster:
    """Connects at the first task, so a job with none to run starts no cluster."""

    def __init__(
        self,
        progress: Progress,
        client: "Client | None" = None,
        scheduler: str | None = None,
        workers: int | None = None,
        *,
        host: Host | None = None,
        device: str = "auto",
    ) -> None:
        if sum(choice is not None for choice in (client, scheduler, workers)) > 1:
            raise UsageError("--workers sizes a local cluster, and --scheduler or a client names another. Give one.")
        if workers is not None and not 1 <= workers <= _MOST_WORKERS:
            raise UsageError(f"--workers must be from 1 to {_MOST_WORKERS}, not {workers}.")
        self._progress, self._client, self._scheduler, self._workers = progress, client, scheduler, workers
        self.is_local = client is None and scheduler is None
        self.host, self.device = host, device
        self._stack = ExitStack()
        self._needs = Needs()
        self._checked = self._announced = False

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._stack:
            self._raise_if_lost(error)

    @property
    def options(self) -> list[str]:
        """The options of a command that is to run in the same place."""
        if self.host:
            return self.host.options
        device = [] if self.device == "auto" else ["--device", self.device]
        if self.is_local:
            return ["--workers", str(self._workers), *device] if self._workers else device
        address = self._scheduler or getattr(self._client and self._client.scheduler, "address", "")
        return ["--scheduler", address, *device] if address and not address.startswith("inproc") else device

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Within, a lost scheduler is told as such, as it is when the cluster is left."""
        try:
            yield
        except Exception as error:
            self._raise_if_lost(error)
            raise

    def _raise_if_lost(self, error: BaseException | None) -> None:
        # Dask has many errors for a scheduler that went away during a call.
        unforeseen = isinstance(error, Exception) and not isinstance(error, DistcatError)
        if unforeseen and self._client is not None and self._client.status != "running":
            raise _lost_scheduler() from error

    def require(self, needs: Needs) -> None:
        """Have every worker checked before the next task. Those that join later are checked at their first."""
        self._needs, self._checked = needs, False

    def connect(self) -> "Client":
        if self._client is None:
            from distcat.cluster.connection import local_client, remote_client

            opening = remote_client(self._scheduler) if self._scheduler else local_client(self._workers)
            self._client = self._stack.enter_context(opening)
        if not self._announced:
            self._announced = True
            self._progress.note(f"Dashboard: {self._client.dashboard_link}")
        if not self._checked:
            self._wait_for_a_worker(self._client)
            self._needs = self._needs.announced()
            if not self.is_local:
                check_workers(self._client, self._needs)
            self._checked = True
        return self._client

    def run(self, stage: str, tasks: Iterable[Task], limit: Callable[[], int] | None = None) -> list[Any]:
        """The results of independent tasks, in their order. `tasks` is drawn from only as workers get free.

        `limit` says how many may be under way. It is asked again and again, also while none ends.
        """
        return self._collect(((self._submit(stage, task), task) for task in tasks), limit=limit)

    def _submit(self, name: str, task: Task) -> "Future":
        client = self.connect()  # First, as it settles the needs.
        inputs = [self._submit(kind, own) for kind, tasks in task.inputs.items() for own in tasks]
        runner, key = _Runner(name, self._needs), f"{name}-{uuid.uuid4().hex}"
        priority = len(task.inputs)  # It frees the memory that its inputs hold.
        return client.submit(
            runner, replace(task, inputs={}), *inputs, key=key, resources=task.resources, priority=priority
        )

    def run_bag(self, stage: str, tasks: Iterable[Task], meanwhile: Callable[[], None] | None = None) -> None:
        """Map over a Dask bag with a partition for each task, in lengths that keep the scheduler's graph small.

        `meanwhile` is called each time that a length has been submitted.
        """

        def submit() -> Iterator[tuple["Future", Task]]:
            remaining = iter(tasks)
            while batch := list(islice(remaining, _BAG_PARTITIONS)):
                import dask.bag

                client, name = self.connect(), f"shards-{uuid.uuid4().hex}"
                partitions: dict = {(name, number): [task] for number, task in enumerate(batch)}
                bag = dask.bag.Bag(partitions, name, len(batch)).map(_Runner(stage, self._needs))
                futures = client.compute(bag.to_delayed(optimize_graph=False), optimize_graph=False)
                if meanwhile:
                    meanwhile()
                yield from zip(futures, batch, strict=True)

        self._collect(submit(), unwrap=lambda partition: partition[0])

    def _collect(
        self,
        submitted: Iterator[tuple["Future", Task]],
        unwrap: Callable[[Any], Any] = lambda result: result,
        limit: Callable[[], int] | None = None,
    ) -> list[Any]:
        ended: queue.SimpleQueue[Future] = queue.SimpleQueue()
        running: dict[Future, tuple[int, int]] = {}
        results: list[Any] = []
        window, retries = 256, Retries()
        try:
            while True:
                for future, task in islice(submitted, max((limit() if limit else window) - len(running), 0)):
                    running[future] = len(results), task.size
                    results.append(None)
                    future.add_done_callback(ended.put)
                    if len(results) % window == 0:
                        window = max(window, 4 * sum(self.connect().nthreads().values()))
                if not running:
                    return results
                future = self._next_ended(ended, limit)
                place, size = running.pop(future)
                results[place], own = unwrap(_result(future))
                retries += own
                future.release()
                if isinstance(results[place], BaseException):
                    raise results[place]
                self._progress.advance(size)
        finally:
            for future in running:
                future.release()
            if retries.count:
                self._progress.note(retries.told("in the workers"), logging.WARNING)

    def _next_ended(self, ended: "queue.SimpleQueue[Future]", watch: Callable[[], object] | None) -> "Future":
        while True:
            self._progress.check()
            if self.connect().status != "running":
                raise _lost_scheduler()
            if watch:
                watch()
            with suppress(queue.Empty):
                return ended.get(timeout=_POLL_SECONDS)

    def _wait_for_a_worker(self, client: "Client") -> None:
        if client.nthreads():
            return
        self._progress.note("The cluster has no workers yet. Waiting for the first to join.")
        # An adaptive cluster starts a worker only for a task, and keeps its last one for as long as it holds a result.
        demand = client.submit(int, key=f"start-{uuid.uuid4().hex}")
        self._stack.callback(demand.release)
        while not client.nthreads():
            self._progress.check()
            time.sleep(_POLL_SECONDS)


class _Runner:
    """Runs a task on a worker. Dask names the task after `__name__`."""

    def __init__(self, stage: str, needs: Needs) -> None:
        self.__name__, self._needs = stage, needs

    def __call__(self, task: Task, *inputs: tuple[Any, Retries]) -> tuple[Any, Retries]:
        outcome = self._outcome(task, [result for result, _ in inputs])
        return outcome, sum((retries for _, retries in inputs), take_retries())

    def _outcome(self, task: Task, inputs: list[Any]) -> Any:
        if errors := [result for result in inputs if isinstance(result, BaseException)]:
            return errors[0]
        if problem := self._needs.problem():
            from distributed import get_worker

            return refusal({get_worker().address: problem})
        try:
            return task.call(*inputs)
        except DistcatError as error:  # Foreseen, so it is for the driver to tell, not for the worker's log.
            return error


def _result(future: "Future") -> Any:
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    try:
        return future.result()
    except KilledWorker as error:
        raise DistcatError(
            f"Several workers died while running {error.task}, most likely for lack of memory. "
            "Give each worker thread 2 GB, and run the same command again: finished work is kept."
        ) from error
    except (CancelledError, CommClosedError) as error:
        raise _lost_scheduler() from error


def _lost_scheduler() -> DistcatError:
    return DistcatError("Lost the Dask scheduler. Run the same command again once it is back: finished work is kept.")
