"""The stats file, against FreeSurfer's own."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from neurosphere.cortex.analysis.morphometry import measure, region_statistics
from neurosphere.cortex.outputs.stats import write_stats
from neurosphere.cortex.surfaces.anatomy import MEASURES, read_anatomy
from neurosphere.cortex.surfaces.subjects import find_hemisphere
from neurosphere.io.meshes.brain_volumes import read_brain_volumes
from neurosphere.io.meshes.labels import Labels, read_labels
from neurosphere.io.meshes.maps import read_vertex_map


def test_berts_maps_give_berts_stats(data, tmp_path):
    bert = data / "cortex/bert"
    maps = {name: read_vertex_map(bert / f"surf/lh.{name}") for name in MEASURES}
    rows = region_statistics(read_labels(bert / "label/lh.aparc.annot"), maps)
    volumes = read_brain_volumes([bert / "stats/lh.aparc.stats"])
    write_stats(tmp_path / "ours", rows, "bert", "lh", "lh.aparc.annot", volumes)
    paths = tmp_path / "ours", bert / "stats/lh.aparc.stats"
    ours, theirs = (np.genfromtxt(path, dtype=str) for path in paths)
    assert ours[:, :2].tolist() == theirs[:, :2].tolist()
    for columns, rounding in (slice(2, 4), 1), (slice(4, 6), 0.0011):
        assert_allclose(ours[:, columns].astype(float), theirs[:, columns].astype(float), atol=rounding)
    first, second = (
        [
            line.split()
            for line in path.read_text().splitlines()
            if re.search("Col|eTIV|BrainSegVolNotVent,", line)
        ]
        for path in paths
    )
    assert first == second


def test_etiv_comes_from_the_talairach_transform_if_no_table_has_it(tmp_path):
    xfm = tmp_path / "talairach.xfm"
    xfm.write_text("MNI Transform File\nLinear_Transform =\n1.1 0 0 5\n0 1.2 0 -3\n0 0.1 1 2;\n")
    assert read_brain_volumes([tmp_path / "absent", xfm]) == {"eTIV": pytest.approx(1_948_106 / 1.32)}


def test_curvature_is_divided_by_the_number_of_vertices(data):
    native = data / "cortex/native"
    maps = measure(read_anatomy(find_hemisphere(native, "lh")))
    rows = region_statistics(read_labels(native / "label/lh.aparc.annot"), maps)[1:]
    assert np.median([row["mean_curvature"] for row in rows]) == pytest.approx(0.126, abs=0.006)
    assert np.median([row["gaussian_curvature"] for row in rows]) == pytest.approx(0.027, abs=0.007)


def test_the_walls_zeros_and_misfit_tissue_stay_out_of_a_mean():
    labels, misfit = Labels.from_values([1, 1, 1, 1, 2]), np.array([0, 0, 0, 1, 1], dtype=bool)
    maps = {"thickness": np.array([0, 2, 3, 9, 9]), "area": np.ones(5)}
    first, second = region_statistics(labels, maps, {"misfit": misfit})
    assert (first["mean_thickness_mm"], first["area_mm2"], first["misfit_vertices"]) == (2.5, 3, 1)
    assert (second["mean_thickness_mm"], second["area_mm2"], second["misfit_vertices"]) == (None, None, 1)
