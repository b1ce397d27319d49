"""``neurosphere-cortex predict``, ``demo``, ``evaluate`` and ``resample``."""

import csv
import json
import re
import shutil
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
from nibabel import freesurfer
from nibabel.gifti import GiftiDataArray
from nilearn.surface import load_surf_data
from numpy.testing import assert_allclose, assert_array_equal

from neurosphere.fod.networks import store as fod_models
from neurosphere.io.meshes.maps import read_vertex_map, write_vertex_map
from neurosphere.io.meshes.surfaces import read_mesh
from neurosphere.sphere import Grid
from tests.commands import cortex, names

# Guards against a worse model; docs/cortex-model-card.md has the figures.
LEAST_DICE = {"aparc": 0.905, "aparc.a2009s": 0.83}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    printed = cortex.run("demo", "-o", folder)
    assert min(map(float, re.findall(r"Dice (\S+)", printed))) > 0.99
    assert "Warning" not in printed
    return folder


@pytest.fixture
def subject(demo, tmp_path):
    return shutil.copytree(demo / "subject", tmp_path / "subject")


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


@pytest.mark.parametrize("atlas", LEAST_DICE)
def test_accuracy_by_an_independent_scorer(data, tmp_path, atlas):
    native, bare, out = data / "cortex/native", tmp_path / "bare", tmp_path / "out"
    shutil.copytree(native, bare, ignore=shutil.ignore_patterns("*.reg", "label", "*.white"))
    before = set(bare.rglob("*"))
    assert "Warning" not in cortex.run("predict", bare, "--atlas", atlas, "-o", out)
    assert set(bare.rglob("*")) == before
    assert "area_mm2" not in rows_of(out / "regions.tsv")[0]
    cortex.run("evaluate", out, native, "--atlas", atlas, "-o", tmp_path / "scores")
    ours = json.loads((tmp_path / "scores/scores.json").read_bytes())
    for side in "lh", "rh":
        found, true = out / f"{side}.{atlas}.annot", native / f"label/{side}.{atlas}.annot"
        scorer = [sys.executable, data.parent / "tools/score_parcellation.py", found, true]
        for name, figure in json.loads(subprocess.check_output(scorer)).items():
            assert ours["hemispheres"][side][name] == pytest.approx(figure, abs=1e-4)
        (_, table, regions), (_, usual_table, usual) = map(freesurfer.read_annot, (found, true))
        assert regions == usual
        assert_array_equal(table[:, :3], usual_table[:, :3])
    assert ours["dice"]["mean"] >= LEAST_DICE[atlas]
    confusion = rows_of(tmp_path / "scores/confusion.tsv")
    assert sum(int(count) for row in confusion for count in list(row.values())[1:]) == 112_997 + 109_380


def test_the_outputs_agree_with_each_other(demo):
    assert names(demo) == {
        "subject",
        *(
            "regions.tsv",
            "parcellation.json",
            "report.html",
            ".neurosphere.json",
            ".lh.summary.json",
            ".rh.summary.json",
        ),
        *(
            f"{hemi}.{name}"
            for hemi in ("lh", "rh")
            for name in (
                *("aparc.annot", "aparc.label.gii", "aparc.confidence.shape.gii", "aparc.stats"),
                *("sphere.reg", "sphere.reg.surf.gii", "inflated", "thickness", "area", "cortex.label"),
            )
        ),
    }
    labels, _, regions = freesurfer.read_annot(demo / "rh.aparc.annot")
    assert_array_equal(load_surf_data(demo / "rh.aparc.label.gii"), labels)
    (row,) = (
        row for row in rows_of(demo / "regions.tsv") if (row["hemi"], row["region"]) == ("rh", "insula")
    )
    inside = labels == regions.index(b"insula")
    expected = {
        "vertices": inside.sum(),
        "mean_confidence": load_surf_data(demo / "rh.aparc.confidence.shape.gii")[inside].mean(),
        "mean_thickness_mm": freesurfer.read_morph_data(demo / "subject/surf/rh.thickness")[inside].mean(),
        "area_mm2": read_mesh(demo / "subject/surf/rh.white").vertex_areas()[inside].sum(),
    }
    assert {name: float(row[name]) for name in expected} == pytest.approx(expected, rel=1e-4)
    page = (demo / "report.html").read_text(encoding="utf-8")
    assert set(re.findall(r'src="(.{5})', page)) == {"data:"}
    assert ".partial" not in page


