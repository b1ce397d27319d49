"""A subject's anatomy on the grid of an image: its labelled volumes and its tissues."""

from collections.abc import Mapping, Sequence

import numpy as np

from neurosphere.cortex.analysis.placement import Placement
from neurosphere.cortex.analysis.regions import (
    VolumeRegion,
    cortical_regions,
    node_order,
    subcortical_regions,
)
from neurosphere.cortex.analysis.tissues import five_tissues, read_segmentation
from neurosphere.cortex.analysis.volumes import USUAL_THICKNESS, fill_ribbon, pial_of
from neurosphere.cortex.surfaces.anatomy import Anatomy
from neurosphere.io.meshes.labels import Labels


class ReferenceImage:
    """What does not depend on the atlas. The methods take an atlas's labels by hemisphere."""

    def __init__(self, subject: Sequence[Anatomy], placement: Placement) -> None:
        self.placement, self.volume = placement, placement.volume
        self.whites, self.pials, self.ribbons = {}, {}, {}
        for each in subject:
            hemi, white = each.files.hemi, each.surfaces["white"]
            pial = pial_of(white, each.surfaces.get("pial"), each.maps.get("thickness", USUAL_THICKNESS))
            self.whites[hemi], self.pials[hemi] = white, pial
            self.ribbons[hemi] = fill_ribbon(
                white, pial, each.files.paths["white"], self.volume, placement.pose
            )
        self.segmentation = read_segmentation(placement.surfaces)
        self.warnings = [
            *placement.warnings,
            *(text for each in self.ribbons.values() for text in each.warnings),
        ]

    def label(self, atlas: str, labels: Mapping[str, Labels]) -> tuple[np.ndarray, list[VolumeRegion]]:
        """FreeSurfer's numbers on the grid, and the regions in the order of a connectome's nodes."""
        voxels, regions = np.zeros(self.volume.shape, dtype=np.int16), []
        for hemi, ribbon in self.ribbons.items():
            numbers = np.zeros(len(labels[hemi].names), dtype=np.int16)
            for region in cortical_regions(atlas, hemi, labels[hemi]):
                numbers[region.row] = region.number
                regions.append(region)
            found = numbers[labels[hemi].indices[ribbon.vertices]]
            voxels.flat[ribbon.voxels[found > 0]] = found[found > 0]
        if self.segmentation:
            deep = [region for hemi in self.ribbons for region in subcortical_regions(hemi)]
            aseg = self.segmentation.resample(self.placement.to_voxels, self.volume.shape)
            voxels = np.where(np.isin(aseg, [region.number for region in deep]), aseg, voxels)
            regions += deep
        return voxels, node_order(regions)

    def points(self, region: VolumeRegion, labels: Mapping[str, Labels]) -> np.ndarray:
        """Its vertices halfway through the cortex, or its voxels; in the surfaces' coordinates."""
        if region.row is None:
            assert self.segmentation
            return self.segmentation.points(region.number)
        own = labels[region.hemi].indices == region.row
        return (self.whites[region.hemi].vertices[own] + self.pials[region.hemi][own]) / 2

    def tissues(self) -> np.ndarray:
        """The five-tissue image, given both hemispheres."""
        return five_tissues(
            [*self.whites.values()], [*self.pials.values()], self.segmentation, self.placement
        )
