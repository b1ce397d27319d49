"""Train the shipped parcellation models.

    NEUROSPHERE_DATA=... python -m pipelines.cortex FOLDER [STAGE ...]

Each stage starts from an earlier one, and is skipped once it is done. FOLDER/ATLAS/model.safetensors belongs
in neurosphere/cortex/networks/weights, as ATLAS.safetensors. Only the last stage sees Mindboggle-101.
"""

import os
import sys
from pathlib import Path

from neurosphere.cortex import Hemisphere
from neurosphere.cortex.networks.config import UNetRecipe
from neurosphere.cortex.training.run import train
from neurosphere.parallel import silent
from neurosphere.training.processes import ProcessGroup
from neurosphere.training.runs import Run
from validation.cortex_data import HELD_OUT, MANUAL, Cache, hcp39, hcp_32k, packed

#: For each stage: the one that it starts from, and its steps.
STAGES = {
    "pretraining": ("none", 700),
    "aparc.a2009s": ("pretraining", 1300),
    "aparc": ("aparc.a2009s", 800),
    "aparc.DKTatlas": ("aparc", 2800),
}


def study(stage: str) -> list[Hemisphere]:
    if stage == "pretraining":  # half the steps see people's own labels
        everyone = hcp39("aparc") + 3 * study("aparc")
        return [each for each in everyone if each.subject not in HELD_OUT["aparc"]]
    if stage == "aparc.DKTatlas":
        return packed("mindboggle", MANUAL)
    return packed("individuals", stage) + hcp_32k(stage)


def main(folder: str, *stages: str) -> None:
    cache = Cache(Path(folder).resolve() / "cache")
    os.chdir(folder)  # a model records where it started from
    for stage in stages or STAGES:
        if Path(stage, "model.safetensors").exists():
            continue
        start, steps = STAGES[stage]
        recipe = UNetRecipe(
            unet={"start": start if start == "none" else f"./{start}"},
            split={"validation": HELD_OUT.get(stage, ())},
            training={"steps": steps},
        )
        _, summary = train(
            study(stage), stage, recipe, Run(Path(stage), ProcessGroup("cpu")), silent, cache.example
        )
        print(stage, [(each["step"], round(each["dice"], 4)) for each in summary["history"]])


if __name__ == "__main__":
    main(*sys.argv[1:])
