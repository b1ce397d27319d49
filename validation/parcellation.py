"""Score the shipped parcellation models on people whom they were not trained on.

    NEUROSPHERE_DATA=... python -m validation.parcellation [--cache FOLDER]

It prints the model card's tables, and writes every region's figures to validation/results/parcellation.json.
"""

import json
import tempfile
from collections import defaultdict
from copy import copy
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from neurosphere.cortex import Hemisphere, read_hemisphere
from neurosphere.cortex.analysis.metrics import compare
from neurosphere.cortex.networks.labelling import parcellate
from neurosphere.cortex.networks.store import SHIPPED_ATLASES, ParcellationModel, choose_model
from neurosphere.cortex.surfaces.hemisphere import HEMIS, known_labels
from neurosphere.io.meshes.labels import Labels
from neurosphere.io.meshes.maps import read_vertex_map
from neurosphere.io.meshes.surfaces import read_mesh
from validation.common import parser_for, print_table, real_data
from validation.cortex_data import (
    HELD_OUT,
    MANUAL,
    Cache,
    atlas_on_fsaverage,
    hcp_32k,
    icosphere,
    labelled,
    packed,
)

RECORD = Path(__file__).with_name("results") / "parcellation.json"


def dice(hemisphere: Hemisphere, model: ParcellationModel) -> float:
    return compare(parcellate(hemisphere, model).labels, known_labels(hemisphere)).dice


def rotated(hemisphere: Hemisphere, rotation: Rotation) -> Hemisphere:
    mesh = hemisphere.sphere
    copy = Hemisphere(
        hemisphere.hemi, rotation.apply(mesh.vertices), mesh.faces, curv=hemisphere.curv, sulc=hemisphere.sulc
    )
    copy.labels = hemisphere.labels
    return copy


def native(atlas: str) -> list[Hemisphere]:
    found = [read_hemisphere(real_data("cortex") / "native", hemi, atlas=atlas) for hemi in HEMIS]
    for each in found:
        each.sources["sphere"] = f"native.{each.hemi}"
    return [labelled(each, atlas, each.labels) for each in found]


def groups(atlas: str) -> dict[str, list[Hemisphere]]:
    if atlas == "aparc.DKTatlas":
        people = {"`mindboggle`": packed("mindboggle", MANUAL)}
    else:
        people = {"`individuals`": packed("individuals", atlas), "`hcp-32k`": hcp_32k(atlas)}
    held_out = {
        name: [each for each in group if each.subject in HELD_OUT[atlas]] for name, group in people.items()
    }
    return held_out | {"`native`": native(atlas)}


def without_white(hemisphere: Hemisphere) -> Hemisphere:
    bare = copy(hemisphere)
    bare.white, bare.sources = None, bare.sources | {"sphere": f"{bare.sources['sphere']}.bare"}
    return bare


def thickness(hemisphere: Hemisphere) -> np.ndarray | None:
    """The rebuilt surfaces have none. For `native` it is the distance from white to pial."""
    group, data = hemisphere.sources["sphere"].split(".")[0], real_data("cortex")
    if group == "native":
        pial = read_mesh(data / f"native/surf/{hemisphere.hemi}.pial")
        return np.linalg.norm(pial.vertices - hemisphere.white.vertices, axis=1)
    files = (data / "hcp-32k" / hemisphere.subject).glob(f"*.{hemisphere.hemi[0].upper()}.thickness.*")
    return read_vertex_map(next(files)) if group == "hcp-32k" else None


def measures(hemisphere: Hemisphere, labels: Labels) -> dict[tuple[str, str], float]:
    """Each cortical region's area in mm², and its mean thickness in mm."""
    areas, depth, found = hemisphere.white.vertex_areas(), thickness(hemisphere), {}
    for row in np.unique(labels.indices[labels.indices > 0]):
        found["area", labels.names[row]] = float(areas[labels.indices == row].sum())
        if depth is not None:
            found["thickness", labels.names[row]] = float(depth[labels.indices == row].mean())
    return found


def agreement(pairs: np.ndarray) -> dict[str, float]:
    """Of (hemispheres, [found, true]): the bias and its standard error, the error, and Lin's concordance."""
    differences = 100 * (pairs[:, 0] - pairs[:, 1]) / pairs[:, 1].mean()
    spread = np.cov(pairs.T, bias=True)
    return {
        "bias_percent": differences.mean(),
        "standard_error": differences.std(ddof=1) / len(pairs) ** 0.5,
        "error_percent": np.abs(differences).mean(),
        "concordance": 2 * spread[0, 1] / (spread.trace() + np.diff(pairs.mean(axis=0))[0] ** 2),
    }


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over ten bins of confidence."""
    return np.abs(np.bincount((10 * confidence).astype(int).clip(0, 9), confidence - right)).sum() / len(
        right
    )


def by_freesurfer(hemisphere: Hemisphere, atlas: str) -> float:
    """FreeSurfer's own registration, and the atlas on fsaverage."""
    points = read_mesh(real_data("cortex") / f"native/surf/{hemisphere.hemi}.sphere.reg").vertices
    labels, nearest = (
        atlas_on_fsaverage(hemisphere.hemi, atlas),
        KDTree(icosphere().vertices).query(points)[1],
    )
    return compare(Labels(labels.indices[nearest], labels.names, labels.colours), hemisphere.labels).dice


