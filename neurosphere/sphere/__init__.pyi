from .conversion import from_dipy, from_healpy, from_torch_harmonics, to_dipy, to_healpy, to_torch_harmonics
from .grids import Grid
from .harmonics import degrees, infer_lmax, n_coefficients, orders, real_harmonics
from .resampling import MeshResampler, resample
from .rotation import rotate, wigner_d
from .spectra import laplacian, power_spectrum
from .transform import SphericalTransform
from .vectors import VectorTransform

__all__ = [
    "Grid",
    "MeshResampler",
    "SphericalTransform",
    "VectorTransform",
    "degrees",
    "from_dipy",
    "from_healpy",
    "from_torch_harmonics",
    "infer_lmax",
    "laplacian",
    "n_coefficients",
    "orders",
    "power_spectrum",
    "real_harmonics",
    "resample",
    "rotate",
    "to_dipy",
    "to_healpy",
    "to_torch_harmonics",
    "wigner_d",
]
