import subprocess
import sys

import pytest

from tests.archives import jpeg, views

# Loaded by the decoder's process: pictures that end in these words stand for files that break a codec.
BREAKING = """
import ctypes, time
from PIL import Image

real = Image.open

def breaking(file, *arguments, **options):
    if file.getvalue().endswith(b"crash"):
        ctypes.string_at(0)
    if file.getvalue().endswith(b"hang"):
        time.sleep(1000)
    return real(file, *arguments, **options)

Image.open = breaking
"""


@pytest.fixture
def breaking_codec(tmp_path, monkeypatch, client):
    from distcat.features import isolation

    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(BREAKING)
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("DISTCAT_DECODE_SECONDS", "1.5")
    monkeypatch.setattr(isolation, "_thread", type(isolation._thread)())  # Running decoders have not loaded it.


def test_images_that_crash_or_hang_the_decoder_fail_alone(sort, photos, tmp_path, breaking_codec):
    picture = jpeg(next(views("cat", 1)))
    for fault in "crash", "hang":
        (photos / f"coins/0-3-{fault}.jpg").write_bytes(picture + fault.encode())
    table = sort(photos, tmp_path / "run").table()
    failed = table[table["status"] != "ok"]
    assert failed["reason"].tolist() == ["it crashed the decoder", "the decoder did not finish in 1.5 seconds"]
    assert table["category"].notna().sum() == 24


def test_a_forked_process_leaves_its_parents_decoder_alone():
    script = """
import os, signal
from distcat.features.isolation import Decoder
decoder = Decoder()
decoder(len, (b"",), 60)
if not (copy := os.fork()):
    signal.alarm(20)
    del decoder
    os._exit(0)
raise SystemExit(os.waitpid(copy, 0)[1])
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
