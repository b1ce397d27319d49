import numpy as np
import pytest
from dipy.core.gradients import gradient_table
from dipy.sims.voxel import single_tensor
from numpy.testing import assert_allclose
from scipy.stats import kstest, rice

from neurosphere.fod.csd.microstructure import zeppelin
from neurosphere.fod.csd.responses import convolution_matrix
from neurosphere.fod.simulation.acquisition import compartments, shell_scheme, with_rician_noise
from neurosphere.fod.simulation.anatomy import random_anatomy
from neurosphere.fod.simulation.fields import RandomFields
from neurosphere.fod.simulation.lesions import LESIONS, lesion_extent, with_lesion
from neurosphere.fod.simulation.subjects import random_subject
from neurosphere.io import read_image
from neurosphere.sphere.harmonics import real_harmonics


def test_a_fibres_signal_is_dipys():
    gradients = shell_scheme({1000: 30, 2000: 30}, 1, np.random.default_rng(0))
    fibre = real_harmonics(np.array([1.0, 0, 0]), 8, even=True)
    ours = convolution_matrix(gradients, zeppelin(np.array([0, 1000, 2000]), 1.7, 0.3)) @ fibre
    gtab = gradient_table(gradients.bvals, bvecs=gradients.directions)
    assert_allclose(ours, single_tensor(gtab, 1, evals=[1.7e-3, 3e-4, 3e-4], evecs=np.eye(3)), atol=1e-3)


def test_noise_is_rician():
    samples = with_rician_noise(np.full(5000, 3.0), 2.0, np.random.default_rng(0))
    assert kstest(samples, rice(1.5, scale=2).cdf).pvalue > 0.01


@pytest.mark.parametrize("seed", range(12))
def test_any_subject_is_physical_and_within_the_stated_ranges(seed):
    subject = random_subject(np.random.default_rng(seed), 8)
    tissues = np.stack([subject.anatomy.wm, subject.anatomy.gm, subject.anatomy.csf])
    assert tissues.min() >= 0
    assert_allclose(tissues.sum(axis=0), 1, atol=0.1)
    assert np.isfinite(subject.scan.data).all()
    shell = subject.scan.single_shell(subject.bval).gradients.shells[1]
    assert 700 <= shell.bval <= 3000
    assert 12 <= len(shell.volumes) <= 90


def likeness(fods, wm, distance):
    """The correlation of degrees 2 and 4 between voxels of white matter in one slice."""
    fods = np.where(wm[..., None], fods / fods[..., :1].clip(1e-9), np.nan)
    pairs = [np.moveaxis(fods, axis, 0) for axis in (0, 1)]
    first, second = (
        np.vstack([each[part].reshape(-1, 45) for each in pairs]) for part in np.s_[distance:, :-distance]
    )
    both = np.isfinite(first + second).all(axis=1)
    return [
        np.corrcoef(first[both, part].ravel(), second[both, part].ravel())[0, 1] for part in np.s_[1:6, 6:15]
    ]


def test_fibres_change_course_about_as_fast_as_in_a_real_brain(data):
    folder = data / "dmri/slices/reference"
    real = likeness(read_image(folder / "wmfod.nii.gz")[0], read_image(folder / "wm_mask.nii.gz")[0] > 0, 2)
    drawn = [random_anatomy((10, 10, 4), np.full(3, 2.0), np.random.default_rng(n)) for n in range(30)]
    fods, wm = (np.concatenate([getattr(each, name) for each in drawn], axis=2) for name in ("fod", "wm"))
    assert_allclose(likeness(fods, wm > 0.7, 2), real, atol=0.15)


def test_the_corpus_callosum_is_as_sharp_as_real_responses_are():
    """At b=1000, degree 2 is -0.38 to -0.41 of degree 0 in `slices`, `philips` and `philips-32`."""
    subjects = (random_subject(np.random.default_rng(seed), 4) for seed in range(40))
    sharpness = [
        response[1] / response[0] * 1000 / shell.bval
        for subject in subjects
        for shell, response in zip(subject.scan.gradients.shells, subject.callosum, strict=True)
        if 850 < shell.bval < 1150
    ]
    assert np.quantile(sharpness, 0.1) < -0.41 and np.quantile(sharpness, 0.9) > -0.38


@pytest.mark.parametrize("kind", LESIONS)
def test_a_lesion_takes_as_much_signal_from_the_fibres_as_it_takes_fibres(kind):
    rng, shape, size = np.random.default_rng(3), (8, 8, 8), np.full(3, 2.0)
    healthy, gradients = random_anatomy(shape, size, rng), shell_scheme({1000: 12}, 1, rng)
    pure = compartments(healthy, gradients, rng)
    before = np.pad(pure.signals(healthy), [(0, 1), *[(0, 0)] * 4])
    diseased, after = with_lesion(kind, healthy, before, pure, RandomFields(shape, size, rng))
    assert (diseased.wm < 0.95 * healthy.wm).any()
    assert_allclose(after[0, ..., 0] * healthy.wm, before[0, ..., 0] * diseased.wm, atol=1e-9)
    assert (after[2].sum() > before[2].sum()) == (kind == "oedema")
    assert after[3].any() == (kind != "oedema")


def test_oedema_spares_the_cortex_and_a_tumour_does_not():
    wm_fraction = np.linspace(0, 1, 12)[:, None, None] * np.ones((12, 12, 12))

    def in_cortex(kind):
        fields = (RandomFields((12,) * 3, np.full(3, 2.0), np.random.default_rng(n)) for n in range(10))
        extent = np.mean([lesion_extent(kind, wm_fraction, each) for each in fields], axis=0)
        return extent[:2].mean() / extent[-2:].mean()

    assert in_cortex("oedema") < 0.05
    assert in_cortex("tumour") > 0.5


def test_atrophy_widens_the_csf_spaces_and_fibre_loss_thins_white_matter():
    def mean(tissue, **disease):
        drawn = (
            random_anatomy((8, 8, 8), np.full(3, 2.5), np.random.default_rng(n), **disease) for n in range(8)
        )
        return np.mean([getattr(each, tissue) for each in drawn])

    assert mean("csf", atrophy=True) > 1.2 * mean("csf")
    assert mean("wm", fibre_loss=True) < 0.97 * mean("wm")
