"""Both ``bids`` commands on small studies."""

import csv
import html
import json
import re
import shutil
from dataclasses import replace
from urllib.parse import unquote

import numpy as np
import pytest
from bids import BIDSLayout
from nilearn.surface import load_surf_data
from numpy.testing import assert_allclose, assert_array_equal

from neurosphere.cortex.demo import write_rotated_subject
from neurosphere.io import read_image, write_scan
from tests.commands import cortex, fod, stored
from validation.bids_study import FOD, add_scan, describe, small_scan

GOOD = ["sub-01_ses-a_run-1_space-ACPC", "sub-02_space-T1w", *(f"sub-0{n}_space-ACPC" for n in (3, 4, 5))]
ODD = "sub-<b>é'#_space-ACPC"


@pytest.fixture(scope="module")
def scan():
    return small_scan(3)


@pytest.fixture(scope="module")
def study(tmp_path_factory, scan):
    """One scan under several names and gains, the same with more noise, and a truncated one."""
    root = describe(tmp_path_factory.mktemp("study") / "qsi prep")
    paths = [add_scan(root, name, replace(scan, data=(1 + n) * scan.data)) for n, name in enumerate(GOOD)]
    paths[1].with_name(paths[1].name.replace(".nii.gz", ".b")).unlink()
    noise = np.random.default_rng(0).normal(0, 0.1 * scan.data[..., 0].mean(), scan.data.shape)
    add_scan(root, ODD, replace(scan, data=abs(scan.data + noise)))
    broken = add_scan(root, "sub-06_space-ACPC", scan)
    broken.write_bytes(broken.read_bytes()[:2000])
    return root, fod.invoke("bids", root, root.with_name("neurosphere"), "participant", "--jobs", 2)


@pytest.fixture
def copy(study, tmp_path):
    """A moved study stays finished."""
    shutil.copytree(study[0].parent, tmp_path, dirs_exist_ok=True)
    return tmp_path / "qsi prep", tmp_path / "neurosphere"


@pytest.fixture(scope="module")
def single(tmp_path_factory, scan):
    folder = tmp_path_factory.mktemp("single")
    write_scan(scan, folder / "subject")
    fod.run("predict", folder / "subject", "-o", folder)
    return stored(folder / "wmfod.nii.gz")


def output(out, name, ending):
    (path,) = (path for path in out.glob("sub-*/**/*") if path.name == name + ending)
    return path


def stamps(out):
    return {path: path.stat().st_ctime_ns for path in out.glob("sub-*/**/*.*")}


def test_good_scans_equal_a_single_run_and_the_bad_one_is_listed(study, single):
    root, result = study
    out = root.with_name("neurosphere")
    assert result.exit_code == 1
    assert "6 finished, 0 kept, 1 failed" in result.output
    assert result.output.splitlines()[-1].startswith("Error: sub-06_space-ACPC: ")
    assert "truncated" in result.output
    assert "raw scans" not in result.output
    assert not (out / "sub-06").exists()
    for name in GOOD:  # the second has no .b
        assert_allclose(stored(output(out, name, f"{FOD}.nii.gz")), single, atol=5e-3)
    sidecar = json.loads((out / f"sub-01/ses-a/dwi/{GOOD[0]}{FOD}.json").read_bytes())
    assert sidecar["Settings"]["model_sha256"] == sidecar["Model"]["WeightsSHA256"]
    assert all((root / source.removeprefix("bids:source:")).exists() for source in sidecar["Sources"])


def test_pybids_reads_the_output_as_a_derivative(study):
    layout = BIDSLayout(study[0].with_name("neurosphere"), is_derivative=True, validate=False)
    assert layout.description["GeneratedBy"][0]["Name"] == "neurosphere"
    (mask,) = layout.get(subject="01", session="a", space="ACPC", suffix="mask", extension=".nii.gz")
    assert mask.get_metadata()["Type"] == "Brain"


def test_a_second_run_does_only_what_is_left(copy, scan):
    root, out = copy
    before = stamps(out)
    add_scan(root, "sub-06_space-ACPC", scan)
    assert "1 of 7 would be run" in fod.run("bids", root, out, "participant", "--dry-run")
    assert "7 of 7 would be run" in fod.run("bids", root, out, "participant", "--dry-run", "--normalise")
    assert "7 of 7 would be run" in fod.run("bids", root, out, "participant", "--dry-run", "--force")
    assert stamps(out) == before
    assert "1 finished, 6 kept, 0 failed" in fod.run("bids", root, out, "participant")
    assert stamps(out).items() > before.items()


@pytest.mark.parametrize(
    "words",
    [
        ["--participant-label", "02", "sub-03"],
        ["--participant_label=02", "03"],
        ["--participant_label", "02", "--quiet", "--participant-label", "03"],
    ],
)
def test_labels_in_every_spelling(study, tmp_path, words):
    assert "2 of 2 would be run" in fod.run(
        "bids", study[0], tmp_path / "o", "participant", *words, "--dry-run"
    )
    assert not (tmp_path / "o").exists()


