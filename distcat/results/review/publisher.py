"""Publishing in a child process, which leaves the server's interpreter free to confirm edits."""

import os
import subprocess
import sys
import threading

from distcat.errors import DistcatError
from distcat.storage.folder import Folder
from distcat.storage.urls import redact


def publish_apart(folder: Folder) -> None:
    """For the holder of the lease. The child has a session of its own, so that Ctrl-C lets it finish."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stderr=pipe, env=environment, start_new_session=True) as child:
        assert child.stdin and child.stderr
        child.stdin.write(os.fsencode(folder.url) + b"\0")  # Not as an argument, which other users can read.
        child.stdin.flush()
        said = child.stderr.read().decode(errors="replace").strip()
        child.wait()
    if child.returncode:
        raise DistcatError(redact(said.rpartition("\n")[2]) or f"Its process ended with status {child.returncode}.")


def _end_with_parent() -> None:
    """The lease is the parent's, and ends with it."""
    os.read(0, 1)
    os._exit(1)


def _publish() -> None:
    from distcat.results.revising import finish_publishing

    url = b"".join(iter(lambda: os.read(0, 1).strip(b"\0"), b""))
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        finish_publishing(Folder(os.fsdecode(url)))
    except DistcatError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _publish()
