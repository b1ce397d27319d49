"""``resample`` finds each sphere's frame, keeps the medial wall out, and keeps labels' numbers."""

import shutil

import nibabel as nib
import numpy as np
import pytest
from nibabel import freesurfer
from numpy.testing import assert_allclose, assert_array_equal

from neurosphere.cortex.surfaces.spaces import fsaverage5_file
from neurosphere.io.meshes.labels import Labels, read_labels, write_labels
from neurosphere.io.meshes.maps import read_vertex_map, write_vertex_map
from neurosphere.io.meshes.surfaces import read_mesh
from tests.commands import cortex

AVERAGE = fsaverage5_file("lh", "sphere")
DEFORMED = "cortex/atlases/fs_LR-deformed_to-fsaverage.L.sphere.32k_fs_LR.surf.gii"


@pytest.fixture
def hcp(data, tmp_path):
    """A person's sulc and thickness, and fs_LR's own sphere under a name that does not say so."""
    for kind in "sulc", "thickness":
        shutil.copy(
            data / f"cortex/hcp-32k/100610/100610.L.{kind}.32k_fs_LR.shape.gii", tmp_path / f"lh.{kind}.gii"
        )
    return shutil.copy(data / "cortex/formats/L.sphere.32k_fs_LR.surf.gii", tmp_path / "ball.gii")


def test_fs_lr_to_fs_lr_changes_nothing(data, hcp, tmp_path):
    shutil.copy(data / DEFORMED, tmp_path)
    source, out = tmp_path / "lh.thickness.gii", tmp_path / "out.gii"
    cortex.run("resample", source, "--sphere", hcp, "--target", "fs_LR_32k", "-o", out)
    known = read_vertex_map(source)
    assert_allclose(read_vertex_map(out), known * (known >= 0.1), atol=2e-3)


def test_frames_are_bridged_by_the_deformed_sphere_or_refused(data, hcp, tmp_path):
    sulc, out = fsaverage5_file("lh", "sulc"), tmp_path / "out.gii"
    routes = [
        (tmp_path / "lh.sulc.gii", hcp, "fsaverage5", sulc),
        (sulc, AVERAGE, hcp, tmp_path / "lh.sulc.gii"),
    ]
    for source, sphere, target, _ in routes:
        cortex.assert_refused(
            ["resample", source, "--sphere", sphere, "--target", target], out, "fs_LR's own"
        )
    shutil.copy(data / DEFORMED, tmp_path)
    for source, sphere, target, alike in routes:
        cortex.run("resample", source, "--sphere", sphere, "--target", target, "-o", out, "--force")
        assert np.corrcoef(read_vertex_map(out), read_vertex_map(alike))[0, 1] < -0.75  # HCP's sign


@pytest.mark.parametrize("method", ["interpolate", "adaptive"])
def test_the_walls_zeros_do_not_bleed(data, hcp, tmp_path, method):
    write_vertex_map(
        source := tmp_path / "lh.map", 3.0001 * (read_vertex_map(tmp_path / "lh.thickness.gii") > 0)
    )
    words = "--sphere", data / DEFORMED, "--target", "fsaverage5", "--method", method
    cortex.run("resample", source, *words, "-o", tmp_path / "out.npy")
    found = np.load(tmp_path / "out.npy")
    assert_allclose(found[found != 0], 3.0001, rtol=1e-5)
    assert 0.06 < np.mean(found == 0) < 0.1


def test_a_sphere_whose_wall_is_elsewhere_or_of_the_other_hemisphere_is_refused(data, hcp, tmp_path):
    mesh, words = (
        read_mesh(data / DEFORMED),
        ["resample", tmp_path / "lh.thickness.gii", "--target", "fsaverage5"],
    )
    (tmp_path / "lh.sulc.gii").unlink()
    freesurfer.write_geometry(tmp_path / "turned", mesh.vertices * [-1, -1, 1], mesh.faces, "a test")
    cortex.assert_refused([*words, "--sphere", tmp_path / "turned"], tmp_path / "out.npy", "medial wall")
    cortex.assert_refused(
        [*words, "--sphere", data / DEFORMED.replace(".L.", ".R.")], tmp_path / "out.npy", "named as rh"
    )


def test_a_sphere_of_unknown_frame_is_refused_unless_the_map_or_its_name_tells(tmp_path):
    mesh, out = read_mesh(AVERAGE), tmp_path / "out.npy"
    order = np.random.default_rng(0).permutation(len(mesh.vertices))
    for name in "ball", "ball.reg":
        freesurfer.write_geometry(
            tmp_path / name, mesh.vertices[order], order.argsort()[mesh.faces], "a test"
        )
    for kind, name in ("thick", "lh.myelin"), ("sulc", "lh.depth"):
        write_vertex_map(tmp_path / name, read_vertex_map(fsaverage5_file("lh", kind))[order])
    words = "resample", "--target", "fsaverage5", "--sphere"
    cortex.assert_refused([*words, tmp_path / "ball", tmp_path / "lh.myelin"], out, "nothing shows")
    for sphere, source in ("ball", "lh.depth"), ("ball.reg", "lh.myelin"):
        assert "is in register" in cortex.run(
            *words, tmp_path / sphere, tmp_path / source, "-o", out, "--force"
        )


@pytest.mark.parametrize("first", ["lh.a.annot", "lh.a.label.gii"])
@pytest.mark.parametrize("second", ["lh.b.annot", "lh.b.label.gii"])
@pytest.mark.parametrize("numbers", [(1, 3, 5), (0, 1001, 1035)])
def test_labels_keep_their_numbers(tmp_path, first, second, numbers):
    values = np.array(numbers)[read_mesh(AVERAGE).vertices.argmax(axis=1)]
    write_labels(tmp_path / first, labels := Labels.from_values(values))
    cortex.run(
        "resample", tmp_path / first, "--sphere", AVERAGE, "--target", "fsaverage5", "-o", tmp_path / second
    )
    out = tmp_path / second
    assert_array_equal(
        freesurfer.read_annot(out)[0] if out.suffix == ".annot" else nib.load(out).agg_data(), values
    )
    assert read_labels(out).names == labels.names


def test_an_annot_without_a_background_keeps_its_first_region(tmp_path):
    values, table = np.arange(10242) % 3 - 1, np.array([[9, 9, 9, 0], [200, 9, 9, 0]])
    freesurfer.write_annot(tmp_path / "lh.a.annot", values, table, ["first", "second"])
    write_labels(tmp_path / "lh.b.annot", read_labels(tmp_path / "lh.a.annot"))
    found, _, names = freesurfer.read_annot(tmp_path / "lh.b.annot")
    assert (found.tolist(), names) == (values.tolist(), [b"first", b"second"])
