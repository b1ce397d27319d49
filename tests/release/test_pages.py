"""The reports and the group page, as headless Chromium shows them."""

import base64
import io
import re
import subprocess

import numpy as np
import pytest
from matplotlib.image import imread

from tests.commands import cortex, fod
from validation.bids_study import add_scan, describe, small_scan


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    add_scan(describe(folder / "study"), "sub-<i>1", small_scan(0, 12))
    for level in "participant", "group":
        fod.run("bids", folder / "study", folder / "out", level)
    cortex.run("demo", "-o", folder / "cortex")
    return folder


@pytest.mark.parametrize("pattern", ["out/sub-*/dwi/*.html", "out/group/*.html", "cortex/*.html"])
def test_it_shows_its_pictures_and_keeps_names_as_text(pages, chromium, tmp_path, pattern):
    (page,) = pages.glob(pattern)
    command = [chromium, "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    command += [f"--user-data-dir={tmp_path}", "--window-size=1200,1200", f"--screenshot={tmp_path}/page.png"]
    shown = subprocess.run(
        [*command, "--dump-dom", page.as_uri()], capture_output=True, text=True, timeout=120
    )
    assert "Please cite" in shown.stdout
    assert "<i>1" not in re.sub(r'"[^"]*"', "", shown.stdout)
    sources = re.findall(r'<img[^>]* src="([^"]*)"', shown.stdout)
    assert all(imread(io.BytesIO(base64.b64decode(source.split(",")[1]))).size for source in sources)
    # Text and frames are nearly grey, so strong colours come from pictures.
    assert (np.ptp(imread(tmp_path / "page.png")[..., :3], axis=-1)[300:, 100:] > 0.3).sum() > 100
