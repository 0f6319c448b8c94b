"""What every command that runs tasks on a run begins with: the lease, the status and the log."""

from collections.abc import Iterator
from contextlib import contextmanager

from distcat.cluster.tasks import Cluster
from distcat.progress import Progress
from distcat.storage.folder import Folder
from distcat.storage.lease import Lease, is_held


@contextmanager
def driving(folder: Folder, job: str, command: str, cluster: Cluster, progress: Progress) -> Iterator[Lease]:
    """Within, `progress` feeds the status and the log, and stops the job when it is cancelled.

    Call the lease's `acquire` before the first write. A job that is refused before that leaves no trace in the run,
    unless it is detached, and so has no other way to tell of it.
    """
    evicted = cluster.host.is_closing if cluster.host else None
    with Lease(folder, job, progress.report, evicted, command=command, options=cluster.options) as lease:
        progress.check, progress.log = lease.check, lease.log.write
        if cluster.host or is_held(folder):
            lease.acquire()
        with cluster.explaining():
            yield lease
