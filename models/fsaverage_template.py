"""Build the folding template that every hemisphere is registered to.

    python -m models.fsaverage_template CORTEX_DATA

CORTEX_DATA holds hcp39/, whose subjects FreeSurfer has registered to fsaverage. The mean and the variance
are theirs, and the white surface is that of nilearn's fsaverage5.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file

from neurosphere.cortex.analysis.metrics import BACKGROUND, plain_name
from neurosphere.cortex.demo import fsaverage5
from neurosphere.cortex.registration.fields import Field, healpix_points
from neurosphere.cortex.registration.folding import folding_of
from neurosphere.cortex.registration.template import FSAVERAGE_FILE
from neurosphere.cortex.surfaces.hemisphere import HEMIS, Hemisphere, known_labels
from neurosphere.cortex.surfaces.standard import fsaverage5_file
from neurosphere.cortex.surfaces.subjects import read_study
from neurosphere.io.meshes.surfaces import read_mesh
from neurosphere.parallel import silent
from neurosphere.sphere import MeshResampler
from validation.cortex_data import in_lobes


def field_of(hemisphere: Hemisphere, values: np.ndarray) -> Field:
    sphere = hemisphere.sphere
    resampler = MeshResampler(sphere.vertices, healpix_points(64).numpy(), faces=sphere.faces)
    return Field.from_healpix(torch.tensor(resampler.values(values.astype(float))).float())


def moments(foldings: list[torch.Tensor]) -> torch.Tensor:
    """The mean and the variance (4, pixels). For a few subjects, the latter leans on a guess."""
    stacked = torch.stack(foldings)
    mean = stacked.mean(dim=0)
    return torch.cat([mean, ((stacked - mean).square().sum(dim=0) + 0.3) / len(stacked)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    manifest, arrays = parser.parse_args().data / "hcp39/manifest.tsv", {}
    for hemi in HEMIS:
        study = read_study(manifest, "aparc", [hemi], silent)
        mean, variance = moments([folding_of(each)(healpix_points(64)) for each in study]).split(2)
        labels = known_labels(study[0])
        cortex = np.array([plain_name(name) != BACKGROUND for name in labels.names])[labels.indices]
        white = read_mesh(fsaverage5_file(hemi, "white")).vertices
        fields = {
            "mean": Field.from_healpix(mean),
            "variance": Field.from_healpix(variance),
            "white": field_of(fsaverage5(hemi), white.T),
            "cortex": field_of(study[0], cortex[None]).blur(2),
            "lobes": field_of(study[0], in_lobes(labels)).blur(2),
        }
        arrays |= {
            f"{hemi}.{name}": field.coefficients.contiguous().numpy() for name, field in fields.items()
        }
    save_file(arrays, FSAVERAGE_FILE)


if __name__ == "__main__":
    main()
