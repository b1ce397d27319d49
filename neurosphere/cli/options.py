"""Options that commands share."""

from pathlib import Path
from typing import Annotated

import typer

from neurosphere import __version__


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"neurosphere {__version__}")
        raise typer.Exit


Output = Annotated[
    Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where to write; made if need be.")
]
Threads = Annotated[
    int | None,
    typer.Option(min=1, max=1024, metavar="N", help="CPU threads. [default: all that are allowed]"),
]
Device = Annotated[str, typer.Option(metavar="NAME", help="Where networks run: auto, cpu, cuda or cuda:N.")]
Force = Annotated[bool, typer.Option("--force", help="Replace outputs that exist.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Print only results, warnings and errors.")]
Version = Annotated[
    bool,
    typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit."),
]
Seed = Annotated[
    int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="The same seed gives the same result.")
]
RecipeFile = Annotated[
    Path | None,
    typer.Option("--recipe", metavar="FILE", help="TOML settings, such as those that `recipes` writes."),
]
Changes = Annotated[
    list[str] | None, typer.Option("--set", metavar="TABLE.KEY=VALUE", help="Change one setting; repeatable.")
]
Steps = Annotated[int | None, typer.Option(min=1, metavar="N", help="Short for --set training.steps=N.")]
TrainingSeed = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="Short for --set training.seed=N.")
]
Processes = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=64,
        metavar="N",
        help="On each node, with a GPU each if there are GPUs. [default: srun's or torchrun's, or 1]",
    ),
]
Nodes = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Several need srun or torchrun. [default: likewise]")
]
