"""``connectome`` and `build_connectome`, against MRtrix3 and against fibres of known direction."""

import csv
import json
import shutil
import tracemalloc

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine
from numpy.testing import assert_allclose, assert_array_equal

from neurosphere.connectome import ConnectomeOptions, build_connectome
from neurosphere.connectome.bids import ConnectomePipeline, connectome_tasks
from neurosphere.connectome.nodes import Nodes
from neurosphere.connectome.tracking import connect
from neurosphere.cortex.analysis.regions import cortical_regions, node_order, subcortical_regions
from neurosphere.io import read_image, write_image
from neurosphere.io.meshes.labels import read_labels
from neurosphere.studies.state import RunState
from neurosphere.studies.tasks import Task
from tests.commands import fod, names
from validation.bids_study import FOD, add_scan, describe, small_scan


def words(head, *more, source="fods"):
    subject = head / "sub-1"
    return [
        "connectome",
        head / source,
        "--subject",
        subject,
        "--atlas",
        subject / "surf/lh.odd.annot",
        *more,
    ]


def table(path):
    return np.loadtxt(path, delimiter=",")


@pytest.fixture(scope="module")
def out(head):
    more = "--atlas", head / "sub-1/surf/rh.halves.annot", "--streamlines", 600, "--tractogram"
    assert "Warning" not in fod.run(*words(head, *more, "-o", head / "out"))
    return head / "out"


def test_the_matrices_are_tck2connectomes(out, mrtrix, tmp_path):
    for start in "", "halves.":
        files = out / "tracks.tck", out / f"{start}nodes.nii.gz"
        mrtrix("tck2connectome", *files, tmp_path / "a.csv", "-force")
        mrtrix("tck2connectome", *files, tmp_path / "b.csv", "-force", "-scale_length", "-stat_edge", "mean")
        counts, lengths = table(out / f"{start}connectome.csv"), table(out / f"{start}lengths.csv")
        assert_array_equal(counts, table(tmp_path / "a.csv"))
        assert_allclose(lengths, table(tmp_path / "b.csv"), rtol=1e-4)
    assigned = json.loads((out / "connectome.json").read_bytes())["atlases"]["halves"]["assigned_fraction"]
    assert assigned == counts.sum() / 600 > 0.8
    assert f"{assigned:.1%} of the streamlines" in (out / "report.html").read_text(encoding="utf-8")


def test_streamlines_follow_the_fibres_and_cross_the_corpus_callosum(out, motion):
    assert_allclose(np.loadtxt(out / "transform_mrtrix.txt")[:3, :3], motion[:3, :3], atol=0.01)
    lines = nib.streamlines.load(out / "tracks.tck").streamlines
    ends = apply_affine(np.linalg.inv(motion), np.array([line[[0, -1]] for line in lines]))
    courses = ends[:, 1] - ends[:, 0]
    mean = (courses * np.sign(courses[:, :1])).sum(axis=0)
    assert len(lines) == 600
    assert np.degrees(np.arccos(mean[0] / np.linalg.norm(mean))) < 3
    assert (ends[:, 0, 0] * ends[:, 1, 0] < -400).mean() > 0.03


def test_every_region_keeps_its_row(out):
    rows = list(csv.DictReader((out / "nodes.tsv").read_text(encoding="utf-8").splitlines(), delimiter="\t"))
    assert len({row["name"] for row in rows}) == len(table(out / "connectome.csv")) == 2 * 6 + 16
    assert [(row["name"], row["voxels"]) for row in rows[4:6]] == [
        ("ctx-lh-speck", "1"),
        ("ctx-lh-absent", "0"),
    ]


def test_the_five_tissues_pass_mrtrixs_check(out, mrtrix):
    mrtrix("5ttcheck", out / "5tt.nii.gz")
    tissues = read_image(out / "5tt.nii.gz")[0]
    assert_allclose(tissues.sum(axis=-1), tissues.any(axis=-1), atol=1e-6)
    assert 27 * tissues[..., 1].sum() == pytest.approx(10 * 6**3, rel=0.15)  # ten nuclei, of 6 mm each way


def test_desikan_killianys_nodes_are_in_mrtrixs_order(data):
    regions = []
    for hemi in "rh", "lh":
        labels = read_labels(data / f"cortex/native/label/{hemi}.aparc.annot")
        regions += cortical_regions("aparc", hemi, labels) + subcortical_regions(hemi)
    cortex = np.delete(np.arange(1, 36), 3)
    expected = [*1000 + cortex, 8, 10, 11, 12, 13, 17, 18, 26, 49, 50, 51, 52, 53, 54, 58, *2000 + cortex, 47]
    assert [region.number for region in node_order(regions)] == expected


