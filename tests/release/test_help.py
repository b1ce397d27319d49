"""What a user sees first."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from neurosphere import __version__
from tests.commands import bench, cortex, fod

PROGRAMS = pytest.mark.parametrize("name, program", [("fod", fod), ("cortex", cortex), ("bench", bench)])


@PROGRAMS
def test_every_help_has_examples_whose_flags_exist(name, program):
    top = get_command(program.app)
    commands = getattr(top, "commands", {})
    for words in [], *([each] for each in commands):
        examples = re.findall(rf"(?m)^ +neurosphere-{name} (\S+)(.*)", program.run(*words, "--help"))
        assert examples, words
        for first, rest in examples:
            known = {
                flag for each in commands.get(first, top).params for flag in each.opts + each.secondary_opts
            }
            assert set(re.findall(r" (--?[a-z][\w-]*)", rest)) <= known


def test_the_few_common_options_come_first():
    common, further = fod.run("predict", "--help").partition("\nOptions:")[2].split("\nFurther options:")
    assert 3 <= len(re.findall(r"(?m)^  -", common)) <= 8
    assert "--output" in common
    assert "--b0-threshold" in further


@PROGRAMS
def test_the_version_is_printed(name, program):
    assert __version__ in program.run("--version")


def test_a_missing_argument_is_a_usage_error():
    for result in fod.invoke("predict", "-o", "out"), cortex.invoke("bids", "study"):
        assert result.exit_code == 2
        assert "Missing argument" in result.output


def test_the_commands_start_without_any_numerical_library():
    code = (
        "import sys, neurosphere.cli.fod, neurosphere.cli.cortex, neurosphere.cli.bench; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert {"typer", "numpy", "torch", "matplotlib"} & set(loaded.split()) == {"typer"}


def test_the_citation_has_this_version():
    assert f"\nversion: {__version__}\n" in (Path(__file__).parents[2] / "CITATION.cff").read_text("utf-8")
