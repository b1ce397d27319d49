"""Text files as people, editors and spreadsheets save them."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from neurosphere.io import read_directions, read_matrix, read_scan
from neurosphere.io.tables import MAX_TABLE_BYTES

SAVED_AS = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "no final newline": str.rstrip,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "padded": lambda text: " " + text.replace(" ", "   ").replace("\n", " \t\n"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "commas": lambda text: text.replace(" ", ","),
    "commas and spaces": lambda text: text.replace(" ", ", "),
    "trailing commas": lambda text: text.replace(" ", ",").replace("\n", ",\n,,,\n"),
    "semicolons": lambda text: text.replace(" ", ";"),
    "decimal commas": lambda text: text.replace(" ", ";").replace(".", ","),
    "decimal commas and spaces": lambda text: text.replace(".", ","),
    "quoted": lambda text: re.sub(r"(\S+)", r'"\1"', text).replace(" ", ","),
    "no-break spaces": lambda text: text.replace(" ", "\u00a0"),
    "typographic minus": lambda text: text.replace("-", "−"),
    "full-width digits": lambda text: text.translate({code: code + 0xFEE0 for code in range(33, 127)}),
    "units": lambda text: "x,y,z,b\n-,-,,s/mm²\n" + text,
    "comments": lambda text: "# Shells: 0,1000\n" + text.replace("\n", " # checked\n"),
    "title and names": lambda text: "Séance 3, second scan\nx y z b\n" + text,
    "pasted array": lambda text: "[[" + text.strip().replace(" ", ", ").replace("\n", "],\n [") + "]]",
    "code fence": lambda text: f"```text\n{text}```\n",
}
each_form = pytest.mark.parametrize("form", SAVED_AS)


def save(path, table, form="clean"):
    text = "".join(" ".join(f"{value:.10g}" for value in row) + "\n" for row in table)
    path.write_bytes(SAVED_AS[form](text).encode())
    return path


@each_form
def test_responses_and_directions_keep_their_values(tmp_path, form):
    isotropic = [[4100], [1200]] if "decimal commas" in form else [[4100.75], [1200.5]]
    for response in ([[3512.25, 0, 0], [1650.5, -610.125, 9.5e-05]], isotropic):
        assert_array_equal(read_matrix(save(tmp_path / "response.txt", response, form)), response)
    angles = [[0, np.pi / 2], [-np.pi / 2, np.pi / 2], [1.5, 0]]
    found = read_directions(save(tmp_path / "directions.txt", angles, form))
    assert_allclose(found, np.diag([1, -1, 1]), atol=1e-8)


@each_form
@pytest.mark.parametrize("turn", [np.asarray, np.transpose], ids=["usual", "transposed"])
def test_gradient_files_keep_their_values(subject, tmp_path, form, turn):
    clean = read_scan(subject.folder).gradients
    bval = save(tmp_path / "bval", turn(subject.bvals[None]), form)
    bvec = save(tmp_path / "bvec", turn(subject.bvecs.T), form)
    grad = save(tmp_path / "grad", turn(np.column_stack([clean.directions, clean.bvals])), form)
    for files in ({"bval": bval, "bvec": bvec}, {"grad": grad}):
        scan = read_scan(subject.folder, **files)
        assert_allclose(scan.gradients.directions, clean.directions, atol=1e-8)
        assert_array_equal(scan.gradients.bvals, subject.bvals)
        assert not scan.warnings


@pytest.mark.parametrize(
    ("heading", "expected"),
    [
        ("z,y,x", [3, 2, 1]),
        ("Scan 2\nGy;Gz;Gx\n-,-,-", [3, 1, 2]),
        ("b_value bvec_x bvec_y bvec_z", [2, 3, 4, 1]),
        ("x y z b", [1, 2, 3, 4]),
        ("z by x", [1, 2, 3]),
        ("z y x", [1, 2, 3, 4, 5]),
    ],
)
def test_columns_named_after_axes_are_put_in_order(tmp_path, heading, expected):
    (path := tmp_path / "table").write_text(f"{heading}\n{sorted(expected)}\n")
    assert read_matrix(path).tolist() == [expected]


def test_random_tables_read_as_numpy_reads_them(tmp_path):
    rng = np.random.default_rng(1)
    for _ in range(60):
        shape = rng.integers(1, 6, 2)
        table = rng.normal(size=shape) * 10.0 ** rng.integers(-8, 9, shape)
        delimiter, fmt = str(rng.choice(list(" \t,;"))), str(rng.choice(["%g", "%+.4E", "%.6f", "%.18e"]))
        np.savetxt(path := tmp_path / "table", table, fmt=fmt, delimiter=delimiter)
        assert_array_equal(read_matrix(path), np.loadtxt(path, delimiter=delimiter, ndmin=2))


def test_a_comment_in_another_encoding_is_harmless(tmp_path):
    (path := tmp_path / "table").write_bytes("# s/mm²\n0 1000\n".encode("cp1252"))
    assert read_matrix(path).tolist() == [[0, 1000]]


@pytest.mark.parametrize("missing", ["n/a", "NA", "None", "#N/A", "#DIV/0!", "#VALUE!", "NaN", "inf"])
@pytest.mark.parametrize("text", ["{}\n2\n", "{},1\n2,3\n", "1 {}\n2 {}\n"])
def test_a_missing_value_is_neither_heading_nor_comment(tmp_path, refused, text, missing):
    (path := tmp_path / "table").write_text(text.replace("{}", missing))
    refused(lambda: read_matrix(path), path, "line 1", missing)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"# nothing\nx y z\n", "no numbers"),
        (b"0 1,000 1,000\n", "'1,000' could mark decimals or thousands"),
        (b'"4,128.5",0\n"2,533.2",-656\n', "'4,128.5' could mark"),
        (b"4100,75\n1200,5\n", "'4100,75' could mark decimals or thousands, or part two values"),
        (b"0,5 0.5\n", "'0,5' could mark"),
        (b"1,,3\n", "line 1: a value is missing"),
        (b"1 2 3\n4 5\n", "3 values on line 1 but 2 on line 2"),
        (b"O 1000 1000\n", "'O' is not a finite number"),
        (b"1 1e999\n", "'1e999' is not a finite number"),
        ("0 1000".encode("utf-16"), "UTF-16"),
        pytest.param(b"0 " * MAX_TABLE_BYTES, "over 1 MiB", id="too large"),
    ],
)
def test_a_faulty_table_is_refused(tmp_path, refused, content, cause):
    (path := tmp_path / "table").write_bytes(content)
    refused(lambda: read_matrix(path), path, cause)


def test_directions_agree_with_dirgen(tmp_path, mrtrix):
    mrtrix("dirgen", 20, tmp_path / "angles.txt", "-niter", 50, "-restarts", 1, "-nthreads", 0)
    mrtrix("dirflip", tmp_path / "angles.txt", tmp_path / "xyz.txt", "-cartesian", "-permutations", 1)
    expected = np.loadtxt(tmp_path / "xyz.txt")
    assert_allclose(np.abs((read_directions(tmp_path / "angles.txt") * expected).sum(axis=1)), 1, atol=1e-9)
    assert_allclose(read_directions(save(tmp_path / "long.txt", 3 * expected.T)), expected, atol=1e-8)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ([[0, 90], [45, 30]], "radians"),
        ([[1.0, -2.0], [0.5, 3.0]], "azimuth first"),
        ([[-0.6, 0.8], [0.8, -0.6]], "inclinations outside 0 to π"),
        ([[1, 0, 0], [0, 0, 0]], "direction 2 has zero length"),
        (np.ones((5, 4)), "4 column(s)"),
        (np.ones((10_001, 3)), "at most 10,000"),
    ],
)
def test_faulty_directions_are_refused(tmp_path, refused, table, cause):
    path = save(tmp_path / "directions.txt", table)
    refused(lambda: read_directions(path), path, cause)
