"""Measure the registration to fsaverage, and all that is made from a white surface.

    NEUROSPHERE_DATA=... python -m validation.registration native|lesions|time [--threads 2]
    NEUROSPHERE_DATA=... python -m validation.registration spheres SUBJECTS_DIR... --record FILE

`spheres` registers each hemisphere from its own sphere and from its white surface alone. It appends to its
record, and goes on from there when it is run again.
"""

import json
import shutil
import tempfile
from copy import copy
from functools import cache
from pathlib import Path

import nibabel as nib
import numpy as np

from neurosphere.cortex import Hemisphere, dice, read_hemisphere, register_to_fsaverage
from neurosphere.cortex.analysis.volumes import fill_ribbon
from neurosphere.cortex.networks.labelling import parcellate
from neurosphere.cortex.networks.store import ParcellationModel, choose_model
from neurosphere.cortex.registration.atlases import AtlasReader
from neurosphere.cortex.registration.fsaverage import project_atlas
from neurosphere.cortex.surfaces.hemisphere import HEMIS, unit_sphere
from neurosphere.cortex.surfaces.resample import vote
from neurosphere.cortex.surfaces.topology import signed_volumes
from neurosphere.io.meshes.labels import Labels
from neurosphere.io.meshes.scanner import open_volume, scanner_frames
from neurosphere.io.meshes.surfaces import Mesh, read_mesh
from validation.common import parser_for, print_table, real_data, timed_command
from validation.cortex_data import MANUAL, in_lobes

LESIONS = {"frontal": 0, "parietal": 1, "temporal": 2, "occipital": 3}


def degrees_between(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.degrees(np.median(np.linalg.norm(first - second, axis=1))))


def distortion(sphere: np.ndarray, white: Mesh) -> tuple[float, float]:
    """The SDs of log2 of the ratios of vertex areas and of edge lengths, to the white surface's."""
    start, end = white.faces[:, 0], white.faces[:, 1]
    areas = Mesh(sphere, white.faces).vertex_areas() / white.vertex_areas()
    lengths = [
        np.linalg.norm(each[start] - each[end], axis=1).clip(1e-6) for each in (sphere, white.vertices)
    ]
    return float(np.log2(areas).std()), float(np.log2(lengths[0] / lengths[1]).std())


def from_white(hemisphere: Hemisphere) -> Hemisphere:
    return Hemisphere.from_white(hemisphere.hemi, hemisphere.white.vertices, hemisphere.white.faces)


def native_figures(data: Path, hemi: str) -> list[dict[str, object]]:
    surf, model = data / "native/surf", choose_model(None, "aparc", "cpu")
    given = read_hemisphere(data / "native", hemi, atlas="aparc")
    theirs = unit_sphere(read_mesh(surf / f"{hemi}.sphere.reg"), "sphere.reg").vertices
    atlas = AtlasReader([hemi]).read(data / "atlases/lh.schaefer200-yeo17.annot").hemis[hemi]
    true, columns = vote(atlas.labels.indices, atlas.sphere, theirs), []
    for hemisphere in given, from_white(given):
        registered = register_to_fsaverage(hemisphere)
        points = registered.sphere.vertices
        columns.append(
            {
                "Distance from FreeSurfer's, °": f"{degrees_between(points, theirs):.2f}",
                "Folded triangles": int((signed_volumes(points, registered.sphere.faces) <= 0).sum()),
                "Distortion of areas, lengths": "{:.2f}, {:.2f}".format(*distortion(points, given.white)),
                "FreeSurfer's distortion": "{:.2f}, {:.2f}".format(*distortion(theirs, given.white)),
                "Schaefer-200 Dice": f"{dice(project_atlas(atlas, registered).indices, true):.3f}",
                "`aparc` Dice": f"{dice(parcellate(hemisphere, model, registered).labels, given.labels):.3f}",
            }
        )
    for name in "curv", "sulc":
        made, known = getattr(hemisphere, name), getattr(given, name)
        print(
            f"{hemi}.{name}: correlation {np.corrcoef(made, known)[0, 1]:.3f}, "
            f"SD {made.std() / known.std():.2f} of FreeSurfer's"
        )
    grid, pial = open_volume(data / "native/mri/aparc+aseg.mgz"), read_mesh(surf / f"{hemi}.pial").vertices
    (frame,) = scanner_frames(surf / f"{hemi}.white")
    ribbon = fill_ribbon(given.white, pial, surf / f"{hemi}.white", grid, frame)
    ours = ribbon.voxels[given.labels.indices[ribbon.vertices] > 0]
    numbers = np.asarray(nib.load(grid.path).dataobj).ravel() - (1000 if hemi == "lh" else 2000)
    cortex = (numbers > 0) & (numbers < 1000)
    print(f"{hemi} ribbon: Dice {2 * cortex[ours].sum() / (len(ours) + cortex.sum()):.3f}\n")
    return columns


def add_lesion(hemisphere: Hemisphere, inside: np.ndarray) -> Hemisphere:
    """With curv and sulc at their 90th percentiles ``inside``."""
    changed = copy(hemisphere)
    changed.curv, changed.sulc = (
        np.where(inside, np.quantile(each, 0.9), each) for each in (hemisphere.curv, hemisphere.sulc)
    )
    return changed


def dice_over(part: np.ndarray, found: Labels, true: Labels) -> float:
    return dice(*(Labels(each.indices[part], each.names, each.colours) for each in (found, true)))


