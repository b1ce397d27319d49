"""What ``predict`` makes beside labels, read by Workbench and MRtrix3; and ``resample`` on a subject."""

import csv
import json
import shutil

import nibabel as nib
import numpy as np
import pytest
from nibabel import freesurfer
from numpy.testing import assert_array_equal
from scipy.spatial import KDTree

from neurosphere.cortex import Parcellator, dice, register_to_fsaverage
from neurosphere.cortex.demo import write_rotated_subject
from neurosphere.cortex.surfaces.spaces import fsaverage5_file
from neurosphere.cortex.surfaces.topology import signed_volumes
from neurosphere.io.meshes.labels import Labels, read_labels, write_labels
from neurosphere.io.meshes.maps import read_vertex_map, write_vertex_map
from neurosphere.io.meshes.masks import open_mask
from neurosphere.io.meshes.surfaces import read_mesh
from tests.commands import cortex, names
from validation.registration import degrees_between, distortion

SCHAEFER = "schaefer200-yeo17"


def rows_of(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines(), delimiter="\t"))


@pytest.fixture(scope="module")
def native(data, tmp_path_factory):
    out, folder = tmp_path_factory.mktemp("native"), data / "cortex"
    atlases = (
        "aparc",
        folder / f"atlases/rh.{SCHAEFER}.annot",
        folder / "atlases/Glasser.32k_fs_LR.dlabel.nii",
    )
    options = [word for atlas in atlases for word in ("--atlas", atlas)]
    reference = folder / "native/mri/aparc+aseg.mgz"
    assert "Warning" not in cortex.run(
        "predict", folder / "native", *options, "--volume", reference, "-o", out
    )
    return out


@pytest.mark.parametrize("hemi", ["lh", "rh"])
def test_sphere_reg_and_the_atlases_agree_with_freesurfers_route(data, native, hemi):
    surf, atlases = data / "cortex/native/surf", data / "cortex/atlases"
    (ours, faces), (theirs, _) = (
        freesurfer.read_geometry(each / f"{hemi}.sphere.reg") for each in (native, surf)
    )
    assert degrees_between(ours / 100, theirs / 100) < 1.2
    assert (signed_volumes(ours, faces) > 0).all()
    white = read_mesh(surf / f"{hemi}.white")
    assert (np.array(distortion(ours, white)) <= distortion(theirs, white)).all()
    nearest = KDTree(read_mesh(atlases / "fsaverage.L.sphere.164k_fs_L.surf.gii").vertices).query(theirs)[1]
    true, found = (freesurfer.read_annot(each / f"{hemi}.{SCHAEFER}.annot") for each in (atlases, native))
    assert found[2] == true[2]
    assert dice(found[0], true[0][nearest]) >= 0.9 - 0.003  # the nearest vertex stands in for a vote
    glasser = freesurfer.read_annot(atlases / f"{hemi}.hcp-mmp-b.annot")
    assert dice(native / f"{hemi}.Glasser.annot", np.array(glasser[2])[glasser[0][nearest]]) > 0.75


