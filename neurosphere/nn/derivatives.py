"""Derivatives along the sphere, by autograd.

Both extend the function to space as f(x / |x|). That is constant along rays, so on the unit sphere its
ordinary gradient and Laplacian are the spherical ones, and no chart makes the poles special.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from neurosphere.sphere._tensors import check_tensor

__all__ = ["spherical_gradient", "spherical_laplacian"]

Field = Callable[[Tensor], Tensor]


def spherical_gradient(function: Field, points: Tensor) -> Tensor:
    """Give the gradient along the unit sphere, as tangent vectors in Cartesian axes.

    The result is differentiable, and so fit for a loss, unless gradients are turned off.

    Parameters
    ----------
    function : callable
        Maps unit vectors, (..., 3), to values, (..., channels) or (...), each point on its own.
    points : Tensor, shape (..., 3)
        Directions, of any non-zero length.

    Returns
    -------
    Tensor, shape (..., channels, 3) or (..., 3)

    Examples
    --------
    >>> with torch.no_grad():
    ...     spherical_gradient(lambda u: u[..., 2], torch.tensor([1.0, 0.0, 0.0]))
    tensor([0., 0., 1.])
    """
    if torch.compiler.is_dynamo_compiling():  # a compiled graph has no second derivative
        return torch.compiler.disable(spherical_gradient)(function, points)
    keep_graph = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        points, values = _evaluate(function, points)
        gradients = [_gradient(channel, points, keep_graph) for channel in _channels(values, points)]
    return torch.stack(gradients, dim=-2).reshape(*values.shape, 3)


def spherical_laplacian(function: Field, points: Tensor) -> Tensor:
    """Give the Laplacian of the unit sphere, differentiably.

    Parameters
    ----------
    function : callable
        As for `spherical_gradient`.
    points : Tensor, shape (..., 3)

    Returns
    -------
    Tensor, shape (..., channels) or (...)

    Examples
    --------
    >>> with torch.no_grad():
    ...     spherical_laplacian(lambda u: u[..., 2], torch.tensor([0.0, 0.0, 1.0]))
    tensor(-2.)
    """
    if torch.compiler.is_dynamo_compiling():  # a compiled graph has no second derivative
        return torch.compiler.disable(spherical_laplacian)(function, points)
    keep_graph = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        points, values = _evaluate(function, points)
        laplacians = []
        for channel in _channels(values, points):
            slopes = _gradient(channel, points, True).unbind(-1)
            x, y, z = (_gradient(slope, points, keep_graph)[..., axis] for axis, slope in enumerate(slopes))
            laplacians.append(x + y + z)
    return torch.stack(laplacians, dim=-1).reshape(values.shape)


def _evaluate(function: Field, points: Tensor) -> tuple[Tensor, Tensor]:
    """Give unit vectors that autograd follows, and the values there."""
    check_tensor(points, "points", (3,))
    points = (points / points.norm(dim=-1, keepdim=True)).requires_grad_()
    values = function(points / points.norm(dim=-1, keepdim=True))
    if points.shape[:-1] not in (values.shape, values.shape[:-1]):
        raise ValueError(
            f"Expected values of shape {tuple(points.shape[:-1])}, with or without a last axis of channels, "
            f"received {tuple(values.shape)}."
        )
    if not values.requires_grad:
        raise ValueError("Expected values that autograd can trace to the points, received detached ones.")
    return points, values


def _channels(values: Tensor, points: Tensor) -> tuple[Tensor, ...]:
    return values.unbind(-1) if values.ndim == points.ndim else (values,)


def _gradient(values: Tensor, points: Tensor, keep_graph: bool) -> Tensor:
    # Each value depends on its own point alone, so the gradient of the sum holds them all.
    return torch.autograd.grad(values.sum(), points, retain_graph=True, create_graph=keep_graph)[0]
