"""Where the surfaces lie in an image: as the headers have it, as registration finds, or as a file says."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from nibabel.affines import apply_affine
from scipy.linalg import polar
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from neurosphere.cortex.analysis.bbr import register_boundary
from neurosphere.cortex.analysis.boundary import (
    ScalarImage,
    agreement,
    is_mask,
    lacks_contrast,
    one_volume,
    outline_fits,
    template_fits,
)
from neurosphere.cortex.analysis.frames import WhiteSurfaces, is_region
from neurosphere.errors import suggest
from neurosphere.io.meshes.scanner import Volume
from neurosphere.io.transforms import read_transform

IDENTITY = Path("identity")  # in place of a transform's file
_IN_REGISTER = 0.5  # mm
_NEAR = 3.0  # mm

PlacementMethod = Literal["in register", "registered", "given", "unchecked"]


@dataclass(frozen=True, eq=False)
class Placement:
    """``pose`` takes the surfaces' coordinates to the scanner axes of ``volume``.

    ``frame`` takes them to those of the structural scan. ``values`` are the 3-D image that was fitted.
    """

    surfaces: WhiteSurfaces
    volume: Volume
    values: np.ndarray
    pose: np.ndarray
    frame: np.ndarray
    method: PlacementMethod
    agreement: float | None = None
    warnings: tuple[str, ...] = ()

    @property
    def to_voxels(self) -> np.ndarray:
        return np.linalg.inv(self.volume.affine) @ self.pose

    @property
    def transform(self) -> np.ndarray:
        """From a point of the structural scan to the same point in the image."""
        return self.pose @ np.linalg.inv(self.frame)

    @property
    def structural(self) -> Volume:
        """The grid that FSL's matrix refers to."""
        return self.surfaces.own_image or self.volume

    def describe(self) -> dict[str, Any]:
        rotation = Rotation.from_matrix(polar(self.transform[:3, :3])[0])
        return {
            "image": str(self.volume.path),
            "method": self.method,
            "displacement_mm": self.surfaces.boundary.distance(self.pose, self.frame),
            "rotation_deg": float(np.degrees(rotation.magnitude())),
            "agreement": self.agreement,
            "transform": self.transform.tolist(),
            "fsl_reference": str(self.structural.path),
        }


def place_image(surfaces: WhiteSurfaces, volume: Volume, transform: Path | None = None) -> Placement:
    """Check that the image lies where the surfaces do, register it if not, and refuse it if that fails."""
    boundary, values = surfaces.boundary, one_volume(volume.read())
    image, frames = ScalarImage.from_array(values, volume.affine), surfaces.candidates(volume)
    if transform:
        return _place_as_given(surfaces, volume, values, image, transform)
    if is_region(values, volume):
        frame = surfaces.require_frame(volume)
        warning = f"{volume.path} shows too little to check that it lies where the surfaces do."
        return Placement(surfaces, volume, values, frame, frame, "unchecked", warnings=(warning,))
    flat = [frame for frame in frames if is_mask(values) or lacks_contrast(boundary, image, frame)]
    is_outlined = any(outline_fits(boundary, values, volume.affine, frame) for frame in flat)
    pose = None if is_outlined else register_boundary(boundary, image, frames)
    if is_outlined or (pose is None and template_fits(boundary, image, frames[0])):
        frame = surfaces.require_frame(volume)
        return Placement(surfaces, volume, values, frame, frame, "in register")
    if pose is None:
        cause = (
            "does not lie where the surfaces do, and lacks the contrast to be registered; give a FOD, "
            "FA, b=0, MD or T1 image of this head"
            if flat
            else f"cannot be fitted to {surfaces.path}; check that it is this person's, and not mirrored"
        )
        raise suggest(ValueError(f"{volume.path} {cause}."), "transform")
    frame, warnings = min(frames, key=lambda each: boundary.distance(each, pose)), tuple[str, ...]()
    score, distance = agreement(boundary, image, pose), boundary.distance(frame, pose)
    if distance < _IN_REGISTER:
        return Placement(surfaces, volume, values, frame, frame, "in register", score)
    if len(frames) > 1 and distance > _NEAR:
        frame = np.eye(4)
        if surfaces.frames:
            warnings = (
                f"{surfaces.path} does not settle its frame; the transforms start from its coordinates.",
            )
    return Placement(surfaces, volume, values, pose, frame, "registered", score, warnings)


def lesion_pose(surfaces: WhiteSurfaces, lesion: Volume, placed: Placement | None) -> np.ndarray:
    """A mask on the placed image's grid follows it. Any other lies in the structural scan's space."""
    if placed and (placed.method == "in register" or _same_grid(lesion, placed.volume)):
        return placed.pose
    return surfaces.require_frame(lesion)


def _place_as_given(
    surfaces: WhiteSurfaces, volume: Volume, values: np.ndarray, image: ScalarImage, path: Path
) -> Placement:
    """No file says in which direction it was estimated, so the image has the last word on that."""
    boundary, frames, warnings = surfaces.boundary, surfaces.candidates(volume), tuple[str, ...]()
    readings, is_fsl = (
        ([np.eye(4)], False)
        if path == IDENTITY
        else read_transform(path, surfaces.own_image or volume, volume)
    )
    options = [(reading @ frame, frame) for reading in readings for frame in frames]
    fit = (
        None
        if is_region(values, volume)
        else register_boundary(boundary, image, [each for each, _ in options])
    )
    if fit is None:
        frame = surfaces.require_frame(volume) if surfaces.frames else frames[0]
        if not lacks_contrast(boundary, image, readings[0] @ frame) and not is_region(values, volume):
            warnings = (
                f"{volume.path} does not fit the surfaces, with or without {path}; check the report.",
            )
        return Placement(surfaces, volume, values, readings[0] @ frame, frame, "given", warnings=warnings)
    errors = [boundary.distance(pose, fit) for pose, _ in options]
    best = int(np.argmin(errors))
    if best >= len(frames) and min(errors[: len(frames)]) < 2 * errors[best] + _IN_REGISTER:
        best = int(np.argmin(errors[: len(frames)]))
    if best >= len(frames):
        warnings = (f"{path} was estimated in the other direction, so its inverse was used.",)
    if errors[best] > _NEAR:
        cause = f"{path} puts {volume.path} {errors[best]:.0f} mm from where it fits the surfaces"
        if is_fsl:
            reference = (surfaces.own_image or volume).path
            raise ValueError(
                f"{cause}; FSL's matrix must be for the grid of {reference}. Leave it out to register."
            )
        warnings += (f"{cause}; leave it out to register.",)
    pose, frame = options[best]
    return Placement(
        surfaces, volume, values, pose, frame, "given", agreement(boundary, image, pose), warnings
    )


def _same_grid(first: Volume, second: Volume) -> bool:
    """In any order of storage."""
    corners = [
        apply_affine(each.affine, list(itertools.product(*[(0, length - 1) for length in each.shape])))
        for each in (first, second)
    ]
    return sorted(first.shape) == sorted(second.shape) and KDTree(corners[0]).query(corners[1])[0].max() < 0.1
