"""Response estimation, on a phantom of known tissues and beside MRtrix3's dwi2response."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from neurosphere.fod.analysis.metrics import acc
from neurosphere.fod.csd.deconvolve import ss3t_csd
from neurosphere.fod.csd.dhollander import estimate_responses
from neurosphere.fod.csd.directions import spread_axes
from neurosphere.fod.csd.microstructure import zeppelin
from neurosphere.fod.csd.responses import TISSUES, Responses, read_responses, signal_decay
from neurosphere.fod.preprocess.masking import brain_mask
from neurosphere.fod.preprocess.tensor import fit_tensors
from neurosphere.io import Gradients, Scan, read_mask, read_scan, write_image

GRADIENTS = Gradients.from_table(np.vstack([np.zeros((2, 3)), spread_axes(40)]), [0, 0, *[1500] * 40])
BVALS = np.array([0.0, 1500])
TRUTH = Responses(
    100 * zeppelin(BVALS, 1.7, 0.3),
    140 * zeppelin(BVALS, 0.9, 0.9)[:, :1],
    300 * zeppelin(BVALS, 2.5, 2.5)[:, :1],
)


def fibre_signals(axes):
    return 100 * np.exp(-GRADIENTS.bvals * (0.3e-3 + 1.4e-3 * (axes @ GRADIENTS.directions.T) ** 2))


def phantom():
    """Five slices: single fibres, crossings, grey matter, fluid, and a mixture of the last two."""
    rng = np.random.default_rng(0)
    first, second, _ = Rotation.random(400, rng=rng).as_matrix().transpose(1, 0, 2)
    gm, csf = (
        np.tile(b0 * np.exp(-GRADIENTS.bvals * d), (400, 1)) for b0, d in ((140, 0.9e-3), (300, 2.5e-3))
    )
    crossing = (fibre_signals(first) + fibre_signals(second)) / 2
    share = rng.uniform(0, 0.5, (400, 1)) ** 2
    data = np.stack([fibre_signals(first), crossing, gm, csf, gm + share * (csf - gm)], axis=1)
    data += rng.normal(0, 0.5, data.shape)
    return Scan(data.reshape(20, 20, 5, -1).astype(np.float32), np.eye(4), GRADIENTS, name="phantom.nii")


def slices(*chosen):
    return np.broadcast_to(np.isin(np.arange(5), chosen), (20, 20, 5))


def assert_alike(found, expected, *, shape, size):
    """Compare each response's shape, in shares of its b=0 signal, and the size of that signal."""
    for ours, theirs in zip(found.by_tissue().values(), expected.by_tissue().values(), strict=True):
        assert_allclose(ours / ours[0, 0], theirs / theirs[0, 0], rtol=0, atol=shape)
        assert_allclose(ours[0, 0], theirs[0, 0], rtol=size)


def assert_usable(responses):
    assert all(np.isfinite(each).all() and (each[:, 0] > 0).all() for each in responses.by_tissue().values())
    assert signal_decay(responses.wm) < signal_decay(responses.gm) < signal_decay(responses.csf)


def test_tensors_have_the_known_anisotropy_and_axis():
    axes = spread_axes(20)
    anisotropy, found = fit_tensors(fibre_signals(axes), GRADIENTS)
    assert_allclose(anisotropy, 1.4 / np.sqrt(1.7**2 + 2 * 0.3**2), atol=1e-6)
    assert_allclose(np.abs((found * axes).sum(axis=1)), 1, atol=1e-6)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_known_responses_are_found_at_any_scale(scale):
    scan = phantom()
    responses, warnings = estimate_responses(replace(scan, data=scan.data * scale), slices(*range(5)))
    assert_alike(
        responses, Responses(*(scale * each for each in TRUTH.by_tissue().values())), shape=0.01, size=0.03
    )
    assert warnings == []


