from .analysis.metrics import dice
from .estimator import Parcellator
from .surfaces.hemisphere import Hemisphere
from .surfaces.subjects import read_hemisphere

__all__ = ["Hemisphere", "Parcellator", "dice", "read_hemisphere"]
