"""Three-tissue response functions, their files, and the signals they predict."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neurosphere.io.diffusion.gradients import SHELL_GAP, Gradients
from neurosphere.io.tables import read_matrix
from neurosphere.sphere.harmonics import degrees, real_harmonics

LMAX = 8
N_COEFFS = 45
EVEN_COUNTS = [(lmax + 1) * (lmax + 2) // 2 for lmax in range(2, 33, 2)]
TISSUES = ("wm", "gm", "csf")
RESPONSE_FILES = tuple(f"response_{tissue}.txt" for tissue in TISSUES)
SQRT_4PI = float(np.sqrt(4 * np.pi))


@dataclass(frozen=True, eq=False)
class Responses:
    """The signal of one unit of each tissue, as MRtrix3 stores it.

    Parameters
    ----------
    wm : ndarray, shape (shells, degrees)
        Zonal coefficients l = 0, 2, ... of a fibre along z; a row per shell in rising b, in the scan's units.
    gm, csf : ndarray, shape (shells, 1)
        The mean signal times √(4π).
    """

    wm: np.ndarray
    gm: np.ndarray
    csf: np.ndarray

    def by_tissue(self) -> dict[str, np.ndarray]:
        """The three arrays under the names wm, gm and csf."""
        return dict(zip(TISSUES, (self.wm, self.gm, self.csf), strict=True))

    def scaled(self, factor: float) -> "Responses":
        return Responses(*(factor * response for response in self.by_tissue().values()))


def shell_numbers(gradients: Gradients) -> np.ndarray:
    """Give each volume the row of its shell."""
    numbers = np.empty(len(gradients.bvals), dtype=np.intp)
    for number, shell in enumerate(gradients.shells):
        numbers[shell.volumes] = number
    return numbers


def convolution_matrix(gradients: Gradients, zonal: np.ndarray, lmax: int = LMAX) -> np.ndarray:
    """The matrix (volumes, n_coeffs) that turns an FOD into its signal, for a response (shells, degrees)."""
    degree = degrees(lmax, even=True)
    padded = np.pad(zonal, ((0, 0), (0, lmax // 2 + 1)))
    gain = padded[shell_numbers(gradients)][:, degree // 2] * np.sqrt(4 * np.pi / (2 * degree + 1))
    gain[~gradients.directions.any(axis=1), 1:] = 0
    return real_harmonics(gradients.directions, lmax, even=True) * gain


def tissue_matrix(gradients: Gradients, responses: Responses) -> np.ndarray:
    """The matrix (volumes, 47) that turns an FOD followed by the GM and CSF amounts into their signal."""
    for tissue, response in responses.by_tissue().items():
        if len(response) != len(gradients.shells):
            raise ValueError(f"expected a {tissue} response with {_rows_for(gradients)}, got {len(response)}")
    rows = shell_numbers(gradients)
    return np.hstack([convolution_matrix(gradients, responses.wm), responses.gm[rows], responses.csf[rows]])


def signal_decay(response: np.ndarray) -> float:
    """The mean over shells of ln(b=0 signal / weighted signal); it rises from WM to GM to CSF."""
    return float(np.log(response[0, 0] / response[1:, 0]).mean())


def intensity_scale(signals: np.ndarray, gradients: Gradients, responses: Responses) -> float:
    """The factor on ``responses`` under which the median voxel of ``signals`` holds one unit of tissue.

    A voxel is the mixture of two tissues that has its attenuation in the lowest shell. That takes only means
    over volumes, and no choice of voxels, so noise hardly moves the result.
    """
    b0, weighted = (signals[:, shell.volumes].mean(axis=1, dtype=float) for shell in gradients.shells[:2])
    if not (lit := b0 > 0).any():
        return 1.0
    pure = np.array([response[:2, 0] for response in responses.by_tissue().values()]) / SQRT_4PI
    pure = pure[np.argsort(pure[:, 1] / pure[:, 0])]
    return float(
        np.median(b0[lit] * np.interp(weighted[lit] / b0[lit], pure[:, 1] / pure[:, 0], 1 / pure[:, 0]))
    )


def read_responses(paths: Sequence[Path], gradients: Gradients) -> Responses:
    """Read the WM, GM and CSF files and check them against the scan's shells."""
    wm, gm, csf = (_read_response(Path(path), gradients) for path in paths)
    if wm.shape[1] <= LMAX // 2:
        raise ValueError(
            f"{paths[0]} has {wm.shape[1]} column(s), but a white-matter response needs {LMAX // 2 + 1} "
            "(l = 0 to 8); give the files in the order WM GM CSF."
        )
    for path, array in zip(paths[1:], (gm, csf), strict=True):
        if array[:, 1:].any():
            raise ValueError(f"{path} is not isotropic; give the files in the order WM GM CSF.")
    if signal_decay(gm) >= signal_decay(csf):
        raise ValueError(
            f"{paths[1]} decays no slower than {paths[2]}; give the files in the order WM GM CSF."
        )
    return Responses(wm, gm[:, :1], csf[:, :1])


def write_responses(
    folder: Path, responses: Responses, gradients: Gradients, names: Sequence[str] = RESPONSE_FILES
) -> None:
    """Write the WM, GM and CSF files in MRtrix3's format."""
    header = "Shells: " + ",".join(f"{shell.bval:.0f}" for shell in gradients.shells)
    for name, response in zip(names, responses.by_tissue().values(), strict=True):
        np.savetxt(folder / name, response, fmt="%.12g", header=header)


def _read_response(path: Path, gradients: Gradients) -> np.ndarray:
    response, bvals = read_matrix(path), [shell.bval for shell in gradients.shells]
    if response.shape == (1, len(bvals)):  # an isotropic response typed on one line
        response = response.T
    if len(response) != len(bvals):
        raise ValueError(f"{path} has {len(response)} rows, but the scan needs {_rows_for(gradients)}.")
    if (response[:, 0] <= 0).any():
        raise ValueError(f"{path} is no response: its first column must be positive.")
    # No signal that is non-negative in every direction has larger coefficients than a spike's.
    if (np.abs(response) > 1.01 * response[:, :1] * np.sqrt(4 * np.arange(response.shape[1]) + 1)).any():
        raise ValueError(
            f"{path} is no response: its later columns are too large for its first; check that it has "
            "a row for each shell and that no number has a thousands mark."
        )
    if (response[1:, 0] > response[0, 0]).any():
        raise ValueError(
            f"{path} has more signal in a later row than in the first; order the rows by rising b."
        )
    stated = _stated_shells(path)
    if len(stated) == len(bvals) and not np.allclose(stated, bvals, rtol=0.1, atol=SHELL_GAP):
        raise ValueError(
            f"{path} was made for b = {_bval_list(stated)}, but the scan has b = {_bval_list(bvals)}; "
            "estimate responses from a scan with these shells."
        )
    return response


def _stated_shells(path: Path) -> list[float]:
    """The b-values on the ``# Shells:`` line, if there is one."""
    line = re.search(rb"# Shells:(.*)", path.read_bytes())
    return [float(bval) for bval in re.findall(rb"\d+\.?\d*", line[1])] if line else []


def _bval_list(bvals: Iterable[float]) -> str:
    return ", ".join(f"{bval:.0f}" for bval in bvals)


def _rows_for(gradients: Gradients) -> str:
    bvals = _bval_list(shell.bval for shell in gradients.shells)
    return f"{len(gradients.shells)} rows, one for each of b = {bvals}"
