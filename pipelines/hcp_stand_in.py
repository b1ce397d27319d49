"""Simulate small subjects, laid out and sampled as HCP's are, on which to try pipelines/hcp.toml.

python pipelines/hcp_stand_in.py FOLDER [--subjects 30] [--size 12]
"""

import argparse
from pathlib import Path

import numpy as np

from neurosphere.fod.simulation.acquisition import compartments, measure, shell_scheme
from neurosphere.fod.simulation.anatomy import random_anatomy
from neurosphere.io import write_fsl_gradients, write_image

VOXEL_SIZE = np.full(3, 1.25)
SNR = 20


def write_subject(folder: Path, size: int, rng: np.random.Generator) -> None:
    gradients = shell_scheme({1000: 90, 2000: 90, 3000: 90}, 18, rng)
    anatomy = random_anatomy((size,) * 3, VOXEL_SIZE, rng)
    data = 4000 * measure(compartments(anatomy, gradients, rng).signals(anatomy), VOXEL_SIZE, SNR, rng)[0]
    affine = np.diag([*VOXEL_SIZE, 1])
    affine[0] = [-VOXEL_SIZE[0], 0, 0, (size - 1) * VOXEL_SIZE[0]]  # stored from right to left
    folder.mkdir(parents=True)
    write_image(folder / "data.nii.gz", data[::-1], affine)
    write_image(folder / "nodif_brain_mask.nii.gz", np.ones(data.shape[:3], dtype=bool), affine)
    write_fsl_gradients(gradients, affine, folder / "bvals", folder / "bvecs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--subjects", type=int, default=30)
    parser.add_argument("--size", type=int, default=12, help="voxels along each edge")
    options = parser.parse_args()
    if options.folder.exists():
        parser.error(f"{options.folder} exists; name a new folder")
    for number in range(options.subjects):
        folder = options.folder / f"stand-in-{number:02d}" / "T1w" / "Diffusion"
        write_subject(folder, options.size, np.random.default_rng(number))


if __name__ == "__main__":
    main()
