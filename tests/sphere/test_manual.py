"""The examples in the manual's pages on the spherical core run, and print what they show."""

import doctest
import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["sphere.md", "operators.md", "diagnostics.md"])
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Blanking the fences ends each example's output, and keeps the line numbers.
    text = re.sub(r"^```.*$", "", (DOCS / page).read_text(encoding="utf-8"), flags=re.MULTILINE)
    examples = doctest.DocTestParser().get_doctest(text, {"__name__": "manual"}, page, str(DOCS / page), 0)
    results = doctest.DocTestRunner(verbose=False).run(examples)
    assert results.attempted > 0
    assert results.failed == 0
