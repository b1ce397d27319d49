"""Gradient tables and their shells."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neurosphere.errors import suggest

B0_LIMIT = 80.0
WEAKEST_SHELL = 200.0  # below this, b is likelier a scanner's label for b=0
SHELL_GAP = 80.0
MAX_BVAL = 100_000.0
MIN_SHELL_VOLUMES = 3
ZERO_LENGTH = 1e-4


@dataclass(frozen=True, eq=False)
class Shell:
    """The volumes of one b-value.

    Parameters
    ----------
    bval : float
        Their mean b-value in s/mm², and exactly 0 for the b=0 volumes.
    volumes : array of int, shape (n_volumes,)
        Their indices in the scan, ascending.
    """

    bval: float
    volumes: NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Gradients:
    """A gradient table. `from_table` makes one from unchecked values.

    Parameters
    ----------
    directions : array, shape (N, 3)
        Unit vectors in scanner axes (RAS+), and zero where b=0.
    bvals : array, shape (N,)
        In s/mm².
    """

    directions: NDArray[np.float64]
    bvals: NDArray[np.float64]

    @classmethod
    def from_table(
        cls, vectors: ArrayLike, bvals: ArrayLike, *, name: str = "the gradient table"
    ) -> "Gradients":
        """Check a table and bring its vectors to unit length. Every volume is kept, and so is the frame.

        Parameters
        ----------
        vectors : array, shape (N, 3)
            Of any length. They are ignored where b is at most 80, and may be NaN there.
        bvals : array, shape (N,)
            In s/mm². At least one must count as b=0, and one must not.
        name : str
            What messages call the table.

        Returns
        -------
        Gradients

        Examples
        --------
        >>> Gradients.from_table([[1, 0, 0], [0, 0, 2]], [5, 1000]).directions
        array([[0., 0., 0.],
               [0., 0., 1.]])
        """
        vectors, bvals = np.array(vectors, dtype=np.float64), np.array(bvals, dtype=np.float64)
        if bvals.ndim != 1 or not bvals.size or vectors.shape != (bvals.size, 3):
            raise ValueError(
                f"{name} has vectors of shape {vectors.shape} and b-values of shape {bvals.shape}; "
                "give (N, 3) and (N,)."
            )
        _check_bvals(bvals, name)
        weighted = bvals > B0_LIMIT
        vectors[~weighted] = 0.0
        lengths = np.linalg.norm(vectors, axis=1)
        if (invalid := np.flatnonzero(weighted & ~(np.isfinite(lengths) & (lengths > ZERO_LENGTH)))).size:
            raise ValueError(
                f"{name} gives volume {invalid[0]} (counting from 0) b={bvals[invalid[0]]:g} but a zero "
                "or NaN vector; correct the vector or remove the volume."
            )
        gradients = cls(vectors / np.where(weighted, lengths, 1.0)[:, None], bvals)
        for shell in gradients.shells[1:]:
            _check_lengths(lengths[shell.volumes], shell.bval, name)
        return gradients

    @cached_property
    def shells(self) -> tuple[Shell, ...]:
        """The shells in ascending order of b, starting with b=0."""
        bvals = np.where(self.bvals <= B0_LIMIT, 0.0, self.bvals)
        order = np.argsort(bvals, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(bvals[order]) >= SHELL_GAP) + 1)
        return tuple(Shell(float(bvals[group].mean()), np.sort(group)) for group in groups)

    def select(self, volumes: ArrayLike) -> "Gradients":
        """Keep the given volumes.

        Parameters
        ----------
        volumes : array of int, shape (n,), or of bool, shape (N,)

        Returns
        -------
        Gradients
        """
        index = np.asarray(volumes)
        return Gradients(self.directions[index], self.bvals[index])

    def count_directions(self, shell: Shell) -> int:
        """Count a shell's distinct axes: opposite vectors, and vectors within 2°, count once.

        Parameters
        ----------
        shell : Shell
            One of `shells`.

        Returns
        -------
        int
        """
        directions = self.directions[shell.volumes]
        repeats = np.tril(np.abs(directions @ directions.T) > np.cos(np.radians(2.0)), k=-1)
        return int((~repeats.any(axis=1)).sum())


def _check_bvals(bvals: NDArray[np.float64], name: str) -> None:
    if (wrong := bvals[~((bvals >= 0) & (bvals <= MAX_BVAL))]).size:
        raise ValueError(f"{name} has a b-value of {wrong[0]:g}; give b in s/mm², from 0 to {MAX_BVAL:,.0f}.")
    if bvals.max() <= B0_LIMIT:
        raise ValueError(
            f"{name} has no diffusion-weighted volume (its highest b is {bvals.max():g}); "
            "check that it belongs to a diffusion scan and gives b in s/mm², such as 1000."
        )
    check_b0(bvals, B0_LIMIT, name)


def check_b0(bvals: NDArray[np.float64], threshold: float, name: str) -> None:
    if bvals.min() > threshold:
        error = ValueError(
            f"{name} has no b=0 volume: its lowest b is {bvals.min():g}, above the b=0 threshold of "
            f"{threshold:g} s/mm². Include such a volume or, if b=0 is labelled so, raise the threshold."
        )
        raise suggest(error, "b0_threshold")


def _check_lengths(lengths: NDArray[np.float64], bval: float, name: str) -> None:
    """Refuse a shell whose vectors come in a few distinct lengths, which may stand for further shells."""
    ordered = np.sort(lengths)
    groups = np.split(ordered, np.flatnonzero(ordered[1:] > 1.04 * ordered[:-1]) + 1)
    tight = [group for group in groups if len(group) >= MIN_SHELL_VOLUMES and group[-1] < 1.02 * group[0]]
    if len(tight) > 1 and sum(map(len, tight)) > 0.8 * len(lengths):
        raise ValueError(
            f"{name} has vectors of lengths {tight[0].mean():.2f} to {tight[-1].mean():.2f} at b={bval:.0f}, "
            "which may stand for several shells (b × length²); give unit vectors and each volume's true b."
        )
