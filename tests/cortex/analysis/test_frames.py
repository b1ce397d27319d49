"""Surfaces whose headers cannot say whether FreeSurfer's offset is still owed."""

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine
from numpy.testing import assert_allclose
from scipy import ndimage

from neurosphere.cortex.analysis.frames import WhiteSurfaces
from neurosphere.io.meshes.scanner import open_volume, scanner_frames
from neurosphere.io.meshes.surfaces import read_mesh

UNKNOWN, SCANNER, TALAIRACH = 0, 1, 3


@pytest.fixture(scope="module")
def native(data, tmp_path_factory):
    """The left white surface, its frame, and images at 2 mm."""
    folder, white = tmp_path_factory.mktemp("images"), data / "cortex/native/surf/lh.white"
    source = nib.load(data / "cortex/native/mri/aparc+aseg.mgz").slicer[::2, ::2, ::2]
    labels = np.asarray(source.dataobj)
    t1 = np.select([np.isin(labels, (2, 41)), labels > 0], [110, 70], 0)
    ball = np.linalg.norm(np.indices(labels.shape).T - np.argwhere(labels == 1024)[500], axis=-1).T < 8
    images = {
        "T1": t1 + np.random.default_rng(0).normal(0, 5, t1.shape),
        "aparc+aseg": labels,
        "brain": ndimage.binary_closing(labels > 0, iterations=2),
        "region": labels == 1024,
        "ball": ball,
    }
    for name, values in images.items():
        nib.Nifti1Image(values.astype("f4"), source.affine).to_filename(folder / f"{name}.nii")
    return read_mesh(white), scanner_frames(white)[0], {name: folder / f"{name}.nii" for name in images}


def as_gifti(folder, native, applied, space):
    """As mris_convert writes it, with the volume's geometry kept."""
    white, frame, _ = native
    rows = [[-1, 0, 0], [0, 0, -1], [0, 1, 0], frame[:3, 3]]
    meta = {
        f"VolGeom{name}_{axis}": str(value)
        for name, row in zip("XYZC", rows, strict=True)
        for axis, value in zip("RAS", row, strict=True)
    }
    points = apply_affine(frame, white.vertices) if applied else white.vertices
    system = nib.gifti.GiftiCoordSystem(space)
    arrays = [
        nib.gifti.GiftiDataArray(
            points.astype("f4"), "pointset", coordsys=system, meta=meta, encoding="B64BIN"
        ),
        nib.gifti.GiftiDataArray(white.faces, "triangle", encoding="B64BIN"),
    ]
    nib.GiftiImage(darrays=arrays).to_filename(path := folder / "lh.white.surf.gii")
    return WhiteSurfaces({path: read_mesh(path)}, folder)


@pytest.mark.parametrize(("applied", "space"), [(True, UNKNOWN), (False, TALAIRACH)])
def test_an_image_settles_what_the_header_cannot(native, tmp_path, applied, space):
    surfaces, (_, frame, images) = as_gifti(tmp_path, native, applied, space), native
    expected = np.eye(4) if applied else frame
    for name in "T1", "aparc+aseg", "brain", "region":
        assert_allclose(surfaces.require_frame(open_volume(images[name])), expected, atol=1e-4, err_msg=name)
    with pytest.raises(ValueError, match=r"offset of 13 mm.*ball.nii cannot tell"):
        surfaces.require_frame(ball := open_volume(images["ball"]))
    (tmp_path / "mri").mkdir()
    nib.save(nib.load(images["T1"]), tmp_path / "mri/T1.mgz")
    assert_allclose(WhiteSurfaces(surfaces.whites, tmp_path).require_frame(ball), expected, atol=1e-4)


def test_a_header_that_says_scanner_needs_no_image(native, tmp_path):
    frame = as_gifti(tmp_path, native, True, SCANNER).require_frame(open_volume(native[2]["ball"]))
    assert_allclose(frame, np.eye(4))


def test_a_surface_without_a_header_is_placed_by_an_image_or_refused(native, tmp_path):
    white, frame, images = native
    nib.freesurfer.write_geometry(path := tmp_path / "lh.white", white.vertices, white.faces, "a test")
    surfaces = WhiteSurfaces({path: white}, tmp_path)
    assert_allclose(surfaces.require_frame(open_volume(images["T1"])), frame, atol=1e-3)
    with pytest.raises(ValueError, match="does not record the volume"):
        surfaces.require_frame(open_volume(images["ball"]))
