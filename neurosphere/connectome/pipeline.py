"""The run that the command, the BIDS app and the Python function share: label, place, track and count."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neurosphere.connectome import mrtrix, tracking
from neurosphere.connectome.inputs import ConnectomeInputs
from neurosphere.connectome.matrix import Connectome
from neurosphere.connectome.nodes import Nodes, check_coverage, place_nodes
from neurosphere.connectome.options import ConnectomeOptions
from neurosphere.cortex import pipeline as cortex
from neurosphere.cortex.analysis.reference import ReferenceImage
from neurosphere.fod.csd.mrtrix import locate
from neurosphere.io.meshes.labels import Labels
from neurosphere.parallel import Progress, Workers

_FEW_ASSIGNED = 0.5


@dataclass(frozen=True, eq=False)
class ConnectomeResult:
    """``connectomes`` go by atlas, and ``tissues`` is the five-tissue image."""

    connectomes: dict[str, Connectome]
    tissues: np.ndarray
    reference: ReferenceImage
    warnings: list[str]


def check_engine(options: ConnectomeOptions) -> None:
    for program in mrtrix.PROGRAMS if options.engine == "mrtrix" else ():
        locate(program)


def run(
    inputs: ConnectomeInputs, options: ConnectomeOptions, workers: Workers, work: Path
) -> ConnectomeResult:
    """``work`` is an empty folder, in which any tractogram is left."""
    reference, source = inputs.reference, inputs.reference.volume.path
    labels, warnings = _label(inputs, workers.progress)
    warnings += reference.warnings
    if not reference.segmentation:
        warnings.append(
            f"{reference.placement.surfaces.folder} has no aseg.mgz, so the nodes are cortical only."
        )
    nodes = {atlas: place_nodes(reference, atlas, each, inputs.scanned) for atlas, each in labels.items()}
    warnings += [text for each in nodes.values() for text in check_coverage(each, source, options.partial)]
    tissues = reference.tissues()
    try:
        connectomes = _connect(inputs.fod, tissues, nodes, options, workers, work)
    except ValueError as error:
        raise ValueError(f"{source}: {error}; check the FODs in a viewer.") from None
    for atlas, each in connectomes.items():
        if each.assigned < _FEW_ASSIGNED:
            warnings.append(f"Only {each.assigned:.0%} of the streamlines reached two nodes of {atlas}.")
    return ConnectomeResult(connectomes, tissues, reference, list(dict.fromkeys(warnings)))


def _label(inputs: ConnectomeInputs, progress: Progress) -> tuple[dict[str, dict[str, Labels]], list[str]]:
    """By atlas and hemisphere; and the warnings."""
    wanted = {name: atlas for name, atlas in inputs.atlases.items() if not isinstance(atlas, dict)}
    results = cortex.run(inputs.subject, cortex.Options(wanted), progress) if wanted else []
    labels = {
        name: atlas
        if isinstance(atlas, dict)
        else {each.hemi: each.parcellations[name].labels for each in results}
        for name, atlas in inputs.atlases.items()
    }
    return labels, [text for each in results or inputs.subject for text in each.warnings]


def _connect(
    fod: np.ndarray,
    tissues: np.ndarray,
    nodes: dict[str, Nodes],
    options: ConnectomeOptions,
    workers: Workers,
    work: Path,
) -> dict[str, Connectome]:
    affine = next(iter(nodes.values())).affine
    if options.engine == "mrtrix":
        mrtrix.track(fod, tissues, affine, options, workers, work)
        return mrtrix.connect(nodes, workers, work)
    batches = tracking.Tracker(fod, tissues, affine).batches(options, workers)
    return tracking.connect(batches, nodes, work / mrtrix.TRACKS if options.tractogram else None)
