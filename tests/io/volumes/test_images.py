"""Images, against nibabel and MRtrix3."""

import gzip
import itertools
import tracemalloc

import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from neurosphere.io import read_image, read_mask, read_on_grid, read_scan, write_image


@pytest.mark.parametrize("dtype", ["u1", "<i2", ">i2", "<u2", "<i4", "<f4", ">f8"])
@pytest.mark.parametrize(("kind", "name"), [(nib.Nifti1Image, "a.nii.gz"), (nib.Nifti2Image, "a.nii")])
def test_nifti_reads_as_in_nibabel(subject, tmp_path, dtype, kind, name):
    header = kind.header_class(endianness=">" if ">" in dtype else "<")
    header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"moves the data offset"))
    nib.save(kind(subject.data, subject.affine, header, dtype=dtype), tmp_path / name)
    array, affine = read_image(tmp_path / name)
    assert array.dtype == np.float32
    assert_allclose(array, nib.load(tmp_path / name).get_fdata(), rtol=1e-6)
    assert_allclose(affine, subject.affine, atol=1e-5)


@pytest.mark.parametrize(
    ("sform_code", "qform_code", "warning"), [(1, 0, ""), (0, 1, ""), (1, 1, "disagree"), (0, 0, "LAS")]
)
def test_the_affine_is_chosen_as_in_nibabel(subject, sform_code, qform_code, warning):
    image = nib.Nifti1Image(subject.data, None)
    image.header.set_qform(np.diag([-1.5, 2, 3, 1]), qform_code)
    image.header.set_sform(subject.affine, sform_code)
    nib.save(image, path := subject.folder / "dwi.nii.gz")
    scan = read_scan(path)
    assert_allclose(scan.affine, nib.load(path).affine, atol=1e-5)
    assert [warning in text for text in scan.warnings] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("name", "strides", "datatype"),
    [
        ("a.mif", "2,3,4,1", "float32be"),
        ("a.mif", "-3,1,-4,2", "float64le"),
        ("a.mif.gz", "-1,-2,3,-4", "uint16be"),
        ("a.mih", "3,-2,1,4", "int32le"),
    ],
)
def test_mif_reads_as_mrconvert_wrote_it(subject, tmp_path, mrtrix, name, strides, datatype):
    options = ["-strides", strides, "-datatype", datatype, *(["-scaling", "100,0.25"] * ("int" in datatype))]
    mrtrix("mrconvert", subject.folder / "dwi.nii.gz", tmp_path / name, *options)
    found = read_on_grid(tmp_path / name, subject.data.shape, subject.affine)
    assert_allclose(found, subject.data, atol=0.13 if "int" in datatype else 0)


def test_a_mask_of_bits(subject, tmp_path, mrtrix):
    inside = subject.data[..., 0] > 1000
    source = subject.save_image("mask.nii", np.uint8(inside))
    mrtrix("mrconvert", source, tmp_path / "mask.mif", "-datatype", "bit", "-strides", "-2,3,1")
    assert_array_equal(read_mask(tmp_path / "mask.mif", inside.shape, subject.affine), inside)


def test_a_mask_may_be_stored_in_any_order(subject, tmp_path):
    inside = subject.data[:5, :5, :5, 0] > 1000  # equal sides, so that only the affine tells the axes apart
    image = nib.Nifti1Image(np.uint8(inside), subject.affine)
    for order, signs in itertools.product(
        itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)
    ):
        nib.save(image.as_reoriented(np.column_stack([order, signs])), tmp_path / "mask.nii")
        assert_array_equal(read_mask(tmp_path / "mask.nii", inside.shape, subject.affine), inside)


@pytest.mark.parametrize(
    "stored",
    [
        lambda inside: np.uint8(255 * inside),
        lambda inside: np.uint8(inside)[..., None],
        lambda inside: np.uint8(inside)[..., None].repeat(3, axis=-1),
        lambda inside: np.int16(inside * np.arange(1, 8)),
        lambda inside: np.where(inside, 1.0, np.nan),
        lambda inside: np.where(inside, 0.9, 0.1),
    ],
    ids=["255", "fourth axis", "repeated", "labels", "NaN outside", "probabilities"],
)
def test_a_mask_may_hold_any_values(subject, stored):
    inside = subject.data[..., 0] > 1000
    subject.save_image("mask.nii.gz", stored(inside))
    assert_array_equal(read_scan(subject.folder).mask, inside)


