"""FODs as colours and glyphs. Coefficients are (..., 45), in scanner axes; colours are RGB in 0 to 1."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from neurosphere.fod.csd.directions import spiral_axes
from neurosphere.reporting.planes import Stack
from neurosphere.sphere.harmonics import real_harmonics

_Floats = NDArray[np.floating]

_PATCH_CELLS = (9, 11)  # height and width, in units of the shorter side of a voxel
_PATCH_PIXELS = 660
_RAY_STEPS = 40


@dataclass(frozen=True, eq=False)
class Patch:
    """A rectangle of voxels, ``window``, in slice ``index`` of a stack."""

    stack: Stack
    index: int
    window: tuple[slice, slice]

    @property
    def rows(self) -> NDArray[np.int32]:
        """The voxels' places in ``array[mask]``, or -1, as (height, width)."""
        return self.stack.rows[self.index][self.window]


def direction_colours(fods: _Floats, full_density: float) -> _Floats:
    """Colour FODs by the direction of their main lobes, brightest where l=0 reaches ``full_density``."""
    directions = spiral_axes(100)
    lobes = (fods @ _basis(directions).T / full_density).clip(min=0)
    hue = (lobes * lobes * lobes) @ (directions * directions)
    hue /= np.maximum(hue.max(axis=-1, keepdims=True), 1e-20)
    return hue * (fods[..., :1] / full_density).clip(0, 1)


def find_crossings(stacks: list[Stack], fods: _Floats, weights: _Floats) -> Patch:
    """Find the patch whose FODs (V, 45) have the most second lobes within its plane, by ``weights`` (V,)."""
    angles = np.linspace(0, np.pi, 18, endpoint=False)[:, None]
    candidates = []
    for stack in stacks:
        profile = _basis(np.cos(angles) * stack.frame[0] + np.sin(angles) * stack.frame[1]) @ fods.T
        peaks = profile * (
            (profile > np.roll(profile, 1, axis=0)) & (profile >= np.roll(profile, -1, axis=0))
        )
        first = peaks.max(axis=0)
        second = (peaks * (peaks < first)).max(axis=0)
        # The first lobe counts a little, so that a scan without crossings still shows its fibres.
        score = np.append(weights * (second.clip(min=0) + 0.02 * first.clip(min=0)) + 1e-9, 0.0)[stack.rows]
        cells = np.rint(np.array(_PATCH_CELLS) * min(stack.spacing) / stack.spacing)
        height, width = np.clip(cells, 1, score.shape[1:]).astype(int)
        totals = np.pad(score.cumsum(axis=1).cumsum(axis=2), ((0, 0), (1, 0), (1, 0)))
        totals = totals[:, height:] - totals[:, :-height]
        totals = totals[:, :, width:] - totals[:, :, :-width]
        index, top, left = map(int, np.unravel_index(totals.argmax(), totals.shape))
        window = slice(top, top + height), slice(left, left + width)
        candidates.append((totals.max(), Patch(stack, index, window)))
    return max(candidates, key=lambda candidate: candidate[0])[1]


def draw_glyphs(patch: Patch, versions: list[_Floats]) -> list[_Floats]:
    """Draw a patch once for each version of its voxels' FODs (n, 45), all to one scale, in square pixels."""
    rows, spacing = patch.rows, np.array(patch.stack.spacing)
    fods = np.stack(versions)
    peaks = (fods @ _basis(spiral_axes(400)).T).max(axis=(0, 2))
    # The largest few are shrunk to their cells, so that they do not dwarf the rest.
    fods = fods / np.maximum(1.03 * np.maximum(peaks, np.quantile(peaks, 0.6)), 1e-20)[:, None]

    cell = np.minimum(spacing / spacing.min(), max(_PATCH_CELLS))
    size = int(np.clip(_PATCH_PIXELS / (cell * rows.shape).max(), 32, 96))
    height, width = np.rint(cell * size).astype(int)
    top, left = (height - size) // 2, (width - size) // 2
    cells = np.zeros((len(versions), *rows.shape, height, width, 3), dtype=np.float32)
    glyphs = _cast_rays(fods.reshape(-1, fods.shape[-1]), patch.stack.frame, size)
    cells[:, rows >= 0, top : top + size, left : left + size] = glyphs.reshape(
        len(versions), -1, size, size, 3
    )
    return list(cells.swapaxes(2, 3).reshape(len(versions), len(rows) * height, -1, 3))


def _cast_rays(fods: _Floats, frame: _Floats, size: int) -> _Floats:
    """Render FODs (n, 45) of at most unit amplitude as (n, size, size, 3), seen along ``-frame[2]``.

    A point p is inside a glyph if the amplitude towards p exceeds |p|. That is linear in the
    coefficients, so one matrix product tests a point in every glyph.
    """
    centres = (np.arange(size) + 0.5) * 2 / size - 1
    x, y = np.meshgrid(centres, -centres)
    disc = x * x + y * y < 1
    x, y = x[disc], y[disc]
    half_chord = np.sqrt(1 - x * x - y * y)
    depths = np.linspace(1, -1, _RAY_STEPS)[:, None] * half_chord
    fods = fods.astype(np.float32)

    closest = np.full((len(x), len(fods)), -np.inf, dtype=np.float32)
    depth, previous = np.zeros_like(closest), np.full_like(closest, -1.0)
    for z in depths:
        points = np.column_stack([x, y, z])
        radius = np.linalg.norm(points, axis=1, keepdims=True)
        excess = _basis(points / radius @ frame) @ fods.T - radius.astype(np.float32)
        # A ray that has not yet hit notes where it came closest, which colours the glyph's soft edge.
        pixel, glyph = np.nonzero((excess > closest) & (closest <= 0) & (excess > -0.1))
        now, before = excess[pixel, glyph], previous[pixel, glyph]
        overshoot = now.clip(min=0) / np.maximum(now - before, 1e-6)
        depth[pixel, glyph] = z[pixel] + overshoot * half_chord[pixel] * 2 / (_RAY_STEPS - 1)
        np.maximum(closest, excess, out=closest)
        previous = excess

    pixel, glyph = np.nonzero(closest > -0.1)
    surface = np.column_stack([x[pixel], y[pixel], depth[pixel, glyph]])
    hue = np.abs(surface @ frame)
    hue /= np.maximum(hue.max(axis=1, keepdims=True), 1e-9)
    # Rays that pass deep through a lobe meet it square-on, so they are lit the most.
    thickness = closest[pixel, glyph] / np.maximum(closest.max(axis=0), 1e-6)[glyph]
    light = 0.55 + 0.45 * np.sqrt((3 * thickness).clip(0, 1))
    cover = (1 + closest[pixel, glyph] * size / 4).clip(0, 1) * (closest.max(axis=0) > 0)[glyph]
    images = np.zeros((len(fods), size, size, 3), dtype=np.float32)
    row, column = np.nonzero(disc)
    images[glyph, row[pixel], column[pixel]] = (0.08 + 0.92 * hue**1.5) * (light * cover)[:, None]
    return images


def _basis(directions: _Floats) -> NDArray[np.float32]:
    return real_harmonics(directions, 8, even=True).astype(np.float32)
