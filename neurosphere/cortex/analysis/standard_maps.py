"""A hemisphere's maps on a standard mesh, where people can be compared vertex by vertex."""

import numpy as np

from neurosphere.cortex.registration.fsaverage import RegisteredSphere
from neurosphere.cortex.registration.targets import template_cortex
from neurosphere.cortex.surfaces.checks import LEAST_THICKNESS
from neurosphere.cortex.surfaces.resample import Resampler
from neurosphere.io.meshes.surfaces import Mesh

#: How each map is resampled. Amounts keep their sum.
METHODS = {"thickness": "adaptive", "area": "area", "volume": "area", "sulc": "adaptive", "curv": "adaptive"}
_OLD_SULC, _OLD_SULC_UNIT = 1.5, 10  # before version 6, FreeSurfer's sulc had an SD under this, in these mm
_MOST_MISFIT = 0.05  # of the area that a target's vertex stands for


def find_cortex(registered: RegisteredSphere, maps: dict[str, np.ndarray]) -> np.ndarray:
    """The vertices outside both fsaverage's medial wall and the subject's own."""
    return registered.cortex & (maps.get("thickness", np.inf) >= LEAST_THICKNESS)


def resample_maps(
    registered: RegisteredSphere, maps: dict[str, np.ndarray], white: Mesh | None, target: Mesh
) -> dict[str, np.ndarray]:
    """Those of `METHODS` that are known, with FreeSurfer's present signs and scales.

    The map "cortex" marks where they may be compared: not on the medial wall, nor in misfit tissue.
    """
    sulc, curv = registered.hemisphere.sulc, registered.hemisphere.curv
    sulc = -sulc if registered.quality["sulc_negated"] else sulc
    sulc = _OLD_SULC_UNIT * sulc if sulc.std() < _OLD_SULC else sulc
    curv = curv if (sulc - sulc.mean()) @ np.sign(curv - np.median(curv)) > 0 else -curv
    maps, resampler = maps | {"sulc": sulc, "curv": curv}, Resampler(registered.sphere, target, white)
    found = {
        kind: resampler.apply(
            maps[kind], method, maps[kind] >= LEAST_THICKNESS if kind == "thickness" else None
        )
        for kind, method in METHODS.items()
        if kind in maps
    }
    cortex = template_cortex(registered.hemisphere.hemi, target)
    if registered.misfit.any():
        cortex &= resampler.apply(registered.misfit > 0.5, "adaptive") < _MOST_MISFIT
    return found | {"cortex": cortex & (found.get("thickness", np.inf) >= LEAST_THICKNESS)}
