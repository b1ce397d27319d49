"""Neural operators and implicit representations on the sphere.

Names load on first use, so that a network does not pay for importing scikit-learn.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
