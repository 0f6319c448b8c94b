import os
import subprocess
import sys

import pytest

SCRIPT = """
import resource, sys
from distcat.methods.compiled import kernel

@kernel
def double(x):
    return 2 * x

if sys.argv[1] == "full":
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
print(double(21), sum(double.stats.cache_hits.values()))
"""


@pytest.mark.parametrize(("disk", "outputs"), [("free", ["42 0", "42 1"]), ("read-only", ["42 0"]), ("full", ["42 0"])])
def test_a_kernel_runs_on_any_disk_and_is_kept_where_it_can_be(tmp_path, disk, outputs):
    (tmp_path / "script.py").write_text(SCRIPT)
    if disk == "read-only":
        (tmp_path / "__pycache__").touch()  # A file in the folder's place stops root too.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}
    command = [sys.executable, tmp_path / "script.py", disk]
    for expected in outputs:
        assert subprocess.check_output(command, env=env | {"HOME": os.devnull}, text=True).strip() == expected
    assert bool(list(tmp_path.rglob("*.nbc"))) == (disk == "free")
