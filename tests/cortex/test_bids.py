"""The cortex's BIDS app: hemispheres run apart, sMRIPrep's names, and one thickness for a study."""

import csv
import json
import shutil

import pytest

from neurosphere.cortex.bids.group import Participant, choose_thickness
from neurosphere.io.meshes.maps import read_vertex_map, write_vertex_map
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
    cortex.run("bids", study, out, "group", *quick)
    assert {"lh_3_area", "rh_3_area"} <= rows_of(out / "group/seg-thirds_area.tsv")[0].keys()


@pytest.mark.parametrize("sessions", ["pre-post", "multi-32b3"])
def test_a_reconstruction_from_several_sessions_is_the_subjects(make_subject, quick, tmp_path, sessions):
    study, out = make_subject(f"study/sub-01_ses-{sessions}").parent, tmp_path / "out"
    cortex.run("bids", study, out, "participant", "--session-id", "pre", "--hemi", "lh", *quick)
    assert (out / "sub-01/anat/sub-01_hemi-L_seg-thirds_dseg.annot").exists()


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
