"""What a network is told about each voxel, its neighbours and the protocol."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np
from nibabel.affines import from_matvec
from nibabel.orientations import io_orientation
from scipy.special import chdtri

from neurosphere.fod.csd.linear import DEGREE, shape_design, shell_means, wiener_filter
from neurosphere.fod.csd.responses import N_COEFFS, SQRT_4PI
from neurosphere.fod.networks.noise_spectrum import QUANTILES, noise_spectrum
from neurosphere.fod.voxels import STEPS, Measurements, Voxels
from neurosphere.parallel import Workers
from neurosphere.sphere.harmonics import n_coefficients, real_harmonics

SCALARS, PROTOCOL_SCALARS = 10, 22
FOD_UNIT = 0.35  # about the size of one coefficient of a fibre that fills its voxel
SEVERAL_SHELLS = 9  # its place in the protocol
FEWEST_FOR_RESIDUALS = 8  # six directions fit a tensor exactly, and leave nothing to tell the noise from

_SAMPLE = 20_000
_LARGEST_FOD = 8  # a single sharp fibre has a norm of about 4

#: Of some voxels: their FODs, their scalars, and the amount of tissue that the FODs were divided by.
Described = tuple[np.ndarray, np.ndarray, np.ndarray]


class Inputs(NamedTuple):
    """Arrays for V voxels of one scan; or, as the network takes them, tensors with a first axis of scans.

    Of the 27 or more voxels around each, the first is itself.

    Attributes
    ----------
    fods : (V, 27, 1 or 2, 45)
    scalars : (V, 27, SCALARS)
        The first is the voxel's CSF in units of its scale, through arcsinh.
    present : (V, 27)
    offsets : (26, 3)
        To the neighbours, in mm.
    protocol : (PROTOCOL_SCALARS,)
        The first is the logarithm of the voxel's volume, for networks that are told it.
    resolution : (45, 45)
        What linear deconvolution would make of a noise-free FOD, given this scan's directions.
    own : (V, 2, 45)
        The voxel's ``fods``, and if that is one, another that its neighbours are not shown.
    noise_spectrum : (4,)
        Of the whole scan; zero without a signal.
    """

    fods: Any
    scalars: Any
    present: Any
    offsets: Any
    protocol: Any
    resolution: Any
    own: Any
    noise_spectrum: Any


class Features(ABC):
    """Reads `Inputs` from a scan's voxels; with ``signal=False``, from their LAR-FODs alone."""

    def __init__(self, voxels: Voxels, *, signal: bool, steps: np.ndarray = STEPS) -> None:
        self.voxels = voxels
        # Taking steps along the nearest scanner axes makes any network blind to the storage order.
        nearest, signs = io_orientation(from_matvec(voxels.axes)).astype(int).T
        self.steps = steps[:, nearest] * signs
        self.measured = voxels.measurements if signal else None
        self._offsets = (self.steps[1:] @ voxels.axes.T).astype(np.float32)
        self._protocol = np.zeros(PROTOCOL_SCALARS, dtype=np.float32)
        self._resolution = np.eye(N_COEFFS, dtype=np.float32)
        self._units = np.ones(N_COEFFS + 2, dtype=np.float32)
        self._spectrum = np.zeros(len(QUANTILES), dtype=np.float32)
        self._described: Described | None = None
        if self.measured is None:
            density = voxels.lar[voxels.sample(_SAMPLE)].density
            self._typical = max(SQRT_4PI * float(np.quantile(density, 0.95)), 1e-20)
        else:
            self._read_shells(self.measured)
            tissue = self._totals(voxels.sample(_SAMPLE))
            self._typical = float(np.median(tissue[tissue > 0])) if (tissue > 0).any() else 1.0
            self._read_noise(self.measured, solid := tissue >= 0.3 * self._typical)
            rows = np.arange(len(voxels))[voxels.sample(_SAMPLE)][solid]
            self._spectrum = noise_spectrum(voxels, rows, self.sigma)
            self._read_protocol(self.measured)

    @property
    def sigma(self) -> float:
        """The noise's standard deviation, in the signal's units."""
        return self._noise * self._typical

    def with_more_noise(self, factor: float) -> Self:
        """For the same voxels, once their noise is made ``factor`` times as strong."""
        assert self.measured is not None
        other = copy(self)
        other._noise, other.snr = self._noise * factor, self.snr / factor
        other._resolution, other._described = self._resolution.copy(), None
        other._read_protocol(self.measured)
        return other

    def describe_all(self, workers: Workers) -> None:
        """Keep each voxel's description, which would otherwise be made again for each of its neighbours."""
        rows = np.arange(len(self.voxels))
        kept: Any = tuple(np.empty((len(rows), *each.shape[1:]), each.dtype) for each in self._read(rows[:1]))

        def work(part: slice) -> None:
            for whole, piece in zip(kept, self._read(rows[part]), strict=True):
                whole[part] = piece

        Workers(workers.threads).run("Features", work, len(rows), chunk=1000)
        self._described = kept

    def around(self, rows: np.ndarray) -> np.ndarray:
        """The rows (len(rows), steps) of each voxel and its neighbours; -1 where there is none."""
        return self.voxels.around(rows, self.steps)

    def __call__(
        self, around: np.ndarray, change: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> tuple[Inputs, np.ndarray]:
        """Give the inputs for rows ``around`` (V, 27), and the scales (V, 47) that turn outputs into tissues.

        ``change`` alters the signals, or else the FODs, (V, 27, ...) before they are read.
        """
        present = around >= 0
        rows = places = np.where(present, around, around[:, :1])
        values = self._values(around[:, 0])
        if change:
            changed, places = change(self._values(rows)), np.arange(rows.size).reshape(rows.shape)
            described, values = self._read(rows.ravel(), changed.reshape(rows.size, -1)), changed[:, 0]
        elif self._described:
            described = self._described
        else:
            rows, places = np.unique(rows, return_inverse=True)
            described = self._read(rows)
        fods, scalars, scale = (each[places] for each in described)
        own, scale = self._own(fods[:, 0], values, scale[:, :1]), scale[:, :1]
        inputs = Inputs(
            fods, scalars, present, self._offsets, self._protocol, self._resolution, own, self._spectrum
        )
        return inputs, FOD_UNIT * scale * self._units

    def _values(self, rows: np.ndarray) -> np.ndarray:
        return (self.measured.signals if self.measured else self.voxels.lar.wm)[rows]

    def _read(self, rows: np.ndarray, values: np.ndarray | None = None) -> Described:
        values = self._values(rows) if values is None else values
        return self._describe(rows, values) if self.measured else self._describe_fods(values)

    @abstractmethod
    def _describe(self, rows: np.ndarray, signals: np.ndarray) -> Described: ...

    @abstractmethod
    def _describe_fods(self, wm: np.ndarray) -> Described:
        """From nothing but the FODs: not the signal, GM or CSF."""

    @abstractmethod
    def _own(self, fods: np.ndarray, values: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """`Inputs.own` of voxels with these described ``fods``, and signals or LAR-FODs as ``values``."""

    @abstractmethod
    def _totals(self, rows: slice) -> np.ndarray:
        """The amount of all three tissues."""

    def _misfit(self, signals: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Of ``signals`` that were divided by ``scale``, against the noise."""
        return np.log(
            (np.linalg.norm(signals @ self._residual, axis=1) * scale / self.sigma).clip(0, 30) + 0.3
        )

    def _read_shells(self, measured: Measurements) -> None:
        """Means are in units of white matter's in the same shell."""
        wm, gm, csf = (response[:, 0] for response in measured.responses.by_tissue().values())
        self._means = (shell_means(measured.gradients) * SQRT_4PI / wm)[:, [0, 1, -1]].astype(np.float32)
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
        inverse = wiener_filter(design, noise)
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
        self._protocol = np.clip([0, *protocol], -3, 3).astype(np.float32)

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
