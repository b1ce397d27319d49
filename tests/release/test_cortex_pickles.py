"""Cortex objects that release 1 pickled.

The file holds a small `Parcellator` that was fitted to one synthetic `Hemisphere` and had predicted, that
hemisphere, and its probabilities. Only the fields' cached images were dropped, for their size.
"""

import gzip
import pickle
from pathlib import Path

from numpy.testing import assert_allclose

from neurosphere.cortex import Parcellator

STORED = Path(__file__).with_name("pickles") / "version-1/cortex.pickle.gz"


def test_a_pickled_parcellator_and_hemisphere_give_what_they_gave(tmp_path):
    parcellator, hemisphere, expected = pickle.loads(gzip.decompress(STORED.read_bytes()))
    parcellator.save(tmp_path / "model.safetensors")
    for each in parcellator, Parcellator.load(tmp_path):
        assert_allclose(each.predict_proba(hemisphere)[0], expected, atol=0.02)
    assert parcellator.score(hemisphere) > 0.9
    assert (hemisphere.side, hemisphere.subject, len(hemisphere)) == ("lh", "waves", 642)
