"""Meshes, vertex maps and labels, against nibabel's and VTK's own readers and writers."""

import nibabel as nib
import numpy as np
import pytest
from nibabel import freesurfer
from numpy.testing import assert_allclose, assert_array_equal

from neurosphere.io.meshes.labels import Labels, read_labels, write_labels
from neurosphere.io.meshes.maps import read_vertex_map, write_vertex_map
from neurosphere.io.meshes.masks import write_label
from neurosphere.io.meshes.surfaces import Mesh, read_mesh
from neurosphere.sphere import Grid

GRID = Grid.icosahedral(2)
ENDINGS = pytest.mark.parametrize("ending", ["annot", "label.gii"])


def assert_same(first, second):
    assert_array_equal(first.indices, second.indices)
    assert (first.names, first.colours) == (second.names, second.colours)


@ENDINGS
@pytest.mark.parametrize(
    "source",
    [
        "native/label/lh.aparc.annot",
        "native/label/rh.aparc.a2009s.annot",
        "native/label/lh.aparc.DKTatlas.annot",
        "fsaverage5/label/lh.aparc.a2009s.annot",
        "formats/L.aparc.32k_fs_LR.label.gii",
    ],
)
def test_real_labels_survive_a_round_trip(data, tmp_path, source, ending):
    labels = read_labels(data / "cortex" / source)
    write_labels(tmp_path / f"copy.{ending}", labels, "lh")
    assert_same(read_labels(tmp_path / f"copy.{ending}"), labels)


def test_an_annot_file_is_read_and_written_as_freesurfer_has_it(data, tmp_path):
    source = data / "cortex/native/label/lh.aparc.a2009s.annot"
    labels = read_labels(source)
    write_labels(tmp_path / "copy.annot", labels)
    (indices, table, names), copy = (
        freesurfer.read_annot(path) for path in (source, tmp_path / "copy.annot")
    )
    assert indices.min() == -1
    assert_array_equal(labels.indices, indices.clip(0))
    assert_array_equal(copy[0], indices)
    assert_array_equal(copy[1][:, [0, 1, 2, 4]], table[:, [0, 1, 2, 4]])
    assert copy[2] == names


@ENDINGS
@pytest.mark.parametrize("seed", range(5))
def test_black_and_repeated_colours_and_odd_names_lose_no_region(tmp_path, ending, seed):
    rng = np.random.default_rng(seed)
    names = ("unknown", "Área <1>", "a & b", "unused", *map(str, range(8)))
    colours = tuple(map(tuple, (255 * rng.integers(2, size=(12, 3)) * (rng.random((12, 1)) > 0.3)).tolist()))
    indices = rng.choice([0, 1, 2, *range(4, 12)], 200)
    write_labels(tmp_path / f"x.{ending}", Labels(indices, names, colours))
    found = read_labels(tmp_path / f"x.{ending}")
    assert_array_equal(found.indices, indices)
    assert found.names == names


def test_a_label_gifti_is_laid_out_as_hcps(tmp_path):
    write_labels(tmp_path / "x.label.gii", Labels.from_values([7, -1, 3, 0]), "rh")
    image = nib.load(tmp_path / "x.label.gii")
    assert image.meta["AnatomicalStructurePrimary"] == "CortexRight"
    assert image.labeltable.get_labels_as_dict() == {0: "???", 3: "R_3", 7: "R_7"}
    assert [row.alpha for row in image.labeltable.labels] == [0, 1, 1]
    assert (image.darrays[0].data.dtype, image.darrays[0].intent) == (np.int32, 1002)
    assert image.darrays[0].data.tolist() == [7, 0, 3, 0]


@pytest.mark.parametrize("name", ["lh.thickness", "x.shape.gii", "x.mgh", "x.mgz"])
def test_maps_survive_a_round_trip(tmp_path, name):
    write_vertex_map(tmp_path / name, GRID.points[:, 0])
    assert_allclose(read_vertex_map(tmp_path / name), GRID.points[:, 0], atol=1e-7)


