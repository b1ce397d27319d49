"""The automatic mask, on a head of known shape and on real scans."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

from neurosphere.fod.preprocess.masking import brain_mask
from neurosphere.io import Gradients, Scan, read_scan


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def head(seed=0, *, bval=1000, noise=0.03, shading=0.0):
    """Give a scan of an ellipsoidal brain with a ventricle, skull, scalp and eye, and its true parts."""
    rng = np.random.default_rng(seed)
    x, y, z = np.ogrid[-96:97:4, -120:121:4, -84:85:4]
    radius = np.sqrt((x / 66) ** 2 + (y / 82) ** 2 + (z / 58) ** 2)
    parts = {
        "brain": radius < 1,
        "ventricle": radius < 0.25,
        "scalp": (radius > 1.16) & (radius < 1.26),
        "eye": (x - 30) ** 2 + (y - 92) ** 2 + (z + 30) ** 2 < 12**2,
    }
    bvals = np.r_[0, np.full(8, bval)]
    signal = np.zeros((*radius.shape, len(bvals)))
    tissues = {"brain": (1, 0.8e-3), "ventricle": (2.5, 3e-3), "scalp": (0.6, 0.4e-3), "eye": (2.5, 3e-3)}
    for name, (level, diffusivity) in tissues.items():
        signal[parts[name]] = level * np.exp(-bvals * diffusivity)
    signal *= np.exp(shading * y / 82)[..., None]
    real, imaginary = rng.normal(0, noise, (2, *signal.shape))
    gradients = Gradients.from_table(rng.normal(size=(len(bvals), 3)), bvals)
    data = np.hypot(signal + real, imaginary).astype(np.float32)
    return Scan(data, np.diag([4.0, 4, 4, 1]), gradients, name="head.nii"), parts


@pytest.mark.parametrize(
    "settings", [{}, {"noise": 0.0}, {"noise": 0.1}, {"bval": 3000}, {"shading": 0.5}], ids=str
)
def test_the_brain_is_found_with_its_fluid_and_without_scalp_or_eye(settings):
    scan, parts = head(**settings)
    mask = brain_mask(scan)
    assert dice(mask, parts["brain"]) > 0.95
    assert mask[parts["ventricle"]].all()
    assert not mask[parts["scalp"] | parts["eye"]].any()


@pytest.mark.parametrize("slab", [slice(21, 22), slice(20, 23), slice(21, None)], ids=str)
def test_a_slab_is_masked_too(slab):
    scan, parts = head()
    mask = brain_mask(replace(scan, data=scan.data[:, :, slab]))
    assert dice(mask, parts["brain"][:, :, slab]) > 0.95
    assert mask[parts["ventricle"][:, :, slab]].all()


def test_a_crop_from_within_the_brain_is_kept_whole():
    scan, _ = head()
    assert brain_mask(replace(scan, data=scan.data[17:32, 22:38, 15:28])).all()


def test_a_small_animal_is_masked_like_a_human():
    scan, parts = head()
    assert dice(brain_mask(replace(scan, affine=np.diag([0.3, 0.3, 0.3, 1]))), parts["brain"]) > 0.95


def test_scale_and_storage_order_do_not_matter():
    scan, _ = head(shading=0.3)
    scan = replace(scan, affine=np.diag([3.5, 4, 4.5, 1]))
    expected, rng = brain_mask(scan), np.random.default_rng(1)
    for scale in (2.0**-30, 2.0**10, 2.0**60):
        order, flipped = rng.permutation(3), rng.integers(3)
        data = np.flip(scan.data, flipped).transpose(*order, 3) * np.float32(scale)
        found = brain_mask(replace(scan, data=data, affine=scan.affine[:, [*order, 3]]))
        assert_array_equal(found, np.flip(expected, flipped).transpose(order))


def test_a_scan_without_signal_or_b0_is_refused():
    scan, _ = head()
    with pytest.raises(ValueError, match=r"head\.nii has no signal"):
        brain_mask(replace(scan, data=np.zeros_like(scan.data)))
    with pytest.raises(ValueError, match=r"head\.nii needs b=0"):
        brain_mask(scan.select(np.arange(1, 9)))


@pytest.mark.parametrize("case", ["siemens-axial", "siemens-oblique", "philips"])
def test_real_heads_agree_with_dwi2mask(data, mrtrix, tmp_path, case):
    folder = data / "dmri" / case
    gradients = "-fslgrad", folder / "dwi.bvec", folder / "dwi.bval"
    mrtrix("dwi2mask", folder / "dwi.nii.gz", *gradients, tmp_path / "mask.nii", "-nthreads", 0)
    scan = read_scan(folder, mask=tmp_path / "mask.nii")
    mask = brain_mask(scan)
    assert dice(mask, scan.mask) > 0.88
    assert ndimage.label(mask)[1] == 1
    assert_array_equal(ndimage.binary_fill_holes(mask), mask)


@pytest.mark.parametrize("case", ["cube", "column", "slices"])
def test_real_crops_keep_their_white_matter(data, case):
    folder = data / "dmri" / case
    scan = read_scan(folder / "single_shell", mask=folder / "reference" / "wm_mask.nii.gz")
    assert brain_mask(scan)[scan.mask].mean() > 0.97
