"""Neural operators and implicit representations on the sphere."""

from .fused import FusedOperator
from .gsno import GSNO
from .kernels import Coupling, Pattern, PerDegree
from .operators import AnisotropicOperator, EquivariantOperator, GreenOperator, InvariantOperator

__all__ = [
    "GSNO",
    "AnisotropicOperator",
    "Coupling",
    "EquivariantOperator",
    "FusedOperator",
    "GreenOperator",
    "InvariantOperator",
    "Pattern",
    "PerDegree",
]
