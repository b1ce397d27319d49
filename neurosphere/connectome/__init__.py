"""From FODs and a cortex to the matrix of connections between its regions. The submodules are internal."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
