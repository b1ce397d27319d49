"""The one test of equivariance: turning the inputs must turn the output.

An *action* says how a tensor turns. It is called as ``action(tensor, rotation)`` with a float64 tensor and
a 3 × 3 array::

    assert_equivariant(operator, signals)                              # coefficients in and out
    assert_equivariant(block, images, actions=[on_grid(transform)])    # values on a grid
    assert_equivariant(layer, fods, offsets, actions=[even_coefficients, vectors])
"""

import torch
from scipy.spatial.transform import Rotation

from neurosphere.sphere import rotate

TOLERANCES = {torch.float32: 1e-4, torch.float64: 1e-9}


def coefficients(tensor, rotation):
    return rotate(tensor, rotation)


def even_coefficients(tensor, rotation):
    return rotate(tensor, rotation, even=True)


def vectors(tensor, rotation):
    return tensor @ tensor.new_tensor(rotation).T


def scalars(tensor, rotation):
    return tensor


def on_grid(transform):
    """The action on values that hold no degree beyond the transform's."""

    def action(tensor, rotation):
        return transform.synthesis(rotate(transform.analysis(tensor), rotation, even=transform.even))

    return action


def relative_error(actual, expected):
    """The largest difference over the largest expected value, of arrays or tensors of one shape."""
    actual, expected = (torch.as_tensor(array).detach().cpu() for array in (actual, expected))
    assert actual.shape == expected.shape
    return ((actual - expected).abs().max() / expected.abs().max()).item()


@torch.no_grad()
def equivariance_error(function, *inputs, actions=(coefficients,), output_action=None, n_rotations=4):
    """The worst relative error over seeded rotations drawn from all of SO(3).

    There is one action for each input. The output turns as the first input does, unless told otherwise.
    """
    output = function(*inputs).double()
    assert output.any(), "an output of zeros shows nothing"
    errors = []
    for rotation in Rotation.random(n_rotations, rng=0).as_matrix():
        turned = [act(x.double(), rotation).to(x.dtype) for act, x in zip(actions, inputs, strict=True)]
        errors.append(relative_error(function(*turned), (output_action or actions[0])(output, rotation)))
    return torch.tensor(errors).max().item()  # unlike Python's max, this keeps a NaN


def assert_equivariant(function, *inputs, actions=(coefficients,), output_action=None, tolerance=None):
    """Hold `equivariance_error` below ``tolerance``, which by default follows the first input's dtype."""
    tolerance = TOLERANCES[inputs[0].dtype] if tolerance is None else tolerance
    error = equivariance_error(function, *inputs, actions=actions, output_action=output_action)
    assert error < tolerance, f"not equivariant: relative error {error:.2g}, tolerance {tolerance:g}"
