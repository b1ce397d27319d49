"""Running the commands as a user does, and reading what they write."""

import signal

import nibabel as nib
from typer.testing import CliRunner

from neurosphere.cli.bench import app as bench_app
from neurosphere.cli.cortex import app as cortex_app
from neurosphere.cli.fod import app as fod_app


class Command:
    def __init__(self, app):
        self.app = app

    def invoke(self, *arguments):
        handler = signal.getsignal(signal.SIGTERM)
        try:
            return CliRunner().invoke(self.app, list(map(str, arguments)), catch_exceptions=False)
        finally:
            signal.signal(signal.SIGTERM, handler)

    def run(self, *arguments):
        result = self.invoke(*arguments)
        assert result.exit_code == 0, result.output
        return result.output

    def assert_refused(self, arguments, output, *phrases):
        result = self.invoke(*arguments, "-o", output)
        assert result.exit_code == 1
        (line,) = result.output.splitlines()
        assert line.startswith("Error: ")
        for phrase in phrases:
            assert str(phrase) in line
        assert not output.exists()


fod, cortex, bench = Command(fod_app), Command(cortex_app), Command(bench_app)
invoke, run, assert_refused = fod.invoke, fod.run, fod.assert_refused


def stored(path):
    return nib.load(path).get_fdata()


def names(folder):
    return {path.name for path in folder.iterdir()}