def examine(atlas: str, cache: Cache) -> dict:
    model, rows, pairs = choose_model(None, atlas, "cpu"), {}, defaultdict(list)
    for name, group in groups(atlas).items():
        figures = rows[name] = defaultdict(list)
        for each in group:
            labels, confidence = cache.labelling(each, model)
            cortex = labels.indices > 0
            figures["dice"].append(compare(labels, each.labels).dice)
            figures["prior"].append(compare(cache.labelling(each, model, prior=True)[0], each.labels).dice)
            if name in ("`native`", "`hcp-32k`"):
                bare = cache.labelling(without_white(each), model)[0]
                figures["without white"].append(compare(bare, each.labels).dice)
            figures["confidence"].append(confidence[cortex].mean())
            figures["accuracy"].append((right := (labels.indices == each.labels.indices)[cortex]).mean())
            figures["calibration error"].append(calibration_error(confidence[cortex], right))
            if name == "`native`" and "DKT" not in atlas:
                figures["FreeSurfer's registration"].append(by_freesurfer(each, atlas))
            if "DKT" in atlas:
                areas = [
                    measures(each, one)["area", "caudalanteriorcingulate"] for one in (labels, each.labels)
                ]
                figures["caudal anterior cingulate, over the reference's area"].append(areas[0] / areas[1])
            if name != "`native`" or "DKT" not in atlas:  # manual and automatic labels are not pooled
                found = measures(each, labels)
                for key, true in measures(each, each.labels).items():
                    if key in found or key[0] == "area":
                        pairs[key].append((found.get(key, 0), true))
    regions = defaultdict(dict)
    for (measure, region), values in pairs.items():
        if len(values) > 1:
            regions[measure][region] = agreement(np.array(values))
    return {"temperature": model.description.temperature, "groups": rows, "regions": regions}


def report(results: dict) -> None:
    cases = [
        ([f"`{atlas}`", name], each) for atlas in results for name, each in results[atlas]["groups"].items()
    ]
    keys = ["prior", "dice", "without white", "confidence", "accuracy", "calibration error"]
    print_table(
        ["", "", *keys, "worst", "r of confidence with Dice"],
        (
            [
                *title,
                *(f"{np.mean(each[key]):.3f}" if key in each else "" for key in keys),
                f"{min(each['dice']):.3f}",
                f"{np.corrcoef(each['confidence'], each['dice'])[0, 1]:.2f}" if len(each["dice"]) > 2 else "",
            ]
            for title, each in cases
        ),
    )
    rows = []
    for atlas in results:
        for measure, regions in results[atlas]["regions"].items():
            bias, error, scatter, concordance = np.array([list(each.values()) for each in regions.values()]).T
            worst = np.abs(bias).argmax()
            medians = [
                f"{np.median(np.abs(bias)):.1f}",
                f"{np.median(scatter):.1f}",
                f"{np.median(concordance):.2f}",
            ]
            largest = f"{list(regions)[worst]}, {bias[worst]:+.0f} ± {error[worst]:.0f}"
            rows.append(
                [f"`{atlas}`", measure, *medians, f"{np.sum(np.abs(bias) > 10)} of {len(bias)}", largest]
            )
    print_table(
        ["", "", "Median bias, %", "Median error, %", "Concordance", "Biased by over 10%", "Largest"], rows
    )
    report_areas(results)


def report_areas(results: dict) -> None:
    """Each region's bias and error of area, in percent."""
    desikan, destrieux, dkt = (
        {
            region: f"{round(each['bias_percent']):+d}, {each['error_percent']:.0f}"
            for region, each in sorted(results[atlas]["regions"]["area"].items())
        }
        for atlas in SHIPPED_ATLASES
    )
    for heading, entries in (
        (["Region", "`aparc`", "DKT"], [[name, cell, dkt.get(name, "")] for name, cell in desikan.items()]),
        (["Region", "Destrieux"], [list(each) for each in destrieux.items()]),
    ):
        height = -(-len(entries) // 3)
        entries += [[""] * len(heading)] * (3 * height - len(entries))
        print_table(
            3 * heading, ([cell for each in entries[row::height] for cell in each] for row in range(height))
        )


def main() -> None:
    parser = parser_for(__doc__, model=False)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cache", type=Path, metavar="FOLDER", help="keeps the registrations")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    with tempfile.TemporaryDirectory() as folder:
        cache = Cache(options.cache or Path(folder))
        results = {atlas: examine(atlas, cache) for atlas in SHIPPED_ATLASES}
    rounded = json.loads(json.dumps(results, default=float), parse_float=lambda text: round(float(text), 4))
    RECORD.parent.mkdir(exist_ok=True)
    RECORD.write_text(json.dumps(rounded, indent=1) + "\n")
    report(rounded)


if __name__ == "__main__":
    main()
