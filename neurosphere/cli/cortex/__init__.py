"""``neurosphere-cortex``."""

from neurosphere.cli.application import application
from neurosphere.cli.cortex import evaluation, prediction, resampling, studies, training

app = application(
    "Label cortical spheres from their folding, with no registration beforehand. "
    "Start with `demo`, then `predict`.",
    [
        prediction.predict,
        prediction.demo,
        studies.bids,
        training.train,
        evaluation.evaluate,
        training.crossval,
        resampling.resample,
    ],
)
