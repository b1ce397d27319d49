"""What was found of a scan's motion, in numbers and in words."""

from dataclasses import dataclass, field

import numpy as np
from nibabel.affines import apply_affine
from scipy.spatial.transform import Rotation

from neurosphere.errors import Advice
from neurosphere.fod.preprocess.motion.dropouts import Dropout
from neurosphere.io.diffusion.gradients import Gradients
from neurosphere.io.diffusion.scans import Scan
from neurosphere.io.files import listing

_HEAD_RADIUS = 50.0  # mm, at which framewise displacement counts a rotation (Power et al. 2012)
_NOTABLE = 0.5  # of a voxel; less is not worth a warning


@dataclass(frozen=True, eq=False)
class Motion:
    """Each volume's pose. Arrays have a row for each volume.

    Attributes
    ----------
    volumes : array of int, shape (N,)
        Their numbers in the file.
    transforms : array, shape (N, 4, 4)
        From a point of the reference volume to its place in each volume, in scanner coordinates and mm.
    rigid : array, shape (N, 4, 4)
        The part of that which is the head's motion. The rest is eddy-current distortion.
    centre : array, shape (3,)
        That of the image, about which `columns` gives the rotations.
    displacements, distortions : array, shape (N,)
        How far motion and eddy currents move the brain, as the root mean square in mm.
    moved : array of bool, shape (N,)
        The volumes that need resampling: none, in a still scan.
    unaligned : array of bool, shape (N,)
        Those that no transform brings in line with their shell, or in a crop those that lie apart from it.
    estimated : bool
        False for a crop that is too small to judge, whose transforms are all the identity.
    reference : int
        The row of the first sound b=0 volume.
    phase_axis : int or None
        The storage axis that eddy currents distort, if they do.
    dropouts : list of Dropout
        The slices along ``slice_axis`` that must be replaced before resampling.
    failure : str or None
        Why the scan cannot be aligned.
    """

    volumes: np.ndarray
    transforms: np.ndarray
    rigid: np.ndarray
    centre: np.ndarray
    displacements: np.ndarray
    distortions: np.ndarray
    moved: np.ndarray
    unaligned: np.ndarray
    estimated: bool = False
    reference: int = 0
    phase_axis: int | None = None
    slice_axis: int = 2
    dropouts: list[Dropout] = field(default_factory=list)
    failure: str | None = None
    brain: np.ndarray | None = field(default=None, repr=False)

    @classmethod
    def unknown(cls, scan: Scan) -> "Motion":
        """For a scan whose motion is not estimated."""
        count = len(scan.file_volumes)
        identity, zeros = np.tile(np.eye(4), (count, 1, 1)), np.zeros(count)
        centre = apply_affine(scan.affine, (np.array(scan.data.shape[:3]) - 1) / 2)
        return cls(scan.file_volumes, identity, identity, centre, zeros, zeros, zeros > 0, zeros > 0)

    @property
    def parameters(self) -> np.ndarray:
        """(N, 6): shifts in mm, and rotations in radians about the scanner's x, y and z, in that order."""
        shifts = self.rigid[:, :3, :3] @ self.centre + self.rigid[:, :3, 3] - self.centre
        return np.hstack([shifts, Rotation.from_matrix(self.rigid[:, :3, :3]).as_euler("xyz")])

    @property
    def framewise_displacement(self) -> np.ndarray:
        """(N,) in mm: the summed changes since the volume before, and 0 for the first."""
        return np.append(0, np.abs(np.diff(self.parameters, axis=0)) @ np.repeat([1, _HEAD_RADIUS], 3))

    def columns(self) -> dict[str, np.ndarray]:
        """Those of motion.tsv."""
        names = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
        return {
            **dict(zip(names, self.parameters.T, strict=True)),
            "framewise_displacement": self.framewise_displacement,
            "displacement": self.displacements,
            "eddy_displacement": self.distortions,
            "volume": self.volumes,
        }

    def summary(self) -> dict[str, float]:
        """In mm, for the sidecars and the group table. It is empty if nothing was estimated."""
        steps = self.framewise_displacement[1:]
        found = {
            "mean_displacement": self.displacements.mean(),
            "max_displacement": self.displacements.max(),
            "mean_framewise_displacement": steps.mean(),
            "max_framewise_displacement": steps.max(),
        }
        return {name: round(float(value), 3) for name, value in found.items() if self.estimated}

    def rotate(self, gradients: Gradients) -> Gradients:
        """The table as the head saw it, which is that of the resampled scan."""
        if not self.moved.any():
            return gradients
        rotated = np.einsum("nji,nj->ni", self.rigid[:, :3, :3], gradients.directions)
        return Gradients(np.where(self.moved[:, None], rotated, gradients.directions), gradients.bvals)

    def uncorrected_warnings(self, voxel_size: float) -> list[str]:
        """For a scan that is used as it is, whose voxels' shortest edge is ``voxel_size`` mm."""
        if self.failure:
            return [f"The volumes are not aligned, and cannot be: {self.failure}."]
        distances = np.hypot(self.displacements, self.distortions)
        if not (far := self.moved & (distances > _NOTABLE * voxel_size)).any():
            return []
        text = (
            f"The volumes are not aligned: head motion or eddy currents displace volume(s) "
            f"{listing(self.volumes[far], limit=12)} (counting from 0) from volume "
            f"{self.volumes[self.reference]}, by up to {distances.max():.1f} mm. That was not corrected, and "
            "distorts the FODs."
        )
        return [Advice(text, "motion_correction")]
