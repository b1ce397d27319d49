"""An automatic brain mask, for scans that come without one."""

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from neurosphere.errors import suggest
from neurosphere.io.diffusion.scans import Scan

_Image = NDArray[np.float32]
_Mask = NDArray[np.bool_]

# Widths of Gaussians, in mm. Blurring a mask and thresholding it erodes or dilates it, at a cost that
# barely grows with resolution.
_SCALP_WIDTH = 3.0
_FISSURE_WIDTH = 6.0
_COIL_WIDTH = 12.0
_HEAD_SIZE = 160.0


def scan_mask(scan: Scan) -> _Mask:
    """The scan's mask, or else the brain that is found in it."""
    return brain_mask(scan) if scan.mask is None else scan.mask


def brain_mask(scan: Scan) -> _Mask:
    """Find the brain and the CSF within it.

    Brain is the large, thick body that is bright in the mean diffusion-weighted image, judged against
    its surroundings so that a coil's shading does not matter. CSF that it encloses is added from the
    b=0 image. A crop that shows no outline of the brain is kept wherever it has signal.

    Returns
    -------
    array of bool, shape (X, Y, Z)
    """
    b0_shell, *shells = scan.gradients.shells
    if b0_shell.bval > 0 or not shells:
        raise suggest(
            ValueError(f"{scan.name} needs b=0 and weighted volumes for an automatic mask."), "mask"
        )
    # The lowest shell stands furthest above the noise, if it has the directions to average fibres out.
    shell = next((shell for shell in shells if len(shell.volumes) >= 6), shells[-1])
    b0, weighted = mean_image(scan, b0_shell.volumes), mean_image(scan, shell.volumes)
    has_signal = (b0 > 0) & (weighted > 0)
    if not has_signal.any():
        raise ValueError(f"{scan.name} has no signal, so its automatic mask is empty; check it in a viewer.")
    # Dividing by one level removes the intensity scale and keeps squares within single precision.
    b0, weighted = ((image / b0.max()).astype(np.float32) for image in (b0, weighted))
    weighted = _without_noise_floor(weighted, b0, has_signal)

    spacing = np.linalg.norm(scan.affine[:3, :3], axis=0)
    spacing *= max(1.0, _HEAD_SIZE / (spacing * b0.shape).max())  # a small animal is treated as a scale model
    mask = np.zeros(b0.shape, dtype=bool)
    bright = weighted > _tissue_threshold(weighted[has_signal])
    for block in _blocks_with_signal(has_signal):
        if bright[block].any():
            mask[block] = _mask_block(b0[block], weighted[block], bright[block], spacing)
    mask &= has_signal
    if not mask.any():
        raise suggest(
            ValueError(f"{scan.name} shows no brain, so its automatic mask is empty; check it, or give one."),
            "mask",
        )
    return mask


def mean_image(scan: Scan, volumes: NDArray[np.intp]) -> _Image:
    total = np.zeros_like(scan.data[..., 0])
    for volume in volumes:
        total += scan.data[..., volume] / len(volumes)
    return np.ascontiguousarray(np.nan_to_num(total, nan=0.0, posinf=0.0, neginf=0.0).clip(min=0))


def _without_noise_floor(weighted: _Image, b0: _Image, has_signal: _Mask) -> _Image:
    """Remove the level that magnitude noise adds, measured in air, which diffusion weighting does not dim."""
    air = has_signal & (ndimage.uniform_filter(b0, 3) < 1.25 * ndimage.uniform_filter(weighted, 3))
    if not 0.05 < air.sum() / has_signal.sum() < 0.99:
        return weighted
    # Fat is not dimmed either, and may be all there is to measure where the scanner has blanked the air.
    floor = min(1.1 * np.median(weighted[air]), 0.8 * np.median(weighted[has_signal & ~air]))
    return np.sqrt((weighted**2 - floor**2).clip(min=0))


def _tissue_threshold(values: _Image) -> float:
    """Give a level between the background and typical tissue, whatever fraction of the image each fills."""
    values = np.sort(np.minimum(values, np.quantile(values, 0.995)))
    # Weighting by the squared signal lets the background count for almost nothing.
    weight = np.cumsum(values.astype(np.float64) ** 2)
    tissue = values[np.searchsorted(weight, 0.4 * weight[-1])]
    return 0.37 * float(tissue)


