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


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("sub-003_S_1234/dwi/sub-003_S_1234_dwi.nii", "would be read as sub-003;"),
        ("sub-1.5/dwi/sub-1.5_dwi.nii", "would be read as sub-1;"),
        ("sub-02/dwi/sub-09_dwi.nii", "sub-09 lies in the folder sub-02"),
        ("sub-02/ses-a/dwi/sub-02_ses-b_dwi.nii", "lies in the folder ses-a"),
        ("sub-02/ses-a/dwi/sub-02_dwi.nii", "lies in the folder ses-a"),
        ("sub-02/dwi/sub-02_acq-1.5mm_dwi.nii", "would be read as sub-02_acq-1;"),
    ],
)
def test_a_name_that_would_be_misread_is_refused_and_spoils_no_other(tmp_path, path, cause):
    good = {f"sub-{label}": f"sub-{label}/dwi/sub-{label}_dwi.nii" for label in ("003", "1", "09")}
    tasks = found(tmp_path, ["dwi.b", path, *good.values()])
    assert cause in tasks.pop(path)
    assert {name: files["scan"] for name, files in tasks.items()} == good
    assert found(tmp_path, [], [path.partition("/")[0]]).keys() == {path}
    assert found(tmp_path, [], list(good)).keys() == good.keys()


def test_bidsignore_hides_scans_but_not_the_files_that_bids_has_no_name_for(tmp_path):
    (tmp_path / ".bidsignore").write_bytes(
        b"\xef\xbb\xbfsub-10/\r\n# bad\r\n*_run-*_dwi.nii\r\n!*run-02*\r\n*.b\r\n"
    )
    assert found(tmp_path, STUDY) == {"sub-1_acq-x_run-02": {"scan": STUDY[2], "grad": "dwi.b"}}
    assert find_scans(tmp_path, Selection.read([], None, []), "")[1] == [
        "2 scan(s) were skipped, being listed in .bidsignore."
    ]


@pytest.mark.parametrize(
    ("filters", "names"),
    [
        ({"dwi": {"acquisition": "(?i)^X$", "regex_search": "true"}}, {"sub-1_acq-x_run-02"}),
        ({"dwi": {"run": "^1$", "regex_search": True}}, {"sub-1_run-01"}),
        ({"dwi": {"run": "<Query.NONE: 1>", "datatype": "dwi"}}, {"sub-10"}),
        ({"t1w": {"run": 7}, "fmap": {}}, {"sub-1_run-01", "sub-1_acq-x_run-02", "sub-10"}),
    ],
)
def test_qsipreps_filter_files(tmp_path, filters, names):
    assert found(tmp_path, STUDY, [], filters).keys() == names


def test_a_filter_by_the_runs_that_qsiprep_joined_is_dropped(tmp_path):
    scans = [f"sub-1/ses-{ses}/dwi/sub-1_ses-{ses}_desc-preproc_dwi.nii" for ses in ("MR1", "MR2")]
    filters = {"dwi": {"session": "MR1", "run": [2, 3]}}
    assert found(tmp_path, ["dwi.b", *scans], [], filters).keys() == {"sub-1_ses-MR1"}
    (warning,) = find_scans(tmp_path, Selection.read([], tmp_path / "filter.json", ["dwi"]), "")[1]
    assert "filter by run was not applied" in warning
