import shutil
import sys
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

import distcat
from distcat.cli import app
from distcat.papers.plan import read_plan
from distcat.papers.summary import Results
from tests.archives import QUICK, snapshot

GRID = """
title = "Weights <b>and</b> $cuts"
repeats = 2
per_class = 6
plots = ["retrieval", "graph"]
cases = [{ name = "Cuts | ranks", cut.method = "ncut" }, { name = "Means", cut.method = "kmeans" }]
published = [{ set = "toy", cut.method = "kmeans", encode.weighting = "sbin", nmi = 0.123 }]
[grid]
encode.weighting = ["l2", "sbin"]
"""


@pytest.fixture(scope="module")
def study(client, archive):
    def study(text, folder, images=archive, **options):
        (folder / "job.toml").write_text(text)
        given = {"images": images, "preset": "classic", "settings": QUICK, "client": client} | options
        return distcat.run_study(folder / "job.toml", folder / "out", **given)

    return study


@pytest.fixture(scope="module")
def grid(study, tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid")
    return study(GRID, folder), folder


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)


def outputs(folder):
    return Counter(path.name.rpartition("-")[0] for path in (folder / "out/store/outputs").iterdir())


def test_a_study_writes_a_row_for_each_trial_and_their_means(grid):
    done, folder = grid
    table = pd.read_csv(folder / "out/job.csv")
    assert table[["case", "encode.weighting", "seed"]].to_numpy().tolist() == [
        [case, weighting, seed] for case in ("Cuts | ranks", "Means") for weighting in ("l2", "sbin") for seed in (0, 1)
    ]
    assert table[["classes", "images", "categories", "failed"]].drop_duplicates().to_numpy().tolist() == [[3, 18, 3, 0]]
    assert table["accuracy"][:4].mean() > 0.8 < table["first_match"][:4].mean()

    page, last = (folder / "out/job.md").read_text(), done.table["ari"][-2:]
    assert f"| {last.mean():.3f} ± {last.std():.3f} | toy: NMI 0.123 |" in page
    assert page.count("toy") == 1
    assert r"| Cuts \| ranks | l2 | 18 |" in page
    assert r"\<b>" in page
    assert [Image.open(file).format for file in done.files if file.endswith("png")] == ["PNG"] * 3
    curves = pd.read_csv(folder / "out/job-retrieval.csv").query("candidates == 1").sort_values(["point", "repeat"])
    assert curves["share"].tolist() == table["first_match"].tolist()


def test_points_share_stages_and_methods_on_vectors_match_nothing(grid):
    counts = outputs(grid[1])
    assert [counts[stage] for stage in ("features", "codebook", "shortlist", "match", "cut")] == [1, 2, 4, 4, 8]


def test_a_study_resumes_and_heals_and_keeps_what_other_draws_need(study, grid, tmp_path, no_plots):
    done, folder = grid
    shutil.copytree(folder / "out", tmp_path / "out")
    study("per_class = 2\nclasses = 2", tmp_path)
    lost = next((tmp_path / "out/store/outputs").glob("cut-*/done/0"))
    before = snapshot(tmp_path / "out/store/outputs", "*/done/*")
    for marker in (tmp_path / "out/store/outputs").glob("cut-*/done/0"):
        marker.write_bytes(b"damaged")
    pd.testing.assert_frame_equal(study(GRID, tmp_path).table, done.table)
    after = snapshot(tmp_path / "out/store/outputs", "*/done/*")
    assert {path.parts[-3].partition("-")[0] for path in after if after[path] != before.get(path)} == {"cut"}
    assert after[lost] != before[lost]


def test_a_trial_scores_as_a_run_does_with_copies_and_broken_images(study, sort, photos, tmp_path, no_plots, capsys):
    shutil.copy(photos / "coins/0-0.jpg", photos / "astronaut/misfiled.jpg")
    (photos / "coins/broken.jpg").write_bytes(b"\xff\xd8\xff")
    (photos / "coins/notes.txt").write_text("not an image")
    done = study("[grid]\nclasses = [3, 50]", tmp_path, photos)
    (row,) = done.table.to_dict("records")
    measures = sort(photos, tmp_path / "run").evaluate()
    assert (row["images"], row["failed"], row["classes"]) == (26, 1, 3)
    assert [row[name] for name in ("accuracy", "nmi", "ari")] == pytest.approx(
        [measures[name] for name in ("accuracy", "nmi", "ari")]
    )
    assert "tables only" in capsys.readouterr().err
    assert [Path(file).name for file in done.files] == ["job.csv", "job.md"]


