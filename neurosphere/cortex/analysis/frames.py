"""Which frame a subject's surfaces are in: from their headers where those can tell, or else from an image."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from neurosphere.cortex.analysis.bbr import register_boundary
from neurosphere.cortex.analysis.boundary import (
    LEAST_AGREEMENT,
    Boundary,
    ScalarImage,
    agreement,
    is_mask,
    lacks_contrast,
    one_volume,
    outline_fits,
)
from neurosphere.cortex.surfaces.layouts import subject_folder
from neurosphere.errors import suggest
from neurosphere.io.meshes.scanner import Volume, is_mgh, open_volume, scanner_frames, surface_frame
from neurosphere.io.meshes.surfaces import Mesh, is_gifti, is_vtk

#: As FreeSurfer, FastSurfer, HCP and sMRIPrep name them.
SEGMENTATIONS = ("aseg.mgz", "aparc+aseg.mgz", "aparc+aseg.nii.gz", "sub-*_desc-aseg_dseg.nii.gz")
_STRUCTURALS = (
    "brain.mgz",
    "T1.mgz",
    "orig.mgz",
    "T1w_acpc_dc_restore.nii.gz",
    "sub-*_desc-preproc_T1w.nii.gz",
)
_LARGEST_REGION = 200_000  # mm³, half a brain's white matter


class WhiteSurfaces:
    """A subject's white surfaces by their files, and its ``folder``.

    ``frames`` are the affines from their coordinates to the scanner's that the files leave possible.
    """

    def __init__(self, whites: Mapping[Path, Mesh], folder: Path) -> None:
        self.whites, self.folder, self.path = whites, folder, next(iter(whites))
        first, *others = [frames for frames in map(scanner_frames, whites) if frames] or [[]]
        self.frames = [
            frame
            for frame in first
            if all(any(np.allclose(frame, each, atol=0.01) for each in other) for other in others)
        ]
        if first and not self.frames:
            names = " and ".join(map(str, whites))
            raise ValueError(f"{names} were made from different volumes; check that they are one subject's.")

    @cached_property
    def boundary(self) -> Boundary:
        return Boundary.from_meshes(list(self.whites.values()))

    @cached_property
    def own_image(self) -> Volume | None:
        path = find_image(self.folder, self.path, SEGMENTATIONS + _STRUCTURALS)
        return open_volume(path) if path else None

    @cached_property
    def own_frame(self) -> np.ndarray | None:
        """As the headers or the subject's own image have it."""
        if len(self.frames) == 1:
            return self.frames[0]
        if (volume := self.own_image) is None:
            return None
        frames = self._possible_frames(volume)
        if (frame := _shown_frame(self.boundary, volume, frames)) is not None or self.frames:
            return frame
        image = ScalarImage.from_array(one_volume(volume.read()), volume.affine)
        return register_boundary(self.boundary, image, frames)

    def candidates(self, volume: Volume) -> list[np.ndarray]:
        """The frames among which ``volume`` has to choose."""
        return self._possible_frames(volume) if self.own_frame is None else [self.own_frame]

    def _possible_frames(self, volume: Volume) -> list[np.ndarray]:
        """A file that says nothing may be in the scanner's frame, or centred on this volume."""
        return self.frames or [np.eye(4), surface_frame(volume)]

    def require_frame(self, volume: Volume) -> np.ndarray:
        """For an image that is taken to be in register, and that may have to settle the frame itself."""
        if self.own_frame is not None:
            return self.own_frame
        if (frame := _shown_frame(self.boundary, volume, self._possible_frames(volume))) is not None:
            return frame
        # Without a header, each format has its convention.
        if not self.frames and is_gifti(self.path):
            return np.eye(4)
        if not self.frames and is_mgh(volume.path) and not is_vtk(self.path):
            return surface_frame(volume)
        cause = "does not record the volume that it was made from"
        if self.frames:
            offset = self.boundary.distance(*self.frames)
            cause = f"does not say whether its offset of {offset:.0f} mm from the scanner's frame was applied"
        remedy = "give an anatomical image that is in register with it as the volume"
        raise suggest(ValueError(f"{self.path} {cause}, and {volume.path} cannot tell; {remedy}."), "volume")


def find_image(folder: Path, white: Path, patterns: Sequence[str]) -> Path | None:
    """One of a subject's own, in the space of its ``white`` surface."""
    root, space = subject_folder(folder), white.absolute().parent.parent
    folders = [space] if space.name in ("T1w", "MNINonLinear") else [root / "mri", root / "anat", root]
    found = (path for pattern in patterns for each in folders for path in sorted(each.glob(pattern)))
    return next((path for path in found if "_space-" not in path.name and path.exists()), None)


def is_region(values: np.ndarray, volume: Volume) -> bool:
    """A blank grid, or a mask of less than the brain."""
    marked = values[values != 0]
    is_small = len(marked) < min(_LARGEST_REGION / abs(np.linalg.det(volume.affine)), values.size / 10)
    if np.ptp(values) == 0 or not is_small:
        return bool(np.ptp(values) == 0)
    return bool(len(np.unique(marked)) < 16 or (marked > 0.95 * marked.max()).mean() > 0.15)


def _shown_frame(boundary: Boundary, volume: Volume, frames: Sequence[np.ndarray]) -> np.ndarray | None:
    values = one_volume(volume.read())
    image = ScalarImage.from_array(values, volume.affine)
    if max(scores := [agreement(boundary, image, frame) for frame in frames]) > LEAST_AGREEMENT:
        return frames[int(np.argmax(scores))]
    fitting = [
        frame for frame in frames if is_region(values, volume) and _ends_at_surface(boundary, image, frame)
    ] or [
        frame
        for frame in frames
        if (is_mask(values) or lacks_contrast(boundary, image, frame))
        and outline_fits(boundary, values, volume.affine, frame)
    ]
    return fitting[0] if fitting and boundary.distance(fitting[0], fitting[-1]) < 0.5 else None


def _ends_at_surface(boundary: Boundary, image: ScalarImage, frame: np.ndarray) -> bool:
    """As the mask of a cortical region does."""
    inner, outer = image.sample(image.values, boundary.pairs(frame)) / max(image.values.max(), 1e-30)
    return bool((outer > inner + 0.3).sum() > 50 + 8 * (inner > outer + 0.3).sum())
