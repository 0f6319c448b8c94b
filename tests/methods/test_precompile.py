import os
import subprocess
import sys

import psutil
import pytest

from distcat.methods.precompile import precompiling

JOB = """
import numpy as np
from distcat.methods import alignment, spatial, spatial_kernel
from distcat.settings import MatchSettings

alignment.refine(*np.zeros((2, 32, 32), np.float32), alignment.UNMOVED)
local = np.ones((2, 96, 128), np.int8), np.ones((2, 96, 2), np.float32), np.full(2, 96, np.int32)
spatial.spatial_scores(*local, np.array([0]), np.array([[1]], np.int32), [7], MatchSettings(), binary=False)
print([len(kernel.stats.cache_hits) for kernel in (alignment._descend, spatial_kernel.best_gains)])
"""


@pytest.fixture
def compilers(tmp_path, monkeypatch):
    """Lists the children that compile, on a machine whose cache is empty."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    earlier = set(psutil.Process().children())
    return lambda: set(psutil.Process().children()) - earlier


def test_a_job_finds_its_kernels_compiled_and_the_next_starts_no_compiler(compilers):
    with precompiling():
        [child] = compilers()
        assert child.wait(300) == 0
    assert subprocess.check_output([sys.executable, "-c", JOB], text=True).strip() == "[1, 1]"
    with precompiling():
        assert not compilers()


def test_the_compiler_ends_with_the_job_and_the_next_job_starts_it_again(compilers):
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt), precompiling():
            assert len(compilers()) == 1
            raise KeyboardInterrupt
        assert not compilers()


def test_nothing_is_compiled_ahead_where_it_could_not_be_kept(compilers, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", f"{os.devnull}/cache")
    with precompiling():
        assert not compilers()