@pytest.mark.parametrize(
    ("mask", "shift", "cause"),
    [
        (np.zeros((5, 6, 7)), 0, "empty mask"),
        (np.ones((5, 6, 8)), 0, "is 5×6×8 where 5×6×7 is expected"),
        (np.ones((5, 6, 7)), 1, "another affine"),
        (np.ones((5, 6, 7, 2)) * [0, 1], 0, "2 volumes that differ"),
    ],
)
def test_a_faulty_mask_is_refused(subject, refused, mask, shift, cause):
    subject.affine[0, 3] += shift
    path = subject.save_image("mask.nii.gz", mask)
    refused(lambda: read_scan(subject.folder), path, cause)


@pytest.fixture(params=["a.nii", "a.nii.gz", "a.mif", "a.mif.gz"])
def image_file(request, subject, tmp_path, mrtrix):
    mrtrix("mrconvert", subject.folder / "dwi.nii.gz", tmp_path / request.param)
    return tmp_path / request.param


def test_a_file_cut_anywhere_is_refused(image_file, refused):
    whole = image_file.read_bytes()
    image_file.write_bytes(b"")
    refused(lambda: read_image(image_file), image_file, "is empty")
    for length in [*range(30, len(whole), 211), len(whole) - 1]:
        image_file.write_bytes(whole[:length])
        refused(lambda: read_image(image_file), image_file, "truncated")


def test_a_damaged_header_is_read_or_refused_in_one_line(image_file):
    rng, whole, messages = np.random.default_rng(3), image_file.read_bytes(), []
    for _ in range(150):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[rng.integers(0, 350, 3)] = rng.integers(0, 256, 3)
        image_file.write_bytes(damaged)
        try:
            read_image(image_file)
        except ValueError as error:
            messages.append(str(error))
    assert messages
    assert all(text.startswith(str(image_file)) and "\n" not in text for text in messages)


def test_a_wrong_checksum_is_refused(subject, refused):
    damaged = bytearray((path := subject.folder / "dwi.nii.gz").read_bytes())
    damaged[-6] ^= 1
    path.write_bytes(damaged)
    refused(lambda: read_image(path), path, "corrupt")


