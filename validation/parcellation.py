"""Score and time the shipped parcellation models on cortex/native, which they were not trained on.

    NEUROSPHERE_DATA=... python -m validation.parcellation [--threads 2] [--ablation FOLDER]

With --ablation it also trains the aparc network and its ablations on the same examples, in FOLDER.
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from neurosphere.cortex import Hemisphere, read_hemisphere
from neurosphere.cortex.analysis.metrics import compare
from neurosphere.cortex.networks.config import Alignment, Recipe
from neurosphere.cortex.networks.store import SHIPPED_ATLASES, TrainedModel, choose_model
from neurosphere.cortex.pipeline import parcellate, to_vertices
from neurosphere.cortex.registration.alignment import register
from neurosphere.cortex.registration.fields import healpix_points
from neurosphere.cortex.registration.folding import folding_of
from neurosphere.cortex.surfaces.hemisphere import HEMIS, known_labels
from neurosphere.cortex.surfaces.subjects import read_study
from neurosphere.cortex.training.run import fit_network, prepare_training_sets
from neurosphere.io.meshes.labels import Labels, read_labels
from neurosphere.io.meshes.surfaces import read_mesh
from neurosphere.parallel import silent
from neurosphere.training.processes import ProcessGroup
from neurosphere.training.runs import Run
from neurosphere.training.settings import checked, read_tables
from neurosphere.training.splitting import split_subjects
from validation.common import parser_for, print_table, real_data, timed_command

RECIPE = Path(__file__).parents[1] / "pipelines" / "cortex.toml"
ABLATIONS = {
    "The network": {},
    "without the equivariant branch": {"branches": ("invariant", "anisotropic")},
    "without the invariant branch": {"branches": ("equivariant", "anisotropic")},
    "without the anisotropic branch": {"branches": ("equivariant", "invariant")},
    "without Herglotz features": {"atoms": 0},
    "without the prior": {"prior": False},
}


def dice(hemisphere: Hemisphere, model: TrainedModel) -> float:
    return compare(parcellate(hemisphere, model).labels, known_labels(hemisphere)).dice


def rotated(hemisphere: Hemisphere, rotation: Rotation) -> Hemisphere:
    mesh = hemisphere.sphere
    copy = Hemisphere(
        hemisphere.side, rotation.apply(mesh.vertices), mesh.faces, curv=hemisphere.curv, sulc=hemisphere.sulc
    )
    copy.labels = hemisphere.labels
    return copy


def atlas_dices(hemisphere: Hemisphere, model: TrainedModel, data: Path) -> dict[str, float]:
    """Of the training subjects' one label map, read at each vertex's place under each registration."""
    hemi, template = hemisphere.side, model.for_hemi(hemisphere.side)[0].template
    places = {"Position alone": hemisphere.sphere.vertices}
    for name, method in (
        ("Rigid registration and the atlas", "rigid"),
        ("Non-rigid registration and the atlas", "nonrigid"),
    ):
        registration = register(folding_of(hemisphere), template.fields, Alignment(method=method))
        places[name] = to_vertices(registration, 32, hemisphere) @ healpix_points(32).numpy()
    places["FreeSurfer's `sphere.reg` and the atlas"] = (
        read_mesh(data / f"native/surf/{hemi}.sphere.reg").vertices / 100
    )
    atlas = read_labels(data / f"hcp39/{hemi}.{model.description.atlas}.annot")
    tree = KDTree(read_mesh(data / f"hcp39/{hemi}.sphere.reg").vertices / 100)
    return {
        name: compare(
            Labels(atlas.indices[tree.query(points)[1]], atlas.names, atlas.colours), known_labels(hemisphere)
        ).dice
        for name, points in places.items()
    }


def ablate(data: Path, folder: Path) -> None:
    recipe = checked(Recipe, read_tables(RECIPE), RECIPE)
    study = read_study(data / "hcp39/manifest.tsv", "aparc", list(HEMIS), silent)
    training_sets = prepare_training_sets(
        study, split_subjects((each.subject for each in study), recipe.split), recipe, silent
    )
    native, rows = [read_hemisphere(data / "native", hemi, atlas="aparc") for hemi in HEMIS], []
    for name, change in ABLATIONS.items():
        changed = recipe.model_copy(update={"network": recipe.network.model_copy(update=change)})
        model, state = fit_network(
            training_sets,
            "aparc",
            changed,
            Run(folder / name.replace(" ", "-"), ProcessGroup()),
            None,
            silent,
        )
        figures = [state.history[-1]["dice"], *(dice(each, model) for each in native)]
        rows.append([name, *(f"{figure:.3f}" for figure in (*figures, np.mean(figures[1:])))])
    print_table(["aparc", "Held-out `hcp39`", "`native`, left", "right", "mean"], rows)


def main() -> None:
    parser = parser_for(__doc__, model=False)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--ablation", type=Path, metavar="FOLDER")
    options, data = parser.parse_args(), real_data("cortex")
    torch.set_num_threads(options.threads)
    if options.ablation:
        return ablate(data, options.ablation)
    columns, times = [], []
    for atlas in SHIPPED_ATLASES:
        model, seconds = choose_model(None, atlas, "cpu"), []
        for hemi in HEMIS:
            hemisphere, start = read_hemisphere(data / "native", hemi, atlas=atlas), time.perf_counter()
            scores = {"`predict`": dice(hemisphere, model)}
            seconds.append(time.perf_counter() - start)
            spread = np.ptp(
                [dice(rotated(hemisphere, rotation), model) for rotation in Rotation.random(20, rng=0)]
            )
            columns.append(
                atlas_dices(hemisphere, model, data) | scores | {"Its range over 20 rotations": spread}
            )
        with tempfile.TemporaryDirectory() as output:
            arguments = ["predict", data / "native", "--atlas", atlas, "-o", output]
            wall, memory = timed_command("cortex", arguments, options.threads)
        times.append([f"`{atlas}`", f"{wall:.1f}", f"{memory:.2f}", f"{max(seconds):.1f}"])
    heading = [f"`{atlas}`, {HEMIS[hemi]}" for atlas in SHIPPED_ATLASES for hemi in HEMIS]
    print_table(
        ["Dice", *heading], ([name, *(f"{each[name]:.3f}" for each in columns)] for name in columns[0])
    )
    title = f"{options.threads} thread(s) of {os.cpu_count()}"
    print_table([title, "Whole command, s", "Peak memory, GiB", "Labelling the slower hemisphere, s"], times)


if __name__ == "__main__":
    main()
