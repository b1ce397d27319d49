"""``neurosphere-cortex``."""

from neurosphere.cli.application import application
from neurosphere.cli.cortex import evaluation, prediction, resampling, studies, training

app = application(
    "From a white surface or a sphere to sphere.reg, any atlas and its statistics.",
    ["neurosphere-cortex demo -o demo", "neurosphere-cortex predict $SUBJECTS_DIR/bert -o out"],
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
