from .estimator import Parcellator
from .hemisphere import Hemisphere
from .subjects import read_hemisphere

__all__ = ["Hemisphere", "Parcellator", "read_hemisphere"]
