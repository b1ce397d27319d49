"""Which degrees a network learns first.

Names load on first use, so that reading a monitor's record does not pay for importing torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
