"""Write a small study laid out as Mindboggle-101's FreeSurfer subjects are, to try the recipes on.

    python pipelines/mindboggle_stand_in.py FOLDER [--subjects 9]

Each subject is nilearn's fsaverage5 under a random warp. The labels are the shipped model's, not
manual ones, so scores on it say nothing about the real data.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from nibabel.freesurfer import write_geometry

from neurosphere.cortex.demo import fsaverage5
from neurosphere.cortex.networks.store import choose_model
from neurosphere.cortex.pipeline import parcellate
from neurosphere.cortex.registration.warps import random_displacement, warped
from neurosphere.io.meshes.labels import write_labels
from neurosphere.io.meshes.maps import write_vertex_map


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--subjects", type=int, default=9)
    options, rng, model = parser.parse_args(), np.random.default_rng(0), choose_model(None, "aparc", "cpu")
    for hemi in "lh", "rh":
        average = fsaverage5(hemi)
        labels = parcellate(average, model).labels
        for number in range(options.subjects):
            subject = options.folder / f"stand-in-{number + 1}"
            for inner in "surf", "label":
                (subject / inner).mkdir(parents=True, exist_ok=True)
            vertices = warped(torch.from_numpy(average.sphere.vertices), random_displacement(rng, 4)).numpy()
            write_geometry(
                subject / f"surf/{hemi}.sphere", 100 * vertices, average.sphere.faces, "a stand-in"
            )
            for name, values in ("curv", average.curv), ("sulc", average.sulc):
                noise = 0.2 * values.std() * rng.normal(size=len(values))
                write_vertex_map(subject / f"surf/{hemi}.{name}", values + noise)
            write_labels(subject / f"label/{hemi}.labels.DKT31.manual.annot", labels)


if __name__ == "__main__":
    main()
