"""The names of what the commands write."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from neurosphere.cortex.surfaces.anatomy import Anatomy
from neurosphere.cortex.surfaces.hemisphere import PARTS

#: How the name of each kind of a hemisphere's file ends: as FreeSurfer would have it, and in a BIDS study.
PARCELLATION = {
    "annot": ("{}.annot", "seg-{}_dseg.annot"),
    "gifti": ("{}.label.gii", "seg-{}_dseg.label.gii"),
    "confidence": ("{}.confidence.shape.gii", "seg-{}_desc-confidence_probseg.shape.gii"),
    "stats": ("{}.stats", "seg-{}_morph.stats"),
}
_SURFACES = {
    "sphere.reg": "space-fsaverage_desc-reg_sphere.reg",
    "sphere.reg.surf.gii": "space-fsaverage_desc-reg_sphere.surf.gii",
    "sphere": "sphere.surf.gii",
    "inflated": "inflated.surf.gii",
    "white.repaired": "desc-repaired_white.surf.gii",
    "cortex.label": "desc-cortex_mask.shape.gii",
}
_DERIVED = {
    "inflated": {"white"},
    "area": {"white"},
    "thickness": {"white", "pial"},
    "volume": {"white", "pial"},
}
REGISTRATION = ("sphere.reg", "sphere.reg.surf.gii")
REGIONS, REPORT, SIDECAR = "regions.tsv", "report.html", "parcellation.json"


def atlas_label(atlas: str) -> str:
    """BIDS allows only letters and digits."""
    return re.sub(r"[\W_]", "", atlas, flags=re.ASCII) or "custom"


def volume_names(atlas: str) -> list[str]:
    """The image, its lookup table, and the table that numbers its regions from 1."""
    return [f"{atlas}.nii.gz", f"{atlas}.lut.txt", f"{atlas}.nodes.txt"]


@dataclass(frozen=True)
class CortexNames:
    """FreeSurfer's names; or BIDS's, given a ``stem`` such as sub-01.

    Those that are ``taken`` are the subject's own files in the output folder, which are not written.
    """

    stem: str = ""
    taken: Collection[str] = ()

    def of(self, hemi: str, kind: str, atlas: str = "") -> str:
        if not self.stem:
            return f"{hemi}.{PARCELLATION[kind][0].format(atlas) if atlas else kind}"
        ending = _SURFACES.get(kind, f"{kind}.shape.gii")
        if atlas:
            ending = PARCELLATION[kind][1].format(atlas_label(atlas))
        return f"{self.stem}_hemi-{hemi[0].upper()}_{ending}"

    def shared(self, name: str, atlas: str) -> str:
        """Of a file that covers both hemispheres."""
        return f"{self.stem}_seg-{atlas_label(atlas)}_{name}" if self.stem else name

    def own(self, anatomy: Anatomy, atlases: Sequence[str]) -> list[str]:
        """The files that belong to one hemisphere."""
        files, known = anatomy.files, {*anatomy.maps, *anatomy.surfaces}
        derived = [kind for kind, needs in _DERIVED.items() if kind in known or known >= needs]
        kinds = *REGISTRATION, "cortex.label", *derived, *(part for part in PARTS if part not in files.paths)
        return [
            *(self.of(files.hemi, kind, atlas) for atlas in atlases for kind in PARCELLATION),
            *(self.of(files.hemi, kind) for kind in kinds if self.of(files.hemi, kind) not in self.taken),
        ]
