"""Images of known pose, synthesised from a subject's surfaces with the faults of real ones."""

from collections.abc import Sequence

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from neurosphere.cortex.analysis.volumes import inside, pial_of
from neurosphere.io.meshes.surfaces import Mesh

#: The values of white matter, grey matter, CSF and scalp, how much white matter's varies, and the noise's SD.
CONTRASTS = {
    "FA": ((0.4, 0.15, 0.08, 0.0), 0.35, 0.05),
    "b=0": ((0.5, 0.75, 1.6, 0.3), 0.12, 0.05),
    "MD": ((0.72, 0.85, 2.6, 0.0), 0.06, 0.07),
    "T1": ((1.0, 0.65, 0.2, 1.2), 0.04, 0.05),
}
_VOXEL = 1.25  # mm


def smooth_noise(rng: np.random.Generator, shape: Sequence[int], period: float) -> np.ndarray:
    """Of unit SD, with independent values every ``period`` voxels."""
    coarse = rng.standard_normal([int(length / period) + 2 for length in shape], dtype=np.float32)
    field = ndimage.affine_transform(coarse, np.full(3, 1 / period), output_shape=tuple(shape), order=1)
    return field / field.std()


def random_motion(rng: np.random.Generator, degrees: float, mm: float) -> np.ndarray:
    axis, direction = (each / np.linalg.norm(each) for each in rng.standard_normal((2, 3)))
    return from_matvec(Rotation.from_rotvec(degrees * axis, degrees=True).as_matrix(), mm * direction)


class Head:
    """Tissue labels around white surfaces: 0 to 3 as `CONTRASTS` orders them, and 4 for skull and air."""

    def __init__(self, whites: Sequence[Mesh], pials: Sequence[Mesh | None] = (None, None)) -> None:
        points = np.vstack([white.vertices for white in whites])
        low, high = points.min(axis=0) - [20, 20, 60], points.max(axis=0) + 20
        self.affine, shape = from_matvec(_VOXEL * np.eye(3), low), ((high - low) / _VOXEL).astype(int)
        self.centre, to_voxels = (low + high) / 2, np.linalg.inv(self.affine)
        white, grey = np.zeros((2, *shape), dtype=bool)
        for mesh, pial in zip(whites, pials, strict=False):
            white |= inside(apply_affine(to_voxels, mesh.vertices), mesh.faces, shape)
            grey |= inside(apply_affine(to_voxels, pial_of(mesh, pial, 2.5)), mesh.faces, shape)
        depth = ndimage.gaussian_filter((white | grey).astype(np.float32), 5)
        x, y, z = np.ogrid[tuple(map(slice, shape))]
        neck = (np.hypot(x - shape[0] / 2, y - shape[1] / 2) < 45) & (z < 60) & (depth < 0.1)
        self.brain = (depth > 0.33) | white | grey
        scalp = ((depth > 0.01) & (depth < 0.1)) | neck
        self.labels = np.select([white, grey, self.brain, scalp], range(4), 4)

    def image(
        self, kind: str, voxel: float, motion: np.ndarray, seed: int = 0, distortion: float = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The head after ``motion`` on an upright grid, and its affine. ``distortion`` is an SD in mm."""
        (levels, variation, noise), rng = CONTRASTS[kind], np.random.default_rng(seed)
        values = np.float32([*levels, 0])[self.labels]
        values *= 1 + np.where(self.labels == 0, variation, 0.08) * smooth_noise(rng, values.shape, 5)
        values = ndimage.gaussian_filter(values, 0.45 * voxel / _VOXEL)
        shape = np.rint(np.array([200, 230, 210]) / voxel).astype(int)
        affine = from_matvec(np.diag([-voxel, voxel, voxel]))
        affine[:3, 3] = apply_affine(motion, self.centre) - affine[:3, :3] @ shape / 2
        voxels = np.indices(shape, dtype=np.float32)
        voxels[1] += distortion / voxel * smooth_noise(rng, shape, 50 / voxel)
        places = apply_affine(np.linalg.inv(motion @ self.affine) @ affine, voxels.T).T
        image = ndimage.map_coordinates(values, places, order=1)
        image = np.abs(image + noise * rng.standard_normal(image.shape, dtype=np.float32))
        if kind in ("FA", "MD"):
            return image * ndimage.map_coordinates(self.brain, places, order=0), affine
        return image * np.exp(0.15 * smooth_noise(rng, shape, 80 / voxel)), affine
