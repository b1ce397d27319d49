"""``predict`` and ``demo`` on the phantom."""

import json
import re
import shutil
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from neurosphere.fod.analysis.metrics import acc
from neurosphere.fod.networks.config import GsnoSizes
from neurosphere.fod.networks.coverage import Coverage
from neurosphere.fod.networks.network import FodNetwork
from neurosphere.fod.networks.store import TrainedFodModel
from neurosphere.fod.options import DEFAULTS, FodOptions
from neurosphere.fod.outputs.names import output_names
from neurosphere.io import Gradients, read_scan, write_image, write_scan
from neurosphere.io.records import RECORD
from neurosphere.sphere import rotate
from tests.commands import assert_refused, invoke, names, run, stored

TURN = Rotation.from_rotvec([0.7, -0.4, 1.1]).as_matrix()


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    (folder / "printed.txt").write_text(run("demo", "-o", folder), encoding="utf-8")
    return folder


@pytest.fixture(scope="module")
def scan(demo):
    return read_scan(demo / "phantom")


@pytest.fixture(scope="module")
def wm(demo):
    return stored(demo / "true_wmfod.nii.gz")[..., 0] > 0.2


@pytest.fixture
def subject(demo, tmp_path):
    return shutil.copytree(demo / "phantom", tmp_path / "subject")


def predicted(scan, folder, *options):
    write_scan(scan, folder / "in")
    printed = run("predict", folder / "in", "-o", folder / "out", *options)
    return stored(folder / "out/wmfod.nii.gz"), printed


def with_directions(scan, matrix):
    return replace(scan, gradients=Gradients(scan.gradients.directions @ matrix.T, scan.gradients.bvals))


def test_demo_prints_the_true_gain(demo, wm):
    printed = (demo / "printed.txt").read_text(encoding="utf-8")
    before, after = map(float, re.findall(r"ACC \w+ .*?(0\.\d{3})", printed))
    truth = stored(demo / "true_wmfod.nii.gz")[wm]
    for figure, name in (before, "lar_wmfod"), (after, "wmfod"):
        found = acc(stored(demo / f"{name}.nii.gz")[wm], truth).mean()
        assert figure == pytest.approx(found, abs=0.005)
    assert 1 - after < 0.75 * (1 - before)
    assert "Warning" not in printed


def test_outputs_lie_on_the_scans_grid_and_say_where_they_came_from(demo, subject, scan, tmp_path):
    out = tmp_path / "out"
    assert run("predict", subject, "-o", out, "--lar", "--quiet", "--threads", 1) == ""
    assert names(out) - {RECORD} == set(output_names(FodOptions(tensors=True, lar=True)).values())
    image = nib.load(out / "wmfod.nii.gz")
    assert (image.shape, image.get_data_dtype()) == ((*scan.mask.shape, 45), np.float32)
    assert_allclose(image.affine, scan.affine)
    assert not image.get_fdata()[~scan.mask].any()
    assert_allclose(image.get_fdata(), stored(demo / "wmfod.nii.gz"), atol=2e-3)
    confidence = stored(out / "confidence.nii.gz")
    assert 0 <= confidence.min() < 0.9 < confidence.max() <= 1
    sidecar = json.loads((out / "wmfod.json").read_bytes())
    assert (sidecar["format_version"], sidecar["mask_voxels"]) == (1, scan.mask.sum())
    assert (sidecar["scan"]["bval"], sidecar["scan"]["directions"]) == (1000, 30)
    assert sidecar["scan"]["snr"] == pytest.approx(20, rel=0.15)


def test_the_full_fit_is_solved_only_when_asked_for_and_changes_no_prediction(scan, tmp_path):
    TrainedFodModel(FodNetwork(GsnoSizes()), Coverage(), ()).save(model := tmp_path / "model.safetensors")
    scan = replace(scan, data=scan.data[:, :, 1:3], mask=scan.mask[:, :, 1:3])
    plain, asked = (
        predicted(scan, tmp_path / name, "--model", model, "--no-normalise", *flag)
        for name, flag in (("plain", []), ("asked", ["--lar"]))
    )
    assert_array_equal(plain[0], asked[0])
    assert plain[0].any()
    assert names(tmp_path / "asked/out") - names(tmp_path / "plain/out") == {"lar_wmfod.nii.gz"}
    run("csd", tmp_path / "asked/in", "-o", tmp_path / "csd")
    assert_array_equal(stored(tmp_path / "asked/out/lar_wmfod.nii.gz"), stored(tmp_path / "csd/wmfod.nii.gz"))
    pages = [(tmp_path / name / "out/report.html").read_text(encoding="utf-8") for name in ("plain", "asked")]
    assert ["quick linear deconvolution" in page for page in pages] == [True, False]
    assert all("predicted from the signal" in page for page in pages)


