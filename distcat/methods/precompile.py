"""Compiling the kernels in a process of its own, while the first job on a machine is still starting.

Otherwise every worker would compile each of them as it came to need it, with the whole job waiting.
"""

import hashlib
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import platformdirs


@contextmanager
def precompiling() -> Iterator[None]:
    """Only ever saves time: whatever the child has not left in numba's cache is compiled where it is called."""
    child = None
    with suppress(OSError):
        marker = _marker()
        marker.parent.mkdir(parents=True, exist_ok=True)
        if not marker.exists() and os.access(marker.parent, os.W_OK):
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, marker],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OMP_NUM_THREADS": "1"},
            )
    try:
        yield
    finally:
        if child:
            child.kill()
            child.wait()


def _marker() -> Path:
    """The file that says that the work is done. To ask numba instead would take as long as to import it."""
    numba = find_spec("numba")
    sources = [*sorted(Path(__file__).parent.glob("*.py")), *([Path(numba.origin)] if numba and numba.origin else [])]
    installation = sys.version, [(str(file), file.stat().st_mtime) for file in sources]
    folder = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_path("distcat") / "kernels"
    return Path(folder) / f"compiled-{hashlib.sha256(repr(installation).encode()).hexdigest()[:16]}"


def _call_each_kernel() -> None:
    """Those that every job needs, in its order and with its types."""
    import numpy as np

    from distcat.methods import alignment
    from distcat.methods.locality import neighbourhood_order
    from distcat.methods.neighbours import nearest
    from distcat.methods.spatial import agreeing_features
    from distcat.settings import MatchSettings

    plane, numbers = np.ones((4, 4), np.float32), np.arange(4)
    neighbours, _ = nearest(plane, numbers, [(numbers, plane)], 1)
    alignment.refine(plane, plane, alignment.UNMOVED)
    neighbourhood_order(neighbours)
    agreeing_features(np.ones((4, 4, 4), np.int8), np.ones((4, 4, 2)), numbers, 0, MatchSettings(), binary=False)


if __name__ == "__main__":
    import gc

    gc.disable()  # Compiling makes millions of objects, and this process is soon over.
    _call_each_kernel()
    Path(sys.argv[1]).touch()
