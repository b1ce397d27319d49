from .csd.mrtrix import Mrtrix, MrtrixError
from .fit import FodFit
from .model import FodModel

__all__ = ["FodFit", "FodModel", "Mrtrix", "MrtrixError"]
