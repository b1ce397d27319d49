from .derivatives import spherical_gradient, spherical_laplacian
from .directional import DirectionSelectiveOperator
from .encodings import HerglotzEncoding, PositionalInput
from .fused import FusedOperator
from .gsno import GSNO
from .implicit import HerglotzNet, Siren, SphericalSiren
from .integral import IntegralOperator
from .kernels import Coupling, Pattern, PerDegree
from .operators import AnisotropicOperator, EquivariantOperator, GreenOperator, InvariantOperator
from .regressor import SphericalRegressor

__all__ = [
    "GSNO",
    "AnisotropicOperator",
    "Coupling",
    "DirectionSelectiveOperator",
    "EquivariantOperator",
    "FusedOperator",
    "GreenOperator",
    "HerglotzEncoding",
    "HerglotzNet",
    "IntegralOperator",
    "InvariantOperator",
    "Pattern",
    "PerDegree",
    "PositionalInput",
    "Siren",
    "SphericalRegressor",
    "SphericalSiren",
    "spherical_gradient",
    "spherical_laplacian",
]
