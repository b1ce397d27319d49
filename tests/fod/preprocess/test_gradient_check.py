"""The check of the gradient table, on real scans whose tables are right."""

from dataclasses import replace

import numpy as np
import pytest

from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.deconvolution import deconvolve_scan
from neurosphere.fod.preprocess.gradient_check import check_frame
from neurosphere.io import read_scan
from neurosphere.sphere import rotate

MISTAKES = {
    "-x, y, z": np.diag([-1.0, 1, 1]),
    "x, -y, z": np.diag([1.0, -1, 1]),
    "x, y, -z": np.diag([1.0, 1, -1]),
    "y, x, z": np.eye(3)[[1, 0, 2]],
    "x, z, y": np.eye(3)[[0, 2, 1]],
}


@pytest.fixture(scope="module", params=["siemens-oblique", "cube/single_shell", "column/single_shell"])
def voxels(request, data):
    scan = read_scan(data / "dmri" / request.param)
    return deconvolve_scan(scan).voxels()


def test_a_right_table_passes(voxels):
    assert check_frame(voxels) is None


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_in_the_bvecs_is_named(voxels, mistake):
    frame = voxels.axes / np.linalg.norm(voxels.axes, axis=0)
    frame[:, 0] *= -np.sign(np.linalg.det(frame))
    left, _, right = np.linalg.svd(frame @ MISTAKES[mistake] @ frame.T)
    misfit = check_frame(replace(voxels, lar=Tissues.of(rotate(voxels.lar.wm, left @ right, even=True))))
    assert f"({mistake}) in a .bvec file" in misfit.advice
