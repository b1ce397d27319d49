"""Motion and eddy currents, against known transforms."""

from dataclasses import replace

import numpy as np
import pytest
from dipy.core.gradients import gradient_table
from scipy import ndimage
from scipy.spatial.transform import Rotation

from neurosphere.fod import correct_motion
from neurosphere.fod.preprocess.motion.estimation import estimate_motion
from neurosphere.fod.preprocess.motion.resampling import undo_motion
from neurosphere.fod.preprocess.motion.splines import interpolate, sample, spline_coefficients
from neurosphere.fod.simulation.subjects import random_subject
from neurosphere.io import Gradients, read_scan
from neurosphere.parallel import Workers
from tests.fod.heads import AFFINE, RADII, SHAPE, centred, poses, random_walk, scan_head, table
from validation import groups
from validation.damage import simulated_scan, simulated_tissue

TABLE = table()
WALK = random_walk(16)
POINTS = np.indices(SHAPE).transpose(1, 2, 3, 0) @ AFFINE[:3, :3] + AFFINE[:3, 3]
BRAIN = np.linalg.norm(POINTS / RADII, axis=-1) < 1


@pytest.fixture(scope="module")
def still():
    return scan_head(TABLE)


@pytest.fixture(scope="module")
def moved():
    return scan_head(TABLE, poses(WALK))


@pytest.fixture(scope="module")
def motion(moved):
    return estimate_motion(moved)


def distances(found, truth):
    """The RMS error over the brain of each volume's transform, in mm."""
    change = found - truth
    return np.sqrt(np.square(POINTS[BRAIN] @ change[:, :3, :3].mT + change[:, None, :3, 3]).sum(-1).mean(-1))


def assert_parameters(motion, truth):
    errors = motion.parameters * np.repeat([1, 180 / np.pi], 3) - truth
    errors = errors[~motion.unaligned]  # those have no pose of their own
    assert np.median(np.linalg.norm(errors[:, :3], axis=1)) < 0.3
    assert np.median(np.linalg.norm(errors[:, 3:], axis=1)) < 0.3


def relative_error(found, truth, region=BRAIN):
    return np.linalg.norm((found - truth)[region]) / np.linalg.norm(truth[region])


def with_data(scan, change):
    data = scan.data.copy()
    change(data)
    return replace(scan, data=data)


def test_the_spline_is_scipys_and_its_slopes_are_its_differences():
    rng = np.random.default_rng(0)
    image, points = rng.normal(size=(9, 8, 7)).astype(np.float32), rng.uniform(1.5, 4, (50, 3))
    matrix = poses(np.array([[0.3, 0.2, 0.1, 5, -4, 3]]))[0]
    spline = spline_coefficients(np.asfortranarray(image))
    found = sample(spline, matrix, points)
    places = points @ matrix[:3, :3].T + matrix[:3, 3]
    np.testing.assert_allclose(found[0], ndimage.map_coordinates(image, places.T, mode="reflect"), atol=1e-3)
    for slopes, step in zip(found[1:], 0.01 * np.eye(3), strict=True):
        ahead, behind = (sample(spline, matrix, points + sign * step)[0] for sign in (1, -1))
        np.testing.assert_allclose(slopes, (ahead - behind) / 0.02, atol=2e-3)


def test_interpolation_keeps_the_samples_and_more_detail_than_a_cubic_spline():
    grid = np.indices((24, 3, 3)).reshape(3, -1).T
    image, halfway = np.sin(2.0 * grid[:, 0]).reshape(24, 3, 3), poses(np.array([[0.5, 0, 0, 0, 0, 0]]))[0]
    np.testing.assert_allclose(interpolate(image, np.eye(4), grid), image.ravel(), atol=1e-5)
    ours, cubic = interpolate(image, halfway, grid), ndimage.affine_transform(image, halfway).ravel()
    errors = [np.abs(each - np.sin(2.0 * grid[:, 0] + 1))[54:-54].max() for each in (ours, cubic)]
    assert errors[0] < 0.5 * errors[1]


def test_known_motion_is_found_and_undone(moved, motion):
    assert_parameters(motion, WALK)
    before = moved.data.copy()
    corrected = undo_motion(moved, motion)
    seen = np.einsum("nji,nj->ni", poses(WALK)[:, :3, :3], TABLE.directions)
    np.testing.assert_allclose(corrected.gradients.directions, seen, atol=0.01)
    truth = scan_head(Gradients(seen, TABLE.bvals), noise=0).data
    assert relative_error(corrected.data[..., 1:], truth[..., 1:]) < 0.07
    assert relative_error(moved.data[..., 1:], truth[..., 1:]) > 0.15
    assert np.array_equal(corrected.data[..., 0], before[..., 0])
    assert np.array_equal(moved.data, before)
    assert not motion.dropouts and not motion.unaligned.any() and motion.phase_axis is None
    assert undo_motion(corrected, estimate_motion(corrected)) is corrected


