"""The names of what the commands write."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

#: What ``predict`` may have left in a folder, for any hemisphere and atlas.
OUTPUT_PATTERNS = ("?h.*.label.gii",)


@dataclass(frozen=True)
class Names:
    """The files of a parcellation. Each hemisphere has labels as .annot and GIFTI, and confidence."""

    sides: dict[str, list[str]]
    regions: str = "regions.tsv"
    report: str = "report.html"
    sidecar: str | None = "parcellation.json"

    @classmethod
    def plain(cls, atlas: str, sides: Sequence[str]) -> "Names":
        endings = "annot", "label.gii", "confidence.shape.gii"
        return cls({hemi: [f"{hemi}.{atlas}.{ending}" for ending in endings] for hemi in sides})

    @property
    def all(self) -> list[str]:
        return [*chain(*self.sides.values()), *filter(None, [self.regions, self.sidecar, self.report])]
