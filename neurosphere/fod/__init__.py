"""Multi-shell fibre orientation distributions from single-shell scans. The submodules are internal."""

import lazy_loader

# Lazy, so that the commands that run no network never import torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
