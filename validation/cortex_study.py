"""The power and the family-wise error of a vertex-wise comparison, on real people's maps with a known effect.

    python -m validation.cortex_study SUBJECTS_DIR [--work FOLDER]

SUBJECTS_DIR holds Mindboggle-101's people as FreeSurfer subjects. A run in the same FOLDER resumes.
"""

import csv
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from nilearn.mass_univariate import permuted_ols
from nilearn.surface import load_surf_data
from scipy.stats import binomtest

from neurosphere.cortex.surfaces.resample import Resampler
from neurosphere.cortex.surfaces.smoothing import smooth
from neurosphere.cortex.surfaces.standard import average_white, target_sphere
from neurosphere.io.meshes.labels import read_labels
from neurosphere.io.meshes.surfaces import Mesh, read_mesh
from validation.common import parser_for, print_table

PEOPLE, FWHM, PERMUTATIONS = 40, 10, 199
NULL_SPLITS, EFFECT_SPLITS = 500, 25
SPACE, PATCH = "space-fsaverage_den-10k", "parsopercularis"
#: For each map, the effects' names and sizes.
EFFECTS = {"area": {"+15%": 0.15, "+30%": 0.3, "+45%": 0.45}, "sulc": {"+0.75 mm": 0.75, "+1.5 mm": 1.5}}


def run_study(subjects: Path, work: Path) -> None:
    """Twins and second scans would not be exchangeable, so none is taken."""
    people = [path for path in sorted(subjects.iterdir()) if not path.name.startswith(("Twins", "MMRR-3T7T"))]
    (study := work / "study").mkdir(parents=True, exist_ok=True)
    for number, person in enumerate(np.random.default_rng(0).permutation(people)[:PEOPLE]):
        if not (link := study / f"sub-{number:02}").exists():
            link.symlink_to(person.resolve())
    command = [
        sys.executable,
        "-c",
        "from neurosphere.cli.cortex import app; app()",
        "bids",
        study,
        work / "out",
    ]
    for level in ["participant", "--hemi", "lh"], ["group", "--fwhm", str(FWHM)]:
        subprocess.run([*command, *level, "--quiet"], check=True, stdout=sys.stderr)


def unit_effects(work: Path, names: list[str], cortex: np.ndarray) -> dict[str, np.ndarray]:
    """An effect of size 1 in each person's own patch, (people, cortex), sent the way of the maps."""
    target, found = target_sphere("fsaverage5", "lh", [])[1], {kind: [] for kind in EFFECTS}
    for name in names:
        labels = read_labels(work / f"study/{name}/label/lh.labels.DKT31.manual.annot")
        patch, white = (
            labels.indices == labels.names.index(PATCH),
            read_mesh(work / f"study/{name}/surf/lh.white"),
        )
        sphere = read_mesh(work / f"out/{name}/anat/{name}_hemi-L_space-fsaverage_desc-reg_sphere.reg")
        resampler = Resampler(Mesh(sphere.vertices / 100, sphere.faces), target, white)
        found["area"].append(resampler.apply(patch * white.vertex_areas(), "area"))
        found["sulc"].append(resampler.apply(patch, "adaptive"))
    surface = average_white("lh", target)
    effects = {kind: smooth(np.transpose(found[kind]), surface, FWHM, cortex)[cortex].T for kind in EFFECTS}
    return effects | {"patch": np.mean(found["sulc"], axis=0)[cortex] > 0.5}


def significant(groups: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """For each column of ``groups``, the vertices with a corrected p of 0.05 or less."""
    found = permuted_ols(groups, maps, n_perm=PERMUTATIONS, random_state=0, output_type="dict")
    return found["logp_max_t"] >= -np.log10(0.05) - 1e-9


def with_interval(hits: np.ndarray) -> str:
    low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci()
    return f"{hits.mean():.3f} ({low:.3f} to {high:.3f})"


def measure(work: Path) -> list[list[str]]:
    group, rng, rows = work / "out/group", np.random.default_rng(1), []
    with (group / f"{SPACE}_participants.tsv").open(encoding="utf-8") as file:
        names = [row["participant_id"] for row in csv.DictReader(file, delimiter="\t")]
    cortex = load_surf_data(group / f"hemi-L_{SPACE}_desc-cortex_mask.shape.gii") > 0
    effects = unit_effects(work, names, cortex)
    splits = np.column_stack([rng.permutation(len(names)) % 2 for _ in range(NULL_SPLITS)]).astype(float)
    for kind, sizes in EFFECTS.items():
        maps = load_surf_data(group / f"hemi-L_{SPACE}_desc-fwhm{FWHM}_{kind}.func.gii")[cortex].T
        errors = significant(splits, maps).any(axis=1)
        rows.append([f"`{kind}`", "None", str(NULL_SPLITS), with_interval(errors)])
        for title, size in sizes.items():
            hits = [
                significant(split[:, None], maps + size * split[:, None] * effects[kind])[
                    0, effects["patch"]
                ].any()
                for split in splits.T[:EFFECT_SPLITS]
            ]
            rows.append([f"`{kind}`", title, str(EFFECT_SPLITS), with_interval(np.array(hits))])
    return rows


def main() -> None:
    parser = parser_for(__doc__, model=False)
    parser.add_argument("subjects", type=Path)
    parser.add_argument("--work", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        run_study(options.subjects, work := options.work or Path(name))
        print_table(["Map", "Effect", "Splits", "Family-wise error or power (95% interval)"], measure(work))


if __name__ == "__main__":
    main()
