"""The labelled cortices under NEUROSPHERE_DATA, and a cache that registers each hemisphere only once."""

import pickle
import re
import zlib
from functools import cache
from pathlib import Path

import numpy as np

from neurosphere.cortex import Hemisphere
from neurosphere.cortex.analysis.metrics import plain_name
from neurosphere.cortex.networks.maps import SharedSphere
from neurosphere.cortex.networks.store import ParcellationModel
from neurosphere.cortex.registration.fsaverage import register_to_fsaverage
from neurosphere.cortex.surfaces.hemisphere import HEMIS
from neurosphere.cortex.surfaces.islands import remove_islands
from neurosphere.cortex.training.examples import Example, example_at
from neurosphere.io.meshes.labels import Labels, read_labels
from neurosphere.io.meshes.maps import read_vertex_map
from neurosphere.io.meshes.surfaces import Mesh, read_mesh
from validation.common import real_data

MANUAL = "labels.DKT31.manual"
#: The people whom each shipped model is calibrated and scored on, and not trained on.
HELD_OUT = {
    "aparc": ("cfmi-sub-09", "102311"),
    "aparc.a2009s": ("cfmi-sub-09", "102311"),
    "aparc.DKTatlas": (
        *(
            f"{site}-{number}"
            for site in ("MMRR-21", "NKI-RS-22", "NKI-TRT-20", "OASIS-TRT-20")
            for number in (5, 15)
        ),
        *("HLN-12-5", "HLN-12-10"),
    ),
}


# The Desikan-Killiany regions of each of the template's lobes.
LOBES = (
    "frontal|^pars|precentral|paracentral",
    "parietal|supramarginal|postcentral|precuneus",
    "temporal|bankssts|fusiform|entorhinal|parahippocampal",
    "occipital|lingual|^cuneus|pericalcarine",
    "cingulate",
    "insula",
)


def in_lobes(labels: Labels) -> np.ndarray:
    """Masks (lobes, vertices)."""
    rows = [[bool(re.search(lobe, plain_name(name))) for name in labels.names] for lobe in LOBES]
    return np.array(rows)[:, labels.indices]


@cache
def atlas_on_fsaverage(hemi: str, atlas: str) -> Labels:
    """DKT numbers its regions as Desikan-Killiany does."""
    return read_labels(real_data("cortex") / f"hcp39/{hemi}.{atlas if 'a2009s' in atlas else 'aparc'}.annot")


@cache
def icosphere() -> Mesh:
    mesh = read_mesh(real_data("cortex") / "hcp39/lh.sphere.reg")
    inward = np.linalg.det(mesh.vertices[mesh.faces]) < 0
    return Mesh(mesh.vertices, np.where(inward[:, None], mesh.faces[:, ::-1], mesh.faces))


def labelled(hemisphere: Hemisphere, atlas: str, labels: Labels) -> Hemisphere:
    """Give it ``labels`` under FreeSurfer's table, with all that is not cortex as the background."""
    table = atlas_on_fsaverage(hemisphere.hemi, atlas)
    rows = {plain_name(name): row for row, name in reversed(list(enumerate(table.names)))}
    lookup = np.array([rows[plain_name(name)] for name in labels.names], dtype=np.int32)
    hemisphere.labels = Labels(lookup[labels.indices], table.names, table.colours)
    return hemisphere


def packed(group: str, atlas: str, names: str = "*") -> list[Hemisphere]:
    """The people of ``"mindboggle"`` or ``"individuals"`` who have the atlas. Twins count as one subject."""
    found, sphere = [], icosphere()
    for path in sorted((real_data("cortex") / group).glob(f"{names}.npz")):
        arrays = np.load(path)
        for hemi in (hemi for hemi in HEMIS if f"{hemi}.{atlas}" in arrays):
            each = Hemisphere(
                hemi,
                sphere.vertices,
                sphere.faces,
                curv=arrays[f"{hemi}.curv"] / 200,
                sulc=arrays[f"{hemi}.sulc"] / 20,
                subject="Twins-2" if path.stem.startswith("Twins-2") else path.stem,
                sources={"sphere": f"{group}.{path.stem}.{hemi}"},
            )
            each.white = Mesh((arrays[f"{hemi}.white"].T / 50).astype(np.float32), sphere.faces)
            table, indices = atlas_on_fsaverage(hemi, atlas), arrays[f"{hemi}.{atlas}"].astype(np.int32)
            found.append(labelled(each, atlas, Labels(indices.clip(0), table.names, table.colours)))
    return found


