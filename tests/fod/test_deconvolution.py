"""One way through: the commands and the dipy models give the same fit."""

import json
import subprocess
import sys

import numpy as np
import pytest
from dipy.core.gradients import gradient_table
from numpy.testing import assert_allclose

from neurosphere.fod import CsdModel, FodModel, acc
from neurosphere.fod.csd.responses import RESPONSE_FILES, TISSUES, read_responses, write_responses
from neurosphere.fod.deconvolution import deconvolve_scan
from neurosphere.fod.options import FodOptions
from neurosphere.fod.simulation.subjects import random_subject
from neurosphere.io import read_image, read_scan, write_scan
from neurosphere.sphere import to_dipy
from tests.commands import run, stored

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")  # dipy's, of its default basis


def table_of(scan):
    return gradient_table(scan.gradients.bvals, bvecs=scan.gradients.directions)


@pytest.fixture(scope="module")
def subject():
    return random_subject(np.random.default_rng(1), 9)


@pytest.mark.parametrize(
    ("command", "model", "default"), [("csd", CsdModel, "none"), ("predict", FodModel, "auto")]
)
@pytest.mark.parametrize("scaling", ["auto", "none", None])
def test_responses_twice_as_bright_are_scaled_alike_everywhere(
    subject, tmp_path, command, model, default, scaling
):
    scan = subject.scan.single_shell(subject.bval)
    bright = deconvolve_scan(scan).responses.scaled(2)
    write_scan(scan, tmp_path)
    write_responses(tmp_path, bright, scan.gradients)
    options = ["--responses", *(tmp_path / name for name in RESPONSE_FILES)]
    run(
        command,
        tmp_path,
        *options,
        *(["--response-scaling", scaling] if scaling else []),
        "-o",
        tmp_path / "out",
    )
    given = {"response_scaling": scaling} if scaling else {}
    scaling = scaling or default
    factor = json.loads((tmp_path / "out/wmfod.json").read_bytes())["response_scale"]
    plain = deconvolve_scan(scan, FodOptions(responses=bright.scaled(0.5))).response_scale
    assert factor == pytest.approx(plain / 2 if scaling == "auto" else 1, rel=1e-3)
    assert plain == pytest.approx(1, abs=0.15)

    given |= {"responses": list(bright.by_tissue().values()), "voxel_size": np.diag(scan.affine)[:3]}
    fit = model(table_of(scan), **given).fit(scan.data, mask=scan.mask)
    assert fit.shm_coeff[..., 0].mean() == pytest.approx(
        stored(tmp_path / "out/wmfod.nii.gz")[..., 0].mean(), rel=1e-3
    )


def test_the_multi_shell_model_predicts_its_scan_and_any_of_its_shells(subject):
    scan = subject.scan
    fit = CsdModel(table_of(scan)).fit(scan.data, mask=scan.mask)
    b0 = scan.data[..., scan.gradients.shells[0].volumes].mean(axis=-1)
    signal = fit.predict(S0=b0)
    assert np.std(signal - scan.data) < 1.5 * 1000 / subject.snr
    last = np.append(0, scan.gradients.shells[-1].volumes)
    assert_allclose(fit.predict(gtab=table_of(scan.select(last)), S0=b0), signal[..., last], rtol=1e-4)


def test_the_model_agrees_with_mrtrix(data):
    cube = data / "dmri/cube"
    scan = read_scan(cube / "multi_shell")
    given = read_responses([cube / f"reference/multi_shell_{name}.txt" for name in TISSUES], scan.gradients)
    fit = CsdModel(table_of(scan), responses=list(given.by_tissue().values())).fit(scan.data, mask=scan.mask)
    reference, wm = (read_image(cube / f"reference/{name}.nii.gz")[0] for name in ("wmfod", "wm_mask"))
    assert acc(fit.shm_coeff, to_dipy(reference, even=True))[wm > 0].mean() > 0.99


def test_the_solvers_model_imports_no_torch():
    script = """
import sys
from dipy.data import get_3shell_gtab
from dipy.sims.voxel import single_tensor
from neurosphere.fod import CsdModel, acc
gtab = get_3shell_gtab()
fits = [CsdModel(gtab, shell=shell).fit(single_tensor(gtab, 100)) for shell in (None, 2000)]
assert acc(*(fit.shm_coeff for fit in fits)) > 0.95 and fits[0].peaks().peak_values[0] > 0
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_acc_refuses_arrays_that_are_no_matching_fods():
    with pytest.raises(ValueError, match=r"\(3, 45\) and \(3, 28\)"):
        acc(np.ones((3, 45)), np.ones((3, 28)))
