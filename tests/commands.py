"""Running ``neurosphere-fod`` as a user does, and reading what it writes."""

import signal

import nibabel as nib
from typer.testing import CliRunner

from neurosphere.cli.fod import app


def invoke(*arguments):
    handler = signal.getsignal(signal.SIGTERM)
    try:
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    finally:
        signal.signal(signal.SIGTERM, handler)


def run(*arguments):
    result = invoke(*arguments)
    assert result.exit_code == 0, result.output
    return result.output


def assert_refused(arguments, output, *phrases):
    result = invoke(*arguments, "-o", output)
    assert result.exit_code == 1
    (line,) = result.output.splitlines()
    assert line.startswith("Error: ")
    for phrase in phrases:
        assert str(phrase) in line
    assert not output.exists()


def stored(path):
    return nib.load(path).get_fdata()


def names(folder):
    return {path.name for path in folder.iterdir()}
