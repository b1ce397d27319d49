"""Small simulated studies, laid out as QSIPrep writes them."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from neurosphere.fod.simulation.subjects import random_subject
from neurosphere.fod.training.preparation import Protocol, input_volumes
from neurosphere.io import Scan, write_image

FOD = "_model-neurosphere_param-fod_label-WM_dwimap"


def small_scan(seed: int, size: int = 8) -> Scan:
    """A single-shell block of simulated brain, stored in LPS order."""
    subject = random_subject(np.random.default_rng(seed), size)
    scan = subject.scan.select(input_volumes(subject.scan, Protocol((subject.bval,))))
    affine = np.diag([*(np.linalg.norm(scan.affine[:3, :3], axis=0) * [-1, -1, 1]), 1])
    return replace(scan, data=scan.data[::-1, ::-1], affine=affine, mask=np.ones((size,) * 3, dtype=bool))


def describe(root: Path, generator: str | None = "qsiprep") -> Path:
    root.mkdir(parents=True, exist_ok=True)
    made = {"DatasetType": "derivative", "GeneratedBy": [{"Name": generator}]} if generator else {}
    (root / "dataset_description.json").write_text(json.dumps({"Name": "x", "BIDSVersion": "1.9.0", **made}))
    return root


def add_scan(root: Path, name: str, scan: Scan) -> Path:
    """Write the files of ``name``, such as sub-01_space-ACPC, and give the image's path."""
    folder = root.joinpath(*(part for part in name.split("_") if part.startswith(("sub-", "ses-"))), "dwi")
    folder.mkdir(parents=True, exist_ok=True)
    stem, gradients = folder / f"{name}_desc-preproc_dwi", scan.gradients
    write_image(f"{stem}.nii.gz", scan.data, scan.affine)
    write_image(folder / f"{name}_desc-brain_mask.nii.gz", scan.mask, scan.affine)
    np.savetxt(f"{stem}.bval", gradients.bvals[None])
    np.savetxt(f"{stem}.bvec", (gradients.directions * [-1, -1, 1]).T)
    np.savetxt(f"{stem}.b", np.column_stack([gradients.directions, gradients.bvals]))
    return Path(f"{stem}.nii.gz")