def test_the_volume_is_freesurfers_ribbon_and_makes_a_connectome(data, native, mrtrix, tmp_path):
    ours, theirs = nib.load(native / "aparc.nii.gz"), nib.load(data / "cortex/native/mri/aparc+aseg.mgz")
    found, true = np.asarray(ours.dataobj).ravel(), np.asarray(theirs.dataobj).ravel()
    deep = np.isin(true, [8, 10, 11, 12, 13, 17, 18, 26, 47, 49, 50, 51, 52, 53, 54, 58])
    assert_array_equal(found * (found < 1000), true * deep)
    found, true = found * ~deep, np.where((true > 1000) & (true != 2000), true, 0)
    assert np.allclose(ours.affine, theirs.affine, atol=1e-4)
    assert dice(found > 0, true > 0) > 0.97
    assert dice(found[found + true > 0], true[found + true > 0]) > 0.89
    ends = [np.argwhere(np.asarray(ours.dataobj) == number)[500] for number in (1024, 2024)]
    tracks = nib.streamlines.Tractogram(
        [nib.affines.apply_affine(ours.affine, ends)], affine_to_rasmm=np.eye(4)
    )
    nib.streamlines.save(tracks, tmp_path / "one.tck")
    mrtrix(
        "labelconvert",
        *(native / f"aparc.{end}" for end in ("nii.gz", "lut.txt", "nodes.txt")),
        tmp_path / "nodes.mif",
    )
    mrtrix("tck2connectome", tmp_path / "one.tck", tmp_path / "nodes.mif", tmp_path / "matrix.csv")
    nodes, matrix = (
        np.loadtxt(native / "aparc.nodes.txt", dtype=str)[1:, 1],
        np.loadtxt(tmp_path / "matrix.csv", delimiter=","),
    )
    assert nodes[np.argwhere(matrix)].tolist() == [["ctx-lh-precentral", "ctx-rh-precentral"]]


def test_workbench_keeps_the_hemispheres_apart(native, workbench, tmp_path):
    labels, scalars, parcels = (tmp_path / f"a.{kind}.nii" for kind in ("dlabel", "dscalar", "pscalar"))
    for command, out, kind, ending in (
        ("label", labels, "label", "label.gii"),
        ("dense-scalar", scalars, "metric", "confidence.shape.gii"),
    ):
        files = [
            word
            for hemi in ("left", "right")
            for word in (f"-{hemi}-{kind}", native / f"{hemi[0]}h.aparc.{ending}")
        ]
        workbench(f"-cifti-create-{command}", out, *files)
    workbench("-cifti-parcellate", scalars, labels, "COLUMN", parcels)
    # Each row of the table is a parcel, even the empty corpuscallosum.
    structures = [len(vertices) for vertices in nib.load(parcels).header.get_axis(1).vertices]
    assert (len(structures), structures.count(1)) == (70, 68)
    assert "CortexLeft" in workbench("-file-information", native / "lh.sphere.reg.surf.gii")


@pytest.fixture
def subject(tmp_path):
    """fsaverage5's white and pial surfaces alone."""
    (surf := tmp_path / "sub-1/surf").mkdir(parents=True)
    for hemi in "lh", "rh":
        for kind in "white", "pial":
            shutil.copy(fsaverage5_file(hemi, kind), surf / f"{hemi}.{kind}.gii.gz")
    return surf.parent


def test_white_surfaces_one_at_a_time_with_a_lesion_an_atlas_and_a_volume(subject, tmp_path):
    out, affine = tmp_path / "out", nib.affines.from_matvec(2 * np.eye(3), [-90, -126, -72])
    mask = np.linalg.norm(np.indices((91, 109, 91)).T - [20, 50, 55], axis=-1).T < 10
    nib.Nifti1Image(mask.astype("u1"), affine).to_filename(lesion := tmp_path / "lesion.nii")
    thirds = Labels.from_values(1 + read_mesh(fsaverage5_file("lh", "sphere")).vertices.argmax(axis=1))
    for hemi in "lh", "rh":
        write_labels(tmp_path / f"{hemi}.thirds.annot", thirds)
    options = "--atlas", tmp_path / "lh.thirds.annot", "--volume", lesion, "-o", out
    cortex.run("predict", subject, "--hemi", "lh", "--lesion", lesion, *options)
    assert (
        f"not of {tmp_path / 'other'}"
        in cortex.invoke(
            "predict", shutil.copytree(subject, tmp_path / "other"), "--hemi", "rh", *options
        ).output
    )
    cortex.run("predict", subject, "--hemi", "rh", *options)
    assert "already exists" in cortex.invoke("predict", subject, "--hemi", "rh", *options).output
    assert names(out) >= {
        f"{hemi}.{name}" for hemi in ("lh", "rh") for name in ("sphere", "curv", "sulc", "thirds.stats")
    }
    assert dice(out / "rh.thirds.annot", thirds) > 0.9
    assert_array_equal(
        np.unique(nib.load(out / "thirds.nii.gz").dataobj), [0, 1001, 1002, 1003, 2001, 2002, 2003]
    )
    rows, sidecar = rows_of(out / "regions.tsv"), json.loads((out / "parcellation.json").read_bytes())
    left = sidecar["hemispheres"]["lh"]["lesion_vertices"]
    assert left > 100
    assert [sum(int(row["vertices"]) for row in rows if row["hemi"] == hemi) for hemi in ("lh", "rh")] == [
        10242 - left,
        10242,
    ]
    assert (out / "report.html").read_text(encoding="utf-8").count("lateral labels of thirds") == 2


