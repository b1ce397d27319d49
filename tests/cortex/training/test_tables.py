"""Joining the training subjects' label tables."""

import numpy as np

from neurosphere.cortex.demo import fsaverage5
from neurosphere.cortex.training.tables import in_one_spelling, joined_table
from neurosphere.io.meshes.labels import Labels


def test_freesurfers_two_spellings_are_one_region():
    study = [fsaverage5("lh") for _ in range(2)]
    for each, name in zip(study, ["G&S_subcentral", "G_and_S_subcentral"], strict=True):
        each.labels = Labels.from_values(np.where(each.sulc > 0, name, "A&B"))
    table = joined_table([each.labels for each in in_one_spelling(study)])
    assert [table.names[row] for row in table.regions] == ["A&B", "G_and_S_subcentral"]
    assert "G&S_subcentral" in study[0].labels.names
