"""The real training scans, and what other scanners would have made of the same heads."""

import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.ndimage import gaussian_filter, uniform_filter, zoom

from neurosphere.fod.networks.features import residual_basis
from neurosphere.fod.simulation.acquisition import denoise, with_rician_noise
from neurosphere.fod.simulation.fields import RandomFields
from neurosphere.io import Gradients, Scan, read_image, read_scan, write_image

# The b-values of the grid that are brought to each shell.
_GRID_SHELLS = {1700: (1500, 1900), 2800: (2400, 3100), 3650: (3300, 4000)}


def join_slices(folder: Path) -> Scan:
    """The two-shell scan with the second acquisition's b = 2250 to 3750, evened out for its echo time."""
    first, second = read_scan(folder / "multi_shell"), read_scan(folder / "high_b")
    b0 = [scan.data[..., scan.gradients.shells[0].volumes].mean(axis=-1) for scan in (first, second)]
    ratio = np.divide(*(gaussian_filter(each, (0.7, 0.7, 0)) + 1e-3 for each in b0))
    high = second.select(np.flatnonzero(abs(second.gradients.bvals - 3000) < 800))
    gradients = Gradients(
        np.vstack([first.gradients.directions, high.gradients.directions]),
        np.append(first.gradients.bvals, high.gradients.bvals),
    )
    data = np.concatenate([first.data, high.data * ratio[..., None]], axis=-1)
    return replace(first, data=data, gradients=gradients)


def shells_of_grid(folder: Path) -> Scan:
    """A scan on a Cartesian grid as three shells. Volumes are brought to them as if decay were Gaussian."""
    scan = read_scan(folder)
    data, bvals = scan.data.astype(np.float32).clip(1e-3), scan.gradients.bvals
    shells = np.select(
        [(low <= bvals) & (bvals <= high) for low, high in _GRID_SHELLS.values()], [*_GRID_SHELLS]
    )
    b0 = data[..., bvals == 0]
    data = b0 * (data / b0).clip(max=1.5) ** (shells / bvals.clip(1)).astype(np.float32)
    # Decay is not quite Gaussian, which would leave a step between the b-values of one shell.
    means = data[scan.mask].mean(axis=0)
    data *= np.float32(
        [
            means[shells == shell].mean() / means[bvals == bval].mean()
            for shell, bval in zip(shells, bvals, strict=True)
        ]
    )
    kept = (shells > 0) | (bvals == 0)
    gradients = Gradients(scan.gradients.directions[kept], shells[kept].astype(float))
    return Scan(data[..., kept], scan.affine, gradients, scan.mask, scan.name)


def rescan(scan: Scan, voxel_size: tuple[float, ...], multiple: float = 1.0) -> Scan:
    """As if with other voxels and, were diffusion Gaussian, at a ``multiple`` of the b-value."""
    factors = np.linalg.norm(scan.affine[:3, :3], axis=0) / voxel_size
    blur = 0.4 * np.sqrt((1 / factors**2 - 1).clip(0))
    volumes = [gaussian_filter(volume.astype(np.float32), blur) for volume in np.moveaxis(scan.data, -1, 0)]
    data = np.stack([zoom(volume, factors, order=1) for volume in volumes], axis=-1).clip(1e-3)
    b0 = data[..., scan.gradients.shells[0].volumes].mean(axis=-1, keepdims=True)
    return Scan(
        data if multiple == 1 else b0 * (data / b0).clip(max=1.5) ** multiple,
        scan.affine * np.append(1 / factors, 1),
        Gradients(scan.gradients.directions, multiple * scan.gradients.bvals),
        zoom(scan.mask, factors, order=0),
    )


def other_contrast(scan: Scan, rng: np.random.Generator) -> Scan:
    """As if at another echo time, which spreads the tissues' brightness, and with another coil."""
    b0 = scan.data[..., scan.gradients.shells[0].volumes].mean(axis=-1)
    relative = (b0 / np.quantile(b0[scan.mask], 0.25)).clip(0.8)
    fields = RandomFields(b0.shape, np.linalg.norm(scan.affine[:3, :3], axis=0), rng)
    gain = relative ** rng.uniform(-0.25, 0.45) * np.exp(rng.uniform(0, 0.15) * fields.scalar(200))
    return replace(scan, data=(scan.data * gain[..., None]).astype(np.float32))


def noise_of(scan: Scan) -> float:
    shell = scan.gradients.shells[1].volumes
    return float(np.std(scan.data[scan.mask][:, shell] @ residual_basis(scan.gradients.directions[shell])))


def denoised(scan: Scan) -> Scan:
    return replace(scan, data=denoise(scan.data, noise_of(scan)))


def dwidenoise(scan: Scan) -> Scan:
    # `slices` has no neighbouring slices, so its patches are flat.
    flat = not scan.data.any(axis=(0, 1, 3)).all()
    with TemporaryDirectory() as folder:
        noisy, clean = Path(folder, "noisy.nii"), Path(folder, "clean.nii")
        write_image(noisy, scan.data, scan.affine)
        subprocess.run(
            ["dwidenoise", noisy, clean, "-quiet", *(["-extent", "9,9,1"] if flat else [])], check=True
        )
        return replace(scan, data=np.nan_to_num(read_image(clean)[0]))


def noisier(scan: Scan, rng: np.random.Generator) -> Scan:
    data = with_rician_noise(scan.data, rng.uniform(0, 1.3) * noise_of(scan), rng)
    return replace(scan, data=data.astype(np.float32))


def random_pieces(scan: Scan, count: int, size: int, rng: np.random.Generator) -> Iterator[Scan]:
    """Cubes that lie mostly in the mask."""
    inside = np.argwhere(uniform_filter(1.0 * scan.mask, size, mode="constant") > 0.8)
    return (piece_around(scan, centre, size) for centre in rng.choice(inside, count))


def piece_around(scan: Scan, centre: np.ndarray, size: int) -> Scan:
    window = tuple(slice(max(each - size // 2, 0), each + size // 2 + 1) for each in centre)
    return replace(scan, data=scan.data[window], mask=scan.mask[window])