def test_resample_registers_a_subject_and_says_what_it_assumes_of_a_sphere(subject, tmp_path):
    white, out = read_mesh(subject / "surf/lh.white.gii.gz"), tmp_path / "a.shape.gii"
    options = "--subject", subject, "--hemi", "lh", "--target", "fsaverage5"
    assert "Registered lh" in cortex.run("resample", "area", *options, "--method", "area", "-o", out)
    assert read_vertex_map(out).sum() == pytest.approx(white.vertex_areas().sum(), rel=1e-5)
    assert np.corrcoef(read_vertex_map(out), white.vertex_areas())[0, 1] > 0.5
    sphere = read_mesh(fsaverage5_file("lh", "sphere"))
    freesurfer.write_geometry(tmp_path / "lh.sphere", sphere.vertices[:, [1, 2, 0]], sphere.faces, "a test")
    write_vertex_map(tmp_path / "lh.sulc", read_vertex_map(fsaverage5_file("lh", "sulc")))
    write_vertex_map(tmp_path / "lh.area", white.vertex_areas())
    options = "--sphere", tmp_path / "lh.sphere", "--target", "fsaverage5", "--force"
    cortex.assert_refused(["resample", tmp_path / "lh.area", *options], tmp_path / "b.gii", "not in register")
    freesurfer.write_geometry(tmp_path / "lh.sphere", sphere.vertices, sphere.faces, "a test")
    assert "The sum was" in cortex.run("resample", tmp_path / "lh.area", *options, "-o", out)
    (tmp_path / "lh.sulc").unlink()
    freesurfer.write_geometry(tmp_path / "mine", sphere.vertices[:, [1, 2, 0]], sphere.faces, "a test")
    options = "--sphere", tmp_path / "mine", *options[2:]
    cortex.assert_refused(["resample", tmp_path / "lh.area", *options], tmp_path / "b.gii", "nothing shows")
    options = *options[:3], tmp_path / "mine", "--force"
    assert "is assumed to be in register" in cortex.run("resample", tmp_path / "lh.area", *options, "-o", out)


def test_a_study_gets_tables_and_thickness_on_fsaverage(subject, tmp_path):
    out, options = tmp_path / "out", ["--hemi", "lh"]
    cortex.run("bids", tmp_path, out, "participant", *options, "--target", "fsaverage5")
    found = read_vertex_map(out / "sub-1/anat/sub-1_hemi-L_space-fsaverage_den-10k_thickness.shape.gii")
    assert np.corrcoef(found, read_vertex_map(fsaverage5_file("lh", "thick")))[0, 1] > 0.8
    cortex.run("bids", tmp_path, out, "group", *options)
    stats = np.genfromtxt(out / "sub-1/anat/sub-1_hemi-L_seg-aparc_morph.stats", dtype=str)
    for measure, column in ("area", 2), ("volume", 3), ("thickness", 4):
        (row,) = rows_of(out / f"group/seg-aparc_{measure}.tsv")
        assert float(row[f"lh_{stats[-1, 0]}_{measure}"]) == pytest.approx(float(stats[-1, column]), rel=1e-3)


