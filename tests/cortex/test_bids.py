"""The cortex's BIDS app: hemispheres run apart, sMRIPrep's names, and one thickness for a study."""

import csv
import json
import shutil

import numpy as np
import pytest
from nilearn.surface import load_surf_data

from neurosphere.cortex.bids.group import Participant, choose_thickness
from neurosphere.cortex.surfaces.subjects import find_hemisphere
from neurosphere.io.meshes.maps import read_vertex_map, write_vertex_map
from neurosphere.io.meshes.surfaces import read_mesh
from neurosphere.io.outputs import staged_output
from tests.commands import cortex, names

WITH_MAP = "white", "pial", "sphere", "curv", "sulc", "thickness"


def rows_of(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines(), delimiter="\t"))


def test_hemispheres_may_be_run_one_after_the_other(make_subject, quick, tmp_path):
    study, out = make_subject("study/sub-1").parent, tmp_path / "out"
    cortex.run("bids", study, out, "participant", "--hemi", "lh", *quick)
    cortex.run("bids", study, out, "group", *quick)
    (row,) = rows_of(out / "group/seg-thirds_quality.tsv")
    assert (row["status"], row["lh_registered_correlation"]) == ("finished", "0.9")
    left = names(out / "sub-1/anat")
    cortex.run("bids", study, out, "participant", "--hemi", "rh", *quick)
    assert left < names(out / "sub-1/anat")
    for hemi in "lh", "both":
        assert "1 kept" in cortex.run("bids", study, out, "participant", "--hemi", hemi, *quick)
    cortex.run("bids", study, out, "group", "--hemi", "rh", *quick)
    assert {path.name[:6] for path in out.glob("group/*_area.func.gii")} == {"hemi-L", "hemi-R"}
    assert {"lh_3_area", "rh_3_area"} <= rows_of(out / "group/seg-thirds_area.tsv")[0].keys()


@pytest.mark.parametrize("sessions", ["pre-post", "multi-32b3"])
def test_a_reconstruction_from_several_sessions_is_the_subjects(make_subject, quick, tmp_path, sessions):
    study, out = make_subject(f"study/sub-01_ses-{sessions}").parent, tmp_path / "out"
    cortex.run("bids", study, out, "participant", "--session-id", "pre", "--hemi", "lh", *quick)
    assert (out / "sub-01/anat/sub-01_hemi-L_seg-thirds_dseg.annot").exists()


def test_an_unrecorded_sphere_is_no_input_beside_another_commands_record(make_subject):
    subject = make_subject("subject")
    surf = subject / "surf"
    shutil.copy(surf / "lh.white", surf / "lh.sphere")
    (surf / "parcellation.json").write_text(json.dumps({"hemispheres": {"lh": {"made": ["sphere"]}}}))
    with staged_output(surf, "other", force=False) as staging:
        (staging / "scores.json").write_text("{}")
    assert "sphere" not in find_hemisphere(subject, "lh").paths


def test_a_study_has_one_definition_of_thickness(make_subject, quick, tmp_path):
    first, out = make_subject("study/sub-1", WITH_MAP), tmp_path / "out"
    write_vertex_map(first / "surf/lh.thickness", 0.8 * read_vertex_map(first / "surf/lh.thickness"))
    found = []
    for definition in "own map", "between white and pial":
        for level in "participant", "group":
            cortex.run("bids", first.parent, out, level, "--hemi", "lh", *quick)
        assert definition in json.loads((out / "group/seg-thirds_thickness.json").read_bytes())["Description"]
        found += [float(row["lh_3_thickness"]) for row in rows_of(out / "group/seg-thirds_thickness.tsv")]
        shutil.copytree(
            first, first.with_name("sub-2"), ignore=shutil.ignore_patterns("*.thickness"), dirs_exist_ok=True
        )
    assert 1.2 * found[0] < found[1] == found[2]


def test_a_coarse_meshs_thickness_does_not_join_freesurfers(tmp_path):
    sources = {"a": "map", "b": "surfaces", "c": "coarse surfaces", "d": None}
    study = [
        Participant(name, tmp_path, {"lh": {"thickness_source": each}}) for name, each in sources.items()
    ]
    assert choose_thickness(study)[1] == [("c", "lh")]


