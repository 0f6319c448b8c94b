import numpy as np
import pytest
from skimage import data

from distcat import presets
from distcat.features.backbones import backbone_of, given_vectors, make_backbone, prepare
from distcat.settings import MatchSettings, Settings
from distcat.stages import extract
from distcat.stages.match import EDGES
from distcat.storage.keys import digest


def test_a_key_follows_the_settings_that_its_stage_reads_and_no_others():
    def key(**changes):
        return EDGES.table_name(presets.resolve(None, changes), "shortlist")

    assert key(k=5) == key() == key(match={"iterations": MatchSettings().iterations})
    assert len({key(), key(seed=1), key(match={"iterations": 7}), EDGES.table_name(Settings(), "other")}) == 4


def test_a_new_setting_changes_no_key_until_it_is_changed():
    class Later(MatchSettings):
        new: int = 3

    left, changed = (Settings().model_copy(update={"match": Later(new=value)}) for value in (3, 4))
    assert EDGES.table_name(Settings()) == EDGES.table_name(left) != EDGES.table_name(changed)


def test_a_backbones_key_has_every_feature_setting_that_changes_its_features():
    given = presets.resolve(None, given_vectors(8))
    each = [given, *map(presets.resolve, ("default", "best", "classic"))]
    read = {name for settings in each for name in extract.recipe("", settings).reads}
    assert read == {name for name in presets.setting_names() if name.startswith("features.")}


def test_no_default_changes_unnoticed():
    """Keys leave defaults out. Where one changes, raise the version of each recipe that reads it."""
    assert digest(Settings().model_dump()) == "83501f50d126534826c6"


@pytest.mark.parametrize(
    ("changes", "version", "sums"),
    [
        ({"features.precision": "float32", "features.dimensions": 16}, 1, [71.7, 287, 1.04]),
        (
            {"features.precision": "float32", "features.dimensions": 16, "features.late_patches": 69},
            1,
            [48.4, 214, 1.02],
        ),
        ({"features.kind": "keypoints"}, 1, [68.8, 4262, 0]),
    ],
)
def test_no_backbone_changes_its_features_without_its_version(tiny_model, changes, version, sums):
    settings = presets.resolve(None, changes | {"model": tiny_model}).features
    found = make_backbone(settings, prepare(settings))([data.astronaut()[::2, :400:2]])
    descriptors = found["descriptors"][0].astype(float)
    measured = [
        found["positions"].sum(),
        np.abs(descriptors.mean(axis=0)).sum(),
        np.abs(found.get("vectors", [[0]])[0][:8]).sum(),
    ]
    assert (backbone_of(settings).version, measured) == (version, pytest.approx(sums, rel=0.02))
