"""Real `dask scheduler` and `dask worker` processes, with a way to make a stage's tasks wait or die."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from distributed import Client

from tests.s3_server import free_ports


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return value


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


class DaskProcesses:
    """A file `kill-STAGE` in `control` kills the next worker to start such a task. `hold-STAGE` stalls them.

    `hold-driver-STAGE` stalls a detached driver as it enters the stage.
    """

    def __init__(self, control, host="127.0.0.1", protocol="tcp", env=None):
        self.control, self.host, self.protocol, self.workers = control, host, protocol, []
        self._port, self._dashboard = free_ports(2)
        self.address = f"{protocol}://{host}:{self._port}"
        self._env, self.scheduler, self._ending = env or {}, None, []
        control.mkdir(exist_ok=True)

    def start_scheduler(self, prefix=()):
        where = ["--host", self.host, "--port", self._port, "--dashboard-address", f"127.0.0.1:{self._dashboard}"]
        self.scheduler = self._start(prefix, "scheduler", *where, "--protocol", self.protocol, "--no-dashboard")

    def start_worker(self, prefix=(), host="127.0.0.1", env=None, options=()):
        where = ["--host", host, "--dashboard-address", "127.0.0.1:0", "--no-dashboard", "--protocol", self.protocol]
        where += options
        self.workers.append(
            self._start(prefix, "worker", self.address, *where, "--nthreads=1", "--preload", __file__, env=env)
        )

    def stop(self):
        for process in filter(None, [self.scheduler, *self.workers, *self._ending]):
            kill_tree(process)
        self.scheduler, self.workers, self._ending = None, [], []

    def end_worker(self, pid, how):
        """As the system ends a worker for lack of memory, as Dask scales down, or as a cloud takes a machine back."""
        if how == "killed":
            os.kill(pid, signal.SIGKILL)  # Its nanny starts another.
            return
        (nanny,) = [worker for worker in self.workers if worker.pid == psutil.Process(pid).ppid()]
        self.workers.remove(nanny)
        self._ending.append(nanny)
        if how == "terminated":
            nanny.terminate()
        else:
            with Client(self.address, set_as_default=False) as client:
                client.retire_workers([address for address, own in client.run(os.getpid).items() if own == pid])

    def hold(self, stage):
        """In place of any stage that is held now."""
        (own := self.control / f"hold-{stage}").touch()
        self.release(keep=own)

    def held_pid(self):
        """Waits for a task to stall, and gives its worker's process id."""
        return int(wait_for(lambda: list(self.control.glob("held-*")))[0].name.partition("-")[2])

    def release(self, keep=None):
        for file in set(self.control.glob("h[oe]ld-*")) - {keep}:
            file.unlink(missing_ok=True)

    def _start(self, prefix, *arguments, env=None):
        own = {"CONTROL": str(self.control), "PYTHONPATH": str(Path(__file__).parents[1]), "OMP_NUM_THREADS": "1"}
        with (self.control / "log").open("ab") as log:
            command = [*prefix, sys.executable, "-m", "dask", *map(str, arguments)]
            environment = {**os.environ, **own, **self._env, **(env or {})}
            return subprocess.Popen(command, env=environment, stdout=log, stderr=log, cwd=self.control)

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.stop()


def dask_setup(worker):
    """Dask runs this in each worker."""
    from distcat.cluster.tasks import _Runner
    from distcat.progress import Progress

    control, run, stage = Path(os.environ["CONTROL"]), _Runner.__call__, Progress.stage

    def stall(name):
        while (control / f"hold-{name}").exists():
            (control / f"held-{os.getpid()}").touch()
            time.sleep(0.1)

    def controlled(self, task, *inputs):
        with suppress(FileNotFoundError):
            (control / f"kill-{self.__name__}").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        stall(self.__name__)
        return run(self, task, *inputs)

    @contextmanager
    def controlled_stage(self, name):
        with stage(self, name):
            stall(f"driver-{name}")
            yield

    _Runner.__call__, Progress.stage = controlled, controlled_stage
