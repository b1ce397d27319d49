"""The files of a connectome, and their names."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from neurosphere.connectome.inputs import ConnectomeInputs
from neurosphere.connectome.matrix import Connectome
from neurosphere.connectome.mrtrix import TRACKS, WEIGHTS
from neurosphere.connectome.options import ConnectomeOptions
from neurosphere.connectome.pipeline import ConnectomeResult, run
from neurosphere.connectome.report import write_report
from neurosphere.cortex.outputs.names import atlas_label
from neurosphere.cortex.outputs.volume import TISSUE_IMAGE, write_label_image
from neurosphere.io.transforms import TRANSFORM_FILES, write_transforms
from neurosphere.io.tsv import write_tsv
from neurosphere.io.volumes.images import write_image
from neurosphere.parallel import Workers

#: The plain name of each of an atlas's files, and how it ends in a BIDS study.
_OF_ATLAS = {
    "connectome.csv": "relmat.csv",
    "lengths.csv": "meas-length_relmat.csv",
    "nodes.tsv": "dseg.tsv",
    "nodes.nii.gz": "dseg.nii.gz",
}
_IN_BIDS = {TISSUE_IMAGE: "desc-5tt_probseg.nii.gz", "report.html": "desc-connectome_report.html"}
_COLUMNS = ("index", "name", "hemi", "label", "voxels", "coverage", "x", "y", "z")


@dataclass(frozen=True)
class ConnectomeNames:
    """Plain names for the first of ``atlases``; or BIDS's, given a scan's ``stem``."""

    atlases: Sequence[str]
    stem: str = ""

    def of(self, name: str, atlas: str = "") -> str:
        if not self.stem:
            return name if atlas in ("", self.atlases[0]) else f"{atlas}.{name}"
        ending = f"seg-{atlas_label(atlas)}_{_OF_ATLAS[name]}" if atlas else _IN_BIDS.get(name, name)
        return f"{self.stem}_{ending}"

    def all(self, options: ConnectomeOptions) -> list[str]:
        shared = *_IN_BIDS, *TRANSFORM_FILES, *_tractogram_files(options)
        return [
            *(self.of(name, atlas) for atlas in self.atlases for name in _OF_ATLAS),
            *map(self.of, shared),
        ]


def run_into(
    folder: Path,
    inputs: ConnectomeInputs,
    options: ConnectomeOptions,
    workers: Workers,
    names: ConnectomeNames,
) -> ConnectomeResult:
    """Write all but the sidecar. A tractogram can be large, so the work is done on the output's disk."""
    placed = inputs.reference.placement
    with TemporaryDirectory(dir=folder) as work:
        result = run(inputs, options, workers, Path(work).absolute())
        write_transforms(Path(work), placed.transform, placed.structural, placed.volume)
        for name in *TRANSFORM_FILES, *_tractogram_files(options):
            Path(work, name).rename(folder / names.of(name))
    for atlas, connectome in result.connectomes.items():
        _write_connectome(connectome, *(folder / names.of(name, atlas) for name in _OF_ATLAS))
    write_image(folder / names.of(TISSUE_IMAGE), result.tissues, placed.volume.affine)
    title = names.stem or inputs.subject[0].files.subject
    write_report(folder / names.of("report.html"), title, result, options)
    return result


def quality(connectome: Connectome) -> dict[str, Any]:
    pairs = connectome.matrix[np.triu_indices(len(connectome.matrix), 1)]
    return {
        "nodes": len(connectome.matrix),
        "assigned_fraction": connectome.assigned,
        "density": float(np.count_nonzero(pairs) / max(len(pairs), 1)),
    }


def _tractogram_files(options: ConnectomeOptions) -> list[str]:
    if not options.tractogram:
        return []
    return [TRACKS, WEIGHTS] if options.engine == "mrtrix" else [TRACKS]


def _write_connectome(connectome: Connectome, matrix: Path, lengths: Path, table: Path, image: Path) -> None:
    """The matrices are upper triangular, as ``tck2connectome`` writes them."""
    nodes = connectome.nodes
    np.savetxt(matrix, np.triu(connectome.matrix), "%.10g", ",")
    np.savetxt(lengths, np.triu(connectome.lengths), "%.6g", ",")
    write_label_image(image, nodes.image, nodes.affine)
    sizes = np.bincount(nodes.image.ravel(), minlength=len(nodes.regions) + 1).tolist()
    measures = np.column_stack([nodes.coverage, nodes.centres]).tolist()
    rows = (
        [
            index,
            region.name,
            region.hemi,
            region.number,
            sizes[index],
            *(None if np.isnan(x) else x for x in row),
        ]
        for index, (region, row) in enumerate(zip(nodes.regions, measures, strict=True), 1)
    )
    write_tsv(table, _COLUMNS, rows)
