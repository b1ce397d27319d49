"""``neurosphere-fod``."""

from neurosphere.cli.application import application
from neurosphere.cli.fod import (
    classical,
    connectome,
    conversion,
    evaluation,
    prediction,
    preprocessing,
    studies,
    training,
)

app = application(
    "Predict the fibre orientation distributions (FODs) of a long multi-shell diffusion scan from an "
    "ordinary single-shell one.",
    ["neurosphere-fod demo -o demo", "neurosphere-fod predict sub-01 -o out"],
    [
        prediction.predict,
        prediction.demo,
        preprocessing.preprocess,
        connectome.connectome,
        studies.bids,
        classical.csd,
        classical.responses,
        conversion.convert,
        training.prepare,
        training.simulate,
        training.train,
        evaluation.evaluate,
    ],
)