@pytest.mark.parametrize(
    "files",
    [
        ("7.L.sphere.native.surf.gii", "7.L.curvature.native.shape.gii", "7.L.sulc.native.shape.gii"),
        ("sub-7_hemi-L_sphere.surf.gii", "sub-7_hemi-L_curv.shape.gii", "sub-7_hemi-L_sulc.shape.gii"),
    ],
    ids=["HCP", "BIDS"],
)
def test_negated_gifti_files_give_the_same_labels(demo, tmp_path, files):
    folder, mesh = tmp_path / "<b>7", read_mesh(demo / "subject/surf/lh.sphere")
    folder.mkdir()
    arrays = [GiftiDataArray(mesh.vertices, "pointset"), GiftiDataArray(mesh.faces, "triangle")]
    nib.GiftiImage(darrays=arrays).to_filename(folder / files[0])
    arrays[0] = GiftiDataArray(read_mesh(demo / "subject/surf/lh.white").vertices, "pointset")
    nib.GiftiImage(darrays=arrays).to_filename(folder / files[0].replace("sphere", "white"))
    for name, kind in zip(files[1:], ("curv", "sulc"), strict=True):
        write_vertex_map(folder / name, -read_vertex_map(demo / f"subject/surf/lh.{kind}"))
    cortex.run("predict", folder, "--hemi", "lh", "-o", tmp_path / "out")
    found, expected = (load_surf_data(each / "lh.aparc.annot") for each in (tmp_path / "out", demo))
    assert (found == expected).mean() > 0.999
    assert json.loads((tmp_path / "out/parcellation.json").read_bytes())["hemispheres"]["lh"]["sulc_negated"]
    assert "<b>7" not in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_one_vtk_file_is_enough(data, tmp_path):
    shutil.copy(data / "cortex/formats/legacy-5.1.vtk", tmp_path / "lh.sphere.vtk")
    cortex.run("predict", tmp_path, "--hemi", "lh", "-o", tmp_path / "out")
    assert len(load_surf_data(tmp_path / "out/lh.aparc.annot")) == 40962


def test_swapped_files_are_refused_and_a_bad_extra_is_warned_of(subject, tmp_path):
    (subject / "surf/lh.white").unlink()
    write_vertex_map(subject / "surf/lh.thickness", np.ones(9))
    options = [
        word for kind in ("sphere", "curv", "sulc") for word in (f"--{kind}", subject / f"surf/rh.{kind}")
    ]
    cortex.assert_refused(
        ["predict", subject, "--hemi", "lh", *options], tmp_path / "out", "looks like a right one"
    )
    printed = cortex.run("predict", subject, "--hemi", "lh", "-o", tmp_path / "out", "--quiet")
    for text in printed, (tmp_path / "out/report.html").read_text(encoding="utf-8"):
        assert "lh.thickness has 9 values" in text


def test_bad_files_are_refused(subject, tmp_path):
    out, surf = tmp_path / "out", subject / "surf"
    cortex.assert_refused(["predict", tmp_path / "nobody"], out, "nobody does not exist")
    cortex.assert_refused(["predict", subject, "--atlas", "x"], out, "'x'", "aparc.a2009s")
    cortex.assert_refused(["predict", subject, "--model", fod_models._SHIPPED_FILE], out, "task 'fod'")
    cortex.assert_refused(["predict", subject, "--sphere", surf / "lh.white"], out, "--hemi")
    write_vertex_map(surf / "rh.sulc", np.full(10242, np.nan))
    cortex.assert_refused(["predict", subject], out, surf / "rh.sulc", "not finite")
    (surf / "rh.curv").write_bytes((surf / "rh.curv").read_bytes()[:415])
    cortex.assert_refused(["predict", subject], out, surf / "rh.curv", "100 values", "10,242")
    shutil.copy(surf / "lh.white", surf / "lh.sphere")
    cortex.assert_refused(["predict", subject], out, surf / "lh.sphere", "not a sphere")
    (surf / "lh.white").unlink()
    (surf / "lh.curv").rename(surf / "lh.curv.pial")
    cortex.assert_refused(["predict", subject], out, surf / "lh.curv", "does not exist")


@pytest.mark.parametrize(("method", "tolerance"), [("interpolate", 0.002), ("herglotz", 0.07)])
def test_resample_moves_a_known_function_and_measures_its_error(subject, tmp_path, method, tolerance):
    sphere = subject / "surf/lh.sphere"
    x, _, z = read_mesh(sphere).vertices.T / 100
    write_vertex_map(tmp_path / "map", x * z)
    options = ["--sphere", sphere, "--nside", 8, "--method", method, "--steps", 200]
    printed = cortex.run("resample", tmp_path / "map", *options, "-o", tmp_path / "out.npy")
    x, _, z = Grid.healpix(8).points.T
    error = np.sqrt(np.square(np.load(tmp_path / "out.npy") - x * z).mean())
    stated = float(re.search(r"(\S+)  \(written\)", printed)[1])
    assert error / 1.5 < stated < tolerance


def test_resample_moves_labels_by_vote(demo, tmp_path):
    sphere, labels = demo / "subject/surf/lh.sphere", demo / "lh.aparc.annot"
    cortex.run("resample", labels, "--sphere", sphere, "--target", sphere, "-o", tmp_path / "out.label.gii")
    assert_allclose(load_surf_data(tmp_path / "out.label.gii"), load_surf_data(labels))
    cortex.assert_refused(
        ["resample", labels, "--sphere", sphere], tmp_path / "x.annot", "--target or --nside"
    )
