"""Between the grid that an upsampled scan is given on, and the one that it was acquired on."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from nibabel.affines import from_matvec
from scipy.ndimage import distance_transform_edt

from neurosphere.fod.preprocess.findings import ScanFindings
from neurosphere.fod.preprocess.motion.splines import filter_axes
from neurosphere.fod.preprocess.resolution import Lattice
from neurosphere.fod.voxels import on_grid
from neurosphere.io.diffusion.scans import Scan
from neurosphere.parallel import Workers


@dataclass(frozen=True, eq=False)
class AcquiredGrid:
    """The acquired voxels of a scan, by their ``lattices`` along its three storage axes."""

    lattices: list[Lattice]

    def reduce(self, scan: Scan, workers: Workers) -> Scan:
        """Give ``scan`` on this grid. Its zeros and gaps stay such, for the inspection to find."""
        inversions = [each.inversion().astype(np.float32) for each in self.lattices]
        data = np.empty((*map(len, inversions), scan.data.shape[-1]), np.float32, order="F")
        lit = np.zeros_like(scan.data[..., 0], dtype=bool)
        for volume in range(data.shape[-1]):
            lit |= scan.data[..., volume] != 0
        sources = _nearest_within(lit)  # the edge of a stripped skull would ring

        def work(part: slice) -> None:
            image = scan.data[..., part.start].copy(order="K")
            seen = self._at_nodes(image) != 0
            image[~lit] = image[sources]
            data[..., part.start] = filter_axes(image, inversions) * seen

        workers.run("Undoing the upsampling", work, data.shape[-1], chunk=1)
        steps, origin = zip(*((each.spacing, each.nodes[0]) for each in self.lattices), strict=True)
        return replace(
            scan,
            data=data,
            affine=scan.affine @ from_matvec(np.diag(steps), origin),
            mask=None if scan.mask is None else self._reduce_mask(scan.mask),
            gaps=scan.gaps and {volume: self._at_nodes(gap) for volume, gap in scan.gaps.items()},
        )

    def _reduce_mask(self, mask: np.ndarray) -> np.ndarray:
        """The nodes that lie in ``mask``, and those that its thin parts need."""
        inside = self._at_nodes(mask)
        stranded = np.nonzero(mask & (self.enlarge(inside, "linear") == 0))
        inside[tuple(nodes[each] for nodes, each in zip(self.nearest_nodes, stranded, strict=True))] = True
        return inside

    def enlarge(self, image: np.ndarray, kernel: str = "cubic") -> np.ndarray:
        """Interpolate an ``image`` (X, Y, Z) of this grid onto the given one."""
        return filter_axes(image.astype(np.float32, copy=False), self._interpolations[kernel])

    @cached_property
    def _interpolations(self) -> dict[str, list[np.ndarray]]:
        return {
            kernel: [each.interpolation(kernel).astype(np.float32) for each in self.lattices]
            for kernel in ("linear", "cubic")
        }

    def enlarge_rows(
        self, rows: np.ndarray, masks: tuple[np.ndarray, np.ndarray], kernel: str = "cubic"
    ) -> np.ndarray:
        """Interpolate from the ``rows`` of a mask on this grid to those of a mask on the given one."""
        ours, given = masks
        numbers = on_grid(np.arange(len(rows)), ours)
        numbers[~ours] = numbers[_nearest_within(ours)]
        columns = rows.reshape(len(rows), -1).T
        found = np.empty((given.sum(), len(columns)), np.float32)
        for place, column in enumerate(columns):
            found[:, place] = self.enlarge(column[numbers], kernel)[given]
        return found.reshape(-1, *rows.shape[1:])

    def enlarge_findings(self, findings: ScanFindings, masks: tuple[np.ndarray, np.ndarray]) -> ScanFindings:
        """With slices numbered, and maps drawn, as on the given grid."""
        slices, nodes = self.nearest_voxels[findings.axis].tolist(), self.nearest_nodes[findings.axis]
        motion, ratios = findings.motion, findings.ratios
        return replace(
            findings,
            motion=motion if motion.brain is None else replace(motion, brain=self.at_voxels(motion.brain)),
            ratios=None if ratios is None else ratios[nodes[nodes < len(ratios)]],
            outliers=[
                each if each.slice is None else replace(each, slice=slices[each.slice])
                for each in findings.outliers
            ],
            misfit=None if findings.misfit is None else self.enlarge_rows(findings.misfit, masks, "linear"),
            reliability=None,
        )

    def at_voxels(self, image: np.ndarray) -> np.ndarray:
        """Each given voxel's nearest value in an ``image`` of this grid."""
        return image[np.ix_(*self.nearest_nodes)]

    def _at_nodes(self, image: np.ndarray) -> np.ndarray:
        return image[np.ix_(*self.nearest_voxels)]

    @cached_property
    def nearest_nodes(self) -> list[np.ndarray]:
        """Along each axis, for each given voxel."""
        return [np.abs(np.arange(each.size)[:, None] - each.nodes).argmin(axis=1) for each in self.lattices]

    @cached_property
    def nearest_voxels(self) -> list[np.ndarray]:
        """Along each axis, for each node."""
        return [np.rint(each.nodes).astype(int).clip(0, each.size - 1) for each in self.lattices]


def _nearest_within(mask: np.ndarray) -> tuple[np.ndarray, ...]:
    """The indices of the nearest voxel of ``mask``, for each one outside it."""
    if mask.all():
        return np.nonzero(~mask)
    return tuple(distance_transform_edt(~mask, return_distances=False, return_indices=True)[:, ~mask])
