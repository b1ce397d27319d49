from .grids import Grid
from .harmonics import degrees, infer_lmax, n_coefficients, orders, real_harmonics
from .rotation import rotate, wigner_d
from .spectra import laplacian, power_spectrum
from .transform import SphericalTransform

__all__ = [
    "Grid",
    "SphericalTransform",
    "degrees",
    "infer_lmax",
    "laplacian",
    "n_coefficients",
    "orders",
    "power_spectrum",
    "real_harmonics",
    "rotate",
    "wigner_d",
]
