"""Lets one function serve NumPy arrays and torch tensors, without importing torch."""

import sys
from typing import Any, TypeVar

import numpy as np

from .harmonics import infer_lmax

#: A NumPy array or a torch tensor; what comes out is of the kind that went in.
Array = TypeVar("Array", bound=Any)


def namespace(array: Any) -> Any:
    """Give the module, ``torch`` or ``numpy``, whose functions take ``array``."""
    torch = sys.modules.get("torch")
    return torch if torch is not None and isinstance(array, torch.Tensor) else np


def as_floating(array: Any) -> Any:
    """Turn lists and integers into floating point, and leave floating arrays and tensors as they are."""
    if namespace(array) is np:
        array = np.asarray(array)
        return array if array.dtype.kind in "fc" else array.astype(np.float64)
    return array if array.is_floating_point() or array.is_complex() else array.double()


def like(constant: np.ndarray, array: Any) -> Any:
    """Bring a constant to the kind, precision and device of ``array``."""
    return constant.astype(array.dtype, copy=False) if namespace(array) is np else array.new_tensor(constant)


def to_numpy(array: Any) -> np.ndarray:
    """Give the values of an array, or of a tensor on any device, in float64."""
    if namespace(array) is not np:
        array = array.detach().cpu().double()
    return np.asarray(array, dtype=np.float64)


def as_coefficients(coefficients: Any, *, even: bool = False) -> tuple[Any, int]:
    """Check that the last axis holds whole degrees; return floating coefficients and their ``lmax``."""
    coefficients = as_floating(coefficients)
    if coefficients.ndim == 0:
        raise ValueError("Expected coefficients of shape (..., n_coeffs), received a scalar.")
    return coefficients, infer_lmax(coefficients.shape[-1], even=even)
