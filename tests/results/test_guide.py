"""The guide's commands, run as they stand there."""

import re
import shlex
import subprocess
from pathlib import Path

import pandas as pd
from typer.testing import CliRunner

from distcat import cli, demo
from distcat.results.review.server import Review
from tests.archives import QUICK_ARGUMENTS

GUIDE = Path(__file__).parents[2] / "docs/guide.md"


def test_the_guide_works_from_top_to_bottom(client, tmp_path, monkeypatch):
    """Each distcat command runs in this process, on the shared workers, with a smaller demo and no model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "VIEWS", 4)
    categorize, add = cli.distcat.categorize, cli.distcat.Run.add
    monkeypatch.setattr(cli.distcat, "categorize", lambda *given, **more: categorize(*given, **more, client=client))
    monkeypatch.setattr(cli.distcat.Run, "add", lambda *given, **more: add(*given, **more, client=client))
    for method in "open_browser", "wait":
        monkeypatch.setattr(Review, method, lambda review: None)
    quick = {"demo": QUICK_ARGUMENTS[:2], "run": QUICK_ARGUMENTS}
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", GUIDE.read_text(), re.M | re.S):
        if language == "python":
            exec(block, {})
            continue
        for step in re.split(r"^(distcat .*)\n", block, flags=re.M):
            if step.startswith("distcat "):
                arguments = shlex.split(step)[1:]
                done = CliRunner().invoke(cli.app, arguments + quick.get(arguments[0], []), catch_exceptions=False)
                assert done.exit_code == 0, done.output
            else:
                subprocess.run(["sh", "-ec", step], check=True)

    table = pd.read_csv("sorted/categories.csv").set_index("path")
    assert table["name"][f"{tmp_path}/demo/photos/cat/00 (copy).jpg"] == "cats"
    assert table["discarded"].sum() == 1
    assert len(list(tmp_path.glob("by-category/*/*"))) == (table["status"] == "ok").sum() - table["discarded"].sum()
    assert list(tmp_path.glob("by-category/*/launch.jpg"))
    assert list(tmp_path.glob("dataset/val/cats/*.jpg"))
    assert list(tmp_path.glob("from-python/the largest/*.jpg"))
