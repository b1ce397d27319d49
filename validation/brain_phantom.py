"""A whole brain whose connections are known: bundles laid through a real cortex's white matter."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from nibabel import freesurfer
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage, sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from neurosphere.cortex.analysis.volumes import inside
from neurosphere.fod.csd.directions import spread_axes
from neurosphere.io import Gradients, Scan
from neurosphere.io.meshes.labels import read_labels, write_labels
from neurosphere.io.meshes.surfaces import Mesh, read_mesh
from neurosphere.sphere.harmonics import real_harmonics

AXES = spread_axes(300)
AXIAL, RADIAL = 1.7e-3, 0.3e-3  # mm²/s
ISOTROPIC = (0.8e-3, 1.3), (3e-3, 2.5)  # grey matter's and CSF's diffusivity, and b=0 signal over white's
_SCALE = 0.9  # from MNI space to a usual size
_FINE = 1.25  # mm; the scan's voxels are twice that
_RADIUS, _FIBRES = 3.5, 60  # of the thickest bundle, in mm; and its fibres
_DECAY = 30.0  # mm, over which the chance of a connection falls by a factor e


class BrainPhantom:
    """From one of HCP's 32k subjects, which is written to ``folder`` with its own labels as ``?h.own.annot``.

    ``truth`` (68, 68) counts the fibres between its regions, in the upper triangle.
    """

    def __init__(self, source: Path, folder: Path, bundles: int = 400, seed: int = 0) -> None:
        self.rng, (whites, pials, self.regions) = np.random.default_rng(seed), _write_subject(source, folder)
        self.vertices = np.vstack([white.vertices for white in whites])
        low, self.tree = self.vertices.min(axis=0) - 12, KDTree(self.vertices)
        self.to_fine = np.linalg.inv(from_matvec(_FINE * np.eye(3), low))
        self.affine = from_matvec(2 * _FINE * np.eye(3), low + _FINE / 2)
        shape = 2 * np.ceil((self.vertices.max(axis=0) + 12 - low) / _FINE / 2).astype(int)
        left, right, *outer = (
            inside(apply_affine(self.to_fine, each.vertices), each.faces, shape) for each in (*whites, *pials)
        )
        left_wide, right_wide = (ndimage.binary_dilation(each) for each in (left, right))
        self.white = left | right | (left_wide & right_wide)
        self.grey = (outer[0] | outer[1]) & ~self.white
        self.fibres = [fibre for centre in self._centre_lines(bundles) for fibre in self._bundle(centre)]
        ends = np.sort(self.regions[self.tree.query([fibre[[0, -1]] for fibre in self.fibres])[1]], axis=1)
        self.truth = np.zeros((69, 69))
        np.add.at(self.truth, tuple(ends.T), 1)
        self.truth = self.truth[1:, 1:]
        self._fill_voxels()

    def _centre_lines(self, count: int) -> Iterator[np.ndarray]:
        """Shortest paths between random places under the cortex, which keep deep and avoid each other."""
        depth = ndimage.distance_transform_edt(self.white)[::2, ::2, ::2] * _FINE
        voxels = np.argwhere(depth > 0)
        points = apply_affine(np.linalg.inv(self.to_fine), 2 * voxels)
        tree, depths = KDTree(points), depth[depth > 0]
        first, second = tree.query_pairs(3.6 * _FINE, output_type="ndarray").T
        lengths, costs = np.linalg.norm(points[first] - points[second], axis=1), 1 + 12 / depths**2
        distances, nearest = self.tree.query(points)
        ends = np.flatnonzero((self.regions[nearest] > 0) & (distances < 2))
        while count:
            start = self.rng.choice(ends)
            graph = sparse.csr_array(
                (lengths * (costs[first] + costs[second]), (first, second)), (len(points),) * 2
            )
            total, before = dijkstra(graph, directed=False, indices=start, return_predecessors=True)
            # One bundle in six crosses to about the same place in the other hemisphere.
            is_commissure = count % 6 == 0
            reach = np.linalg.norm(points[ends] - points[start] * [-1 if is_commissure else 1, 1, 1], axis=1)
            is_same_side = points[ends, 0] * points[start, 0] > 0
            chances = (
                np.exp(-reach / 5) * ~is_same_side
                if is_commissure
                else np.exp(-reach / _DECAY) * (reach > 25) * is_same_side
            )
            if not (chances := chances * np.isfinite(total[ends])).any():
                continue
            path = [self.rng.choice(ends, p=chances / chances.sum())]
            while path[-1] != start:
                path.append(before[path[-1]])
            if len(path) > 6:
                costs[np.unique(np.concatenate(tree.query_ball_point(points[path], _RADIUS)))] += 0.5
                count -= 1
                yield points[path]

    def _bundle(self, corners: np.ndarray) -> Iterator[np.ndarray]:
        """Parallel fibres in steps of 0.5 mm, each cut where it leaves white matter."""
        corners = np.vstack([3 * corners[0] - 2 * corners[2], corners, 3 * corners[-1] - 2 * corners[-3]])
        arc = np.append(0, np.linalg.norm(np.diff(corners, axis=0), axis=1).cumsum())
        centre = np.column_stack([np.interp(np.arange(0, arc[-1], 0.5), arc, each) for each in corners.T])
        centre = ndimage.gaussian_filter1d(centre, 7, axis=0, mode="nearest")
        radius, middle = _RADIUS * self.rng.uniform(0.5, 1), len(centre) // 2
        offsets = self.rng.uniform(-radius, radius, (round(2 * _FIBRES * (radius / _RADIUS) ** 2), 3))
        for offset in offsets[np.linalg.norm(offsets, axis=1) < radius]:
            voxels = apply_affine(self.to_fine, centre + offset).T
            exits = np.flatnonzero(~ndimage.map_coordinates(self.white, voxels, order=0))
            if middle not in exits and len(exits) and exits[0] < middle < exits[-1]:
                fibre = (centre + offset)[exits[exits < middle][-1] : exits[exits > middle][0] + 1]
                if len(fibre) > 30 and self.regions[self.tree.query(fibre[[0, -1]])[1]].all():
                    yield fibre

    def _fill_voxels(self) -> None:
        """White matter holds the fibres that pass, and where they are few, others of every direction."""

        def coarse(fine: np.ndarray) -> np.ndarray:
            return fine.reshape(np.ravel([(length // 2, 2) for length in fine.shape])).mean(axis=(1, 3, 5))

        white, grey = coarse(self.white), coarse(self.grey)
        self.mask = ndimage.binary_fill_holes(ndimage.binary_dilation(white + grey > 0.3))
        steps = np.vstack([np.diff(fibre, axis=0) for fibre in self.fibres])
        steps /= np.linalg.norm(steps, axis=1, keepdims=True)
        axes = KDTree(np.vstack([AXES, -AXES])).query(steps)[1] % len(AXES)
        voxels = np.rint(
            apply_affine(np.linalg.inv(self.affine), np.vstack([each[1:] for each in self.fibres]))
        )
        rows = np.ravel_multi_index(tuple(voxels.astype(int).T), white.shape)
        counts = sparse.csr_array((np.ones(len(rows)), (rows, axes)), (white.size, len(AXES)))
        counts = counts[np.flatnonzero(self.mask)].toarray() + 4 / len(AXES)
        white, grey = white[self.mask], grey[self.mask]
        self.directions = counts * (white / counts.sum(axis=1))[:, None]
        self.isotropic = np.column_stack([grey, 1 - white - grey])

    def scan(self, gradients: Gradients, snr: float, motion: np.ndarray) -> Scan:
        """With Rician noise, and a header that has moved by ``motion``."""
        bvals, cosines = gradients.bvals, AXES @ gradients.directions.T
        signal = self.directions @ np.exp(-bvals * (RADIAL + (AXIAL - RADIAL) * cosines**2))
        signal += self.isotropic @ [level * np.exp(-bvals * diffusivity) for diffusivity, level in ISOTROPIC]
        real, imaginary = self.rng.standard_normal((2, *signal.shape), dtype=np.float32) / snr
        data = np.zeros((*self.mask.shape, len(bvals)), dtype=np.float32)
        data[self.mask] = 1000 * np.hypot(signal + real, imaginary)
        moved = Gradients(gradients.directions @ motion[:3, :3].T, bvals)
        return Scan(data, motion @ self.affine, moved, mask=self.mask)

    def true_fod(self, motion: np.ndarray) -> np.ndarray:
        """The fibres' own directions to degree 8, tapered against ringing."""
        degrees = np.repeat(np.arange(0, 9, 2), np.arange(1, 18, 4))
        basis = real_harmonics(AXES @ motion[:3, :3].T, 8, even=True) * np.exp(
            -0.012 * degrees * (degrees + 1)
        )
        fod = np.zeros((*self.mask.shape, 45), dtype=np.float32)
        fod[self.mask] = self.directions @ basis
        return fod


def _write_subject(source: Path, folder: Path) -> tuple[list[Mesh], list[Mesh], np.ndarray]:
    """Also give each vertex's node, from 1 to 68, or 0 on the medial wall."""
    folder.mkdir(parents=True, exist_ok=True)
    surfaces, regions = {"white": [], "pial": []}, []
    for hemi, letter in ("lh", "L"), ("rh", "R"):
        for kind, meshes in surfaces.items():
            mesh = read_mesh(next(source.glob(f"*.{letter}.{kind}.*")))
            meshes.append(Mesh(_SCALE * mesh.vertices, mesh.faces))
            freesurfer.write_geometry(folder / f"{hemi}.{kind}", meshes[-1].vertices, mesh.faces, "a phantom")
        labels = read_labels(next(source.glob(f"*.{letter}.aparc.32k*")), hemi)
        write_labels(folder / f"{hemi}.own.annot", labels)
        is_node = np.array(
            [row > 0 and "corpuscallosum" not in name for row, name in enumerate(labels.names)]
        )
        regions.append((is_node * (is_node.cumsum() + 34 * (hemi == "rh")))[labels.indices])
    return surfaces["white"], surfaces["pial"], np.concatenate(regions)