def lesion_rows(data: Path, hemi: str, white: bool) -> list[list[str]]:
    model, healthy = choose_model(None, "aparc", "cpu"), read_hemisphere(data / "native", hemi, atlas="aparc")
    healthy.white = healthy.white if white else None
    before, rows = parcellate(healthy, model), []
    for lobe, row in LESIONS.items():
        inside = in_lobes(healthy.labels)[row]
        after = parcellate(add_lesion(healthy, inside), model)
        figures = [
            " → ".join(f"{dice_over(~inside, each.labels, healthy.labels):.3f}" for each in (before, after)),
            " → ".join(f"{each.confidence[inside].mean():.2f}" for each in (before, after)),
            f"{(after.labels.indices == healthy.labels.indices)[inside].mean():.2f}",
        ]
        rows.append(
            [
                f"{HEMIS[hemi].capitalize()} {lobe}",
                *figures,
                "yes" if lobe in " ".join(after.warnings) else "no",
            ]
        )
    return rows


def compare_routes(subject: Path, hemi: str) -> dict[str, float]:
    """Dice is the shipped model's: DKT against manual labels where there are any, and otherwise `aparc`."""
    manual = (subject / f"label/{hemi}.{MANUAL}.annot").exists()
    given = read_hemisphere(subject, hemi, atlas=MANUAL if manual else "aparc")
    both = first, second = [register_to_fsaverage(each) for each in (given, from_white(given))]
    model = shipped_model("aparc.DKTatlas" if manual else "aparc")
    scores = [dice(parcellate(each.hemisphere, model, each).labels, given.labels) for each in both]
    figures = {
        "distance": degrees_between(
            first.sphere.vertices[first.cortex], second.sphere.vertices[first.cortex]
        ),
        "sphere": scores[0],
        "white": scores[1],
        "correlation": min(each.quality["registered_correlation"] for each in both),
        "strain": max(each.quality["strain"] for each in both),
        "folded": sum(
            int((signed_volumes(each.sphere.vertices, each.sphere.faces) <= 0).sum()) for each in both
        ),
        "warnings": len(first.warnings + second.warnings),
    }
    return {name: round(value, 4) for name, value in figures.items()}


@cache
def shipped_model(atlas: str) -> ParcellationModel:
    return choose_model(None, atlas, "cpu")


def route_rows(record: dict[str, dict[str, float]]) -> list[list[str]]:
    distance, sphere, white = np.array(
        [[each[key] for each in record.values()] for key in ("distance", "sphere", "white")]
    )
    columns = {
        "Median distance between the two registrations, °": (distance, 2),
        "Dice from the sphere": (sphere, 3),
        "Dice from the white surface": (white, 3),
        "Dice lost without the sphere": (sphere - white, 3),
    }
    return [
        [name, *(f"{each:.{digits}f}" for each in np.quantile(values, [0, 0.5, 1]))]
        for name, (values, digits) in columns.items()
    ]


def compare_spheres(folders: list[Path], record: Path) -> None:
    done = dict(map(json.loads, record.read_text().splitlines())) if record.exists() else {}
    for subject in (path.parent for folder in folders for path in sorted(folder.glob("*/surf"))):
        for hemi in (hemi for hemi in HEMIS if f"{subject.name}/{hemi}" not in done):
            done[name := f"{subject.name}/{hemi}"] = compare_routes(subject, hemi)
            with record.open("a") as file:
                print(json.dumps([name, done[name]]), file=file)
    print_table(["Over all hemispheres", "Least", "Median", "Greatest"], route_rows(done))
    print("The worst:", ", ".join(sorted(done, key=lambda name: done[name]["white"])[:5]))


def time_commands(data: Path, threads: int) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for hemi in HEMIS:
            shutil.copy(data / f"native/surf/{hemi}.white", folder)
        for title, subject in ("With its spheres", data / "native"), ("White surfaces alone", folder):
            command = ["predict", subject, "-o", folder / title, "--force"]
            wall, memory = np.median([timed_command("cortex", command, threads) for _ in range(3)], axis=0)
            rows.append([title, f"{wall:.1f}", f"{memory:.2f}"])
    print_table([f"{threads} thread(s)", "Whole command, s", "Peak memory, GiB"], rows)


def main() -> None:
    parser = parser_for(__doc__, model=False)
    parser.add_argument("part", choices=["native", "lesions", "spheres", "time"])
    parser.add_argument("subjects", type=Path, nargs="*")
    parser.add_argument("--record", type=Path, default=Path("spheres.jsonl"))
    parser.add_argument("--threads", type=int, default=2)
    options, data = parser.parse_args(), real_data("cortex")
    if options.part == "native":
        columns = [column for hemi in HEMIS for column in native_figures(data, hemi)]
        heading = [
            f"{word.capitalize()}, {start}" for word in HEMIS.values() for start in ("sphere", "white")
        ]
        print_table(["From", *heading], ([key, *(each[key] for each in columns)] for key in columns[0]))
    elif options.part == "lesions":
        rows = (
            [*row, bare[1], bare[3]]
            for hemi in HEMIS
            for row, bare in zip(*(lesion_rows(data, hemi, white) for white in (True, False)), strict=True)
        )
        columns = ["Dice outside, healthy → lesioned", "Confidence inside", "Accuracy inside", "Lobe named"]
        print_table(["Lobe", *columns, "Without white: Dice", "Accuracy"], rows)
    elif options.part == "spheres":
        compare_spheres(options.subjects, options.record)
    else:
        time_commands(data, options.threads)


if __name__ == "__main__":
    main()
