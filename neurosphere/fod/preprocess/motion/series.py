"""One shell of a scan on its way through the levels, less the volumes that turn out not to belong in it."""

import numpy as np

from neurosphere.fod.preprocess.motion.dropouts import MovedShell
from neurosphere.fod.preprocess.motion.head import Head, Level
from neurosphere.fod.preprocess.motion.poses import rigid_part
from neurosphere.fod.preprocess.motion.shells import ShellAlignment
from neurosphere.io.diffusion.gradients import Gradients, Shell
from neurosphere.io.diffusion.scans import Scan
from neurosphere.parallel import Workers

DETAIL = 1.5  # nodes; what is coarser is left out of all comparisons but the first
_FEWEST_JUDGED = 6  # weighted volumes; fewer cannot predict each other
_DARK = 0.3  # of the shell's usual brightness
_LEAST_CORRELATION = 0.3  # of a volume's detail with its prediction
_PREDICTABLE, _LEAST_AT_B0 = 0.7, 0.9
_GOOD_CORRELATION, _PERSISTENT = 0.96, 0.25
_WARPED = 0.0055  # of the brain's length, so 1 mm: the local shifts that no transform removes
_WARP_EXPLAINS = 0.3  # of the residuals; shifts explain half as much of what anisotropy leaves


class ShellSeries:
    """``volumes`` are the rows of the scan that are still aligned, and ``unaligned`` those that could not be.

    ``repaired`` holds, by row, the volumes whose dropouts were replaced.
    """

    def __init__(self, scan: Scan, shell: Shell, head: Head, workers: Workers) -> None:
        self.data, self.shell, self.head = scan.data, shell, head
        values = scan.data[tuple(head.voxels[:: -(-len(head.voxels) // 2000)].T)][:, shell.volumes]
        brightness = np.quantile(values, 0.75, axis=0)
        lit = brightness >= _DARK * max(np.quantile(brightness, 0.75), 0)
        # The outlier stage sees to volumes that are too dark to place.
        self.volumes, self.unaligned = shell.volumes[lit | ~lit.any()], list[int]()
        self.ceiling = 3 * float(np.quantile(np.quantile(values, 0.98, axis=0), 0.75))  # more is damage
        directions = scan.gradients.directions[self.volumes] @ (scan.affine @ head.to_voxels)[:3, :3]
        self.alignment, self.repaired = ShellAlignment(directions, workers), dict[int, np.ndarray]()
        self._ends = np.nonzero(head.ends & head.brain)
        ends = scan.data[self._ends][:, self.volumes].clip(0, self.ceiling)
        self._at_ends = ends.sum(axis=1) / np.maximum(np.count_nonzero(ends, axis=1), 1)
        self._reduced: dict[tuple[Level, int], np.ndarray] = {}

    def load(self, level: Level, detail: float | None = DETAIL) -> ShellAlignment:
        """Give the alignment, ready to be fitted on ``level``."""

        def reduce(row: int) -> np.ndarray:
            if (volume := self.volumes[row]) in self.repaired:
                return self._reduce(self.repaired[volume], level)
            if (level, volume) not in self._reduced:
                self._reduced[level, volume] = self._reduce(self.data[..., volume], level)
            return self._reduced[level, volume]

        self.alignment.load(level, self.alignment.map(reduce), detail=detail)
        return self.alignment

    def _reduce(self, image: np.ndarray, level: Level) -> np.ndarray:
        """Zeros that an earlier resampling left at the ends would be a sharp edge, so they get the mean."""
        if not (values := image[self._ends]).all():
            image = image.copy(order="K")
            image[self._ends] = np.where(values == 0, self._at_ends, values)
        return level.reduce(image, self.ceiling)

    def placed(self) -> MovedShell:
        """The volumes as they were measured, with the poses found so far."""
        transforms = self.alignment.transforms
        directions = np.einsum("nji,nj->ni", rigid_part(transforms)[:, :3, :3], self.alignment.directions)
        gradients = Gradients(directions, np.full(len(directions), self.shell.bval))
        maps = self.head.to_voxels @ transforms @ self.head.from_voxels
        return MovedShell(self.data, self.volumes, gradients, maps)

    def predicts_itself(self) -> bool:
        """A few directions at a high b do not, and their anisotropy would pass for millimetres of motion."""
        return len(self.volumes) > 1 and np.median(self.alignment.compare().correlations()) > _PREDICTABLE

    def find_misfits(self, *, warped: bool) -> np.ndarray:
        """Mark the volumes unlike their prediction, and with ``warped`` also those distorted otherwise."""
        if len(self.volumes) < (_FEWEST_JUDGED if self.shell.bval else 2):
            return np.zeros(len(self.volumes), dtype=bool)
        comparison = self.alignment.compare()
        correlations = comparison.correlations()
        least = max(_LEAST_CORRELATION, 0.6 * np.median(correlations)) if self.shell.bval else _LEAST_AT_B0
        found = correlations < least
        if warped:
            shifts, explained = comparison.local_shifts(self.head)
            limit = max(_WARPED * self.head.length, self.head.voxel_size.min() / 3)
            found |= (shifts > limit) & (explained > _WARP_EXPLAINS)
            # Each of two unlike series predicts itself in part, so no single volume stands out.
            found |= np.median(correlations) < _GOOD_CORRELATION and comparison.persistence() > _PERSISTENT
        return found

    def leave_out(self, misfits: np.ndarray) -> None:
        """Go on without ``misfits``, in the mean pose of the rest. If that is none, they are only noted."""
        self.unaligned = sorted({*self.unaligned, *self.volumes[misfits].tolist()})
        if misfits.any() and not misfits.all():
            self.volumes = self.volumes[~misfits]
            self.alignment.keep(~misfits)
