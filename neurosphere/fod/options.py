"""The settings of the FOD pipeline. Nothing heavy is imported, so that the commands start quickly."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import numpy as np

    from neurosphere.fod.csd.responses import Responses

EngineName = Literal["builtin", "mrtrix"]
ImageFormat = Literal["nii.gz", "nii", "mif", "mif.gz"]
ResponseScaling = Literal["auto", "none"]


@dataclass(frozen=True, eq=False, kw_only=True)
class FodOptions:
    """The flags of ``predict``, in the order of the stages that read them.

    Without ``preprocess`` a scan is masked and otherwise fitted as it is. ``tensors`` asks for FA and MD.
    ``directions`` (N, 3) are those on which the FOD is kept non-negative.
    With ``normalise`` None, a crop or a single slice is not normalised.
    ``lar`` asks for the full CSD beside a prediction.
    """

    shell: list[float] | None = None
    bvec_rule: Literal["auto", "fsl", "qsiprep"] = "auto"
    b0_threshold: float | None = None
    preprocess: bool = True
    motion_correction: bool = True
    keep_outliers: bool = False
    tensors: bool = False
    engine: EngineName = "builtin"
    responses: "Responses | None" = None
    response_scaling: ResponseScaling = "auto"
    directions: "np.ndarray | None" = None
    normalise: bool | None = None
    peaks: bool = False
    lar: bool = False
    format: ImageFormat = "nii.gz"

    @property
    def settings(self) -> dict[str, object]:
        """For a sidecar, which has one shell as a plain number."""
        shells = sorted(set(self.shell or ()))
        flags = {
            name: value
            for name, value in vars(self).items()
            if name not in ("preprocess", "tensors", "responses", "directions")
        }
        return flags | {"shell": shells[0] if len(shells) == 1 else shells or None}


DEFAULTS = FodOptions()