def test_the_table_and_the_summary_follow_their_definitions(motion):
    columns, truth = motion.columns(), WALK * np.repeat([1, np.pi / 180], 3)
    assert list(columns)[:7] == [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"] + [
        "framewise_displacement"
    ]
    steps = np.abs(np.diff(truth, axis=0)) @ [1, 1, 1, 50, 50, 50]
    np.testing.assert_allclose(columns["framewise_displacement"], [0, *steps], atol=0.6)
    far = distances(poses(WALK), np.eye(4))
    assert motion.summary()["mean_displacement"] == pytest.approx(far.mean(), abs=0.2)
    assert motion.summary()["max_displacement"] == pytest.approx(far.max(), abs=0.2)


def test_the_result_does_not_depend_on_the_threads(moved, motion):
    np.testing.assert_allclose(estimate_motion(moved, Workers(3)).transforms, motion.transforms, atol=1e-3)


def test_a_still_scan_is_untouched_whatever_its_damage(still):
    def damage(data):
        data[:, :, 8:22:2, 3] *= 0.3
        data[:, :, 15, 5] = 0
        data[..., 7] *= 0.5
        data[..., 9] = 0
        data[17, 20, 15, 11] = 1e9
        data[..., 12:] *= 1.2

    for scan in still, with_data(still, damage):
        motion = estimate_motion(scan)
        assert motion.estimated and not motion.unaligned.any() and not motion.uncorrected_warnings(3)
        assert undo_motion(scan, motion) is scan


def test_a_preprocessed_scan_is_resampled_again_only_for_gross_motion(moved):
    name, scan = "sub-01_space-ACPC_desc-preproc_dwi.nii.gz", scan_head(TABLE, poses(WALK / 4))
    assert estimate_motion(scan).moved.any()
    assert not estimate_motion(replace(scan, name=name)).moved.any()
    assert estimate_motion(replace(moved, name=name)).moved.any()


def test_only_the_volumes_that_moved_are_resampled_and_named():
    parameters = np.zeros((16, 6))
    parameters[8:, 0] = 4
    scan = scan_head(TABLE, poses(parameters))
    motion = estimate_motion(scan)
    assert np.array_equal(undo_motion(scan, motion).data[BRAIN, :8], scan.data[BRAIN, :8])
    (warning,) = motion.uncorrected_warnings(3)
    assert "volume(s) 8, 9, 10, 11, 12, 13, 14, 15 (" in warning
    assert float(warning.split("up to ")[1].split()[0]) == pytest.approx(4, abs=0.25)


def test_a_single_b0_that_moved_is_the_reference():
    parameters = np.tile([5.0, -3, 2, -4, 3, 7], (16, 1))
    parameters[0] = 0
    assert_parameters(estimate_motion(scan_head(TABLE, poses(parameters))), parameters)


def test_shells_are_aligned_to_each_other_and_to_the_first_sound_b0():
    gradients = table({700: 8, 2500: 14}, b0_volumes=3)
    parameters = 0.4 * random_walk(25)
    parameters[3:11] += [2, 0, -2, 0, 3, 0]
    parameters[11:] += [-2, 3, 0, 2, 0, -3]
    rigid = poses(parameters)
    scan = scan_head(gradients, rigid)
    scan.data[:, :, 10:20:2, 0] *= 0.3
    motion = estimate_motion(scan)
    assert motion.reference == 1
    assert distances(motion.transforms, rigid @ np.linalg.inv(rigid[1])).max() < 0.4


def test_shells_too_sparse_to_align_follow_their_neighbours():
    gradients = table({1000: 12, 2000: 1, 6000: 4})
    gradients = gradients.select([0, 1, 13, 2, 3, 14, 4, 5, 15, 6, 7, 8, 16, 9, 10, 17, 11, 12])
    rigid = poses(np.outer(np.arange(18) > 9, [3, 0, 0, 0, 0, 2]))
    motion = estimate_motion(scan_head(gradients, rigid))
    assert motion.failure is None and not motion.unaligned.any()
    assert np.array_equal(motion.moved, np.arange(18) > 9)