def test_a_studys_second_atlas_takes_the_first_ones_registration(subject, tmp_path, monkeypatch):
    out, thirds = tmp_path / "out", tmp_path / "lh.thirds.annot"
    write_labels(thirds, Labels.from_values(1 + np.arange(10242) % 3))

    def in_this_process(batch, tasks, jobs):
        for task in tasks:
            yield batch.state.finish(task, batch.pipeline.start(0, 1), wait=True)

    registered = []
    monkeypatch.setattr("neurosphere.studies.local.run_locally", in_this_process)
    monkeypatch.setattr(
        "neurosphere.cortex.pipeline.register_to_fsaverage",
        lambda hemisphere: registered.append(hemisphere) or register_to_fsaverage(hemisphere),
    )
    command = "bids", tmp_path, out, "participant", "--hemi", "lh", "--atlas", thirds, "--atlas", "aparc"
    cortex.run(*command)
    first, second = (
        json.loads((out / f"sub-1/anat/sub-1_seg-{name}_dseg.json").read_bytes())["Hemispheres"]["lh"]
        for name in ("thirds", "aparc")
    )
    of_the_atlas = dict.fromkeys(["mean_confidence", "cortex_vertices", "area_mm2", "mean_thickness_mm"])
    assert first | of_the_atlas == second | of_the_atlas
    cortex.run(*command)
    assert len(registered) == 1
    (expected,) = Parcellator.pretrained().predict(registered[0])
    assert dice(read_labels(out / "sub-1/anat/sub-1_hemi-L_seg-aparc_dseg.annot").indices, expected) > 0.999


def test_atlases_without_their_other_half_or_sphere_are_refused(subject, tmp_path):
    out, atlas = tmp_path / "out", tmp_path / "lh.mine.annot"
    write_labels(atlas, Labels.from_values(np.arange(700) % 3))
    cortex.assert_refused(["predict", subject, "--atlas", atlas], out, "700 vertices", "--atlas-sphere")
    write_labels(atlas, Labels.from_values(np.arange(10242) % 3))
    cortex.assert_refused(["predict", subject, "--atlas", atlas], out, "rh.mine.annot does not exist")
    shutil.copy(fsaverage5_file("lh", "sphere"), sphere := tmp_path / "L.sphere.32k_fs_LR.surf.gii.gz")
    cortex.assert_refused(
        ["predict", subject, "--atlas", atlas, "--atlas-sphere", sphere], out, "not in register"
    )


def test_a_given_white_surface_is_never_passed_over(tmp_path):
    write_rotated_subject(tmp_path / "subject", 0)
    words = ["predict", tmp_path / "subject", "--hemi", "lh", "--white", tmp_path / "mistyped"]
    cortex.assert_refused(words, tmp_path / "out", "mistyped")


def test_a_lesion_masks_ringing_is_not_lesion(tmp_path):
    values = np.repeat([1.05, 1, 1e-6, 0], [5, 100, 300, 595])
    write_vertex_map(tmp_path / "lh.lesion", values)
    assert open_mask(tmp_path / "lh.lesion").read("lh", 1000, "the mesh").sum() == 105


def test_maps_and_surfaces_are_written_as_freesurfers(data, native):
    surf = data / "cortex/native/surf"
    theirs = freesurfer.read_geometry(surf / "lh.white", read_metadata=True)[2]
    for name in "sphere.reg", "inflated":
        ours = freesurfer.read_geometry(native / f"lh.{name}", read_metadata=True)[2]
        for key in "volume", "voxelsize", "xras", "yras", "zras", "cras":
            assert_array_equal(ours[key], theirs[key])
    inside = np.isin(np.arange(112_997), freesurfer.read_label(native / "lh.cortex.label"))
    volume = freesurfer.read_morph_data(surf / "lh.volume")
    assert dice(inside, volume > 0) > 0.99
    both = inside & (volume > 0)
    assert freesurfer.read_morph_data(native / "lh.volume")[both] == pytest.approx(volume[both], abs=1e-3)
    assert freesurfer.read_morph_data(native / "lh.thickness")[volume > 0].mean() == pytest.approx(
        2.421, abs=0.005
    )
