from .analysis.metrics import dice
from .estimator import Parcellator
from .registration.fsaverage import RegisteredSphere, register_to_fsaverage
from .surfaces.hemisphere import Hemisphere
from .surfaces.subjects import read_hemisphere

__all__ = [
    "Hemisphere",
    "Parcellator",
    "RegisteredSphere",
    "dice",
    "read_hemisphere",
    "register_to_fsaverage",
]
