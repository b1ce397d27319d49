"""The names of what the commands write."""

from collections.abc import Sequence
from dataclasses import dataclass

from neurosphere.cortex.surfaces.hemisphere import PARTS
from neurosphere.cortex.surfaces.subjects import HemisphereFiles

#: What ``predict`` may have left in a folder, for any hemisphere and atlas.
OUTPUT_PATTERNS = ("?h.*.label.gii",)


@dataclass(frozen=True)
class Names:
    """FreeSurfer's names, where it has one."""

    regions: str = "regions.tsv"
    report: str = "report.html"
    sidecar: str | None = "parcellation.json"

    def parcellation(self, hemi: str, atlas: str) -> list[str]:
        """The labels as annot and GIFTI, their confidence, and their statistics."""
        return [
            f"{hemi}.{atlas}.{ending}" for ending in ("annot", "label.gii", "confidence.shape.gii", "stats")
        ]

    def registration(self, hemi: str) -> list[str]:
        return [f"{hemi}.sphere.reg", f"{hemi}.sphere.reg.surf.gii"]

    def made(self, hemi: str, part: str) -> str:
        return f"{hemi}.{part}"

    def volume(self, atlas: str) -> list[str]:
        """The image, its lookup table, and the table that numbers its regions from 1."""
        return [f"{atlas}.nii.gz", f"{atlas}.lut.txt", f"{atlas}.nodes.txt"]

    def own(self, files: Sequence[HemisphereFiles], atlases: Sequence[str]) -> list[str]:
        """The files that belong to one hemisphere each."""
        return [
            name
            for each in files
            for name in (
                *(name for atlas in atlases for name in self.parcellation(each.hemi, atlas)),
                *self.registration(each.hemi),
                *(self.made(each.hemi, part) for part in PARTS if part not in each.paths),
            )
        ]

    def shared(self, volumes: Sequence[str] = ()) -> list[str]:
        """The files that cover both hemispheres."""
        tables = filter(None, [self.regions, self.sidecar, self.report])
        return [*tables, *(name for atlas in volumes for name in self.volume(atlas))]