def test_the_group_level_marks_the_noisy_scan_and_averages_responses(copy, mrtrix, tmp_path, single):
    root, out = copy
    assert "1 of 7 unfinished" in fod.run("bids", root, out, "group")
    with (out / "group/quality.tsv").open(encoding="utf-8") as file:
        rows = {row["name"]: row for row in csv.DictReader(file, delimiter="\t")}
    assert [name for name, row in rows.items() if "snr" in row["outliers"]] == [ODD]
    assert "truncated" in rows["sub-06_space-ACPC"]["messages"]
    page = (out / "group/quality.html").read_text(encoding="utf-8")
    links = {html.unescape(text): link for link, text in re.findall(r'<a href="(.*?)">([^<]*)</a>', page)}
    assert links.keys() == {*GOOD, ODD}
    assert all((out / "group" / unquote(link)).exists() for link in links.values())

    mrtrix("responsemean", *out.glob("sub-*/**/*label-WM_dwimap.txt"), tmp_path / "mean.txt")
    (average,) = out.glob("group/b*_response_wm.txt")
    mean = np.loadtxt(average)
    assert_allclose(mean, np.loadtxt(tmp_path / "mean.txt"), rtol=1e-6)

    again = [
        "bids",
        root,
        out,
        "participant",
        "--group-responses",
        "--format",
        "mif",
        "--participant-label",
        "03",
    ]
    fod.run(*again)
    used = np.loadtxt(output(out, GOOD[2], "_model-ss3t_param-fod_label-WM_dwimap.txt"))
    assert_allclose(used / used[0, 0], mean / mean[0, 0], rtol=1e-6)
    assert np.corrcoef(read_image(output(out, GOOD[2], f"{FOD}.mif"))[0].ravel(), single.ravel())[0, 1] > 0.98
    assert not list(out.glob("sub-03/dwi/*.nii.gz"))
    assert "differ in their settings" in fod.run("bids", root, out, "group")
    assert "0 finished, 1 kept" in fod.run(*again)


def test_raw_data_follow_fsls_rule_and_are_named_on_slurm_too(tmp_path, scan, single, slurm):
    root = describe(tmp_path / "raw", None)
    write_scan(scan, root)
    (root / "sub-1/dwi").mkdir(parents=True)
    (root / "dwi.nii.gz").rename(root / "sub-1/dwi/sub-1_dwi.nii.gz")
    (root / "mask.nii.gz").rename(root / "sub-1/dwi/sub-1_desc-brain_mask.nii.gz")
    printed = fod.run("bids", root, tmp_path / "out", "participant", "--slurm", "--partition", "debug")
    assert "susceptibility distortion is not corrected" in printed
    assert "1 finished" in printed
    assert_allclose(stored(output(tmp_path / "out", "sub-1", f"{FOD}.nii.gz")), single, atol=5e-3)


@pytest.mark.parametrize(
    ("out", "words", "cause"),
    [
        ("qsi prep", ["participant"], "another data set"),
        ("new", ["group"], "run the participant level first"),
        ("new", ["participant", "--group-responses"], "run the group level first"),
        ("new", ["participant", "--gpus", 1], "add --slurm"),
        ("neurosphere", ["participant", "--device", "cuda:99", "--force", "--quiet"], "cuda:99"),
    ],
)
def test_a_mistake_in_the_command_gets_one_line(copy, out, words, cause):
    result = fod.invoke("bids", copy[0], copy[0].with_name(out), *words)
    (line,) = result.output.splitlines()
    assert result.exit_code == 1
    assert cause in line
    assert not copy[0].with_name("new").exists()
    assert "1 of 7 would be run" in fod.run("bids", *copy, "participant", "--dry-run")


def test_freesurfer_subjects_are_labelled_and_summarised(tmp_path):
    home, out = tmp_path / "study/sourcedata/freesurfer", tmp_path / "out"
    write_rotated_subject(home / "sub-01_ses-2", 0)
    for name in "sub-02", "bert", "fsaverage":
        shutil.copytree(home / "sub-01_ses-2", home / name)
    for name in "rh.sulc", "rh.white":
        (home / "sub-02/surf" / name).unlink()
    result = cortex.invoke("bids", tmp_path / "study", out, "participant")
    assert result.exit_code == 1
    for phrase in "1 finished, 0 kept, 1 failed", "rh.sulc does not exist", "sub-LABEL: bert.":
        assert phrase in result.output
    cortex.run("predict", home / "bert", "--hemi", "rh", "-o", tmp_path / "single")
    found = load_surf_data(out / "sub-01/ses-2/anat/sub-01_ses-2_hemi-R_seg-aparc_dseg.label.gii")
    assert_array_equal(found, load_surf_data(tmp_path / "single/rh.aparc.annot"))
    assert "1 of 2 unfinished" in cortex.run("bids", home, out, "group")
    assert "\t10242\t" in (out / "group/seg-aparc_quality.tsv").read_text(encoding="utf-8")
