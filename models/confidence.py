"""The shipped FOD model's last stage, which trains its confidence alone. It needs MRtrix3.

    python -m models.confidence MODEL OUTPUT_FILE PAIRS_FOLDER ...

On a noisy scan, MP-PCA keeps fewer components than the simulator's denoising does. What is left looks clean,
though it gives no better FODs. Here the confidence learns to tell that by the noise's spectrum.
"""

import argparse
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from models.multitissue_data import scan_of, some_directions
from models.real_scans import dwidenoise, noisier
from neurosphere.fod.analysis.metrics import acc
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.networks.features import PROTOCOL_SCALARS
from neurosphere.fod.networks.inference import stack_inputs
from neurosphere.fod.networks.network import FodNetwork
from neurosphere.fod.networks.noise_spectrum import QUANTILES
from neurosphere.fod.networks.store import load_model
from neurosphere.fod.training.pairs import Pair, open_pairs
from neurosphere.fod.training.task import PROTOCOL_JITTER, random_neighbourhoods
from neurosphere.fod.voxels import Measurements, Voxels
from neurosphere.parallel import limit_threads

RECIPE = Path(__file__).with_name("multitissue.toml")
DRAWS, VOXELS = 10, 30
STEPS, BATCH, LEARNING_RATE, CHANGE_WEIGHT = 10_000, 512, 0.005, 8.0


class Twins(NamedTuple):
    """The same voxels as measured and denoised: (voxels, 2, ...).

    ``target`` is (1 + ACC) / 2. Where it is not ``known``, it is an upper bound.
    """

    evidence: Tensor
    target: Tensor
    known: Tensor


def with_noise_spectrum(network: FodNetwork) -> FodNetwork:
    """The same network, with further inputs to its confidence that as yet have no weight."""
    wider = FodNetwork(network.architecture.model_copy(update={"noise_spectrum": True}))
    weights = network.state_dict()
    weights["confidence.0.weight"] = functional.pad(weights["confidence.0.weight"], (0, len(QUANTILES)))
    wider.load_state_dict(weights)
    return wider.eval()


def versions(pair: Pair, rng: np.random.Generator) -> Iterator[tuple[Voxels, Voxels]]:
    """Each as measured and denoised; or, without the signal, twice the same."""
    scan, responses = scan_of(pair)
    scans = [scan]
    if pair.single_shell:
        fewer = scan.select(some_directions(scan, 0.4, 1, rng))
        scans.append(noisier(fewer, rng) if pair.distilled else fewer)
        yield (replace(pair.voxels, measurements=None),) * 2
    for scan in scans:
        measured, denoised = (
            replace(pair.voxels, measurements=Measurements(each.data[each.mask], each.gradients, responses))
            for each in (scan, dwidenoise(scan))
        )
        yield measured, denoised


@torch.no_grad()
def twins_of(network: FodNetwork, pair: Pair, rng: np.random.Generator) -> Iterator[Twins]:
    """A real piece has no reference: it keeps the confidence that it had, and denoising must add none."""
    fibrous = np.flatnonzero(pair.har.density > 0.003)
    for voxels in versions(pair, rng) if len(fibrous) else ():
        both = [network.features(each) for each in voxels]
        for rows in rng.choice(fibrous, (DRAWS, VOXELS)):
            around = random_neighbourhoods(both[0], rows, rng)
            inputs = stack_inputs([features(around)[0] for features in both])
            protocol = inputs.protocol + PROTOCOL_JITTER * torch.randn(PROTOCOL_SCALARS)
            tissues, evidence = network.predict(inputs._replace(protocol=protocol))
            if pair.distilled:
                target = network.confidence(evidence[0]).sigmoid().expand(-1, 2)
            else:
                found = [acc(Tissues(each).wm, pair.har[rows].wm) for each in tissues.numpy()]
                target = (1 + torch.from_numpy(np.column_stack(found)).float()) / 2
            known = torch.tensor([True, not pair.distilled]).expand(VOXELS, 2)
            yield Twins(evidence.transpose(0, 1), target, known)


def train_confidence(network: FodNetwork, twins: Sequence[Twins]) -> None:
    torch.manual_seed(1)
    evidence, target, known = map(torch.cat, zip(*twins, strict=True))
    head = network.confidence
    optimiser = torch.optim.AdamW(head.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, total_steps=STEPS)
    for _ in range(STEPS):
        rows = torch.randint(len(target), (BATCH,))
        logits = head(evidence[rows])[..., 0]
        # Twins share most of their error, so what denoising changes is known far better than either.
        change = (logits.sigmoid() - target[rows]).diff()
        change = torch.where(known[rows, 1:], change, change.relu())
        loss = functional.binary_cross_entropy_with_logits(logits, target[rows], known[rows].float())
        optimiser.zero_grad()
        (loss + CHANGE_WEIGHT * change.square().mean()).backward()
        optimiser.step()
        schedule.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("folders", type=Path, nargs="+")
    options = parser.parse_args()
    limit_threads(1)
    torch.manual_seed(0)
    model, rng = load_model(options.model), np.random.default_rng(6)
    assert isinstance(model.network, FodNetwork)
    held_out = tomllib.loads(RECIPE.read_text(encoding="utf-8"))["split"]["validation"]
    pairs = (
        pair for folder in options.folders for pair in open_pairs(folder) if pair.subject not in held_out
    )
    network = with_noise_spectrum(model.network)
    train_confidence(network, [each for pair in pairs for each in twins_of(network, pair, rng)])
    replace(model, network=network).save(options.output)


if __name__ == "__main__":
    main()
