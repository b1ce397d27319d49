from .bandwidth import choose_omega0
from .derivatives import spherical_gradient, spherical_laplacian
from .directional import DirectionSelectiveOperator
from .encodings import HerglotzEncoding, PositionalInput
from .fused import FusedOperator
from .gsno import GSNO
from .implicit import HerglotzNet, Siren, SphericalSiren
from .integral import IntegralOperator
from .kernels import Coupling, Pattern, PerDegree
from .local import LocalOperator
from .losses import AreaWeightedLoss
from .network import GSNONetwork
from .operators import AnisotropicOperator, EquivariantOperator, GreenOperator, InvariantOperator
from .regressor import SphericalRegressor
from .unet import SphericalUNet

__all__ = [
    "GSNO",
    "AnisotropicOperator",
    "AreaWeightedLoss",
    "Coupling",
    "DirectionSelectiveOperator",
    "EquivariantOperator",
    "FusedOperator",
    "GSNONetwork",
    "GreenOperator",
    "HerglotzEncoding",
    "HerglotzNet",
    "IntegralOperator",
    "InvariantOperator",
    "LocalOperator",
    "Pattern",
    "PerDegree",
    "PositionalInput",
    "Siren",
    "SphericalRegressor",
    "SphericalSiren",
    "SphericalUNet",
    "choose_omega0",
    "spherical_gradient",
    "spherical_laplacian",
]
