from .analysis.metrics import acc
from .correction import correct_motion
from .csd.mrtrix import Mrtrix, MrtrixError
from .fit import CsdFit, FodFit
from .model import CsdModel, FodModel

__all__ = ["CsdFit", "CsdModel", "FodFit", "FodModel", "Mrtrix", "MrtrixError", "acc", "correct_motion"]
