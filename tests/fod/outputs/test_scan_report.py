"""What the report shows of the scan: motion, the mosaic, and a brain that is cut off."""

import nibabel as nib
import numpy as np
import pytest

from neurosphere.fod.outputs.plots import plot_motion
from neurosphere.fod.outputs.report import write_preprocess_report
from neurosphere.fod.outputs.scan_report import cut_off_sides
from neurosphere.fod.preprocess.stage import preprocess
from neurosphere.io import Scan
from tests.fod.heads import poses, random_walk, scan_head, table
from tests.fod.outputs.test_report import Page


@pytest.fixture(scope="module")
def corrected():
    return preprocess(scan_head(table(), poses(random_walk(16))))


def page_of(source, tmp_path):
    write_preprocess_report(tmp_path / "report.html", source, "sub-01", "")
    return Page(tmp_path / "report.html")


def test_the_farthest_volume_is_shown_before_and_after(corrected, tmp_path):
    page = page_of(corrected, tmp_path)
    text = " ".join("".join(page.text).split())
    assert f"volume {corrected.motion.displacements.argmax()}, which lay farthest" in text
    assert f"and {corrected.motion.displacements.max():.2f} mm" in text and "cuts off" not in text
    before, after = (page.image("motion", f"{name} · axial") for name in ("As measured", "Corrected"))
    assert np.abs(before - after).mean() > 0.01
    assert "Residual / noise" in text


def test_the_plot_has_millimetres_and_degrees(corrected):
    shifts, rotations, _ = plot_motion(corrected.motion).axes
    drawn = np.transpose([line.get_ydata() for line in (*shifts.lines, *rotations.lines)])
    np.testing.assert_allclose(drawn, random_walk(16), atol=0.5)


def test_the_mosaic_numbers_slices_as_stored_and_colours_them_by_direction(tmp_path):
    gradients, affine = table(), np.diag([2.0, 2, -2, 1])
    fibres = np.eye(3)[[1, 1, 0, 2, 2]]
    signals = 1000 * np.exp(-1e-3 * gradients.bvals * (0.3 + 1.4 * (fibres @ gradients.directions.T) ** 2))
    data = np.broadcast_to(signals, (4, 4, 5, 16)).astype(np.float32)
    mask = np.broadcast_to(np.arange(5) > 0, (4, 4, 5))
    page = page_of(preprocess(Scan(data, affine, gradients, mask)), tmp_path)
    assert list(page.sources["slices"]) == [f"Slice {number}" for number in (4, 3, 2, 1)]
    for number in 1, 2, 3:
        np.testing.assert_allclose(page.image("slices", f"Slice {number}")[2, 2], fibres[number], atol=0.02)
    assert "motion" not in page.sources


@pytest.mark.parametrize("orientation", [[[0, 1], [1, 1], [2, 1]], [[2, -1], [0, -1], [1, 1]]])
def test_a_cut_brain_is_named_by_its_side_but_not_the_brainstem(orientation):
    brain = np.zeros((40, 40, 40), np.uint8)
    brain[:30, 5:35, 10:] = brain[16:24, 16:24] = 1
    image = nib.Nifti1Image(brain, np.diag([3.0, 3, 3, 1])).as_reoriented(np.array(orientation))
    assert sorted(cut_off_sides(image.get_fdata() > 0, image.affine)) == ["left", "superior"]