def test_turning_the_gradients_turns_the_result(demo, scan, wm, tmp_path):
    fod, printed = predicted(with_directions(scan, TURN), tmp_path)
    back = rotate(fod[wm], TURN.T, even=True)
    assert acc(back, stored(demo / "wmfod.nii.gz")[wm]).mean() > 0.99
    assert "gradient table may be wrong" in printed


def test_turning_the_head_turns_the_result(demo, scan, wm, tmp_path):
    affine = nib.affines.from_matvec(TURN) @ scan.affine
    fod, printed = predicted(replace(with_directions(scan, TURN), affine=affine), tmp_path)
    back = rotate(fod[wm], TURN.T, even=True)
    assert acc(back, stored(demo / "wmfod.nii.gz")[wm]).mean() > 0.995
    assert "Warning" not in printed


def test_the_storage_order_changes_nothing(demo, scan, wm, tmp_path):
    order = np.array([[2, -1], [0, 1], [1, 1]])
    data, mask = (nib.apply_orientation(array, order) for array in (scan.data, scan.mask))
    affine = scan.affine @ nib.orientations.inv_ornt_aff(order, scan.mask.shape)
    predicted(replace(scan, data=data, mask=mask, affine=affine), tmp_path)
    fod = nib.as_closest_canonical(nib.load(tmp_path / "out/wmfod.nii.gz")).get_fdata()
    assert acc(fod, stored(demo / "wmfod.nii.gz"))[wm].min() > 0.999


@pytest.mark.parametrize("factor", [1e-4, 3e3])
def test_the_signals_unit_changes_nothing(demo, scan, tmp_path, factor):
    fod, _ = predicted(replace(scan, data=scan.data * np.float32(factor)), tmp_path)
    assert_allclose(fod, stored(demo / "wmfod.nii.gz"), atol=3e-3)


def test_a_flipped_table_is_corrected_and_named(data, tmp_path):
    scan = read_scan(data / "dmri/cube/single_shell")
    right, _ = predicted(scan, tmp_path / "right")
    flip = np.diag([1.0, -1, 1])
    fod, printed = predicted(with_directions(scan, flip), tmp_path)
    change = "(x, y, z) becomes (x, -y, z) in an MRtrix3 table"
    assert f"was corrected: {change}" in printed
    assert change in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert json.loads((tmp_path / "out/wmfod.json").read_bytes())["gradient_correction"] == change
    assert_allclose(fod, right, atol=2e-3)

    fod, printed = predicted(with_directions(scan, flip), tmp_path / "given", "--bvec-rule", "fsl", "--lar")
    dense = right[..., 0] > 0.15
    assert "used as given" in printed
    assert acc(fod[dense], rotate(right[dense], flip, even=True)).mean() > 0.99
    run("predict", tmp_path / "given/out/lar_wmfod.nii.gz", "--from-fod", "-o", tmp_path / "fod")
    assert acc(stored(tmp_path / "fod/wmfod.nii.gz"), right)[dense].mean() > 0.9


def test_a_scan_unlike_the_training_data_is_warned_of_even_when_quiet(scan, tmp_path):
    _, printed = predicted(replace(scan, affine=np.diag([0.3, 0.3, 0.3, 1])), tmp_path, "--quiet")
    warning = "The voxel size, 0.30 mm, lies outside"
    assert printed.startswith(f"Warning: {warning}")
    assert warning in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_a_single_slice_gains_too(demo, scan, wm, tmp_path):
    one = np.s_[:, :, 2:3]
    fod, _ = predicted(replace(scan, data=scan.data[one], mask=scan.mask[one]), tmp_path, "--lar")
    truth = stored(demo / "true_wmfod.nii.gz")[one]
    before = acc(stored(tmp_path / "out/lar_wmfod.nii.gz"), truth)[wm[one]].mean()
    assert 1 - acc(fod, truth)[wm[one]].mean() < 0.85 * (1 - before)


def test_normalising_removes_a_coils_bias(scan, wm, tmp_path):
    bias = np.exp(np.linspace(-0.4, 0.4, len(wm), dtype=np.float32))[:, None, None]
    biased = replace(scan, data=scan.data * bias[..., None])
    slopes = []
    for name, options in ("plain", ["--no-normalise"]), ("normalised", []):
        density = predicted(biased, tmp_path / name, *options)[0][wm, 0]
        slopes.append(np.polyfit(np.log(np.broadcast_to(bias, wm.shape)[wm]), np.log(density), 1)[0])
    assert slopes == pytest.approx([1, 0], abs=0.2)


