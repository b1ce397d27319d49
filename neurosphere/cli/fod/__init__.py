"""``neurosphere-fod``."""

import typer

from neurosphere.cli.fod import classical, evaluation, prediction, training
from neurosphere.cli.options import Version

app = typer.Typer(
    add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)


@app.callback()
def _main(version: Version = False) -> None:
    """Predict the fibre orientation distributions (FODs) of a long multi-shell diffusion scan from an
    ordinary single-shell one. Start with `demo`, then `predict`."""


for _command in (
    prediction.predict,
    prediction.demo,
    classical.csd,
    classical.responses,
    training.prepare,
    training.simulate,
    training.train,
    evaluation.evaluate,
):
    app.command()(_command)