def _blocks_with_signal(has_signal: _Mask) -> Iterator[tuple[slice, ...]]:
    """Cut the image at its empty planes, so that slices with gaps between them are masked one by one."""
    runs = []
    for others in ((1, 2), (0, 2), (0, 1)):
        runs.append([run for (run,) in ndimage.find_objects(ndimage.label(has_signal.any(axis=others))[0])])
    return itertools.product(*runs)


def _mask_block(b0: _Image, weighted: _Image, bright: _Mask, spacing: NDArray[np.float64]) -> _Mask:
    core = _thick_bodies(bright, spacing)
    if _is_crop(bright) or not core.any():
        return np.ones_like(bright)
    # Work only near the brain: most of a head scan is air.
    margin = np.ceil(3 * _FISSURE_WIDTH / spacing).astype(int)
    (box,) = ndimage.find_objects(core.view(np.uint8))
    box = tuple(
        slice(max(side.start - pad, 0), side.stop + pad) for side, pad in zip(box, margin, strict=True)
    )
    mask = np.zeros_like(bright)
    mask[box] = _refine(b0[box], weighted[box], core[box], spacing)
    return mask


def _refine(b0: _Image, weighted: _Image, core: _Mask, spacing: NDArray[np.float64]) -> _Mask:
    tissue = weighted > 0.47 * _local_level(weighted, core, spacing)
    core = _thick_bodies(tissue, spacing)
    rim = _blur(core, _SCALP_WIDTH / spacing) > 0.09
    brain = _main_parts(core | (rim & tissue))
    csf = b0 > 0.8 * _local_level(b0, core, spacing)
    brain |= csf & (_blur(brain, _FISSURE_WIDTH / spacing) > 0.27)
    brain = _blur(brain, 0.6 * _SCALP_WIDTH / spacing) > 0.41
    return _main_parts(_fill_holes(brain))


def _is_crop(bright: _Mask) -> bool:
    """Tell whether tissue runs from edge to edge along two axes. A slab is cut along only one."""
    cut = [min(bright.take(end, axis).mean() for end in (0, -1)) > 0.25 for axis in range(3)]
    return sum(cut) >= 2


def _thick_bodies(mask: _Mask, spacing: NDArray[np.float64]) -> _Mask:
    """Erode away sheets such as the scalp, and keep the large parts of what is left."""
    return _main_parts(mask & (_blur(mask, _SCALP_WIDTH / spacing) > 0.78))


def _main_parts(mask: _Mask) -> _Mask:
    """Keep the largest part, and others of like size, such as the second hemisphere in a slice."""
    labels, _ = ndimage.label(mask)
    sizes = np.bincount(labels.ravel())
    sizes[0] = 0
    return (sizes > 0.1 * sizes.max())[labels]


def _fill_holes(mask: _Mask) -> _Mask:
    """Fill cavities, also those such as ventricles that the edge of the image cuts open."""
    if 1 in mask.shape:
        return ndimage.binary_fill_holes(mask.squeeze()).reshape(mask.shape)
    labels, count = ndimage.label(~mask)
    outside = np.zeros(count + 1, dtype=bool)
    for axis, end in itertools.product(range(3), (0, -1)):
        face = labels.take(end, axis)
        outside[face[~ndimage.binary_fill_holes(face == 0)]] = True
    return mask | ~outside[labels]


def _local_level(image: _Image, inside: _Mask, spacing: NDArray[np.float64]) -> _Image:
    """Give the mean of ``image`` over the nearby part of ``inside``; far from it, over all of it."""
    prior = 1e-3
    overall = image[inside].mean() if inside.any() else image.max()
    return (_wide_blur(image * inside, spacing) + prior * overall) / (_wide_blur(inside, spacing) + prior)


def _wide_blur(image: _Image | _Mask, spacing: NDArray[np.float64]) -> _Image:
    # Two box filters stand in for a Gaussian. Odd sizes keep them symmetric, so storage order cannot matter.
    size = 2 * np.floor(1.23 * _COIL_WIDTH / spacing).astype(int) + 1
    return ndimage.uniform_filter(ndimage.uniform_filter(image.astype(np.float32), size), size)


def _blur(mask: _Mask, sigma: NDArray[np.float64]) -> _Image:
    return ndimage.gaussian_filter(mask.astype(np.float32), sigma, mode="nearest", truncate=2.6)