def test_the_function_gives_the_commands_matrix_for_the_same_seed(head, out):
    options = ConnectomeOptions(atlases=[head / "sub-1/surf/lh.odd.annot"], streamlines=600)
    found = build_connectome(head / "fods/wmfod.nii", head / "sub-1", options, threads=2)["odd"]
    assert_array_equal(np.triu(found.matrix), table(out / "connectome.csv"))
    assert_array_equal(found.matrix, found.matrix.T)
    assert found.names[6] == "Left-Cerebellum-Cortex"


def test_the_mrtrix_engine_weighs_its_streamlines_and_a_slab_keeps_every_row(head, out, mrtrix, tmp_path):
    values, affine = read_image(head / "fods/wmfod.nii")
    write_image(head / "slab.nii", values[30:35], affine @ nib.affines.from_matvec(np.eye(3), [30, 0, 0]))
    more = "--engine", "mrtrix", "--streamlines", 200, "--tractogram", "--partial", "-o", tmp_path
    printed = fod.run(*words(head, *more, "--transform", out / "transform_mrtrix.txt", source="slab.nii"))
    assert "The scan covers under" in printed
    files = (tmp_path / name for name in ("tracks.tck", "nodes.nii.gz", "a.csv"))
    mrtrix("tck2connectome", *files, "-tck_weights_in", tmp_path / "weights.txt")
    ours, theirs = table(tmp_path / "connectome.csv"), table(tmp_path / "a.csv")
    assert len(theirs) < len(ours) == 28
    assert_allclose(ours, np.pad(theirs, (0, 28 - len(theirs))), rtol=1e-6)
    assert (ours != ours.round()).any()


def test_nodes_outside_the_scan_and_fods_that_give_no_streamlines_are_refused(head, out, tmp_path):
    (values, affine), none = read_image(head / "fods/wmfod.nii"), tmp_path / "none"
    write_image(head / "back.nii", values[30:], affine @ nib.affines.from_matvec(np.eye(3), [30, 0, 0]))
    fod.assert_refused(words(head, source="back.nii"), none, "outside the scan", "ctx-lh-front", "--partial")
    write_image(head / "empty.nii", 0 * values, affine)
    fod.assert_refused(words(head, source="empty.nii"), none, "empty.nii", "no streamlines")
    specks = (np.indices(values.shape[:3]) % 3 == 0).all(axis=0)
    write_image(head / "specks.nii", values * specks[..., None], affine)
    given = "--transform", out / "transform_itk.txt", "--partial", "--quiet"
    fod.assert_refused(words(head, *given, source="specks.nii"), none, "specks.nii", "no streamlines")
    fod.assert_refused(words(head, source="sub-1"), none, "no wmfod image")


def test_memory_does_not_grow_with_the_streamlines(tmp_path):
    nodes, peaks = Nodes([None], np.ones((2, 2, 2), dtype=int), np.eye(4), np.zeros((1, 3)), np.ones(1)), []
    for count in 2, 20:
        tracemalloc.start()
        batches = (list(np.zeros((100, 200, 3), dtype="f4")) for _ in range(count))
        assert connect(batches, {"a": nodes}, tmp_path / "a.tck")["a"].matrix.item() == 100 * count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


def test_a_study_finds_each_scans_cortex_and_resumes(head, tmp_path):
    (dwi := tmp_path / "out/sub-1/ses-a/dwi").mkdir(parents=True)
    shutil.copy(head / "fods/wmfod.nii", dwi / f"sub-1_ses-a{FOD}.nii")
    values, affine = read_image(head / "fods/wmfod.nii")
    write_image(dwi / "sub-1_ses-a_desc-brain_mask.nii", values[..., 0] > 0, affine)
    scans = [
        Task(name, (dwi / f"{name}{FOD}.json").relative_to(tmp_path / "out"))
        for name in ("sub-1_ses-a", "sub-10")
    ]
    options = ConnectomeOptions(atlases=[head / "sub-1/surf/lh.halves.annot"], streamlines=100)
    task, lacking = connectome_tasks(scans, tmp_path / "out", "nii", head, options)
    assert "has no sub-10/surf" in lacking.fault
    pipeline = ConnectomePipeline(options)
    state = RunState(tmp_path / "out", tmp_path / "in", pipeline.settings)
    assert [state.finish(task, pipeline.start(0, 1), wait=True).state for _ in range(2)] == [
        "finished",
        "kept",
    ]
    assert 80 < table(dwi / "sub-1_ses-a_seg-halves_relmat.csv").sum() <= 100
    assert "sub-1_ses-a_desc-connectome_report.html" in names(dwi)

    add_scan(describe(tmp_path / "in"), "sub-1_space-ACPC", small_scan(3))
    study = "bids", tmp_path / "in", tmp_path / "new", "participant", "--dry-run"
    assert "lh.white" in fod.run(*study, "--freesurfer", head)
    assert "add --freesurfer" in fod.invoke(*study, "--streamlines", 5).output
    assert "SUBJECTS_DIR" in fod.invoke(*study, "--freesurfer", tmp_path / "in/sub-1").output
