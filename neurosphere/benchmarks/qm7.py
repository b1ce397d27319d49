"""QM7's atomisation energies, over the standard five folds."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from pydantic import Field
from scipy.spatial.transform import Rotation
from torch import Tensor, nn

from neurosphere.benchmarks.molecules import ELEMENTS, LMAX, NETWORKS, potentials, shell_densities
from neurosphere.benchmarks.runs import Bench, Budget, Measurement, check_models
from neurosphere.benchmarks.sources import read_qm7
from neurosphere.sphere import degrees
from neurosphere.training.muon import Muon

_ENERGY_UNIT = 20.0  # kcal/mol: about what counting atoms leaves unexplained
_VALIDATION_FRACTION = 0.03


class Qm7Setup(Budget):
    """``molecules`` is the most that each fold keeps, and ``size`` scales the networks' widths."""

    folds: int = Field(default=5, ge=1, le=5)
    molecules: int = Field(default=1433, ge=10)
    size: float = Field(default=1.0, ge=0.1, le=8)
    models: tuple[str, ...] = tuple(NETWORKS)
    muon: bool = False

    def optimiser_for(self, network: nn.Module, rate: float) -> torch.optim.Optimizer:
        if self.muon:
            return Muon(network.parameters(), rate, self.weight_decay)
        return super().optimiser_for(network, rate)


PRESETS = {
    "smoke": Qm7Setup(steps=3, batch=4, rates=(1e-3,), folds=1, molecules=10, size=0.2),
    "cpu": Qm7Setup(steps=2500, batch=16, rates=(3e-3,)),
    "paper": Qm7Setup(steps=100_000, batch=32, rates=(1e-3, 3e-3)),
}


class Molecule(NamedTuple):
    potentials: Tensor
    shells: Tensor
    elements: Tensor


def describe_molecule(charges: np.ndarray, positions: np.ndarray) -> Molecule:
    """Charges of 0 are padding."""
    charges, positions = charges[charges > 0], positions[charges > 0]
    return Molecule(
        torch.tensor(potentials(charges, positions)).float(),
        torch.tensor(shell_densities(charges, positions)).float(),
        torch.tensor(np.searchsorted(ELEMENTS, charges)),
    )


class _Fold:
    """Scales, and the energy of each kind of atom, come from the training molecules alone."""

    def __init__(
        self, molecules: dict[int, Molecule], energies: np.ndarray, others: np.ndarray, batch: int
    ) -> None:
        self._molecules, self._energies, self._size = molecules, energies, batch
        held_out = max(1, round(_VALIDATION_FRACTION * len(others)))
        self._validation, self._training = np.split(np.random.default_rng(0).permutation(others), [held_out])
        sample = [molecules[number] for number in self._training]
        self._atomic = np.linalg.lstsq(_counts(sample), energies[self._training])[0]
        coefficients, _, elements = (torch.cat(part) for part in zip(*sample[:1000], strict=True))
        same_degree = torch.tensor(degrees(LMAX)[:, None] == degrees(LMAX)).float()
        coefficients = coefficients / torch.tensor(ELEMENTS)[elements, None, None]
        # Over the atoms that have such a neighbour, or rare elements would be blown up.
        present = (coefficients[..., :1] != 0).sum(dim=0).clamp(min=1)
        power = coefficients.square().sum(dim=0) @ same_degree / same_degree.sum(dim=0) / present
        self._scale = power.sqrt() + 1e-12

    def arguments(self, molecules: list[Molecule]) -> list[Tensor]:
        coefficients, shells, elements = (torch.cat(part) for part in zip(*molecules, strict=True))
        members = torch.eye(len(molecules)).repeat_interleave(
            torch.tensor([len(each.elements) for each in molecules]), dim=1
        )
        scaled = coefficients / torch.tensor(ELEMENTS)[elements, None, None] / self._scale
        return [scaled, shells, elements, members]

    @torch.no_grad()
    def predict(self, network: nn.Module, molecules: list[Molecule]) -> np.ndarray:
        device, found = next(network.parameters()).device, []
        for start in range(0, len(molecules), 64):
            arguments = self.arguments(molecules[start : start + 64])
            found.append(network(*(each.to(device) for each in arguments)).cpu())
        return _counts(molecules) @ self._atomic + _ENERGY_UNIT * torch.cat(found).numpy()

    def batch(self, rng: np.random.Generator) -> tuple[list[Tensor], Tensor]:
        numbers = rng.choice(self._training, self._size)
        molecules = [self._molecules[number] for number in numbers]
        rest = (self._energies[numbers] - _counts(molecules) @ self._atomic) / _ENERGY_UNIT
        return self.arguments(molecules), torch.tensor(rest).float()

    def loss(self, output: Tensor, targets: Tensor) -> Tensor:
        return (output - targets).square().mean().sqrt()

    def validate(self, network: nn.Module) -> tuple[dict[str, float], None]:
        found = self.predict(network, [self._molecules[number] for number in self._validation])
        return {"error": _rms(found - self._energies[self._validation])}, None


