import numpy as np
import pytest
from safetensors.numpy import load_file

from distcat.features.dinov2_graph import POSITIONS, coarse_positions
from tests.tiny_model import write_tiny_model


def plain_bicubic(table, side):
    """Keys' kernel with a = -0.75 along the first axis, at the places that DINOv2's training asks for."""
    places = (np.arange(side) + 0.5) * len(table) / (side + 0.1) - 0.5
    taps = np.floor(places).astype(int)[:, None] + np.arange(-1, 3)
    d = np.abs(places[:, None] - taps)
    weights = np.where(d <= 1, 1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * (d**3 - 5 * d**2 + 8 * d - 4))
    return np.einsum("st,st...->s...", weights, table[taps.clip(0, len(table) - 1)])


@pytest.mark.parametrize("side", [2, 7, 64])
def test_coarse_positions_are_those_of_training(tmp_path, side):
    table = load_file(write_tiny_model(tmp_path) / "model.safetensors")[POSITIONS]
    rows = plain_bicubic(table[0, 1:].reshape(16, 16, -1), side)
    plain = plain_bicubic(rows.swapaxes(0, 1), side).swapaxes(0, 1).reshape(side * side, -1)
    found = coarse_positions(table, side)
    assert found.dtype == np.float32
    assert np.allclose(found[0], np.vstack([table[0, 0], plain]), atol=1e-6)
