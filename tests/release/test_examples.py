"""What each release's manual showed still runs. Add to `examples/`, and change nothing there."""

import doctest
import re
import runpy
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from dipy.core.gradients import gradient_table
from nilearn import datasets
from scipy.ndimage import gaussian_filter
from typer.main import get_command

from neurosphere.cortex.analysis.volumes import inside
from neurosphere.fod import FodModel
from neurosphere.io import read_scan, write_image, write_scan
from tests import commands

EXAMPLES = Path(__file__).with_name("examples")
SESSIONS = (EXAMPLES / "commands.txt").read_text(encoding="utf-8").strip().split("\n\n")[1:]
PROGRAMS = re.findall(r"(?ms)^#### (.*?)\n(.*?)(?=^####|\Z)", (EXAMPLES / "python.txt").read_text("utf-8"))
FEW_STEPS = 2
SHORTER = {
    "n_steps=500": f"n_steps={FEW_STEPS}",
    "select=10_000": "select=100",
    "-select 10000": "-select 100",
}


def shorten(text):
    for long, short in SHORTER.items():
        text = text.replace(long, short)
    return text


def copy(source, *targets):
    for target in targets:
        target.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if source.is_dir() else shutil.copyfile)(source, target)


def add_scans(home, data, mrtrix):
    scan, reference = data / "dmri/column/multi_shell", data / "dmri/column/reference"
    single = scan.with_name("single_shell")
    copy(scan, home / "sub-01")
    slices, part = read_scan(data / "dmri/slices/multi_shell"), np.s_[30:60, 30:60, 1:2]
    for number in 5, 6, 7:
        write_scan(
            replace(slices, data=slices.data[part], mask=slices.mask[part]), home / f"study/sub-0{number}"
        )
    copy(single, home / "new-subject")
    for ending in "nii.gz", "bval", "bvec":
        copy(single / f"dwi.{ending}", home / f"dwi.{ending}", home / f"scan.{ending}")
        for root in "qsiprep", "derivatives/qsiprep":
            copy(single / f"dwi.{ending}", home / f"{root}/sub-01/dwi/sub-01_desc-preproc_dwi.{ending}")
    copy(single / "dwi.bvec", home / "rotated.bvec")
    copy(scan / "mask.nii.gz", home / "brain.nii.gz")
    for root in "qsiprep", "derivatives/qsiprep":
        copy(scan / "mask.nii.gz", home / f"{root}/sub-01/dwi/sub-01_desc-brain_mask.nii.gz")
    copy(reference / "wm_mask.nii.gz", home / "wm.nii.gz")
    copy(reference / "wmfod.nii.gz", home / "reference.nii.gz", home / "fits/sub-01/wmfod.nii.gz")
    for name in "wmfod.nii.gz", "shm_coeff.nii.gz", "predictions/sub-01/wmfod.nii.gz":
        copy(reference / "ss3t_wmfod.nii.gz", home / name)
    for tissue in "wm", "gm", "csf":
        copy(reference / f"multi_shell_{tissue}.txt", home / f"{tissue}.txt")
    mrtrix(
        "mrconvert", scan / "dwi.nii.gz", home / "dwi.mif", "-fslgrad", scan / "dwi.bvec", scan / "dwi.bval"
    )
    mrtrix("mrconvert", reference / "ss3t_wmfod.nii.gz", home / "wmfod.mif")
    mrtrix("mrconvert", scan / "mask.nii.gz", home / "mask.mif")


def add_surfaces(home, data):
    """fsaverage5 stands for every person, because it is small."""
    bert, atlases = home / "bert", data / "cortex/atlases"
    copy(data / "cortex/fsaverage5", bert)
    files = datasets.fetch_surf_fsaverage("fsaverage5")
    for hemi, word in ("lh", "left"), ("rh", "right"):
        copy(bert / f"label/{hemi}.aparc.annot", bert / f"label/{hemi}.aparc.DKTatlas.annot")
        nib.freesurfer.write_geometry(bert / f"surf/{hemi}.pial", *nib.load(files[f"pial_{word}"]).agg_data())
        schaefer = atlases / f"{hemi}.schaefer200-yeo17.annot"
        copy(schaefer, home / f"{hemi}.schaefer200.annot", home / f"{hemi}.Schaefer200.annot")
        sphere = nib.load(atlases / "fsaverage.L.sphere.164k_fs_L.surf.gii").agg_data()
        for folder in home / "fsaverage/surf", home / "subjects/fsaverage/surf":
            folder.mkdir(parents=True, exist_ok=True)
            nib.freesurfer.write_geometry(folder / f"{hemi}.sphere", *sphere)
    copy(atlases / "Glasser.32k_fs_LR.dlabel.nii", home / "Glasser.32k_fs_LR.dlabel.nii")
    for path in atlases.glob("fs_LR-deformed*"):
        copy(path, home / "hcp/global/templates/standard_mesh_atlases" / path.name)
    copy(bert, home / "ernie", home / "subjects/bert", home / "subjects/ernie")
    copy(bert / "surf", home / "new-subject/surf")
    for path in (data / "cortex/hcp-32k/100610").iterdir():
        copy(path, home / "100307" / path.name.replace("100610", "100307"))
    for name, kind in ("s.surf", "sphere"), ("white.surf", "white"), ("c.shape", "curv"), ("d.shape", "sulc"):
        nib.save(nib.load(files[f"{kind}_left"]), home / f"{name}.gii")
    copy(bert / "surf/lh.thickness", home / "lh.thickness")
    copy(bert / "surf/lh.sphere", home / "lh.sphere.reg")
    row = "s01 lh bert/surf/lh.sphere bert/label/lh.aparc.annot bert/surf/lh.curv bert/surf/lh.sulc"
    (home / "manifest.tsv").write_text(f"subject hemi sphere labels curv sulc\n{row}\n")


