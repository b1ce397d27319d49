"""Train the shipped parcellation models.

    NEUROSPHERE_DATA=... python -m models.cortex FOLDER [STAGE ...]

A stage is skipped once it is done. The models in FOLDER's aparc-final, aparc.a2009s-final and aparc.DKTatlas
belong in neurosphere/cortex/networks/weights, as ATLAS.safetensors. Only the DKT stages see Mindboggle-101.
One trains in bfloat16, which is slow on a CPU without AMX or AVX-512 BF16.
"""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from neurosphere.cortex import Hemisphere
from neurosphere.cortex.networks.config import CortexRecipe
from neurosphere.cortex.networks.store import ParcellationModel, load_model
from neurosphere.cortex.training.examples import Example
from neurosphere.cortex.training.run import settle_recipe, train
from neurosphere.cortex.training.task import CortexTask
from neurosphere.parallel import silent
from neurosphere.training.processes import ProcessGroup
from neurosphere.training.runs import TrainingRun
from validation.cortex_data import HELD_OUT, MANUAL, Cache, hcp39, hcp_32k, packed

#: These stages leave out hcp39, which teaches a network to copy the atlas when it has no white surface.
FINAL = "-final"
#: The tables of each stage's recipe. A stage may start from an earlier one.
STAGES = {
    "aparc.a2009s": {"training": {"init": "none", "steps": 2400, "area_weight": 0.5}},
    "aparc": {"training": {"init": "./aparc.a2009s", "steps": 1000, "area_weight": 0.5}},
    **{
        f"{atlas}{FINAL}": {
            "training": {
                "init": f"./{atlas}",
                "steps": 500,
                "learning_rate": 0.004,
                "area_weight": 0.5,
                "seed": 1,
            },
        }
        for atlas in ("aparc.a2009s", "aparc")
    },
    "DKT-1": {"training": {"init": "./aparc", "steps": 1600}},
    "DKT-2": {
        "network": {"widths": (32, 48, 64, 96)},
        "training": {"init": "none", "steps": 2000, "bfloat16": True},
    },
    "DKT-3": {"training": {"init": "./aparc.a2009s", "steps": 1600, "seed": 1, "area_weight": 0.2}},
}
#: The DKT model averages these. One network that trains for longer learns its 72 people by heart.
DKT, MEMBERS = "aparc.DKTatlas", ("DKT-1", "DKT-2", "DKT-3")


def study(atlas: str, final: bool = False) -> list[Hemisphere]:
    if atlas == DKT:
        return packed("mindboggle", MANUAL)
    # Many steps see FreeSurfer's own surfaces, or the regions by the medial wall come out too large.
    found = []
    folding = [] if final else hcp39(atlas)
    for group, copies in (packed("individuals", atlas), 6), (hcp_32k(atlas), 24), (folding, 1):
        found += copies * [each for each in group if each.subject not in HELD_OUT[atlas]]
        found += [each for each in group if each.subject in HELD_OUT[atlas] and copies > 1]
    return found


def ensemble(members: Sequence[ParcellationModel], held_out: Sequence[Example]) -> ParcellationModel:
    """Join models of one training set, and so of one prior, and calibrate them together."""
    first = members[0]
    changes = {
        "members": tuple(each.network.sizes for each in members),
        "training": tuple(run for each in members for run in each.description.training),
    }
    description = first.description.model_copy(update=changes)
    network = description.build().eval()
    network.load_state_dict(first.network.state_dict(), strict=False)
    for member, each in zip(network.members, members, strict=True):
        if not torch.equal(each.network.prior, network.prior):
            raise ValueError(f"{each.name} and {first.name} were trained on different people.")
        member.load_state_dict(each.network.members[0].state_dict())
    temperature = CortexTask(network, first.tables, [], held_out, CortexRecipe()).temperature(network)
    return ParcellationModel(network, description.model_copy(update={"temperature": temperature}))


def main(folder: str, *stages: str) -> None:
    cache = Cache(Path(folder).resolve() / "cache")
    os.chdir(folder)  # a model records where it started from
    for stage in stages or (*STAGES, DKT):
        if (path := Path(stage, "model.safetensors")).exists():
            continue
        atlas = DKT if stage in MEMBERS else stage.removesuffix(FINAL)
        if stage == DKT:
            members = [load_model(Path(each)) for each in MEMBERS]
            people = [each for each in study(DKT) if each.subject in HELD_OUT[DKT]]
            path.parent.mkdir(exist_ok=True)
            ensemble(members, [cache.example(each, members[0].network.frame) for each in people]).save(path)
            continue
        recipe = settle_recipe(STAGES[stage] | {"split": {"validation": HELD_OUT[atlas]}}, stage)
        _, summary = train(
            study(atlas, stage.endswith(FINAL)),
            atlas,
            recipe,
            TrainingRun(Path(stage), ProcessGroup("cpu")),
            silent,
            cache.example,
        )
        print(stage, [(each["step"], round(each["dice"], 4)) for each in summary["history"]], flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
