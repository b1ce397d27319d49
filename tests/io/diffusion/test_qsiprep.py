"""QSIPrep's .bvec, read without its .b."""

import shutil

import pytest
from numpy.testing import assert_allclose

from neurosphere.io import read_scan
from validation.bids_study import add_scan, describe, small_scan

SCAN = small_scan(1)


@pytest.mark.parametrize(
    ("generator", "rule", "x_sign", "warned"),
    [
        ("qsiprep", "auto", 1, False),
        ("QSIPrep", "fsl", -1, False),
        ("another", "auto", -1, False),
        ("another", "qsiprep", 1, False),
        ("copied out", "auto", 1, True),
    ],
)
def test_whose_rule_applies(tmp_path, generator, rule, x_sign, warned):
    path = add_scan(describe(tmp_path, generator), "sub-1_ses-1_space-ACPC", SCAN)
    assert_allclose(
        read_scan(path, bvec_rule=rule).gradients.directions, SCAN.gradients.directions, atol=1e-9
    )
    next(path.parent.glob("*.b")).unlink()
    if generator == "copied out":
        path = shutil.copytree(path.parent, tmp_path / "elsewhere")
    found = read_scan(path, bvec_rule=rule)
    assert_allclose(found.gradients.directions, SCAN.gradients.directions * [x_sign, 1, 1], atol=1e-9)
    assert found.bvec_rule == ("qsiprep" if x_sign == 1 else "fsl")
    assert any("bvec_rule" in warning.settings for warning in found.warnings) == warned
