from .folder import build_connectome
from .matrix import Connectome
from .options import ConnectomeOptions

__all__ = ["Connectome", "ConnectomeOptions", "build_connectome"]
