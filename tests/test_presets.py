from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from distcat import UsageError
from distcat.presets import PRESETS, dotted, read_job_file, resolve, setting_names

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_survives_being_stored_and_being_typed(preset):
    settings = resolve(preset)
    stored = settings.model_dump(mode="json")
    typed = {key: ",".join(value) if isinstance(value, list) else str(value) for key, value in dotted(stored)}
    assert resolve(None, earlier=stored) == resolve(None, typed) == settings


def test_the_paper_preset_is_the_paper():
    paper = resolve("paper")
    assert (paper.features.detectors, paper.features.descriptor) == (("hessian_affine",), "sift")
    assert (paper.codebook.method, paper.codebook.words, paper.encode.weighting) == ("som", 10_000, "l2")
    match = paper.match
    assert (paper.shortlist.size, match.iterations, match.matches, match.tolerance, match.inliers) == (
        100,
        100,
        5,
        0.05,
        4,
    )
    assert (match.score, paper.cut.method, paper.cut.similarity) == ("algorithm1", "ncut", "rank")


def test_later_layers_win_and_a_named_preset_starts_afresh():
    earlier = resolve("classic", {"k": 7, "seed": 3}).model_dump(mode="json")
    assert resolve(None, {"seed": 4}, {"seed": 5}, earlier=earlier) == resolve("classic", {"k": 7, "seed": 5})
    assert resolve("fast", earlier=earlier) == resolve("fast")


def test_k_and_granularity_take_each_others_place():
    assert resolve(None, {"k": 7}, {"granularity": "finer"}).cut.k == "auto"
    assert resolve(None, {"granularity": "finer"}, {"k": 7}).cut.granularity == "normal"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"words": 5}, "Did you mean codebook.words"),
        ({"k": 5, "granularity": "finer"}, "no -k"),
        ({"k": True}, "cut.k"),
        ({"k": 2.5}, "cut.k"),
        ({"k": 5, "cut.method": "dbscan"}, "its own number"),
        ({"encode.distance": "hamming", "encode.weighting": "l2"}, "sbin"),
        ({"features.side": 100}, "such as 98"),
        ({"match.tolerance": "nan"}, "finite"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_remedy(changes, message):
    with pytest.raises(UsageError, match=message):
        resolve(None, changes)


@given(st.sampled_from(setting_names()), st.text(max_size=8) | st.integers() | st.floats() | st.lists(st.integers()))
def test_any_value_is_taken_or_refused_by_name(name, value):
    try:
        settings = resolve(None, {name: value})
    except UsageError as error:
        assert name.split(".")[0] in str(error)
    else:
        assert resolve(None, earlier=settings.model_dump(mode="json")) == settings


def test_a_job_file_reads_the_same_as_windows_saves_and_people_type_it(tmp_path):
    (tmp_path / "clean.toml").write_text('sources = ["photos"]\npreset = "classic"\n[encode]\nweighting = "tfidf"\n')
    (tmp_path / "typed.toml").write_bytes(
        b'\xef\xbb\xbfSources = "photos/"\r\n\r\npreset = "Classic"\r\n[Encode]\r\nWeighting = " TFIDF"\r\n'
    )
    clean, typed = read_job_file(tmp_path / "clean.toml"), read_job_file(tmp_path / "typed.toml")
    assert typed.sources == clean.sources == [str(tmp_path / "photos")]
    assert resolve(typed.preset, typed.changes) == resolve(clean.preset, clean.changes) != resolve("classic")


@pytest.mark.parametrize("name", ["laptop", "bucket", "cluster", "gpu"])
def test_the_example_job_files_are_valid(name):
    job = read_job_file(ROOT / "jobs" / f"{name}.toml")
    assert job.sources and job.output and resolve(job.preset, job.changes)


def test_every_setting_is_documented():
    manual = (ROOT / "docs/settings.md").read_text()
    assert [name for name in setting_names() if f"`{name}`" not in manual] == []