def test_stacks_follow_the_table_that_is_joined_by_participant(make_subject, quick, tmp_path):
    study, out, space = tmp_path / "study", tmp_path / "out", "space-fsaverage_den-10k"
    for label, factor in ("b", 1.2), ("a", 1.0):
        path = make_subject(f"study/derivatives/freesurfer/sub-{label}", WITH_MAP) / "surf/lh.thickness"
        write_vertex_map(path, factor * read_vertex_map(path))
    (stats := path.parents[1] / "stats").mkdir()
    (stats / "aseg.stats").write_text(
        "# Measure EstimatedTotalIntraCranialVol, eTIV, Volume, 1520021.26, mm^3\n"
    )
    (study / "participants.tsv").write_text(
        "participant_id\tAge\tscore\nsub-c\t1\t1\nsub-b\t61\t-0.12345678\nsub-a\t25\tn/a\n"
    )
    for words in ["participant"], ["group", "--fwhm", 10]:
        cortex.run("bids", study / "derivatives/freesurfer", out, *words, "--hemi", "lh", *quick)
    rows = rows_of(out / f"group/{space}_participants.tsv")
    assert [[row[key] for key in ("participant_id", "Age", "score", "eTIV")] for row in rows] == [
        ["sub-a", "25", "n/a", "1520021"],
        ["sub-b", "61", "-0.12345678", "n/a"],
    ]
    found = {
        kind: load_surf_data(out / f"group/hemi-L_{space}_{kind}.func.gii")
        for kind in ("thickness", "desc-fwhm10_thickness", "area", "volume", "sulc", "curv")
    }
    inside = load_surf_data(out / f"group/hemi-L_{space}_desc-cortex_mask.shape.gii") > 0
    for kind in "thickness", "desc-fwhm10_thickness":
        assert found[kind][inside, 1] == pytest.approx(1.2 * found[kind][inside, 0], rel=0.01)
    assert found["desc-fwhm10_thickness"][inside].std() < found["thickness"][inside].std()
    assert found["area"][:, 0].sum() == pytest.approx(float(rows[0]["lh_WhiteSurfArea_area"]), rel=1e-4)
    assert 4 < found["sulc"].std() < 7  # fsaverage5's own is in the old unit
    (first, _) = rows_of(out / "group/seg-thirds_thickness.tsv")
    assert first["lh_MeanThickness_thickness"] == rows[0]["lh_MeanThickness_thickness"]


def test_a_kept_registration_is_used_and_misfit_tissue_leaves_the_mask(make_subject, quick, tmp_path):
    study, out = tmp_path / "study", tmp_path / "out"
    sphere = read_mesh(make_subject("study/sub-a") / "surf/lh.sphere")
    nearness = sphere.vertices @ [-0.006, 0.0064, 0.0048]
    for kind in "curv", "sulc":
        values = read_vertex_map(study / f"sub-a/surf/lh.{kind}")
        write_vertex_map(tmp_path / f"lh.{kind}", np.where(nearness > 0.8, np.quantile(values, 0.9), values))
    shutil.copy(study / "sub-a/surf/lh.sphere", study / "sub-a/surf/lh.sphere.reg")
    for path in (make_subject("study/sub-b") / "surf").glob("lh.[cs]u*"):
        shutil.copy(tmp_path / path.name, path)
    words = "bids", study, out, "participant", "--keep-registration", "--hemi", "lh", *quick
    assert "lh.sphere.reg" in cortex.invoke(*words).output  # sub-b has none
    shutil.copy(study / "sub-a/surf/lh.sphere.reg", study / "sub-b/surf")
    assert "1 kept" in cortex.run(*words)
    assert "the misfit tissue of sub-b" in cortex.run("bids", study, out, "group", "--hemi", "lh", *quick)
    own, shared = (
        read_vertex_map(next(out.glob(f"{start}*_desc-cortex_mask.shape.gii"))) > 0
        for start in ("sub-a/anat/", "group/")
    )
    assert own[nearness > 0.85].all()
    assert not shared[nearness > 0.85].any()
    assert (own == shared)[nearness < 0.6].all()