@pytest.mark.parametrize(
    ("kept", "missing"),
    [
        ((0, 1), ["grey matter", "CSF"]),
        ((2, 3), ["white matter"]),
        ((0, 2), ["CSF"]),
        ((0, 3), ["grey matter"]),
    ],
    ids=str,
)
def test_a_missing_tissue_gets_a_typical_response_and_a_warning(kept, missing):
    responses, warnings = estimate_responses(phantom(), slices(*kept))
    assert_usable(responses)
    assert [warning.partition(",")[0] for warning in warnings] == [
        f"No {tissue} was found in phantom.nii" for tissue in missing
    ]


@pytest.mark.parametrize("tissue", range(5))
def test_one_voxel_is_enough_to_go_on(tissue):
    mask = np.zeros((20, 20, 5), dtype=bool)
    mask[0, 0, tissue] = True
    responses, warnings = estimate_responses(phantom(), mask)
    assert_usable(responses)
    assert warnings


def test_a_scrambled_gradient_table_is_doubted():
    scan = phantom()
    scan.data[..., 2:] = np.random.default_rng(0).permutation(scan.data[..., 2:], axis=-1)
    _, warnings = estimate_responses(scan, slices(*range(5)))
    assert "The white-matter response of phantom.nii is unusually flat" in warnings[0]


def test_voxels_without_decay_are_passed_over_and_alone_are_refused():
    scan = phantom()
    scan.data[:, :, 1], scan.data[:, :10, 4], scan.data[:, 10:, 4] = 0, -5, 80
    assert_alike(estimate_responses(scan, slices(*range(5)))[0], TRUTH, shape=0.01, size=0.03)
    with pytest.raises(ValueError, match=r"phantom\.nii has no masked voxel whose signal falls with b"):
        estimate_responses(scan, slices(1, 4))


@pytest.mark.parametrize("case", ["cube", "column", "slices"])
@pytest.mark.parametrize("shells", ["single_shell", "multi_shell"])
def test_crops_agree_with_dwi2response_without_erosion(data, case, shells):
    scan = read_scan(data / "dmri" / case / shells)
    files = [data / "dmri" / case / "reference" / f"{shells}_{tissue}.txt" for tissue in TISSUES]
    responses, warnings = estimate_responses(scan, scan.mask)
    assert_alike(responses, read_responses(files, scan.gradients), shape=0.01, size=0.1)
    assert warnings == []


def test_a_whole_head_agrees_with_dwi2response(data, mrtrix, tmp_path):
    folder = data / "dmri" / "siemens-axial"
    scan = read_scan(folder)
    mask, files = brain_mask(scan), [tmp_path / f"{tissue}.txt" for tissue in TISSUES]
    write_image(tmp_path / "mask.nii", mask, scan.affine)
    options = ["-fslgrad", folder / "dwi.bvec", folder / "dwi.bval", "-mask", tmp_path / "mask.nii"]
    mrtrix(
        "dwi2response",
        "dhollander",
        folder / "dwi.nii.gz",
        *files,
        *options,
        "-scratch",
        tmp_path,
        "-nthreads",
        0,
    )
    assert_alike(
        estimate_responses(scan, mask)[0], read_responses(files, scan.gradients), shape=0.02, size=0.1
    )


@pytest.mark.parametrize("case", ["cube", "column"])
def test_any_one_slice_gives_fods_like_the_whole_crops_or_a_warning(data, case):
    scan = read_scan(data / "dmri" / case / "single_shell")
    wm = read_mask(data / "dmri" / case / "reference" / "wm_mask.nii.gz", scan.mask.shape, scan.affine)
    signals = scan.data[wm][::10]
    expected = ss3t_csd(signals, scan.gradients, estimate_responses(scan, scan.mask)[0]).wm
    trusted = []
    for index in range(scan.mask.shape[0]):
        slab = slice(index, index + 1)
        responses, warnings = estimate_responses(replace(scan, data=scan.data[slab]), scan.mask[slab])
        assert_usable(responses)
        agreement = acc(ss3t_csd(signals, scan.gradients, responses).wm, expected).mean()
        if not any("unusually flat" in warning for warning in warnings):
            trusted.append(agreement)
    assert len(trusted) >= 3
    assert min(trusted) > 0.8