def hcp_32k(atlas: str) -> list[Hemisphere]:
    """Two people with their own labels, on FreeSurfer's surfaces."""
    found = []
    for folder in sorted((real_data("cortex") / "hcp-32k").iterdir()):
        for hemi in HEMIS:
            files = {
                kind: next(folder.glob(f"*.{hemi[0].upper()}.{kind}.32k_fs_LR.*"))
                for kind in ("sphere", "white", "curvature", "sulc", atlas)
            }
            sphere = read_mesh(files["sphere"])
            each = Hemisphere(
                hemi,
                sphere.vertices,
                sphere.faces,
                curv=read_vertex_map(files["curvature"]),
                sulc=read_vertex_map(files["sulc"]),
                subject=folder.name,
                sources={"sphere": f"hcp-32k.{folder.name}.{hemi}"},
            )
            each.white = read_mesh(files["white"])
            found.append(labelled(each, atlas, read_labels(files[atlas])))
    return found


def hcp39(atlas: str) -> list[Hemisphere]:
    """People on FreeSurfer's registered sphere, who all have the atlas itself as their labels."""
    found, sphere = [], icosphere()
    for folder in sorted(path for path in (real_data("cortex") / "hcp39").iterdir() if path.is_dir()):
        for hemi in HEMIS:
            maps = {kind: read_vertex_map(folder / f"{hemi}.{kind}") for kind in ("curv", "sulc")}
            sources = {"sphere": f"hcp39.{folder.name}.{hemi}"}
            each = Hemisphere(
                hemi, sphere.vertices, sphere.faces, **maps, subject=folder.name, sources=sources
            )
            found.append(labelled(each, atlas, atlas_on_fsaverage(hemi, atlas)))
    return found


class Cache:
    """Keeps registrations and examples in ``folder``, by the names that the readers above give."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._loaded = folder, dict[Path, Example]()
        folder.mkdir(parents=True, exist_ok=True)

    def points(self, hemisphere: Hemisphere, frame: SharedSphere) -> tuple[np.ndarray, np.ndarray | None]:
        """Its vertices on the shared sphere, and their misfit."""
        if (name := hemisphere.sources["sphere"]).startswith("hcp39") or not frame.registered:
            return hemisphere.sphere.vertices, None
        if not (path := self._folder / f"{name}.npz").exists():
            found = register_to_fsaverage(hemisphere)
            np.savez(path, vertices=found.sphere.vertices, misfit=found.misfit)
        return np.load(path)["vertices"], np.load(path)["misfit"]

    def example(self, hemisphere: Hemisphere, frame: SharedSphere) -> Example:
        name = f"{hemisphere.sources['sphere']}.{zlib.crc32(hemisphere.labels.indices):x}"
        path = self._folder / f"{name}.{frame.nside}.{frame.registered}.pickle"
        if not path.exists():
            path.write_bytes(pickle.dumps(example_at(hemisphere, frame, *self.points(hemisphere, frame))))
        if path not in self._loaded:
            self._loaded[path] = pickle.loads(path.read_bytes())
        return self._loaded[path]

    def labelling(
        self, hemisphere: Hemisphere, model: ParcellationModel, *, prior: bool = False
    ) -> tuple[Labels, np.ndarray]:
        """What `predict` gives, with its confidence; or the model's prior alone."""
        network, table = model.network, model.table(hemisphere.hemi)
        points, misfit = self.points(hemisphere, network.frame)
        if prior:
            logits = (network.frequencies(hemisphere.hemi) + 1e-3).log()
        else:
            logits = network.mean_logits(self.example(hemisphere, network.frame).maps)
        probabilities = np.zeros((len(points), len(table.names)), np.float32)
        logits = logits / model.description.temperature
        probabilities[:, table.regions] = network.at_vertices(logits, hemisphere.hemi, points)
        indices = remove_islands(probabilities.argmax(axis=1).astype(np.int32), hemisphere.sphere)
        confidence = probabilities[np.arange(len(indices)), indices] * (1 if misfit is None else 1 - misfit)
        return Labels(indices, table.names, table.colours), confidence
