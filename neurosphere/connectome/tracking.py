"""The built-in engine: dipy's probabilistic tracker, held to the anatomy as ACT is (Smith et al. 2012)."""

from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from warnings import catch_warnings

import numpy as np
from dipy.core.sphere import HemiSphere
from dipy.tracking.stopping_criterion import ActStoppingCriterion
from dipy.tracking.tracker import probabilistic_tracking
from nibabel.affines import apply_affine, from_matvec
from nibabel.streamlines import LazyTractogram, TckFile
from scipy.linalg import polar
from scipy.ndimage import find_objects, map_coordinates

from neurosphere.connectome.matrix import Connectome, StreamlineCounter
from neurosphere.connectome.nodes import Nodes
from neurosphere.connectome.options import ConnectomeOptions
from neurosphere.fod.csd.directions import spread_axes
from neurosphere.fod.csd.responses import EVEN_COUNTS
from neurosphere.parallel import Workers, available_threads
from neurosphere.sphere.conversion import to_dipy
from neurosphere.sphere.harmonics import real_harmonics
from neurosphere.sphere.rotation import rotate

LENGTHS = (10, 250)  # mm
STEP, MAX_ANGLE = 1.0, 20.0  # mm and degrees
_CUTOFF = 0.15  # of white matter's median FOD
_SPHERE = HemiSphere(xyz=spread_axes(150))  # dipy's default of 362 takes twice as long, and tracks no better
_BATCH = 5000  # seeds
_LEAST_YIELD = 0.002
_SEED_FACTOR = 100_003  # dipy seeds each streamline with this times a sum of its start's coordinates


class Tracker:
    """``fod`` is in MRtrix3's basis and scanner axes, and ``tissues`` are the five of ACT on its grid."""

    def __init__(self, fod: np.ndarray, tissues: np.ndarray, affine: np.ndarray) -> None:
        (box,) = find_objects(tissues.any(axis=-1).view(np.uint8))
        fod, tissues = fod[box], tissues[box]
        self.affine = affine @ from_matvec(np.eye(3), [axis.start for axis in box])
        self.white, grey = tissues[..., 2].astype(float, order="C"), tissues[..., :2].sum(axis=-1)
        size = np.sqrt(np.einsum("xyzn,xyzn->xyz", fod, fod))
        fibrous = size[(self.white > 0.5) & (size > 0)]
        is_weak = size <= _CUTOFF * (np.median(fibrous) if len(fibrous) else np.inf)
        # Cortex is about a voxel thick, so what is not white matter counts as grey if a third of it is.
        ending = (1 - self.white) * (grey > (1 - self.white) / 3)
        self.stopping = ActStoppingCriterion(ending, 1 - ending - self.white * ~is_weak)
        self.voxels = np.argwhere((self.white > 0) & ~is_weak)
        # dipy takes directions to be along the array's axes.
        to_array = polar(affine[:3, :3])[0].T
        rotation = rotate(np.eye(fod.shape[3]), to_array, even=True)
        self.coefficients = np.empty(fod.shape)
        for slab, source in zip(self.coefficients, fod, strict=True):
            slab[:] = source @ to_dipy(rotation, even=True)
        lmax = 2 + 2 * EVEN_COUNTS.index(fod.shape[3])
        self.fod, self.basis = fod, rotation @ real_harmonics(_SPHERE.vertices, lmax, even=True).T

    def seeds(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Points spread evenly through white matter, each with a direction drawn from its FOD."""
        voxels = self.voxels[rng.integers(len(self.voxels), size=count)]
        points = voxels + rng.uniform(-0.5, 0.5, voxels.shape)
        kept = map_coordinates(self.white, points.T, order=1) > 0.5
        amplitudes = self.fod[tuple(voxels[kept].T)] @ self.basis
        sums = (amplitudes * (amplitudes > 0.1 * amplitudes.max(axis=1, keepdims=True))).cumsum(axis=1)
        drawn = (sums > rng.random((len(sums), 1)) * sums[:, -1:]).argmax(axis=1)
        return apply_affine(self.affine, points[kept]), _SPHERE.vertices[drawn]

    def track(self, points: np.ndarray, directions: np.ndarray, threads: int) -> list[np.ndarray]:
        """The streamlines that end in grey matter at both ends, in scanner axes."""
        with catch_warnings(action="ignore", category=PendingDeprecationWarning):  # of its default basis
            found = probabilistic_tracking(
                points,
                self.stopping,
                self.affine,
                seed_directions=directions,
                sh=self.coefficients,
                sphere=_SPHERE,
                min_len=LENGTHS[0],
                max_len=LENGTHS[1],
                step_size=STEP,
                max_angle=MAX_ANGLE,
                nbr_threads=threads,
                random_seed=_SEED_FACTOR,
                return_all=False,
            )
            return [line.astype(np.float32) for line in found]

    def batches(self, options: ConnectomeOptions, workers: Workers) -> Iterator[list[np.ndarray]]:
        """Until there are enough streamlines, or it is clear that there will be next to none."""
        rng, tried, kept = np.random.default_rng(options.seed), 0, 0
        while kept < options.streamlines:
            if not len(self.voxels) or kept < _LEAST_YIELD * (tried - _BATCH):
                raise ValueError("next to no streamlines joined grey matter to grey matter")
            count = min(_BATCH, 200 + 3 * (options.streamlines - kept))
            points, directions = self.seeds(rng, count)
            batch = (
                self.track(points, directions, workers.threads or available_threads()) if len(points) else []
            )
            batch = batch[: options.streamlines - kept]
            tried, kept = tried + count, kept + len(batch)
            workers.progress("Tracking", kept, options.streamlines)
            if batch:
                yield batch


def connect(
    batches: Iterator[list[np.ndarray]], nodes: Mapping[str, Nodes], tractogram: Path | None
) -> dict[str, Connectome]:
    """Count each batch for every atlas, and write it if asked, so that only one is in memory."""
    counters = {atlas: StreamlineCounter(each) for atlas, each in nodes.items()}

    def counted() -> Iterator[list[np.ndarray]]:
        for batch in batches:
            for counter in counters.values():
                counter.add(batch)
            yield batch

    if tractogram:
        TckFile(LazyTractogram(lambda: chain.from_iterable(counted()), affine_to_rasmm=np.eye(4))).save(
            tractogram
        )
    for _ in counted():
        pass
    return {atlas: counter.connectome() for atlas, counter in counters.items()}
