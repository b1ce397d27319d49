"""A registration that was written for one atlas, read back for the next."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from neurosphere.cortex.outputs.names import Names
from neurosphere.cortex.registration.fsaverage import QUALITY, RegisteredSphere
from neurosphere.cortex.surfaces.hemisphere import unit_sphere
from neurosphere.cortex.surfaces.subjects import HemisphereFiles
from neurosphere.io.meshes.surfaces import read_mesh


@dataclass(frozen=True)
class WrittenRegistration:
    """``summary`` is the hemisphere's entry in the sidecar of the outputs in ``folder``."""

    files: HemisphereFiles
    folder: Path
    names: Names
    summary: dict[str, Any]

    @property
    def is_whole(self) -> bool:
        """The map of misfit tissue is not written, so there must be none."""
        return self.summary.get("misfit_fraction") == 0

    def __call__(self) -> RegisteredSphere:
        made = self._made()
        hemisphere = replace(self.files, paths=self.files.paths | made).read()
        hemisphere.made, hemisphere.sources = tuple(made), self.summary["inputs"]
        path = self.folder / self.names.registration(self.files.hemi)[0]
        return RegisteredSphere(
            hemisphere,
            unit_sphere(read_mesh(path), path),
            np.zeros(len(hemisphere), dtype=np.float32),
            {key: self.summary[key] for key in QUALITY},
        )

    def copy_to(self, staging: Path) -> None:
        """Written anew they would differ by rounding, and the first atlas would count as unfinished."""
        spheres = (self.folder / name for name in self.names.registration(self.files.hemi))
        for path in *spheres, *self._made().values():
            shutil.copyfile(path, staging / path.name)

    def _made(self) -> dict[str, Path]:
        return {part: self.folder / self.names.made(self.files.hemi, part) for part in self.summary["made"]}
