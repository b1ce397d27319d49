"""Smoothing along a surface, against Workbench and the Gaussian itself."""

import numpy as np
import pytest
from nibabel import freesurfer

from neurosphere.cortex.registration.targets import template_cortex
from neurosphere.cortex.surfaces.smoothing import smooth
from neurosphere.cortex.surfaces.spaces import fsaverage5_file
from neurosphere.cortex.surfaces.standard import target_sphere
from neurosphere.io.meshes.maps import read_vertex_map, write_vertex_map
from neurosphere.io.meshes.surfaces import Mesh
from neurosphere.sphere import Grid
from tests.commands import cortex


@pytest.mark.parametrize("fwhm", [5, 10, 20])
def test_a_point_spreads_to_the_width_that_was_asked_for(fwhm):
    grid = Grid.icosahedral(5)
    ball, point = Mesh(30 * grid.points, grid.faces), np.arange(len(grid)) == 5000
    found, areas = smooth(point, ball, fwhm, np.ones(len(grid), dtype=bool)), ball.vertex_areas()
    assert found @ areas == pytest.approx(areas[point][0])
    # The area above half the peak is that of a disc of the full width.
    assert 2 * np.sqrt(areas[found > found.max() / 2].sum() / np.pi) == pytest.approx(fwhm, rel=0.05)


@pytest.mark.parametrize("fwhm", [6, 15])
def test_the_command_agrees_with_workbench_inside_the_cortex(data, workbench, tmp_path, fwhm):
    name = str(data / "cortex/hcp-32k/100610/100610.L.{}.32k_fs_LR.{}.gii")
    thickness, roi, white = (
        name.format("thickness", "shape"),
        name.format("atlasroi", "shape"),
        name.format("white", "surf"),
    )
    words = "--sphere", name.format("sphere", "surf"), "--target", "fs_LR_32k", "--fwhm", fwhm
    assert "the subject's white" in cortex.run("resample", thickness, *words, "-o", tmp_path / "ours.gii")
    workbench("-metric-smoothing", white, thickness, fwhm / 2.3548, tmp_path / "theirs.func.gii", "-roi", roi)
    ours, theirs = (read_vertex_map(tmp_path / each) for each in ("ours.gii", "theirs.func.gii"))
    inside = read_vertex_map(roi) > 0
    assert np.corrcoef(ours[inside], theirs[inside])[0, 1] > 0.995
    assert not ours[~inside].any()


def test_values_on_the_medial_wall_do_not_spread(data, tmp_path):
    inside = template_cortex("lh", target_sphere("fsaverage5", "lh", [])[1])
    label = freesurfer.read_label(data / "cortex/fsaverage5/label/lh.cortex.label")
    assert np.mean(inside != np.isin(np.arange(10242), label)) < 0.005
    write_vertex_map(tmp_path / "lh.map", np.where(inside, 2.5, 100))
    words = "--sphere", fsaverage5_file("lh", "sphere"), "--target", "fsaverage5", "--fwhm", 10
    cortex.run("resample", tmp_path / "lh.map", *words, "-o", tmp_path / "out.npy")
    assert np.load(tmp_path / "out.npy")[inside] == pytest.approx(2.5, abs=0.01)