@pytest.mark.parametrize(("name", "count"), [("legacy-3.0.vtk", 642), ("legacy-5.1.vtk", 40962)])
def test_both_legacy_vtk_layouts_are_read(data, tmp_path, capfd, name, count):
    path = data / "cortex/formats" / name
    mesh = read_mesh(path)
    assert (mesh.vertices.shape, mesh.faces.shape) == ((count, 3), (2 * count - 4, 3))
    text = path.read_text()
    for array in "curv", "sulc":
        words = text[text.index(f"{array} ") :].split("\n", 1)[1].removeprefix("LOOKUP_TABLE").split()
        numbers = [float(word) for word in words[:6] if word[-1].isdigit()]
        assert_allclose(read_vertex_map(path, array)[: len(numbers)], numbers, rtol=1e-5)
    with pytest.raises(ValueError, match=r"no vertex array named 'myelin'; it has .*sulc"):
        read_vertex_map(path, "myelin")
    (tmp_path / name).write_text(text[: len(text) // 2])
    with pytest.raises(ValueError, match="truncated"):
        read_mesh(tmp_path / name)
    assert capfd.readouterr().err == ""


def test_vertex_areas_add_up_to_the_spheres():
    assert Mesh(3 * GRID.points, GRID.faces).vertex_areas().sum() == pytest.approx(36 * np.pi, rel=0.03)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("lh.sphere", read_mesh),
        ("x.surf.gii", read_mesh),
        ("x.shape.gii", read_vertex_map),
        ("x.annot", read_labels),
        ("x.label.gii", read_labels),
    ],
)
def test_a_cut_file_is_refused_by_name(tmp_path, name, read, seed):
    path, points = tmp_path / name, GRID.points.astype(np.float32)
    if name == "lh.sphere":
        freesurfer.write_geometry(path, points, GRID.faces, "a test")
    elif name == "x.surf.gii":
        arrays = (points, "pointset"), (GRID.faces.astype(np.int32), "triangle")
        nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(*each) for each in arrays]).to_filename(path)
    elif name == "x.shape.gii":
        write_vertex_map(path, points[:, 0])
    else:
        write_labels(path, Labels.from_values(points.argmax(axis=1)))
    read(path)
    content = path.read_bytes()
    path.write_bytes(content[: np.random.default_rng(seed).integers(1, len(content) - 20)])
    with pytest.raises(ValueError, match=f"{name} is truncated"):
        read(path)


def test_one_kind_of_freesurfer_file_is_not_taken_for_another(tmp_path):
    freesurfer.write_geometry(tmp_path / "mesh", GRID.points, GRID.faces, "a test")
    write_vertex_map(tmp_path / "map", GRID.points[:, 0])
    for read, name in (read_mesh, "map"), (read_vertex_map, "mesh"), (read_labels, "mesh"):
        with pytest.raises(ValueError, match=f"{name} is truncated, or is not"):
            read(tmp_path / name)
    with pytest.raises(ValueError, match="map is not a label file"):
        read_labels(tmp_path / "map")


def words(*numbers):
    return np.array(numbers, ">i4").tobytes()


@pytest.mark.parametrize(
    ("read", "name", "content"),
    [
        (read_mesh, "lh.sphere", b"\xff\xff\xfemade by\n\n" + words(2_000_001, 4)),
        (read_mesh, "lh.white", b"\xff\xff\xfemade by\n\n" + words(4, 2**31 - 1)),
        (read_vertex_map, "lh.curv", b"\xff\xff\xff" + words(2**30, 0, 1)),
        (read_vertex_map, "lh.curv.mgh", words(1, 2**15, 2**15, 1, 1, 3)),
        (read_mesh, "a.surf.gii", b'<GIFTI><DataArray Dim0="900000000"\n Dim1="3">'),
        (
            read_mesh,
            "a.vtk",
            b"# vtk DataFile Version 3.0\n\nASCII\nDATASET POLYDATA\nPOINTS 900000000 float\n",
        ),
        (read_mesh, "a.vtp", b'<VTKFile><PolyData><Piece NumberOfPoints="900000000">'),
    ],
)
def test_a_header_past_the_limit_is_refused_before_its_reader_sees_it(tmp_path, refused, read, name, content):
    (tmp_path / name).write_bytes(content)
    refused(lambda: read(tmp_path / name), name, "limit of 2,000,000 vertices")


@pytest.mark.parametrize("scale", [0.001, 1, 1000])
def test_a_label_has_each_vertex_and_its_place(tmp_path, scale):
    points = scale * np.random.default_rng(0).normal(size=(1200, 3))
    write_label(tmp_path / "lh.a.label", inside := np.arange(1200) % 3 == 0, points)
    assert np.array_equal(freesurfer.read_label(tmp_path / "lh.a.label"), np.flatnonzero(inside))
    assert abs(np.loadtxt(tmp_path / "lh.a.label", skiprows=2)[:, 1:4] - points[inside]).max() <= 5e-4
