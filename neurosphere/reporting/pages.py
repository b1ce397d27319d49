"""The frame that every report shares: one self-contained HTML page, in which text stays text."""

import base64
import io
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jinja2 import Environment, PackageLoader, PrefixLoader, StrictUndefined
from numpy.typing import NDArray
from PIL import Image

from neurosphere import __version__
from neurosphere.io.files import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["embed_figure", "embed_pixels", "write_page"]


def write_page(path: PathLike, template: str, context: Mapping[str, object]) -> None:
    """Fill a template and write it.

    Parameters
    ----------
    template : str
        ``"fod.outputs/report.html"`` names ``report.html`` in the ``templates`` folder of that package.
        It extends ``"reporting/page.html"`` and fills its block ``sections``.
    context : mapping
        The template's values. The frame needs ``title``, ``name``, ``warnings``, ``facts`` and ``methods``.
    """
    packages = {"reporting", template.partition("/")[0]}
    environment = Environment(
        loader=PrefixLoader({package: PackageLoader(f"neurosphere.{package}") for package in packages}),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(template).render({**context, "version": __version__})
    Path(path).write_text(page, encoding="utf-8", errors="replace")


def embed_figure(figure: "Figure") -> str:
    """Give a figure as the ``src`` of an image."""
    buffer = io.BytesIO()
    figure.savefig(
        buffer, dpi=150, format="png", metadata={"Software": None}, pil_kwargs={"compress_level": 3}
    )
    return _data_address(buffer)


def embed_pixels(colours: NDArray[np.floating]) -> str:
    """Give RGB values (height, width, 3) in 0 to 1 as the ``src`` of an image."""
    buffer = io.BytesIO()
    pixels = (255 * colours + 0.5).clip(0, 255).astype(np.uint8, order="C")
    Image.fromarray(pixels).save(buffer, "png", compress_level=1, compress_type=zlib.Z_RLE)
    return _data_address(buffer)


def _data_address(png: io.BytesIO) -> str:
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
