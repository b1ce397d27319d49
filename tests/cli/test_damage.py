"""What the commands make of a damaged scan, and the outputs that other programs go on with."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from neurosphere.fod.analysis.metrics import acc
from neurosphere.fod.csd.directions import spread_axes
from neurosphere.io import read_scan, write_scan
from tests.commands import assert_refused, run, stored

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def cube(data):
    return data / "dmri/cube"


@pytest.fixture(scope="module")
def clean(cube, tmp_path_factory):
    out = tmp_path_factory.mktemp("clean")
    assert "Warning" not in run("predict", cube / "single_shell", "--peaks", "-o", out)
    return out


def strict(path):
    return json.loads(path.read_bytes(), parse_constant=pytest.fail)


def outliers(folder):
    with (folder / "outliers.tsv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def spoilt(cube, folder, change):
    scan = read_scan(cube / "single_shell")
    data = scan.data.copy()
    change(data)
    write_scan(replace(scan, data=data), folder / "sub-01")
    return folder / "sub-01"


def score(cube, folder, where=np.s_[:]):
    wm = stored(cube / "reference/wm_mask.nii.gz")[where] > 0
    agreement = acc(stored(folder / "wmfod.nii.gz"), stored(cube / "reference/wmfod.nii.gz"))
    return np.nan_to_num(agreement[where][wm]).mean(), stored(folder / "confidence.nii.gz")[where][wm].mean()


def test_damage_is_repaired_named_and_counted(cube, clean, tmp_path):
    def change(data):
        data[..., 5] *= 0.5
        data[:, :, 5, 7] = 0

    subject, out = spoilt(cube, tmp_path, change), tmp_path / "out"
    printed = run("predict", subject, "-o", out)
    assert "volume 5 " in printed
    assert "slice 5 of volume 7" in printed
    assert "gradient table" not in printed
    for where in np.s_[:], np.s_[:, :, 5]:
        (found, confidence), (expected, sure) = score(cube, out, where), score(cube, clean, where)
        assert found > expected - 0.015
        assert confidence < sure
    assert [(row["volume"], row["slice"], row["action"]) for row in outliers(out)] == [
        ("5", "n/a", "left out"),
        ("7", "5", "replaced"),
    ]
    assert not outliers(clean)
    counts = strict(out / "wmfod.json")["quality"]
    assert (counts["outlier_volumes"], counts["outlier_slices"]) == (1, 1)
    page = (out / "report.html").read_text(encoding="utf-8")
    assert all(f'<section id="{name}">' in page for name in ("outliers", "mask", "residuals"))
    assert ("sub-01" in page, str(tmp_path) in page) == (True, False)

    assert "volume 5 " in run("predict", subject, "--keep-outliers", "-o", tmp_path / "kept")
    kept, confidence = score(cube, tmp_path / "kept")
    assert kept < score(cube, out)[0] - 0.05
    assert confidence < score(cube, out)[1]
    assert {row["action"] for row in outliers(tmp_path / "kept")} == {"kept"}


@pytest.mark.parametrize("options", [["predict"], ["predict", "--keep-outliers"], ["csd", "--normalise"]])
def test_an_overflow_stays_bounded(cube, tmp_path, options):
    def overflow(data):
        data *= 33_000 / np.quantile(data[..., 0], 0.95)
        data[:] = data.astype(np.int32).astype(np.int16)

    subject, out = spoilt(cube, tmp_path, overflow), tmp_path / "out"
    assert "overflow" in run(*options, subject, "-o", out)
    wrapped = (stored(subject / "dwi.nii.gz")[..., 0] < -5000) & (stored(subject / "mask.nii.gz") > 0)
    assert strict(out / "wmfod.json")["quality"]["unusable_voxels"] == wrapped.sum() > 50
    assert all(np.abs(stored(path)).max() < 10 for path in out.glob("*.nii.gz") if path.name != "b0.nii.gz")
    if "predict" in options:
        assert not stored(out / "confidence.nii.gz")[wrapped].any()


def test_peaks_are_those_of_sh2peaks(clean, mrtrix, tmp_path):
    x, y, z = spread_axes(300).T  # its own 60 seeds miss more of the faint peaks
    np.savetxt(seeds := tmp_path / "seeds.txt", np.column_stack([np.arctan2(y, x), np.arccos(z)]))
    mrtrix("sh2peaks", clean / "wmfod.nii.gz", tmp_path / "peaks.nii", "-seeds", seeds)
    dense = stored(clean / "wmfod.nii.gz")[..., 0] > 0.15
    ours, theirs = (
        np.nan_to_num(stored(path))[dense].reshape(-1, 3, 3)
        for path in (clean / "peaks.nii.gz", tmp_path / "peaks.nii")
    )
    errors = np.minimum(*(np.linalg.norm(ours + sign * theirs, axis=2) for sign in (1, -1)))
    assert (errors[:, 0] < 0.005).mean() > 0.995
    assert (errors < 0.005).mean() > 0.95


def test_mtnormalise_takes_the_three_tissues(cube, mrtrix, tmp_path):
    words, clean = ["predict", cube / "single_shell"], tmp_path / "plain"
    run(*words, "-o", clean)
    names = [f"{name}.nii.gz" for name in ("wmfod", "gm", "csf")]
    pairs = [folder / name for name in names for folder in (clean, tmp_path)]
    mrtrix("mtnormalise", *pairs, "-mask", clean / "mask.nii.gz", "-order", 0)
    out = tmp_path / "ours"
    run(*words, "--normalise", "-o", out)
    mask, bias = stored(clean / "mask.nii.gz") > 0, stored(out / "bias.nii.gz")
    for name in names:
        plain, normalised, theirs = (stored(folder / name)[mask].T for folder in (clean, out, tmp_path))
        assert_allclose(normalised * bias[mask], plain, atol=1e-5)
        assert np.abs(normalised).mean() == pytest.approx(np.abs(theirs).mean(), rel=0.05)


def test_a_second_shell_is_added_to_the_first(cube, tmp_path):
    both = [cube / "multi_shell", "--shell", 700, "--shell", 2800]
    assert_refused(["csd", *both, "--algorithm", "ss3t"], tmp_path / "out", "one shell", "700, 2800")
    run("responses", *both, "-o", tmp_path)
    assert "Shells: 0,700,2800" in (tmp_path / "response_wm.txt").read_text()


def test_a_scheme_without_shells_is_refused(data, tmp_path):
    assert_refused(["predict", data / "dmri/dsi-slab"], tmp_path / "out", "dsi-slab", "DSI", "not in shells")
