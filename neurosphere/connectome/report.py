"""The page that shows a connectome."""

from itertools import groupby
from pathlib import Path

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from neurosphere import __version__
from neurosphere.connectome.matrix import SEARCH_RADIUS, Connectome
from neurosphere.connectome.options import ConnectomeOptions
from neurosphere.connectome.pipeline import ConnectomeResult
from neurosphere.connectome.tracking import LENGTHS, MAX_ANGLE, STEP
from neurosphere.cortex.analysis.regions import VolumeRegion
from neurosphere.cortex.outputs.slices import placement_figure
from neurosphere.cortex.surfaces.hemisphere import HEMIS
from neurosphere.reporting.pages import embed_figure, write_page

_TRACKING = {
    "builtin": f"dipy's probabilistic tracker (Garyfallidis et al. 2014; steps of {STEP:g} mm that turn "
    f"by at most {MAX_ANGLE:g}°)",
    "mrtrix": "MRtrix3's iFOD2 (Tournier et al. 2019) and weighted by SIFT2 (Smith et al. 2015)",
}


def write_report(path: Path, name: str, result: ConnectomeResult, options: ConnectomeOptions) -> None:
    placed = result.reference.placement
    figure = placement_figure(placed)
    facts = {"FODs": str(placed.volume.path), "Subject": str(placed.surfaces.folder)}
    if placed.agreement is not None:
        facts["Agreement of the FODs with the surfaces"] = f"{placed.agreement:.2f}"
    facts["Streamlines"] = f"{options.streamlines:,}, by the {options.engine} engine with seed {options.seed}"
    unit = "Sum of SIFT2 weights" if options.engine == "mrtrix" else "Streamlines"
    page = {
        "title": "Structural connectome",
        "name": name,
        "warnings": result.warnings,
        "placement": figure,
        "connectomes": [(atlas, each, _draw(each, unit)) for atlas, each in result.connectomes.items()],
        "facts": facts,
        "methods": f"{figure['sentence']} {options.streamlines:,} streamlines of {LENGTHS[0]} to "
        f"{LENGTHS[1]} mm were seeded in white matter, held to a five-tissue image made from the surfaces "
        f"(Smith et al. 2012), and tracked by {_TRACKING[options.engine]}. Each end was assigned to the "
        f"nearest node within {SEARCH_RADIUS:g} mm (neurosphere {__version__}).",
    }
    write_page(path, "connectome/report.html", page)


def _block(region: VolumeRegion) -> str:
    return HEMIS[region.hemi].title() if region.row or "Cerebellum" in region.name else "Nuclei"


def _draw(connectome: Connectome, unit: str) -> str:
    figure = Figure(figsize=(10, 5.2), layout="constrained")
    matrix, lengths = connectome.matrix, connectome.lengths
    positive = matrix[matrix > 0] if matrix.any() else np.ones(1)
    scale = LogNorm(positive.min(), max(positive.max(), 10 * positive.min()))
    names, sizes = zip(
        *((name, len(list(rows))) for name, rows in groupby(map(_block, connectome.nodes.regions))),
        strict=True,
    )
    edges = np.cumsum(sizes) - 0.5
    panels = (matrix, scale, "viridis", unit), (lengths, None, "plasma", "Mean length, mm")
    for axes, (values, norm, colours, label) in zip(figure.subplots(1, 2), panels, strict=True):
        image = axes.imshow(np.ma.masked_equal(values, 0), colours, norm, interpolation="nearest")
        figure.colorbar(image, label=label, location="bottom", shrink=0.7)
        axes.set_xticks([])
        axes.set_yticks(edges - np.divide(sizes, 2), names)
        for edge in edges[:-1]:
            axes.axhline(edge, color="0.4", linewidth=0.5)
            axes.axvline(edge, color="0.4", linewidth=0.5)
    return embed_figure(figure)
