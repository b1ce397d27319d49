"""What the commands share as programs."""

from collections.abc import Callable, Iterable

import typer

from neurosphere.cli.options import Version
from neurosphere.cli.recipes import recipes
from neurosphere.cli.studies import BidsApp
from neurosphere.cli.terminal import Command


def program() -> typer.Typer:
    return typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)


def application(
    summary: str, examples: Iterable[str], commands: Iterable[Callable[..., None]]
) -> typer.Typer:
    app = program()

    @app.callback(help="\n  ".join([f"{summary}\n\n\b\nExamples:", *examples]))
    def _main(version: Version = False) -> None:
        pass

    for command in *commands, recipes:
        app.command(cls=BidsApp if command.__name__ == "bids" else Command)(command)
    return app