@pytest.mark.parametrize("axis", [0, 2])
def test_eddy_currents_and_their_axis_are_found_in_an_oblique_sagittal_scan(axis):
    axes = Rotation.from_rotvec([0.2, -0.1, 0.15]).as_matrix()[:, [1, 2, 0]] * [-2.6, 2.6, 3.6]
    shape, along = (44, 36, 27), axes[:, axis] / np.linalg.norm(axes[:, axis])
    slopes = TABLE.directions @ np.random.default_rng(0).normal(size=(3, 4))
    slopes *= [0.03, 0.03, 0.03, 2.5] / np.abs(slopes).max(axis=0)
    eddy, rigid = np.tile(np.eye(4), (16, 1, 1)), poses(WALK / 3)
    eddy[:, :3] += along[:, None] * slopes[:, None]
    motion = estimate_motion(scan_head(TABLE, rigid, eddy, centred(axes, shape), shape))
    assert motion.phase_axis == axis
    assert distances(motion.transforms, eddy @ rigid).max() < 0.3
    assert_parameters(motion, WALK / 3)


def test_dropout_is_replaced_where_it_was_measured(moved, motion):
    cells = {(4, place) for place in range(9, 22, 2)} | {(7, 15), (12, 15), (13, 11)}

    def damage(data):
        for volume, place in cells:
            data[:, :, place, volume] *= 0 if volume == 13 else 0.4

    damaged = with_data(moved, damage)
    found = estimate_motion(damaged)
    assert {(each.volume, each.slice) for each in found.dropouts} == cells
    assert_parameters(found, WALK)
    clean = undo_motion(moved, motion).data[..., 4]
    assert relative_error(undo_motion(damaged, found).data[..., 4], clean) < 0.07
    assert relative_error(undo_motion(damaged, found, repair=False).data[..., 4], clean) > 0.25


def test_what_left_the_field_of_view_is_predicted_or_given_up():
    shape, parameters = (34, 40, 16), np.zeros((16, 6))
    parameters[5, 2], parameters[6:, 2] = -6, 3
    affine, mask = centred(3 * np.eye(3), shape), BRAIN[..., 7:23]
    scan = replace(scan_head(TABLE, poses(parameters), affine=affine, shape=shape), mask=mask)
    corrected = undo_motion(scan, estimate_motion(scan))
    truth = scan_head(TABLE, affine=affine, shape=shape, noise=0).data
    assert relative_error(corrected.data[:, :, 0, 5], truth[:, :, 0, 5], mask[..., 0]) < 0.08
    assert np.array_equal(corrected.mask[..., :-1], mask[..., :-1])
    assert not corrected.mask[..., -1].any() and not corrected.data[:, :, -1][mask[..., -1]].any()


def test_zeros_that_an_earlier_resampling_left_at_the_ends_are_no_dropout():
    shape, rigid = (34, 40, 16), poses(WALK / 2)
    affine = centred(3 * np.eye(3), shape)
    scan = scan_head(TABLE, rigid, affine=affine, shape=shape)
    for volume, back in enumerate(np.linalg.inv(rigid @ affine) @ affine):
        heights = np.tensordot(back[2, :3], np.indices(shape), 1) + back[2, 3]
        scan.data[np.abs(heights - 7.5) > 7.501, volume] = 0
    motion = estimate_motion(scan)
    assert not motion.dropouts and distances(motion.transforms, rigid).max() < 0.4
    corrected = undo_motion(scan, motion).data[BRAIN[..., 7:23]]
    assert np.array_equal(corrected.any(axis=1), corrected.all(axis=1))


def test_impossible_values_and_gaps_stay_where_the_outlier_stage_finds_them(moved, motion):
    scan, gap = with_data(moved, lambda data: data[17, 20, 15, 9:10].fill(1e9)), np.zeros(SHAPE, dtype=bool)
    gap[17, 20, 15] = True
    corrected = undo_motion(replace(scan, gaps={9: gap}), motion)
    spike = corrected.data[..., 9] > 5000
    assert spike.sum() == 1 and np.array_equal(spike, corrected.gaps[9])


def test_a_few_volumes_that_match_nothing_are_set_aside(moved):
    def damage(data):
        data[..., 3] = np.random.default_rng(0).uniform(0, 2000, SHAPE)
        data[..., 10] = data[::-1, :, :, 10]

    motion = estimate_motion(with_data(moved, damage))
    assert np.flatnonzero(motion.unaligned).tolist() == [3, 10] and motion.failure is None
    assert_parameters(motion, WALK)


@pytest.mark.parametrize(
    ("volumes", "cause"),
    [(slice(0, 1), "do not show the same anatomy"), (slice(9, None), "cannot be aligned")],
)
def test_a_scan_that_cannot_be_aligned_is_refused(still, volumes, cause):
    data = still.data.copy()
    data[..., volumes] = still.data[::-1, :, :, volumes]
    scan = replace(still, data=data)
    with pytest.raises(ValueError, match=cause):
        undo_motion(scan, estimate_motion(scan))


