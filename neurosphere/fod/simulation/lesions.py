"""Disease: part of a piece of brain replaced by tissue without fibres."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from neurosphere.fod.simulation.acquisition import Compartments
from neurosphere.fod.simulation.anatomy import SimulatedAnatomy
from neurosphere.fod.simulation.fields import RandomFields

PARTS = ("wm", "gm", "csf", "cells")
LESIONS = ("oedema", "gliosis", "tumour")


def lesion_extent(kind: str, wm_fraction: np.ndarray, fields: RandomFields) -> np.ndarray:
    """The fraction (X, Y, Z) of each voxel that a lesion takes: even or uneven, with sharp or soft edges."""
    rng, level = fields.rng, fields.scalar(fields.rng.uniform(15, 60))
    steepness = np.exp(rng.uniform(1.2, 4.5))
    inside = expit(steepness * (level - np.quantile(level, rng.uniform(0.4, 0.8))))
    # Oedema and gliosis spread through white matter and spare the cortex; a tumour respects no border.
    if kind != "tumour":
        inside *= expit(max(steepness, 8) * (wm_fraction - rng.uniform(0.4, 0.7)))
    worst = 0.8 if kind == "oedema" else 1.0
    severity = min(rng.uniform(0.1, 1.1 if kind == "oedema" else 1.5) * worst, worst)
    return inside * (severity + max(rng.uniform(-0.1, 0.15), 0) * fields.scalar(14)).clip(0, worst)


def with_lesion(
    kind: str, anatomy: SimulatedAnatomy, signals: np.ndarray, pure: Compartments, fields: RandomFields
) -> tuple[SimulatedAnatomy, np.ndarray]:
    """Add one of `LESIONS` to an anatomy and its `SimulatedSubject.signals`.

    Oedema counts as CSF, and the others as GM.
    """
    rng = fields.rng
    # A tissue's decay raised to a power is that of a proportionally faster or slower one.
    if kind == "oedema":
        like, power, brightness = pure.csf, min(rng.uniform(0.7, 1.3), 1), min(rng.uniform(0.55, 1.4), 1)
    elif kind == "gliosis":
        like, power, brightness = pure.gm, max(rng.uniform(0.6, 1.5), 1), max(rng.uniform(0.6, 1.4), 1)
    else:
        like, power, brightness = pure.gm, rng.uniform(0.7, 1), rng.uniform(0.8, 1.3)
    typical = np.median(like.reshape(-1, like.shape[-1]), axis=0)
    texture = np.exp(rng.uniform(0, 0.1) * fields.scalar(15))[..., None]
    lesion = brightness * texture * typical.max() * (typical / typical.max()) ** power
    extent = lesion_extent(kind, anatomy.wm + 0.5 * anatomy.deep * anatomy.gm, fields)
    left = 1 - extent
    anatomy = replace(
        anatomy,
        fod=left[..., None] * anatomy.fod,
        gm=left * anatomy.gm + extent * (kind != "oedema"),
        csf=left * anatomy.csf + extent * (kind == "oedema"),
    )
    signals = left[..., None] * signals
    signals[PARTS.index("csf" if kind == "oedema" else "cells")] += extent[..., None] * lesion
    return anatomy, signals
