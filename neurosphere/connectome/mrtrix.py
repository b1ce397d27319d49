"""The other engine: MRtrix3's ``tckgen`` with ACT, ``tcksift2`` and ``tck2connectome``."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from neurosphere.connectome.matrix import Connectome, symmetric
from neurosphere.connectome.nodes import Nodes
from neurosphere.connectome.options import ConnectomeOptions
from neurosphere.connectome.tracking import LENGTHS
from neurosphere.cortex.outputs.volume import write_label_image
from neurosphere.fod.csd.mrtrix import Mrtrix
from neurosphere.io.volumes.images import write_image
from neurosphere.parallel import Workers

PROGRAMS = ("tckgen", "tckinfo", "tcksift2", "tck2connectome")
TRACKS, WEIGHTS = "tracks.tck", "weights.txt"


def track(
    fod: np.ndarray,
    tissues: np.ndarray,
    affine: np.ndarray,
    options: ConnectomeOptions,
    workers: Workers,
    work: Path,
) -> None:
    """Write `TRACKS` and their `WEIGHTS` into the folder ``work``."""
    mrtrix, count = Mrtrix(workers.threads, seed=options.seed), options.streamlines
    images = {"wmfod.nii": fod, "5tt.nii": tissues, "white.nii": tissues[..., 2] > 0.5}
    for name, image in images.items():
        write_image(work / name, image, affine)
    fod_path, act, white = (work / name for name in images)
    workers.progress("Tracking", 0, 2)
    mrtrix.run(
        *(
            "tckgen",
            fod_path,
            work / TRACKS,
            "-act",
            act,
            "-backtrack",
            "-crop_at_gmwmi",
            "-seed_image",
            white,
        ),
        *("-select", count, "-seeds", 5000 + 100 * count, "-minlength", LENGTHS[0], "-maxlength", LENGTHS[1]),
    )
    if (found := int(mrtrix.run("tckinfo", work / TRACKS, "-count").split()[-1])) < count:
        raise ValueError(f"next to no streamlines joined grey matter to grey matter ({found:,} of {count:,})")
    workers.progress("Tracking", 1, 2)
    mrtrix.run("tcksift2", work / TRACKS, fod_path, work / WEIGHTS, "-act", act)
    workers.progress("Tracking", 2, 2)


def connect(nodes: Mapping[str, Nodes], workers: Workers, work: Path) -> dict[str, Connectome]:
    """From what `track` wrote."""
    mrtrix, image, table = Mrtrix(workers.threads, force=True), work / "nodes.nii", work / "matrix.csv"

    def matrix(size: int, *options: str | Path) -> np.ndarray:
        """Its first row has the streamlines that miss a node. It ends at the last node that has a voxel."""
        mrtrix.run("tck2connectome", work / TRACKS, image, table, "-keep_unassigned", *options)
        values = np.loadtxt(table, delimiter=",", ndmin=2)
        return np.pad(values, (0, size + 1 - len(values)))

    connectomes = {}
    for atlas, each in nodes.items():
        write_label_image(image, each.image, each.affine)
        size = len(each.regions)
        counts, weights = matrix(size), matrix(size, "-tck_weights_in", work / WEIGHTS)
        lengths = matrix(size, "-scale_length", "-stat_edge", "mean")
        assigned = float(counts[1:, 1:].sum() / counts.sum())
        connectomes[atlas] = Connectome(
            symmetric(weights[1:, 1:]), symmetric(lengths[1:, 1:]), assigned, each
        )
    return connectomes