def test_from_fod_gains_without_the_scan(demo, wm, tmp_path):
    run("predict", demo / "lar_wmfod.nii.gz", "--from-fod", "-o", tmp_path)
    assert names(tmp_path) - {RECORD} == set(output_names(DEFAULTS, scan=False).values())
    truth = stored(demo / "true_wmfod.nii.gz")
    before, after = (
        acc(stored(tmp_path / name), truth)[wm].mean() for name in ("lar_wmfod.nii.gz", "wmfod.nii.gz")
    )
    assert 1 - after < 0.85 * (1 - before)


def test_a_result_is_replaced_only_with_force(subject, tmp_path):
    earlier = tmp_path / "out/wmfod.nii.gz"
    write_image(subject / "earlier.nii.gz", np.ones((2, 2, 2)), np.eye(4))
    earlier.parent.mkdir()
    (subject / "earlier.nii.gz").rename(earlier)
    result = invoke("predict", subject, "-o", earlier.parent)
    assert (result.exit_code, "--force" in result.output) == (1, True)
    assert_array_equal(stored(earlier), np.ones((2, 2, 2)))
    run("predict", subject, "-o", earlier.parent, "--force")
    assert stored(earlier).shape[3] == 45


@pytest.mark.parametrize("recorded", [True, False])
def test_force_replaces_the_whole_earlier_result_and_no_file_of_the_users(demo, subject, tmp_path, recorded):
    out = shutil.copytree(demo, tmp_path / "out")
    if not recorded:
        (out / RECORD).unlink()
    (out / "peaks.nii.gz").write_text("the user's")
    run("csd", subject, "-o", out, "--format", "mif", "--force")
    assert {name for name in names(out) if name.endswith((".nii.gz", ".html"))} - {"true_wmfod.nii.gz"} == {
        "peaks.nii.gz"
    }


def test_an_earlier_results_mask_is_no_input(subject):
    (subject / "mask.nii.gz").unlink()
    run("csd", subject, "-o", subject)
    assert read_scan(subject).mask is None
    run("csd", subject, "-o", subject, "--force")


@pytest.mark.parametrize(
    "command",
    [
        "predict . -o .",
        "csd . -o .",
        "predict wmfod.nii.gz --from-fod -o .",
        "convert wmfod.nii.gz --to dipy -o wmfod.nii.gz",
        "evaluate wmfod.nii.gz other.nii.gz -o wmfod.nii.gz",
        "evaluate other.nii.gz . -o wmfod.nii.gz",
        "responses . --bval response_wm.txt --bvec dwi.bvec -o .",
    ],
)
def test_not_even_force_replaces_an_input(demo, subject, monkeypatch, command):
    monkeypatch.chdir(subject)
    for name in "wmfod.nii.gz", "other.nii.gz":
        shutil.copy(demo / "wmfod.nii.gz", name)
    shutil.copy("dwi.bval", "response_wm.txt")
    before = {path: path.read_bytes() for path in subject.iterdir()}
    result = invoke(*command.split(), "--force")
    assert (result.exit_code, "is an input" in result.output) == (1, True)
    assert {path: path.read_bytes() for path in subject.iterdir()} == before


def test_bad_files_are_refused(subject, scan, tmp_path):
    out, image = tmp_path / "out", subject / "dwi.nii.gz"
    assert_refused(["predict", tmp_path / "nobody"], out, "nobody")
    assert_refused(["predict", image, "--from-fod"], out, image, "31 volume(s)", "45")
    assert_refused(["predict", subject, "--model", image], out, image, "corrupt or not")
    assert_refused(["predict", subject, "--device", "cuda:99"], out, "cuda:99")
    write_image(subject / "mask.nii.gz", np.zeros_like(scan.mask), scan.affine)
    assert_refused(["predict", subject], out, "mask.nii.gz", "empty")
    (subject / "mask.nii.gz").unlink()
    image.write_bytes(image.read_bytes()[:50_000])
    assert_refused(["predict", subject], out, image, "truncated")
    (subject / "dwi.bval").write_text("0 1000 1000")
    assert_refused(["predict", subject], out, "dwi.bval", "3 ", "31")


@pytest.mark.parametrize(("volumes", "cause"), [(range(1, 31), "b=0"), (range(6), "too few directions")])
def test_too_short_a_scan_is_refused(scan, tmp_path, volumes, cause):
    write_scan(scan.select(list(volumes)), tmp_path / "in")
    assert_refused(["predict", tmp_path / "in"], tmp_path / "out", "dwi.", cause)
