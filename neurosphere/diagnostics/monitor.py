"""Follows a training run's error, degree by degree."""

import io
import json
import math
import os
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from neurosphere.sphere._arrays import to_numpy
from neurosphere.sphere.harmonics import kept_degrees, n_coefficients
from neurosphere.sphere.spectra import power_spectrum

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["FrequencyMonitor"]

_FORMAT_VERSION = 1
# A degree whose first error is below this fraction of the largest had nothing to learn.
_NEGLIGIBLE = 1e-3


class FrequencyMonitor:
    """Records the error in each harmonic through training, and judges whether low degrees came first.

    A degree is learned once its error has fallen for good to half of its first value. Degrees that never get
    there come last, ranked by how far they got; those that start with next to no error are left out.

    Parameters
    ----------
    lmax : int
        The highest degree, inclusive.
    even : bool
        Whether coefficients hold even degrees only.

    Attributes
    ----------
    degrees : range
    steps : list of int

    References
    ----------
    Zhai (2025), Is the Frequency Principle always valid?, arXiv:2508.17323.

    Examples
    --------
    >>> from neurosphere.sphere import degrees
    >>> monitor = FrequencyMonitor(3)
    >>> for step in range(20):
    ...     monitor.record(step, np.exp(-step / (1 + degrees(3)) ** 2))
    >>> monitor.learning_order(), monitor.verdict()
    ([0, 1, 2, 3], 'follows')
    """

    def __init__(self, lmax: int, *, even: bool = False) -> None:
        self.degrees = kept_degrees(lmax, even=even)
        self.lmax, self.even = int(lmax), bool(even)
        self._n_coefficients = n_coefficients(lmax, even=even)
        self._records: dict[int, NDArray[np.float64]] = {}

    def record(self, step: int, error_coefficients: Any) -> None:
        """Note the error at ``step``. Records from that step on, as a resumed run leaves, are replaced.

        Parameters
        ----------
        step : int
        error_coefficients : ndarray or Tensor, shape (..., n_coeffs)
            Prediction minus target. The root mean square over the leading axes is kept.
        """
        errors = to_numpy(error_coefficients)
        if errors.shape[-1:] != (self._n_coefficients,) or not errors.size:
            raise ValueError(
                f"Expected errors of shape (..., {self._n_coefficients}), not empty, received {errors.shape}."
            )
        while self._records and next(reversed(self._records)) >= step:
            self._records.popitem()
        self._records[int(step)] = np.sqrt(np.square(errors).reshape(-1, self._n_coefficients).mean(axis=0))

    @property
    def steps(self) -> list[int]:
        """The steps recorded so far, rising."""
        return list(self._records)

    @property
    def errors(self) -> NDArray[np.float64]:
        """The error in each degree and order, shape (n_steps, n_coeffs)."""
        return np.array(list(self._records.values())).reshape(-1, self._n_coefficients)

    @property
    def degree_errors(self) -> NDArray[np.float64]:
        """The norm of the error over the orders of each degree, shape (n_steps, n_degrees)."""
        return np.sqrt(power_spectrum(self.errors, even=self.even))

    def remaining(self) -> dict[int, NDArray[np.float64]]:
        """Give, for each degree that had something to learn, its error through time over its first error.

        Returns
        -------
        dict of int to ndarray, shape (n_steps,)
        """
        if not self._records:
            return {}
        # A diverged run learned nothing.
        errors = np.nan_to_num(self.degree_errors, nan=np.inf, posinf=np.inf)
        judged = errors[0] > _NEGLIGIBLE * errors[0].max()
        return {self.degrees[i]: errors[:, i] / errors[0, i] for i in np.flatnonzero(judged)}

    def learned_at(self) -> dict[int, float | None]:
        """Give the step at which each degree was learned, interpolated between records, or else None.

        Returns
        -------
        dict of int to float or None
        """
        return {degree: _halving_step(self.steps, curve) for degree, curve in self.remaining().items()}

    def learning_order(self) -> list[int]:
        """List the degrees from the first learned to the last.

        Returns
        -------
        list of int
        """
        ranks = self._ranks()
        return sorted(ranks, key=ranks.__getitem__)

    def agreement(self) -> float | None:
        """Give the fraction of pairs of degrees in which the lower came first; None if nothing improved.

        A tie counts against the principle. Pairs of which neither improved are left out.

        Returns
        -------
        float or None
        """
        pairs = [
            low < high for low, high in combinations(self._ranks().values(), 2) if min(low[1], high[1]) < 1
        ]
        return sum(pairs) / len(pairs) if pairs else None

    def verdict(self) -> Literal["follows", "partly follows", "violates", "undetermined"]:
        """Judge the run by its `agreement`: it follows from 0.9 up, and violates below 0.5.

        Returns
        -------
        {"follows", "partly follows", "violates", "undetermined"}
        """
        agreement = self.agreement()
        if agreement is None:
            return "undetermined"
        return "follows" if agreement >= 0.9 else "partly follows" if agreement >= 0.5 else "violates"

    def figure(self) -> "Figure":
        """Draw the error by degree through time, and by degree and order at the first and last steps.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from matplotlib.figure import Figure  # slow to import

        from .figures import draw_ends, draw_history

        if not self._records:
            raise ValueError("Expected at least one recorded step to draw, received none; call record first.")
        figure, title = (
            Figure(figsize=(9, 6.5), layout="constrained"),
            f"Frequency principle: {self.verdict()}",
        )
        if (agreement := self.agreement()) is not None:
            title += f" (the lower degree came first in {agreement:.0%} of pairs)"
        figure.suptitle(title)
        history, *ends = figure.subplot_mosaic("HH;FL").values()
        draw_history(history, self.degrees, self.steps, self.remaining(), self.learned_at())
        draw_ends(ends, self.degrees, self.steps, self.errors)
        return figure

    def state_dict(self) -> dict[str, Any]:
        """Give the history as plain lists and numbers, for a checkpoint.

        Returns
        -------
        dict
        """
        return {
            "format_version": _FORMAT_VERSION,
            "lmax": self.lmax,
            "even": self.even,
            "steps": self.steps,
            "errors": _plain(self.errors),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Replace the history with one from `state_dict` or from ``frequency.json``.

        Parameters
        ----------
        state : mapping
        """
        expected = {"format_version": _FORMAT_VERSION, "lmax": self.lmax, "even": self.even}
        if (received := {key: state.get(key) for key in expected}) != expected:
            raise ValueError(f"Expected the state of a monitor with {expected}, received {received}.")
        errors = np.array(state["errors"], dtype=np.float64).reshape(-1, self._n_coefficients)
        self._records = dict(zip(state["steps"], errors, strict=True))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write ``frequency.json`` and ``frequency.png`` into ``folder``, replacing earlier ones.

        Parameters
        ----------
        folder : path
        """
        picture = io.BytesIO()
        self.figure().savefig(picture, format="png", dpi=110)
        summary = {
            "verdict": self.verdict(),
            "agreement": self.agreement(),
            "learning_order": self.learning_order(),
            "learned_at": self.learned_at(),
            "degrees": list(self.degrees),
            "degree_errors": _plain(self.degree_errors),
        }
        report = json.dumps(summary | self.state_dict(), allow_nan=False).encode()
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name, content in ("frequency.json", report), ("frequency.png", picture.getvalue()):
            partial = Path(folder, f".{name}.partial")
            partial.write_bytes(content)
            partial.replace(Path(folder, name))

    def _ranks(self) -> dict[int, tuple[float, float]]:
        """Give each degree a key that sorts earlier the sooner it was learned; rounding leaves ties tied."""
        ranks = {}
        for degree, curve in self.remaining().items():
            step = _halving_step(self.steps, curve)
            ranks[degree] = math.inf if step is None else round(step, 6), round(float(curve[-1]), 9)
        return ranks


def _halving_step(steps: list[int], remaining: np.ndarray) -> float | None:
    last_above = np.flatnonzero(remaining > 0.5)[-1]
    if last_above == len(steps) - 1:
        return None
    # Errors decay about exponentially, so interpolate their logarithm.
    around = [last_above + 1, last_above]
    levels = np.log(remaining[around].clip(1e-300, 1e300))
    return float(np.interp(math.log(0.5), levels, np.take(steps, around)))


def _plain(values: np.ndarray) -> list[list[float | None]]:
    """JSON has no NaN or infinity."""
    return [[value if math.isfinite(value) else None for value in row] for row in values.tolist()]
