from .fit import FodFit as FodFit
from .model import FodModel as FodModel
from .mrtrix import Mrtrix as Mrtrix
from .mrtrix import MrtrixError as MrtrixError
