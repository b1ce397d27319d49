"""A `FodFit`, with its `FodModel`, as the first release pickled it."""

import gzip
import pickle
from pathlib import Path

import pytest
from dipy.data import default_sphere
from numpy.testing import assert_allclose


@pytest.mark.filterwarnings("ignore:The .* lies outside")  # of the tiny model's training range
def test_a_pickled_fit_opens_and_its_model_gives_what_it_gave():
    stored = Path(__file__).with_name("pickles") / "version-1/fod.pickle.gz"
    data, fit, expected = pickle.loads(gzip.decompress(stored.read_bytes()))
    assert abs(expected).max() > 1e-3
    assert_allclose(fit[1].odf(default_sphere), fit.odf(default_sphere)[1])
    assert_allclose(fit.model.fit(data).shm_coeff, expected, atol=1e-6)
    assert fit.predict().shape == data.shape
    with pytest.raises(ValueError, match="affine"):
        fit.save("wmfod.nii")
