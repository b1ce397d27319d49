"""``neurosphere-bench``."""

import importlib.util
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from neurosphere.cli.application import program
from neurosphere.cli.options import Device, Force, Output, Quiet, Seed, Threads, Version
from neurosphere.cli.terminal import Command, session

_EXTRAS = {
    "mnist": ["torch_harmonics"],
    "swe": ["torch_harmonics"],
    "weather": ["torch_harmonics", "xarray", "netCDF4"],
}
app = program()


class Name(StrEnum):
    EARTH = "earth"
    FREQUENCY = "frequency"
    MNIST = "mnist"
    SWE = "swe"
    WEATHER = "weather"
    QM7 = "qm7"


class Preset(StrEnum):
    SMOKE = "smoke"
    CPU = "cpu"
    PAPER = "paper"


@app.command(cls=Command, no_args_is_help=True)
def bench(
    name: Annotated[Name, typer.Argument(help="The experiment.")],
    output: Output,
    preset: Annotated[Preset, typer.Option(help="Seconds, minutes, or the published protocol.")] = Preset.CPU,
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Holds the folders earth, mnist, weather and qm7.")
    ] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Change one of the settings that results.json lists."
        ),
    ] = None,
    seed: Seed = 0,
    threads: Threads = None,
    device: Device = "auto",
    force: Force = False,
    quiet: Quiet = False,
    version: Version = False,
) -> None:
    """Run one of the experiments of the three papers behind neurosphere.

    Writes results.json and figures. After a kill, the same command resumes.

    \b
    Examples:
      neurosphere-bench frequency --preset smoke -o frequency
      neurosphere-bench qm7 --data data --set steps=20000 -o qm7
    """
    with session(threads, device, quiet, holds=output) as terminal:
        if missing := [module for module in _EXTRAS.get(name, []) if not importlib.util.find_spec(module)]:
            raise ValueError(
                f"{name} needs {missing[0]}; install neurosphere's extra 'benchmarks', on x86-64 Linux."
            )

        from neurosphere.benchmarks.runs import RESULTS_FILE, Bench
        from neurosphere.training.devices import choose_device
        from neurosphere.training.settings import check_settings, parse_value

        choose_device(device)
        experiment = importlib.import_module(f"neurosphere.benchmarks.{name}")
        changed = {}
        for change in changes or []:
            key, equals, text = (part.strip() for part in change.partition("="))
            if not equals:
                raise ValueError(f"--set expects KEY=VALUE, such as steps=500; got {change!r}.")
            changed[key] = parse_value(text)
        base = experiment.PRESETS[preset]
        setup = check_settings(type(base), dict(base) | changed, "--set")
        place = Bench(output, data, seed, device, terminal.progress)
        loaded = experiment.load(setup, place)
        table = place.run(name, preset, setup, lambda: experiment.run(setup, place, loaded), force).table
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        rows = table[0], ["-" * width for width in widths], *table[1:]
        terminal.result(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
        terminal.note(f"Wrote {output / RESULTS_FILE}")