@pytest.mark.parametrize("shape", [(513, 512, 512), (2, 2, 2, 4097), (512, 512, 512, 65)])
def test_a_header_past_the_limits_is_refused_before_memory_is_taken(tmp_path, refused, shape):
    header = nib.Nifti1Header()
    header.set_data_shape(shape)
    (path := tmp_path / "huge.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(1000)))
    tracemalloc.start()
    try:
        refused(lambda: read_image(path), path, "past the limits")
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_what_is_no_real_image_is_refused(subject, refused):
    for name, array, cause in [
        ("complex.nii", subject.data.astype(np.complex64), "complex"),
        ("five.nii", np.ones((2, 2, 2, 2, 2)), "at most four axes"),
    ]:
        path = subject.save_image(name, array)
        refused(lambda path=path: read_image(path), path, cause)
    refused(lambda: read_image(subject.folder), "is a folder")
    refused(lambda: read_image(subject.folder / "dwi.bval"), "dwi.bval", "not named as an image")


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("shape", [(4, 5, 1), (4, 5, 6, 1), (30, 31, 32, 45)])
def test_nibabel_reads_what_is_written(subject, tmp_path, name, shape):
    array = np.random.default_rng(4).normal(size=shape)[::-1]
    array[0], array[1, 0] = 0, np.nan
    for given, dtype in ((array, np.float32), (array > 0, np.uint8)):
        write_image(tmp_path / name, given, subject.affine)
        image = nib.load(tmp_path / name)
        assert_array_equal(np.asarray(image.dataobj), given.astype(dtype), strict=True)
        assert_array_equal(read_image(tmp_path / name)[0], given.astype(np.float32), strict=True)
        for form, code in (image.get_sform(coded=True), image.get_qform(coded=True)):
            assert code == 1
            assert_allclose(form, subject.affine, atol=1e-5)


def test_another_format_is_not_written(tmp_path, refused):
    refused(lambda: write_image(tmp_path / "a.mih", np.ones((2, 2, 2)), np.eye(4)), "a.mih", ".nii.gz")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.mif", "a.mif.gz"])
@pytest.mark.parametrize("kind", ["scan", "mask"])
@pytest.mark.parametrize("order", [[0, 1, 2, 3], [2, 1, 0, 3]])
def test_mrconvert_reads_the_mif_that_is_written(subject, tmp_path, mrtrix, name, kind, order):
    array, affine = subject.data if kind == "scan" else subject.data[..., 0] > 1000, subject.affine[:, order]
    write_image(tmp_path / name, array, affine)
    mrtrix("mrconvert", tmp_path / name, tmp_path / "b.nii")
    found, expected = (
        nib.as_closest_canonical(image)
        for image in (nib.load(tmp_path / "b.nii"), nib.Nifti1Image(array.astype(np.float32), affine))
    )
    assert_array_equal(found.get_fdata(), expected.get_fdata())
    assert_allclose(found.affine, expected.affine, atol=1e-5)
    assert_array_equal(read_image(tmp_path / name)[0], array)


@pytest.mark.parametrize("form", ["sform", "qform"])
@pytest.mark.parametrize(("unit", "factor"), [("micron", 1e3), ("meter", 1e-3), ("micron", 1), ("meter", 1)])
def test_lengths_come_in_mm_also_from_a_header_with_a_false_unit(subject, form, unit, factor):
    image = nib.Nifti1Image(subject.data, None)
    getattr(image, f"set_{form}")(np.diag([factor, factor, factor, 1]) @ subject.affine, code=1)
    image.header.set_xyzt_units(unit, "sec")
    nib.save(image, subject.folder / "dwi.nii.gz")
    subject.save_image("mask.nii", np.ones((5, 6, 7), np.uint8))
    scan = read_scan(subject.folder)
    assert_allclose(scan.affine, subject.affine, atol=1e-4)
    assert ("converted to mm" if factor != 1 else "claims voxels of 1.5") in scan.warnings[0]


def with_header(path, values, **fields):
    header = nib.Nifti1Image(values, np.eye(4)).header
    for name, value in ({"vox_offset": 352} | fields).items():
        header[name] = value
    path.write_bytes(gzip.compress(header.binaryblock + bytes(4) + values.tobytes("F")))
    return path


@pytest.mark.parametrize(
    ("slope", "intercept", "expected"),
    [(1, np.nan, 3), (2, np.inf, 6), (np.nan, 5, 3), (0, 5, 3), (np.inf, np.nan, 3), (2, 1, 7)],
)
def test_scaling_that_is_not_finite_counts_as_none(tmp_path, slope, intercept, expected):
    path = with_header(
        tmp_path / "a.nii.gz", np.full((2, 2, 2), 3, np.int16), scl_slope=slope, scl_inter=intercept
    )
    assert_array_equal(read_image(path)[0], expected)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"vox_offset": 2e9}, "limit of 64 MiB"), ({"dim": [4, 512, 512, 512, 60, 1, 1, 1]}, "truncated")],
)
def test_a_claim_that_the_file_cannot_hold_is_refused_unread(tmp_path, refused, monkeypatch, fields, cause):
    path = with_header(tmp_path / "a.nii.gz", np.ones((2, 2, 2), np.int16), **fields)
    monkeypatch.setattr("neurosphere.io.volumes.storage.open_bytes", None)
    refused(lambda: read_image(path), path, cause)


@pytest.mark.parametrize(
    ("datatype", "dtype"), [("Float16LE", "<f2"), ("Float16BE", ">f2"), ("Float16", "<f2")]
)
def test_a_mif_may_have_comments_and_half_precision(tmp_path, datatype, dtype):
    lines = ["mrtrix image", "# by: hand", "dim: 2,3,4 # x: 2", "vox: 2,2,2#mm", "layout: +0,+1,+2 # F"]
    lines += [f"datatype: {datatype} # half", "scaling: 0,10000", "file: . 256 # data", "END"]
    values = np.arange(24).reshape(2, 3, 4)
    (path := tmp_path / "a.mif").write_bytes(
        "\n".join([*lines, ""]).encode().ljust(256) + values.astype(dtype).tobytes("F")
    )
    assert_array_equal(read_image(path)[0], 10000 * values)


@pytest.mark.parametrize("interior", [1, 255])
@pytest.mark.parametrize("order", [1, 3, 5])
def test_an_interpolated_mask_is_the_mask_that_was_meant(tmp_path, interior, order):
    ball = np.linalg.norm(np.indices((20, 20, 20)) - 9.5, axis=0) < 7
    blurred = ndimage.shift(ball.astype(float), 0.15, order=order).clip(1e-6)
    write_image(tmp_path / "mask.nii", interior * blurred, np.eye(4))
    assert_array_equal(read_mask(tmp_path / "mask.nii", ball.shape, np.eye(4)), ball)


def test_a_masked_image_is_inside_wherever_it_is_positive(tmp_path):
    image = np.random.default_rng(0).gamma(4, 100, (10, 10, 10)) * (np.arange(10) > 3)
    write_image(tmp_path / "brain.nii", image, np.eye(4))
    assert_array_equal(read_mask(tmp_path / "brain.nii", image.shape, np.eye(4)), image > 0)
