"""The options that the command, the BIDS app and the Python function share."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from typing import Any, get_args

from neurosphere.fod.options import EngineName

STREAMLINES = 100_000


@dataclass(frozen=True, kw_only=True)
class ConnectomeOptions:
    """How to build a connectome.

    Attributes
    ----------
    atlases : sequence of str or path
        Shipped atlases, files on fsaverage or fs_LR, or label files in the subject's own folder.
    atlas_spheres : sequence of path
        The spheres of atlas files, where they do not lie beside them.
    streamlines : int
        How many to keep.
    seed : int
        The same seed gives the same streamlines; with MRtrix3, only on one thread.
    engine : {"builtin", "mrtrix"}
        dipy's probabilistic tracking, or ``tckgen`` with ACT and ``tcksift2``.
    transform : path, optional
        From the structural scan to the FODs, in place of the registration.
    partial : bool
        Give nodes outside the scan empty rows, where by default they are refused.
    tractogram : bool
        Write the streamlines too.
    """

    atlases: Sequence[str | PathLike[str]] = ("aparc",)
    atlas_spheres: Sequence[str | PathLike[str]] = ()
    streamlines: int = STREAMLINES
    seed: int = 0
    engine: EngineName = "builtin"
    transform: str | PathLike[str] | None = None
    partial: bool = False
    tractogram: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.atlases, str) or not isinstance(self.atlases, Sequence) or not self.atlases:
            raise ValueError(f"expected atlases as a list of names or files, got {self.atlases!r}")
        for name, least in ("streamlines", 1), ("seed", 0):
            if not isinstance(value := getattr(self, name), Integral) or int(value) < least:
                raise ValueError(f"expected {name} as a whole number from {least} up, got {value!r}")
        if self.engine not in get_args(EngineName):
            raise ValueError(f"expected engine as 'builtin' or 'mrtrix', got {self.engine!r}")

    @property
    def settings(self) -> dict[str, Any]:
        """As a sidecar records them."""
        return {
            "atlases": list(map(str, self.atlases)),
            "streamlines": int(self.streamlines),
            "seed": int(self.seed),
            "engine": self.engine,
            "transform": self.transform and str(self.transform),
            "partial": self.partial,
            "tractogram": self.tractogram,
        }
