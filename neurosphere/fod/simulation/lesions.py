"""Disease: part of a piece of brain replaced by tissue without fibres."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from neurosphere.fod.csd.responses import TISSUES
from neurosphere.fod.simulation.acquisition import Compartments
from neurosphere.fod.simulation.anatomy import Anatomy
from neurosphere.fod.simulation.fields import RandomFields

LESIONS = ("oedema", "gliosis", "tumour")


def lesion_extent(fields: RandomFields, worst: float) -> np.ndarray:
    """The fraction (X, Y, Z) of each voxel that a lesion takes: even or uneven, with sharp or soft edges."""
    rng, level = fields.rng, fields.scalar(fields.rng.uniform(15, 60))
    inside = expit(np.exp(rng.uniform(1.2, 4.5)) * (level - np.quantile(level, rng.uniform(0.65, 0.88))))
    severity = min(rng.uniform(0.1, 1.25 * worst), worst)
    return inside * (severity + max(rng.uniform(-0.1, 0.15), 0) * fields.scalar(14)).clip(0, worst)


def with_lesion(
    kind: str, anatomy: Anatomy, signals: np.ndarray, pure: Compartments, fields: RandomFields
) -> tuple[Anatomy, np.ndarray]:
    """Add one of `LESIONS` to an anatomy and its tissues' signals. Oedema counts as CSF, the rest as GM."""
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
    extent = lesion_extent(fields, 0.85 if kind == "oedema" else 1.0)
    left = 1 - extent
    anatomy = replace(
        anatomy,
        fod=left[..., None] * anatomy.fod,
        gm=left * anatomy.gm + extent * (kind != "oedema"),
        csf=left * anatomy.csf + extent * (kind == "oedema"),
    )
    signals = left[..., None] * signals
    signals[TISSUES.index("csf" if kind == "oedema" else "gm")] += extent[..., None] * lesion
    return anatomy, signals