def _counts(molecules: list[Molecule]) -> np.ndarray:
    return np.array([np.bincount(each.elements, minlength=len(ELEMENTS)) for each in molecules], dtype=float)


def _rms(values: Any) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def load(setup: Qm7Setup, bench: Bench) -> dict[str, np.ndarray]:
    check_models(setup.models, NETWORKS)
    return read_qm7(bench.data)


def run(setup: Qm7Setup, bench: Bench, data: dict[str, np.ndarray]) -> Measurement:
    folds, energies, molecules = data["P"][:, : setup.molecules], data["T"].astype(float), {}
    for number in folds.ravel():
        molecules[number] = describe_molecule(data["Z"][number], data["R"][number])
        bench.progress("Potentials", len(molecules), folds.size)

    def trial(name: str, index: int) -> dict[str, Any]:
        test = folds[index]
        fold = _Fold(molecules, energies, np.delete(folds, index, axis=0).ravel(), setup.batch)
        network, record = bench.train(
            f"{name}, fold {index + 1}", partial(NETWORKS[name], setup.size), fold, setup
        )
        found, rng = fold.predict(network, [molecules[number] for number in test]), np.random.default_rng(0)
        order, rotation = rng.permutation(data["Z"].shape[1]), Rotation.random(rng=rng)
        moved = [
            describe_molecule(data["Z"][number, order], rotation.apply(data["R"][number, order]))
            for number in test[:100]
        ]
        change = abs(fold.predict(network, moved) - found[:100]).max()
        errors = found - energies[test]
        scores = {"rmse": _rms(errors), "mae": float(abs(errors).mean()), "errors": errors.round(3).tolist()}
        return record | scores | {"largest_change_when_moved": float(change)}

    metrics = {
        name: [bench.once(f"{name} {index}", partial(trial, name, index)) for index in range(setup.folds)]
        for name in setup.models
    }
    table = [["kcal/mol", "Parameters", "RMSE", "MAE", "Largest change when rotated and reordered"]]
    figure = Figure(figsize=(4 * len(metrics), 4), layout="constrained")
    panels = figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
    for panel, (name, runs) in zip(panels, metrics.items(), strict=True):
        rmse, mae, change = (
            [each[key] for each in runs] for key in ("rmse", "mae", "largest_change_when_moved")
        )
        cells = f"{np.mean(rmse):.2f} ± {np.std(rmse):.2f}", f"{np.mean(mae):.2f}", f"{max(change):.0e}"
        table.append([name, str(runs[0]["parameters"]), *cells])
        errors = np.concatenate([each.pop("errors") for each in runs])
        panel.scatter(energies[folds[: setup.folds].ravel()], errors, s=3, alpha=0.4)
        panel.set(title=f"{name}: RMSE {cells[0]}", xlabel="energy, kcal/mol")
        panel.locator_params(axis="x", nbins=4)
    figure.supylabel("error on the test folds, kcal/mol")
    return Measurement(metrics, table, [figure])
