"""The rough fit, against the exact one."""

import numpy as np
import pytest

from neurosphere.fod.analysis.metrics import acc, white_matter
from neurosphere.fod.csd.linear import quick_csd
from neurosphere.fod.deconvolution import deconvolve_scan
from neurosphere.fod.training.preparation import AS_GIVEN
from neurosphere.io import read_scan


@pytest.mark.parametrize("shells", ["single_shell", "multi_shell"])
def test_it_is_near_the_exact_fit(data, shells):
    exact = deconvolve_scan(read_scan(data / "dmri/slices" / shells), AS_GIVEN)
    scan = exact.source.masked
    rough = quick_csd(scan.signals, scan.gradients, exact.responses)
    assert abs(rough.fractions - exact.tissues.fractions).mean() < 0.12  # the two exact fits differ by more
    assert np.median(rough.total / exact.tissues.total.clip(1e-9)) == pytest.approx(1, abs=0.05)
    assert acc(rough.wm, exact.tissues.wm)[white_matter(exact.tissues)].mean() > 0.75