def test_randomised_images_keep_their_classes_and_are_written_once(study, photos, tmp_path, no_plots):
    (tmp_path / "skies").mkdir()
    Image.new("RGB", (64, 48), "skyblue").save(tmp_path / "skies/clear.png")
    Image.new("RGB", (64, 48), "grey").save(tmp_path / "skies/dull.png")
    (photos / "coins/broken.jpg").write_bytes(b"\xff\xd8\xff")
    (row,) = study('backgrounds = "skies"', tmp_path, photos).table.to_dict("records")
    assert (row["images"], row["failed"]) == (25, 1)
    assert row["first_match"] > 0.7
    before = snapshot(tmp_path / "out/randomised")
    assert len(before) == 25
    assert study('backgrounds = "skies"', tmp_path, photos).table.to_dict("records") == [row]
    assert snapshot(tmp_path / "out/randomised") == before

    elsewhere = tmp_path / "elsewhere"
    shutil.copytree(tmp_path / "skies", elsewhere / "skies")
    study('backgrounds = "skies"', elsewhere, shutil.copytree(photos, elsewhere / "photos"))
    assert {path.read_bytes() for path in (elsewhere / "out/randomised").iterdir()} == set(map(Path.read_bytes, before))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("per_class = 2\n[grid]\nk = [2, 7]", "7 categories from 6 drawn images"),
        ('[grid]\nfeatures.descriptor = ["sift", "surf"]', "needs the package mahotas"),
    ],
)
def test_a_point_that_cannot_work_is_refused_before_any_work(study, tmp_path, monkeypatch, text, message):
    monkeypatch.setitem(sys.modules, "mahotas", None)
    with pytest.raises(distcat.UsageError, match=message):
        study(text, tmp_path)
    assert not (tmp_path / "out").exists()


def test_a_study_leaves_a_run_alone(study, finished, tmp_path):
    before = snapshot(Path(finished).rename(tmp_path / "out"))
    with pytest.raises(distcat.UsageError, match="holds a run"):
        study("", tmp_path)
    assert snapshot(tmp_path / "out") == before


def test_the_command_takes_images_repeats_and_axes(grid, archive, client, tmp_path):
    done, folder = grid
    shutil.copytree(folder / "out", tmp_path / "out")
    (tmp_path / "words.toml").write_text('per_class = 6\nrepeats = 9\ncut.method = "ncut"\ngrid.codebook.words = [2]')
    changes = [f"--set={key}={value}" for key, value in (QUICK | {"codebook.words": "256,16"}).items()]
    options = ["--images", str(archive), "--repeats", "1", "--preset", "classic", *changes]
    where = ["-o", str(tmp_path / "out"), "--scheduler", client.scheduler.address]
    result = CliRunner().invoke(app, ["study", str(tmp_path / "words.toml"), *options, *where], catch_exceptions=False)
    assert f"| 256 | 18 | {done.table['accuracy'][0]:.3f} |" in result.stdout
    assert pd.read_csv(tmp_path / "out/words.csv")["codebook.words"].tolist() == [256, 16]
    assert Image.open(tmp_path / "out/words.png").format == "PNG"


def test_a_study_of_an_archive_is_told_from_a_run(study, sort, archive, tmp_path, no_plots):
    packed = shutil.make_archive(tmp_path / "packed", "gztar", archive)
    table = study("per_class = 4", tmp_path, packed, settings=QUICK | {"codebook.words": "16,32"}).table
    assert table[["codebook.words", "classes", "images"]].to_numpy().tolist() == [[16, 3, 12], [32, 3, 12]]
    assert "the study's tables" in CliRunner().invoke(app, ["status", str(tmp_path / "out")]).stdout
    with pytest.raises(distcat.UsageError, match="holds a study"):
        sort(archive, tmp_path / "out")


def test_a_change_may_not_falsify_the_name_of_a_case(study, tmp_path):
    with pytest.raises(distcat.UsageError, match="both --set and the case 'Means'"):
        study('cases = [{ name = "Means", cut.method = "kmeans" }]', tmp_path, settings={"cut.method": "ncut"})


def test_a_figure_published_for_the_known_k_stands_beside_that_alone(study, tmp_path, no_plots):
    text = 'per_class = 3\ngrid.k = ["classes", "silhouette"]\npublished = [{ k = "classes", nmi = 0.123 }]'
    assert ["0.123" in line for line in study(text, tmp_path).summary.splitlines()[2:]] == [True, False]


def test_a_summary_keeps_no_secret_of_a_url(grid):
    plan = read_plan(grid[1] / "job.toml", {"images": "s3://key:hush@classes", "preset": "classic"}, {})
    results = Results(plan, [])
    vars(results).update(table=grid[0].table, points=plan.points)
    assert b"on classes." in results.page([])
