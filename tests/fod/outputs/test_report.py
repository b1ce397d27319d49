"""The report, read back from its HTML: what the pictures show, and that text stays text."""

import base64
import io
from dataclasses import replace
from html.parser import HTMLParser

import matplotlib as mpl
import nibabel as nib
import numpy as np
import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from neurosphere.fod.outputs import plots
from neurosphere.fod.outputs.report import ReportContent, write_report
from neurosphere.io import Gradients
from neurosphere.reporting.planes import anatomical_stacks
from neurosphere.sphere.harmonics import degrees, real_harmonics

RED, GREEN, BLUE = range(3)


class Page(HTMLParser):
    """A report's tags and text, and its images by section and description."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.sources, self.section = [], [], {}, None
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        self.tags.append((tag, attributes))
        if tag == "section":
            self.section = attributes["id"]
        if tag == "img":
            self.sources.setdefault(self.section, {})[attributes["alt"]] = attributes["src"]

    def handle_data(self, data):
        self.text.append(data)

    def image(self, section, description):
        png = base64.b64decode(self.sources[section][description].removeprefix("data:image/png;base64,"))
        return imread(io.BytesIO(png))[..., :3]


@pytest.fixture
def render(tmp_path):
    def page(content):
        write_report(tmp_path / "report.html", content)
        return Page(tmp_path / "report.html")

    return page


def fibres(directions):
    directions = np.asarray(directions) / np.linalg.norm(directions, axis=-1, keepdims=True)
    degree = degrees(8, even=True)
    return real_harmonics(directions, 8, even=True) * np.exp(-0.02 * degree * (degree + 1))


def content(fods, affine=None, confidence=None):
    """Describe a volume (X, Y, Z, 45), masked where it is not zero, whose density was half before."""
    mask = fods.any(axis=-1)
    return ReportContent(
        name="sub-01",
        affine=np.eye(4) if affine is None else affine,
        mask=mask,
        before=fods[mask] / 2,
        after=fods[mask],
        confidence=np.full(mask.sum(), 0.8) if confidence is None else confidence[mask],
        responses=None,
        gradients=None,
        warnings=[],
        facts={},
        methods="",
    )


def uniform(shape, direction=(1, 0, 0)):
    return np.tile(fibres(direction), (*shape, 1))


@pytest.fixture
def complete():
    vectors = np.random.default_rng(0).normal(size=(13, 3))
    responses = {"wm": [[9.0, 0, 0], [4, -1.5, 0.3]], "gm": [[10.0], [4]], "csf": [[20.0], [1]]}
    return replace(
        content(uniform((3, 3, 3))),
        gradients=Gradients.from_table(vectors, [0] + 12 * [1000]),
        responses={tissue: np.array(rows) for tissue, rows in responses.items()},
    )


def test_the_page_is_self_contained_and_text_stays_text(render, complete):
    texts = [f'<script>{n}</script> & "é" {{{{ 1 + 1 }}}} $x_1$ <img src=x>' for n in range(5)]
    name, warning, label, value, methods = texts
    page = render(replace(complete, name=name, warnings=[warning], facts={label: value}, methods=methods))
    assert set(texts) <= set(page.text)
    assert not {"script", "link", "iframe"} & {tag for tag, _ in page.tags}
    addresses = [attributes[key] for _, attributes in page.tags for key in {"src", "href"} & set(attributes)]
    assert all(address.startswith("data:image/png;base64,") for address in addresses)
    counts = {section: len(images) for section, images in page.sources.items()}
    assert counts == {"directions": 6, "glyphs": 3, "confidence": 4, "responses": 1, "shells": 1}


def test_a_users_plot_settings_change_nothing(render, complete):
    expected = render(complete).sources
    with mpl.rc_context({"text.usetex": True, "figure.facecolor": "black", "image.origin": "lower"}):
        assert render(complete).sources == expected


def test_maps_show_anatomy_in_place_in_any_storage_order(render):
    fods, confidence = uniform((6, 8, 10), (0, 0, 1)), np.zeros((6, 8, 10))
    fods[:, -1], confidence[:, -1] = fibres([0, 1, 0]), 1  # the anterior face
    fods[0] = fibres([1, 0, 0])  # the left face
    fods[1:, :-1, -1] *= 0.1  # the top
    affine = np.diag([2.0, 2, 2, 1])
    affine[:3, :3] = Rotation.from_euler("xyz", [15, -20, 10], degrees=True).apply(affine[:3, :3]).T
    expected = render(content(fods, affine, confidence))

    axial, coronal, sagittal = (
        expected.image("directions", f"After · {plane}") for plane in ("axial", "coronal", "sagittal")
    )
    assert (axial.shape, coronal.shape, sagittal.shape) == ((8, 6, 3), (10, 6, 3), (10, 8, 3))
    assert [axial[4, 0].argmax(), axial[0, 3].argmax(), axial[4, 3].argmax()] == [RED, GREEN, BLUE]
    assert [coronal[5, 0].argmax(), sagittal[5, -1].argmax()] == [RED, GREEN]
    assert_allclose([coronal[0, 3, BLUE], sagittal[0, 3, BLUE]], 0.1, atol=0.01)
    assert_allclose(expected.image("directions", "Before · axial"), axial / 2, atol=0.01)
    assert_allclose(
        expected.image("confidence", "Axial")[:2, 3], mpl.cm.viridis([1.0, 0.0])[:, :3], atol=0.01
    )

    for orientation in ([[0, -1], [1, 1], [2, 1]], [[2, 1], [0, -1], [1, -1]], [[1, -1], [0, -1], [2, -1]]):
        stored, sure = (
            nib.Nifti1Image(a, affine).as_reoriented(np.array(orientation)) for a in (fods, confidence)
        )
        page = render(content(stored.get_fdata(), stored.affine, sure.get_fdata()))
        for section in ("directions", "confidence"):
            assert page.sources[section] == expected.sources[section]


@pytest.mark.parametrize("seed", range(4))
def test_glyphs_point_along_the_voxels_that_their_fibre_runs_through(render, seed):
    """A fibre along a diagonal of an oblique, anisotropic slice must be drawn along that diagonal."""
    rng = np.random.default_rng(seed)
    affine = np.eye(4)
    affine[:3, :3] = Rotation.random(rng=rng).as_matrix() * [2, 3, 4] * rng.choice([-1, 1], 3)
    fods = np.eye(3)[:, :, None, None] * fibres(affine[:3, :3] @ [1, 1, 0])
    image = render(content(fods, affine)).image("glyphs", "After")

    lit = np.argwhere(image.any(axis=-1))
    first_cell = lit[lit[:, 0] < len(image) / 3]
    chain, glyph = (np.linalg.eigh(np.cov(pixels.T))[1][:, -1] for pixels in (lit, first_cell))
    assert abs(chain @ glyph) > np.cos(np.radians(2))


def test_glyphs_share_one_scale_and_have_their_fibres_colour(render):
    page = render(content(uniform((1, 1, 1), (0, 1, 0))))
    before, after = (page.image("glyphs", name) for name in ("Before", "After"))
    lengths = [np.ptp(np.argwhere(image > 0.4), axis=0).max() for image in (before, after)]
    assert lengths[0] / lengths[1] == pytest.approx(0.5, abs=0.05)
    assert after.sum(axis=(0, 1)).argmax() == GREEN


def test_the_patch_shows_the_confident_crossing_and_not_bright_noise(render):
    fods, confidence = uniform((40, 12, 1), (0, 1, 0)), np.full((40, 12, 1), 0.9)
    fods[:6] = (fibres([1, 0, 0]) + 0.8 * fibres([0, 1, 0])) / 1.8
    fods[-3:], confidence[-3:] = 5 * (fibres([1, 1, 0]) + 0.9 * fibres([1, -1, 0])), 0.3
    page = render(content(fods, confidence=confidence))
    (outline,) = (
        attributes["style"] for _, attributes in page.tags if "inset" in attributes.get("style", "")
    )
    assert outline.split()[-1] == "0.00%"


@pytest.mark.parametrize(
    ("shape", "plane"), [((9, 8, 1), "Axial"), ((9, 1, 8), "Coronal"), ((1, 9, 8), "Sagittal")]
)
def test_a_single_slice_is_shown_only_face_on(render, shape, plane):
    page = render(content(uniform(shape)))
    assert set(page.sources["directions"]) == {f"Before · {plane.lower()}", f"After · {plane.lower()}"}
    assert set(page.sources) == {"directions", "glyphs", "confidence"}


def test_the_slice_shown_is_not_a_gap_between_slices():
    mask = np.zeros((4, 4, 7), dtype=bool)
    mask[..., [1, 5]] = True
    assert (anatomical_stacks(mask, np.eye(4))[0].central_slice() >= 0).all()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("value", [0.0, np.nan, np.inf])
def test_fods_without_content_are_black(render, value):
    base = content(uniform((2, 3, 2)))
    empty = np.full(base.after.shape, value, dtype=np.float32)
    page = render(replace(base, before=empty, after=empty, confidence=empty[:, 0]))
    assert not page.image("directions", "After · axial").any()
    assert not page.image("glyphs", "After").any()


def test_the_response_plot_shows_a_tensors_signal(complete):
    cosines, weights = np.polynomial.legendre.leggauss(20)
    points = np.column_stack([np.sqrt(1 - cosines**2), 0 * cosines, cosines])
    zonal = real_harmonics(points, 8, even=True)[:, [0, 3, 10, 21, 36]]
    wm = 2 * np.pi * 700 * (weights * [np.ones(20), np.exp(-0.3 - 1.4 * cosines**2)]) @ zonal
    profile, decay = plots.plot_responses({**complete.responses, "wm": wm}, complete.gradients).axes
    angles, signal = profile.lines[0].get_data()
    assert_allclose(signal, np.exp(-0.3 - 1.4 * np.cos(np.radians(angles)) ** 2), atol=1e-3)
    assert_array_equal(decay.lines[2].get_xydata(), [[0, 1], [1000, 0.05]])
