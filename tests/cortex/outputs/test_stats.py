"""The stats file, against FreeSurfer's own."""

import numpy as np
from numpy.testing import assert_allclose

from neurosphere.cortex.analysis.morphometry import region_statistics
from neurosphere.cortex.outputs.stats import write_stats
from neurosphere.cortex.surfaces.anatomy import MEASURES
from neurosphere.io.meshes.labels import read_labels
from neurosphere.io.meshes.maps import read_vertex_map


def test_berts_maps_give_berts_stats(data, tmp_path):
    bert = data / "cortex/bert"
    maps = {name: read_vertex_map(bert / f"surf/lh.{name}") for name in MEASURES}
    rows = region_statistics(read_labels(bert / "label/lh.aparc.annot"), maps)
    write_stats(tmp_path / "ours", rows, "bert", "lh", "lh.aparc.annot")
    paths = tmp_path / "ours", bert / "stats/lh.aparc.stats"
    ours, theirs = (np.genfromtxt(path, dtype=str) for path in paths)
    assert ours[:, :2].tolist() == theirs[:, :2].tolist()
    for columns, rounding in (slice(2, 4), 1), (slice(4, 6), 0.0011):
        assert_allclose(ours[:, columns].astype(float), theirs[:, columns].astype(float), atol=rounding)
    first, second = (
        [line.split() for line in path.read_text().splitlines() if "Col" in line] for path in paths
    )
    assert first == second