def add_volumes(home):
    """FODs that fill bert's own white matter, and a lesion on their grid."""
    affine, shape = nib.affines.from_matvec(2.5 * np.eye(3), [-85, -120, -65]), (68, 84, 62)
    meshes = (nib.freesurfer.read_geometry(home / f"bert/surf/{hemi}.white") for hemi in ("lh", "rh"))
    to_voxels = np.linalg.inv(affine)
    white = sum(inside(nib.affines.apply_affine(to_voxels, points), faces, shape) for points, faces in meshes)
    density = gaussian_filter(0.28 * white, 0.7)
    write_image(home / "whole-brain.nii.gz", density[..., None] * np.eye(45)[0], affine)
    places = nib.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))
    write_image(home / "lesion.nii.gz", np.linalg.norm(places - [-45, -20, 40], axis=-1) < 10, affine)


@pytest.fixture(scope="module")
def files(tmp_path_factory, data, mrtrix):
    home = tmp_path_factory.mktemp("examples")
    add_scans(home, data, mrtrix)
    add_surfaces(home, data)
    add_volumes(home)
    return home


@pytest.fixture
def workspace(files, tmp_path, monkeypatch):
    """The files that the examples name."""
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SUBJECTS_DIR", str(tmp_path / "subjects"))
    monkeypatch.setenv("HCPPIPEDIR", str(tmp_path / "hcp"))
    return tmp_path


@pytest.mark.parametrize("session", SESSIONS, ids=lambda text: "-".join(text.split()[:3]))
def test_commands(workspace, mrtrix, session):
    if "--volume wmfod.nii.gz" in session:
        shutil.copy("whole-brain.nii.gz", "wmfod.nii.gz")
    for line in shorten(session).replace("$SUBJECTS_DIR", "subjects").splitlines():
        program, *words = shlex.split(line.removeprefix("? "), comments=True)
        if not program.startswith("neurosphere-"):
            mrtrix(program, *words)
            continue
        command = getattr(commands, program.removeprefix("neurosphere-"))
        if line.startswith("?"):
            top = get_command(command.app)
            parser = top.commands[words.pop(0)] if hasattr(top, "commands") else top
            parser.make_context(program, words)
            continue
        output = Path(words[words.index("-o") + 1]) if "-o" in words else None
        if output and output.exists():  # the manual showed such lines as alternatives
            output.rename(f"earlier-{len(list(workspace.iterdir()))}")
        command.run(*words, *(["--steps", FEW_STEPS] if words[0] == "train" else []))
        assert output is None or output.exists()


@pytest.mark.parametrize(("page", "code"), PROGRAMS, ids=[page for page, _ in PROGRAMS])
def test_python(workspace, page, code):
    scan = read_scan("sub-01" if "CsdModel" in code else "new-subject")
    gtab = gradient_table(scan.gradients.bvals, bvecs=scan.gradients.directions)
    given = {"gtab": gtab, "data": scan.data, "mask": scan.mask}
    given["vertices"], given["faces"] = nib.freesurfer.read_geometry("bert/surf/lh.sphere")
    given["white_vertices"] = nib.freesurfer.read_geometry("bert/surf/lh.white")[0]
    given |= {
        each: nib.freesurfer.read_morph_data(f"bert/surf/lh.{each}") for each in ("curv", "sulc", "thickness")
    }
    for name in "wmfod.mif", "lh.sphere.reg":
        Path(name).unlink()
    if "Mrtrix" in code:
        copy(Path("wmfod.nii.gz"), Path("out/wmfod.nii.gz"))
        copy(Path("brain.nii.gz"), Path("out/mask.nii.gz"))
    exec(compile(shorten(code), page, "exec"), given)
    if "fit" in given:
        assert isinstance(given["fit"].model, FodModel)
        assert given["fit"].shm_coeff[scan.mask].any()


@pytest.mark.parametrize("page", ["sphere", "operators", "diagnostics"])
def test_the_core_prints_what_it_printed(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = str(EXAMPLES / f"{page}.txt")
    results = doctest.testfile(path, module_relative=False, verbose=False, encoding="utf-8")
    assert (results.failed, results.attempted > 0) == (0, True)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("tutorial-*.txt")), ids=lambda path: path.stem)
def test_a_tutorial_that_has_been_rewritten_since(path, tmp_path, monkeypatch, mrtrix):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("MPLBACKEND", "agg")
    pyplot = runpy.run_path(str(path))["plt"]
    assert pyplot.get_fignums()
    pyplot.close("all")
