"""Finding scans and their files in BIDS, by name alone."""

import json

import pytest

from neurosphere.studies.scans import find_scans
from neurosphere.studies.selection import Selection


def found(root, files, labels=(), filters=None):
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("x")
    if filters is not None:
        (root / "filter.json").write_text(json.dumps(filters), encoding="utf-8-sig")
    selection = Selection.read(labels, None if filters is None else root / "filter.json", ["dwi"])
    return {
        task.name: task.fault or {role: str(path.relative_to(root)) for role, path in task.inputs.items()}
        for task in find_scans(root, selection, ".json")[0]
    }


def test_gradients_are_inherited_as_bids_says(tmp_path):
    a = "sub-a/ses-1/dwi/sub-a_ses-1"
    scans = [f"{a}_run-01_dwi.nii.gz", f"{a}_run-02_dwi.nii", f"{a}_acq-x_dwi.nii", "sub-b/dwi/sub-b_dwi.nii"]
    others = [
        "dwi.bval",
        "dwi.bvec",
        "acq-x_dwi.bval",
        f"{a}_run-01_dwi.bvec",
        "sub-a/sub-a_dwi.bvec",
        "dwi.json",
    ]
    unread = ["derivatives/x/sub-c/dwi/sub-c_dwi.nii", "sub-b/dwi/._sub-b_dwi.nii", f"{a}_part-phase_dwi.nii"]
    tables = {
        name: (files["bval"], files["bvec"])
        for name, files in found(tmp_path, scans + others + unread).items()
    }
    assert tables == {
        "sub-a_ses-1_run-01": ("dwi.bval", f"{a}_run-01_dwi.bvec"),
        "sub-a_ses-1_run-02": ("dwi.bval", "sub-a/sub-a_dwi.bvec"),
        "sub-a_ses-1_acq-x": ("acq-x_dwi.bval", "sub-a/sub-a_dwi.bvec"),
        "sub-b": ("dwi.bval", "dwi.bvec"),
    }


def test_each_qsiprep_scan_gets_its_own_b_and_mask(tmp_path):
    stems = [f"sub-a/dwi/sub-a_run-{run}_space-{space}" for run in (1, 2) for space in ("T1w", "ACPC")]
    ends = [
        *(f"preproc_dwi.{end}" for end in ("nii.gz", "b", "bval", "bvec")),
        "brain_mask.nii.gz",
        "x_dwi.nii",
    ]
    files = [f"{stem}_desc-{end}" for stem in stems for end in ends] + [
        "sub-a/anat/sub-a_desc-brain_mask.nii.gz"
    ]
    assert found(tmp_path, files) == {
        stem.rpartition("/")[2]: {
            "scan": f"{stem}_desc-preproc_dwi.nii.gz",
            "grad": f"{stem}_desc-preproc_dwi.b",
            "mask": f"{stem}_desc-brain_mask.nii.gz",
        }
        for stem in stems
    }


def test_faults_stay_with_their_scan(tmp_path):
    (tmp_path / "sub-d/dwi").mkdir(parents=True)
    (tmp_path / "sub-d/dwi/sub-d_dwi.nii").symlink_to("not-fetched")
    files = ["dataset_description.json", "dwi.bval", "sub-a/dwi/sub-a_dwi.nii", "sub-d/dwi/sub-d_dwi.bvec"]
    files += [f"sub-b/dwi/sub-b_dwi.{end}" for end in ("nii", "nii.gz", "b")]
    files += [f"sub-c/dwi/sub-c_{end}" for end in ("acq-x_run-1_dwi.nii", "acq-x_dwi.bvec", "run-1_dwi.bvec")]
    tasks = found(tmp_path, files)
    assert "no .bvec" in tasks["sub-a"]
    assert "share their outputs" in tasks["sub-b"]
    assert "equally" in tasks["sub-c_acq-x_run-1"]
    assert tasks["sub-d"]["scan"] == "sub-d/dwi/sub-d_dwi.nii"


STUDY = [
    "dwi.b",
    "sub-1/dwi/sub-1_run-01_dwi.nii",
    "sub-1/dwi/sub-1_acq-x_run-02_dwi.nii",
    "sub-10/dwi/sub-10_dwi.nii",
]


@pytest.mark.parametrize(
    ("labels", "filters", "names"),
    [
        (["sub-10/"], None, {"sub-10"}),
        (["1"], {"dwi": {"acquisition": None, "suffix": "dwi"}, "t1w": {"x": 1}}, {"sub-1_run-01"}),
        ([], {"dwi": {"run": [2.0, 3]}}, {"sub-1_acq-x_run-02"}),
        ([], {"run": "*"}, {"sub-1_run-01", "sub-1_acq-x_run-02"}),
        (["10,7"], None, {"sub-10", "sub-7"}),
    ],
)
def test_labels_and_filters(tmp_path, labels, filters, names):
    assert found(tmp_path, STUDY, labels, filters).keys() == names


@pytest.mark.parametrize(
    ("labels", "filters", "cause"),
    [
        ([""], None, "is empty"),
        ([], {"dwi": {"sesion": "1"}}, "filters by sesion"),
        ([], {"bold": {"run": 1}}, 'no section "dwi"'),
        ([], [], "no JSON object"),
        ([], {"dwi": {"session": "9"}}, "that the filters admit"),
    ],
)
def test_a_selection_that_cannot_be_meant_is_refused(tmp_path, labels, filters, cause):
    with pytest.raises(ValueError, match=cause):
        found(tmp_path, STUDY, labels, filters)