def test_a_phantom_with_nothing_inside_is_not_refused(still):
    outline = ndimage.gaussian_filter(BRAIN * 1000.0, 0.6)[..., None]
    signals = outline * np.exp(-1e-3 * TABLE.bvals * (0.3 + 1.4 * TABLE.directions[:, 0] ** 2))
    noise = np.random.default_rng(0).normal(0, 20, (2, *signals.shape))
    scan = replace(still, data=np.hypot(signals + noise[0], noise[1]).astype(np.float32))
    assert undo_motion(scan, estimate_motion(scan)) is scan


def test_a_crop_is_left_alone_and_its_displaced_volumes_are_named():
    shape, parameters = (14, 14, 10), np.zeros((16, 6))
    parameters[[4, 9], [0, 1]] = 4.5
    scan = scan_head(TABLE, poses(parameters), affine=centred(3 * np.eye(3), shape), shape=shape)
    motion = estimate_motion(scan)
    assert undo_motion(scan, motion) is scan and not motion.estimated and not motion.summary()
    assert np.flatnonzero(motion.unaligned).tolist() == [4, 9]


def test_the_contrast_between_bundles_in_a_crop_is_no_displacement():
    """The fit moves a quarter or more of these volumes by about a voxel."""
    scan = simulated_scan(simulated_tissue(102), 60, np.random.default_rng([100, 60, 2]))
    for each in scan, random_subject(np.random.default_rng(4), 9).scan:
        assert not estimate_motion(each).unaligned.any()


@pytest.mark.parametrize("seed", [0, 6, 7])
def test_sliding_across_identical_slices_is_no_displacement(seed):
    scan, _ = groups.subject(groups.Group(), np.random.default_rng(seed))
    assert not estimate_motion(scan.single_shell(1000)).unaligned.any()


@pytest.mark.parametrize("case", ["cube", "column", "slices"])
def test_real_crops_are_untouched(data, case):
    for shells in "single_shell", "multi_shell":
        scan = read_scan(data / "dmri" / case / shells)
        motion = estimate_motion(scan)
        assert undo_motion(scan, motion) is scan and not motion.unaligned.any()


def test_real_series_of_opposite_phase_encoding_are_not_mixed(data):
    first, second = (read_scan(data / "dmri" / "xa30" / name) for name in ("AP", "PA"))
    volumes = np.concatenate([first.data, second.data], axis=-1)
    tables = [
        np.concatenate([getattr(each.gradients, name) for each in (first, second)])
        for name in ("directions", "bvals")
    ]
    both = replace(first, data=volumes, gradients=Gradients(*tables), origins=None)
    assert "opposite phase encoding" in estimate_motion(both).failure
    motion = estimate_motion(both.select([21, *range(13)]))
    assert (motion.failure, motion.reference, motion.phase_axis) == (None, 1, 1)
    assert np.flatnonzero(motion.unaligned).tolist() == [0]


@pytest.mark.parametrize(("frame", "signs"), [("bvec", [-1, 1, 1]), ("scanner", [1, 1, 1])])
def test_correct_motion_answers_in_the_frame_of_the_table(moved, motion, frame, signs):
    gtab = gradient_table(TABLE.bvals, bvecs=TABLE.directions * signs)
    data, rotated, found = correct_motion(moved.data, gtab, AFFINE, frame=frame)
    expected = undo_motion(moved, motion)
    np.testing.assert_allclose(rotated.bvecs * signs, expected.gradients.directions, atol=1e-4)
    np.testing.assert_allclose(data, expected.data, atol=1)
    assert_parameters(found, WALK)


def test_correct_motion_gives_a_still_scan_back_and_checks_its_arguments(still):
    data, gtab = still.data.astype(np.int16), gradient_table(TABLE.bvals, bvecs=TABLE.directions)
    result = correct_motion(data, gtab, AFFINE)
    assert result.data is data and result.gtab is gtab
    with pytest.raises(ValueError, match=r"shape \(X, Y, Z, 16\)"):
        correct_motion(data[..., 1:], gtab, AFFINE)
    with pytest.raises(ValueError, match="phase_axis"):
        correct_motion(data, gtab, AFFINE, phase_axis="j")
    with pytest.raises(ValueError, match="affine"):
        correct_motion(data, gtab, None)


def test_a_large_block_of_still_tissue_is_left_alone(data):
    cube = read_scan(data / "dmri/cube/single_shell")
    block = replace(cube, data=np.tile(cube.data, (2, 2, 2, 1)), mask=None)
    assert not estimate_motion(block).moved.any()
