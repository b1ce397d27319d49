"""Several shells together, and as few as six directions, through every entry."""

import json
from dataclasses import replace

import numpy as np
import pytest
from dipy.core.gradients import gradient_table
from numpy.testing import assert_allclose

from neurosphere.fod import FodModel
from neurosphere.fod.csd.directions import choose_spread
from neurosphere.io import write_scan
from tests.commands import assert_refused, run, stored
from tests.release.stored import ONE_SHELL_MODEL
from validation.bids_study import FOD, add_scan, describe
from validation.groups import Group, subject


@pytest.fixture(scope="module")
def scan():
    """30 directions at b=1000, and 45 at b=2000."""
    whole, _ = subject(Group(), np.random.default_rng(0))
    one = np.s_[:, :, 1:2]
    return replace(whole, data=whole.data[one], mask=whole.mask[one]).select(whole.gradients.bvals < 2500)


def test_all_shells_are_used_by_every_entry(scan, tmp_path):
    write_scan(scan, tmp_path / "in")
    assert "Warning" not in run("predict", tmp_path / "in", "-o", tmp_path)
    sidecar = json.loads((tmp_path / "wmfod.json").read_bytes())
    assert (sidecar["algorithm"], sidecar["shells"]) == ("msmt", [1000, 2000])
    assert "45 volumes at b=2000 s/mm² and 6 at b=0 were used" in (tmp_path / "report.html").read_text(
        encoding="utf-8"
    )

    gtab = gradient_table(scan.gradients.bvals, bvecs=scan.gradients.directions)
    fit = FodModel(gtab, affine=scan.affine, frame="scanner").fit(scan.data, scan.mask)
    assert_allclose(fit.gm, stored(tmp_path / "gm.nii.gz"), atol=2e-3)

    root, out = describe(tmp_path / "study"), tmp_path / "out"
    add_scan(root, "sub-1_space-ACPC", scan)
    add_scan(root, "sub-2_space-ACPC", replace(scan, data=3 * scan.data))
    add_scan(root, "sub-3_space-ACPC", scan.single_shell(1000))
    run("bids", root, out, "participant")
    assert_allclose(
        stored(out / f"sub-1/dwi/sub-1_space-ACPC{FOD}.nii.gz"), stored(tmp_path / "wmfod.nii.gz"), atol=5e-3
    )
    assert (out / "sub-1/dwi/sub-1_space-ACPC_model-msmtcsd_param-fod_label-GM_dwimap.txt").exists()
    printed = run("bids", root, out, "group")
    assert ("2 scan(s) at b=1000-2000" in printed, "1 scan(s) at b=1000\n" in printed) == (True, True)
    assert "outlier_slices" in (out / "group/quality.tsv").read_text(encoding="utf-8")

    run("bids", root, out, "participant", "--group-responses", "--response-scaling", "none")
    first, second = (
        sum(
            stored(out / f"sub-{n}/dwi/sub-{n}_space-ACPC{FOD.replace('WM', tissue)}.nii.gz").sum()
            for tissue in ("GM", "CSF")
        )
        for n in (1, 2)
    )
    assert second / first == pytest.approx(3, rel=0.02)


def test_a_version_1_model_needs_one_shell(scan, tmp_path):
    write_scan(scan, tmp_path / "in")
    words = ["predict", tmp_path / "in", "--model", ONE_SHELL_MODEL]
    assert_refused(words, tmp_path / "out", "several shells", "--shell")
    assert_refused([*words, "--shell", 1000, "--shell", 2000], tmp_path / "out", "one shell", "1000, 2000")


def test_six_directions_are_taken_with_a_warning(scan, tmp_path):
    shell = scan.gradients.shells[1].volumes
    write_scan(scan.select([0, *shell[choose_spread(scan.gradients.directions[shell], 6)]]), tmp_path / "in")
    words = ["predict", tmp_path / "in"]
    assert_refused([*words, "--model", ONE_SHELL_MODEL], tmp_path / "out", "too few directions (6)")
    assert "Only 6 directions" in run(*words, "-o", tmp_path / "out")
    assert stored(tmp_path / "out/wmfod.nii.gz")[..., 0].max() > 0.15
