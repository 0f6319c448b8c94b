import numpy as np
from scipy.spatial.distance import pdist

from distcat.methods.descriptors import unit_vectors
from distcat.methods.som import train_som, winners


def test_the_map_unfolds_over_a_sheet_and_uses_every_node():
    sheet = np.column_stack([np.random.default_rng(0).uniform(-0.5, 0.5, (4000, 2)), np.ones(4000)])
    rows = unit_vectors(sheet, binary=False)
    nodes = train_som(rows, 100, 0)
    grid = np.column_stack(np.divmod(np.arange(100), 10))
    assert np.corrcoef(pdist(nodes), pdist(grid))[0, 1] > 0.9
    assert len(np.unique(winners(rows, nodes))) == 100
