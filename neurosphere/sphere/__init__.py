"""Grids, harmonics, transforms, rotation and resampling on the sphere.

Names load on first use, so that whatever needs only NumPy does not pay for importing torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
