"""Downloading weights, from a hub on loopback whose main branch has moved on."""

import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from distcat import presets
from distcat.features.dinov2_model import prepare_model
from distcat.features.models import REVISIONS
from distcat.settings import FeatureSettings
from tests.tiny_model import write_tiny_model

NAME = FeatureSettings().model
PINNED, LATER = REVISIONS[NAME], "b" * 40
SCRIPT = """
import hashlib, sys
from distcat.features.dinov2_model import FeatureSettings, prepare_model
for model in sys.argv[1:]:
    print(hashlib.sha256(prepare_model(FeatureSettings(model=model))).hexdigest())
"""


@pytest.fixture
def commits(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return {commit: write_tiny_model(tmp_path / commit, seed=seed) for seed, commit in enumerate([PINNED, LATER])}


@pytest.fixture
def hub(commits):
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            revision, file = self.path.split("/")[-2:]
            commit = LATER if revision == "main" else revision
            if not (commits[commit] / file).exists():
                return self.send_error(404)
            data = (commits[commit] / file).read_bytes()
            self.send_response(200)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", f'"{hashlib.sha256(data).hexdigest()}"')
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            return data

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def prepared(hub, home, *models):
    """The digest of each model, as a new process with this home folder prepares it."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "XDG_"))}
    env |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HOME": str(home), "no_proxy": "127.0.0.1"}
    done = subprocess.run([sys.executable, "-c", SCRIPT, *models], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def digest(folder):
    return hashlib.sha256(prepare_model(FeatureSettings(model=str(folder)))).hexdigest()


def test_every_presets_model_is_pinned():
    features = [presets.resolve(name).features for name in presets.PRESETS]
    assert {model for own in features for model in (own.model, own.text_model)} <= set(REVISIONS)


def test_the_pinned_revision_is_taken_unless_another_is_named_and_then_needs_no_hub(hub, commits, tmp_path):
    pinned, later = map(digest, commits.values())
    assert prepared(hub, tmp_path / "home", f"{NAME}@main", NAME, "some/other") == [later, pinned, later]
    hub.shutdown()
    hub.server_close()
    for converted in (tmp_path / "home").rglob("*.onnx"):
        converted.unlink()
    assert prepared(hub, tmp_path / "home", NAME) == [pinned]


def test_another_architecture_is_fetched_without_its_code_and_needs_no_preprocessor(hub, commits, tmp_path):
    (commits[LATER] / "config.json").write_text('{"model_type": "vit", "auto_map": {"AutoModel": "own.Model"}}')
    (commits[LATER] / "own.py").touch()
    assert prepared(hub, tmp_path / "home", "some/other") == [digest(commits[LATER])]
    assert sorted(file.name for file in (tmp_path / "home").rglob("snapshots/*/*")) == [
        "config.json",
        "model.safetensors",
    ]


def test_a_download_needs_no_home(hub, commits):
    assert prepared(hub, os.devnull, NAME) == [digest(commits[PINNED])]
