"""The stage that works on the surfaces alone. It needs no torch, so it can run while that is imported."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from neurosphere.cortex.analysis.morphometry import measure
from neurosphere.cortex.surfaces.anatomy import Anatomy
from neurosphere.cortex.surfaces.hemisphere import Hemisphere
from neurosphere.cortex.surfaces.inflation import inflate
from neurosphere.io.meshes.surfaces import Mesh

_SWITCH_INTERVAL = 2e-4  # s; by default, an import makes each of NumPy's calls wait 5 ms for the interpreter


@dataclass(frozen=True, eq=False)
class PreparedSurfaces:
    """``maps`` are the measures."""

    hemisphere: Hemisphere
    maps: dict[str, np.ndarray]
    inflated: Mesh | None


def prepare_surfaces(anatomy: Anatomy) -> PreparedSurfaces:
    """Make what the files lack, and measure them."""
    hemisphere, inflated = anatomy.complete(), anatomy.surfaces.get("inflated")
    if not inflated and (white := anatomy.surfaces.get("white")):
        points = inflate(white, steps=1)[0] if hemisphere.inflated is None else hemisphere.inflated
        faces = hemisphere.sphere.faces if hemisphere.repairs else white.faces
        # Smoothing shrinks a surface, so it gets the white one's area back, as FreeSurfer's does.
        inflated = Mesh(points, faces).with_area(white.vertex_areas().sum())
    return PreparedSurfaces(hemisphere, measure(anatomy), inflated)


@contextmanager
def preparing_ahead(subject: Sequence[Anatomy], threads: int) -> Iterator[None]:
    """Begin `prepare_surfaces` in the background, for a run inside the block to take up."""
    # torch hides this while it is imported, but numba, compiling in another thread, resets the filters.
    warnings.filterwarnings("ignore", "Warning only once for all operators", UserWarning)
    usual = sys.getswitchinterval()
    with threadpool_limits(1), ThreadPoolExecutor(len(subject)) as pool:
        for each in subject if threads > 1 else ():
            sys.setswitchinterval(_SWITCH_INTERVAL)
            each.prepared = pool.submit(prepare_surfaces, each)
        try:
            yield
        finally:
            sys.setswitchinterval(usual)
