from pathlib import Path

import pytest

from distcat.errors import UsageError
from distcat.papers.plan import Draw, read_plan

JOBS = sorted((Path(__file__).parents[2] / "jobs" / "papers").glob("*.toml"))


@pytest.fixture
def plan(tmp_path):
    def plan(text, changes=None, **options):
        (tmp_path / "job.toml").write_text(f'images = "photos"\npreset = "classic"\n{text}')
        return read_plan(tmp_path / "job.toml", options, changes or {})

    return plan


def test_each_case_meets_each_point_of_the_grid(plan, tmp_path):
    found = plan(
        """
        shortlist.size = 7
        cases = [{ name = "Plain", match.enabled = false }, { cut.similarity = "distance" }]
        [grid]
        classes = [5, "all"]
        features.detectors = ["Harris-Laplace", ["sift", "fast"]]
        """
    )
    assert found.images == str(tmp_path / "photos")
    assert [tuple(point.label.values()) for point in found.points] == [
        (case, classes, detectors)
        for case in ("Plain", "cut.similarity = distance")
        for classes in (5, None)
        for detectors in ("harris_laplace", "sift+fast")
    ]
    assert [point.settings.match.enabled for point in found.points] == [False] * 4 + [True] * 4
    assert {point.settings.shortlist.size for point in found.points} == {7}


def test_a_change_replaces_an_axis_or_holds_everywhere(plan):
    changes = {"Match.Inliers": "2, 3", "per-class": "4", "features.detectors": "sift,fast"}
    points = plan("per_class = 9\n[grid]\nmatch.inliers = [1]", changes).points
    assert [point.settings.match.inliers for point in points] == [2, 3]
    assert {(point.draw, point.settings.features.detectors) for point in points} == {
        (Draw(per_class=4), ("sift", "fast"))
    }


@pytest.mark.parametrize(
    ("text", "k"),
    [
        ("", 6),
        ("k = 2", 2),
        ('k = "auto"', "auto"),
        ('cut.method = "dbscan"', "auto"),
        ('cut.method = "hierarchy"\ngranularity = "finer"', "auto"),
    ],
)
def test_k_is_the_number_of_classes_unless_something_else_decides_it(plan, text, k):
    settings = plan(f"seed = 10\n{text}").points[0].settings_for(classes=6, repeat=3)
    assert (settings.cut.k, settings.seed) == (k, 13)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[grid]\nencode.distance = ["cosine", "hamming"]', "encode.distance = hamming: .*counts bits"),
        ("[grid]\nwords = [10]", "Did you mean codebook.words"),
        ("perclass = 3", "Did you mean per_class"),
        ("[grid]\nseed = []", "no values"),
        ("repeats = 0", "repeats = 0"),
        ("repeats = true", "repeats"),
        ("classes = 1", "classes = 1"),
        ('measures = ["f1"]', "must be 'accuracy'"),
        (f"[grid]\nseed = {list(range(999))}\nshortlist.size = {list(range(1, 999))}", "997,002 trials"),
        ("cases = [{ seed = 1 }]\n[grid]\nseed = [2]", "both the grid and the case"),
        ('cases = [{ name = "a" }, { name = "a" }]', "Two cases"),
        ('cases = [{ name = "=1+1" }]', "formula"),
        ('published = [{ nmi = 0.5, encode.weighting = "sbim" }]', "published.*sbim"),
        ("published = [{ nmi = 84.8 }]", "0.848"),
        ('backgrounds = "$NO_SUCH_VARIABLE/x"', "NO_SUCH_VARIABLE is not set. Give --backgrounds"),
    ],
)
def test_a_wrong_file_is_refused_with_the_reason(plan, text, message):
    with pytest.raises(UsageError, match=message):
        plan(text)


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.stem)
def test_every_published_figure_of_the_papers_jobs_has_its_grid_point(job, monkeypatch):
    monkeypatch.setenv("DISTCAT_DATA", "/sets")
    plan = read_plan(job, {}, {})
    assert plan.images.startswith("/sets/")
    assert [entry for entry in plan.published if not any(point.has(entry.where) for point in plan.points)] == []
