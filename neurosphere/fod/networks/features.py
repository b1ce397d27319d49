"""What the network is told about each voxel, its neighbours and the protocol.

A voxel's FOD is divided by its own amount of tissue, so that neither the scan's units nor a coil's bias
matter, and free water changes nothing but its SNR.
"""

from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from nibabel.affines import from_matvec
from nibabel.orientations import io_orientation
from scipy.special import chdtri

from neurosphere.fod.csd.linear import DEGREE, RoughFit, shape_design, shell_members, wiener_filter
from neurosphere.fod.csd.responses import N_COEFFS, SQRT_4PI
from neurosphere.fod.voxels import STEPS, Measurements, Voxels
from neurosphere.sphere.harmonics import n_coefficients, real_harmonics

SCALARS, PROTOCOL_SCALARS = 10, 22
FOD_UNIT = 0.35  # about the size of one coefficient of a fibre that fills its voxel
FEWEST_FOR_RESIDUALS = 8  # six directions fit a tensor exactly, and leave nothing to tell the noise from

_SAMPLE = 20_000
_LARGEST_FOD = 8  # a single sharp fibre has a norm of about 4
_SEVERAL_SHELLS = 9  # its place in the protocol
_CSD_TAPER = np.array([1, 0.9, 0.6, 0.4, 0.3], np.float32)[DEGREE // 2]  # towards the linear deconvolution

#: Of some voxels: their FODs, their scalars, and the amount of tissue that the FODs were divided by.
Described = tuple[np.ndarray, np.ndarray, np.ndarray]


class Inputs(NamedTuple):
    """Arrays for V voxels of one scan; or, as the network takes them, tensors with a first axis of scans.

    Of the 27 or more voxels around each, the first is itself.

    Attributes
    ----------
    fods : (V, 27, 1, 45)
        The signal's linear deconvolution, or without a signal the LAR-FOD. `CsdFeatures` has two.
    scalars : (V, 27, SCALARS)
        The first is the voxel's CSF in units of its scale, through arcsinh.
    present : (V, 27)
    offsets : (26, 3)
        To the neighbours, in mm.
    protocol : (PROTOCOL_SCALARS,)
    resolution : (45, 45)
        What linear deconvolution would make of a noise-free FOD, given this scan's directions.
    own : (V, 2, 45)
        The voxel's ``fods``, and if that is one, its `RoughFit` or its LAR-FOD.
    """

    fods: Any
    scalars: Any
    present: Any
    offsets: Any
    protocol: Any
    resolution: Any
    own: Any


class Features:
    """Reads `Inputs` from a scan's voxels; with ``signal=False``, from their LAR-FODs alone."""

    def __init__(self, voxels: Voxels, *, signal: bool, steps: np.ndarray = STEPS) -> None:
        self.voxels = voxels
        # Taking steps along the nearest scanner axes makes any network blind to the storage order.
        nearest, signs = io_orientation(from_matvec(voxels.axes)).astype(int).T
        self.steps = steps[:, nearest] * signs
        self.measured = voxels.measurements if signal else None
        self._protocol = np.zeros(PROTOCOL_SCALARS, dtype=np.float32)
        self._protocol[0] = np.log(abs(np.linalg.det(voxels.axes))) - np.log(8)
        self._resolution = np.eye(N_COEFFS, dtype=np.float32)
        self._units = np.ones(N_COEFFS + 2, dtype=np.float32)
        if self.measured is None:
            density = voxels.lar[voxels.sample(_SAMPLE)].density
            self._typical = max(SQRT_4PI * float(np.quantile(density, 0.95)), 1e-20)
            self._mark_hidden_signal()
        else:
            self._read_shells(self.measured)
            tissue = self._totals(voxels.sample(_SAMPLE))
            self._typical = float(np.median(tissue[tissue > 0])) if (tissue > 0).any() else 1.0
            self._read_noise(self.measured, tissue >= 0.3 * self._typical)
            self._read_protocol(self.measured)
            self._read_units()

    @property
    def sigma(self) -> float:
        """The noise's standard deviation, in the signal's units."""
        return self._noise * self._typical

    def with_higher_snr(self, factor: float) -> "Features":
        """As if the SNR were read too high by ``factor``, as it is where errors are smooth in direction."""
        assert self.measured is not None
        other = copy(self)
        other._noise, other.snr, other._resolution = (
            self._noise / factor,
            self.snr * factor,
            self._resolution.copy(),
        )
        other._read_protocol(self.measured)
        other._noise = self._noise  # the residuals still agree with it
        return other

    def around(self, rows: np.ndarray) -> np.ndarray:
        """The rows (len(rows), steps) of each voxel and its neighbours; -1 where there is none."""
        return self.voxels.around(rows, self.steps)

    def __call__(
        self, around: np.ndarray, change: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> tuple[Inputs, np.ndarray]:
        """Give the inputs for rows ``around`` (V, 27), and the scales (V, 47) that turn outputs into tissues.

        ``change`` alters the signals, or else the FODs, (V, 27, ...) before they are read.
        """
        present, source = around >= 0, self.measured.signals if self.measured else self.voxels.lar.wm
        rows = np.where(present, around, around[:, :1])
        if change:
            values = change(source[rows]).reshape(rows.size, -1)
            places: np.ndarray = np.arange(rows.size)
        else:
            rows, places = np.unique(rows, return_inverse=True)
            values = source[rows]
        fods, scalars, scale = (
            self._describe(rows.ravel(), values) if self.measured else self._describe_fods(values)
        )
        places = places.reshape(around.shape)
        offsets = (self.steps[1:] @ self.voxels.axes.T).astype(np.float32)
        centres = places[:, 0]
        own, scale = fods[centres], scale[centres, None]
        if own.shape[1] == 1:
            sharp = (self._rough_fit(values[centres]) if self.measured else values[centres]) / (
                FOD_UNIT * scale
            )
            own = np.concatenate([own, within_largest(sharp)[:, None]], axis=1)
        inputs = Inputs(
            fods[places], scalars[places], present, offsets, self._protocol, self._resolution, own
        )
        return inputs, FOD_UNIT * scale * self._units

    def _describe_fods(self, wm: np.ndarray) -> Described:
        """From nothing but the FODs: not the signal, GM or CSF."""
        density, scalars = SQRT_4PI * wm[:, 0].clip(0), np.zeros((len(wm), SCALARS), dtype=np.float32)
        scale = density + 0.2 * self._typical
        fods = within_largest(wm * _CSD_TAPER / (FOD_UNIT * scale[:, None]))
        anisotropy, ripples = (
            np.linalg.norm(fods[:, part], axis=1) for part in (slice(1, 6), slice(15, None))
        )
        scalars[:, 3] = 2 * (density / self._typical).clip(max=2) - 1
        scalars[:, 5] = 4 * ripples - 1.5
        scalars[:, 7] = np.log(self._typical / scale)
        scalars[:, 8], scalars[:, 9] = (
            2 * anisotropy - 1,
            np.log(anisotropy * scale / self._typical + 0.02) + 1,
        )
        return fods[:, None], scalars, scale

    def _describe(self, rows: np.ndarray, signals: np.ndarray) -> Described:
        b0, low, high = (signals @ self._means).T
        tissue, water = self._split(b0, low)
        total = np.maximum(tissue + water.clip(0), 0.1 * self._typical)
        scale = tissue.clip(0) + 0.05 * total
        signals = signals / scale[:, None]
        fods = within_largest(signals @ self._deconvolution / FOD_UNIT)
        anisotropy = np.linalg.norm(fods[:, 1:6], axis=1)
        scalars = [
            np.arcsinh(3 * water / scale),
            np.tanh(6 * water / scale),
            np.tanh(6 * (water - self._water_in_gm * tissue) / scale),
            2 * np.log((b0 / self._typical).clip(0.2, 8)) - 1,
            2 * np.log(self._typical / total).clip(-1.5),
            3 * (high / scale - 0.9).clip(-1, 1),
            self._misfit(signals, scale),
            2 * np.log(self._typical / scale).clip(-1.5, 2),
            2 * anisotropy - 1,
            np.log(anisotropy * scale / self._typical + 0.02) + 1,
        ]
        return fods[:, None], np.stack(scalars, axis=1, dtype=np.float32), scale

    def _misfit(self, signals: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Of ``signals`` that were divided by ``scale``, against the noise."""
        return np.log(
            (np.linalg.norm(signals @ self._residual, axis=1) * scale / self.sigma).clip(0, 30) + 0.3
        )

    def _split(self, b0: Any, low: Any) -> tuple[Any, Any]:
        """The amounts of WM and CSF that have these two means. GM counts as WM with a little CSF."""
        water = (b0 - low) / max(self._csf[0] - self._csf[1], 0.2 * self._csf[0])
        return low - self._csf[1] * water, water

    def _totals(self, rows: slice) -> np.ndarray:
        assert self.measured is not None
        tissue, water = self._split(*(self.measured.signals[rows] @ self._means[:, :2]).T)
        return tissue + water.clip(0)

    def _mark_hidden_signal(self) -> None:
        self._protocol[_SEVERAL_SHELLS] = -2

    def _read_units(self) -> None:
        """GM is predicted as the WM whose signal it has, so the network need not know their ratio."""
        tissue, water = self._split(*self._gm)
        tissue = max(tissue, 0.1 * self._gm[0])
        self._units[N_COEFFS], self._water_in_gm = 1 / tissue, water / tissue

    def _read_shells(self, measured: Measurements) -> None:
        """Means are in units of white matter's in the same shell."""
        wm, gm, csf = (response[:, 0] for response in measured.responses.by_tissue().values())
        members = shell_members(measured.gradients)
        self._means = (members / members.sum(axis=0) * SQRT_4PI / wm)[:, [0, 1, -1]].astype(np.float32)
        self._gm, self._csf = ((each / wm)[:2].tolist() for each in (gm, csf))

    def _read_noise(self, measured: Measurements, solid: np.ndarray) -> None:
        """With no directions to spare, residuals hold anisotropy too, so the quietest voxels are used."""
        gradients, shells = measured.gradients, measured.gradients.shells[1:]
        ample = [shell for shell in shells if len(shell.volumes) >= FEWEST_FOR_RESIDUALS]
        place, directions = np.eye(len(gradients.bvals)), gradients.directions
        residual = np.hstack(
            [place[:, each.volumes] @ residual_basis(directions[each.volumes]) for each in ample or shells]
        )
        freedom, quantile = residual.shape[1], 0.5 if ample else 0.1
        self._residual = (residual / np.sqrt(freedom)).astype(np.float32)
        sizes = np.linalg.norm(measured.signals[self.voxels.sample(_SAMPLE)] @ self._residual, axis=1)[solid]
        sigma = np.quantile(sizes, quantile) if sizes.size else 0
        sigma /= np.sqrt(chdtri(freedom, 1 - quantile) / freedom)
        unit = measured.responses.wm[0, 0] / SQRT_4PI
        # The floor stands for all that convolution leaves out, and keeps noise-free phantoms in range.
        self._noise = float(np.hypot(sigma / self._typical, unit / 120))
        #: White matter's b=0 signal over the noise. Denoising raises it.
        self.snr = unit / self._noise

    def _read_protocol(self, measured: Measurements) -> None:
        gradients, (wm, gm, csf) = measured.gradients, measured.responses.by_tissue().values()
        (b0, *shells), noise = gradients.shells, self._noise
        design = shape_design(gradients, wm)
        inverse, self._rough_fit = wiener_filter(design, noise), RoughFit(design, noise)
        self._deconvolution = np.column_stack([self._means[:, 1] / SQRT_4PI, inverse.T]).astype(np.float32)
        self._resolution[1:, 1:] = inverse @ design

        protocol = [
            1.5 * np.log(sum(len(shell.volumes) for shell in shells) / 32),
            0.5 * np.log(len(b0.volumes)),
            1.5 * np.log(self.snr / 25),
            *self._resolved_degrees(),
            3 * np.log(gm[0, 0] / wm[0, 0] / 1.5),
            1.5 * np.log(csf[0, 0] / wm[0, 0] / 3),
            len(shells) > 1,
        ]
        for row, shell in (1, shells[0]), (-1, shells[-1]):
            protocol += [
                1.5 * np.log(shell.bval / 1300),
                4 * (wm[row, 0] / wm[0, 0] - 0.45),
                4 * (wm[row, 1] / wm[row, 0] + 0.4),
                8 * (wm[row, 2] / wm[row, 0] - 0.1),
                2 * np.log(gm[row, 0] / wm[row, 0]),
                np.log(wm[row, 0] / SQRT_4PI / noise / 8),
            ]
        self._protocol = np.clip([self._protocol[0], *protocol], -3, 3).astype(np.float32)

    def _resolved_degrees(self) -> np.ndarray:
        """How much of degrees 2, 4 and 6 the linear deconvolution recovers, about zero in a usual scan."""
        resolved = np.bincount(DEGREE // 2, np.diag(self._resolution)) / np.bincount(DEGREE // 2)
        return 3 * resolved[1:4] - [2.4, 1.2, 0.3]


def within_largest(fods: np.ndarray) -> np.ndarray:
    """An all but empty voxel's noise, divided by its scale, would make the network's products overflow."""
    return fods / np.maximum(np.linalg.norm(fods, axis=-1, keepdims=True) / _LARGEST_FOD, 1)


def residual_basis(directions: np.ndarray) -> np.ndarray:
    """Orthonormal columns for what harmonics cannot fit, up to the highest degree that leaves two."""
    lmax = max(
        [0, *(degree for degree in (2, 4, 6) if n_coefficients(degree, even=True) <= len(directions) - 2)]
    )
    basis = real_harmonics(directions, lmax, even=True)
    return np.linalg.svd(basis)[0][:, basis.shape[1] :]
