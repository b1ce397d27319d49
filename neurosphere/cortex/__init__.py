"""From a white surface or a sphere to its registration with fsaverage, and the labels of any atlas."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
