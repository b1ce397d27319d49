"""``neurosphere-fod``."""

from neurosphere.cli.application import application
from neurosphere.cli.fod import classical, evaluation, prediction, training

app = application(
    "Predict the fibre orientation distributions (FODs) of a long multi-shell diffusion scan from an "
    "ordinary single-shell one. Start with `demo`, then `predict`.",
    [
        prediction.predict,
        prediction.demo,
        classical.csd,
        classical.responses,
        training.prepare,
        training.simulate,
        training.train,
        evaluation.evaluate,
    ],
)
