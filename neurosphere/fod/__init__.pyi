from .fit import FodFit as FodFit
from .model import FodModel as FodModel
