"""Common to the experiments: trials that resume after a kill, equal tuning for baselines, and results."""

import json
import platform
import re
import shutil
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from matplotlib.figure import Figure
from pydantic import Field
from torch import nn

from neurosphere import __version__
from neurosphere.benchmarks.sources import checksums
from neurosphere.diagnostics import FrequencyMonitor
from neurosphere.errors import suggest
from neurosphere.io.outputs import check_output, staged_file, staged_output
from neurosphere.parallel import Progress
from neurosphere.training.checkpoints import TrainingState
from neurosphere.training.loop import TrainingTask, fit
from neurosphere.training.processes import ProcessGroup
from neurosphere.training.settings import Schedule, Settings

FORMAT_VERSION = 1
RESULTS_FILE = "results.json"
_WORK_FOLDER = "neurosphere-unfinished"  # no name that a user would have, since it is removed
_PILOT_FRACTION = 0.1
_KIND = "benchmark"
_FIGURES = {"earth": ["laplacian"], "frequency": ["without_biases", "with_biases"], "mnist": ["digits"]}
_FIGURES |= {"qm7": ["errors"], "swe": ["errors"], "weather": ["skill"]}

Count = Annotated[int, Field(ge=1, le=10**7)]


class Budget(Settings):
    """What every model gets. Of several ``rates``, a short pilot picks one by its validation error."""

    steps: Count
    batch: Count
    rates: tuple[Annotated[float, Field(gt=0, le=1)], ...] = Field(min_length=1)
    decay: bool = True
    weight_decay: float = Field(default=0.0, ge=0, le=1)

    def schedule(self, rate: float, seed: int, steps: int) -> Schedule:
        shape = {"warmup": min(40, steps // 10), "decay": 0.7} if self.decay else {"warmup": 0, "decay": 1e-9}
        return Schedule.model_validate({"steps": steps, "learning_rate": rate, "seed": seed, **shape})

    def optimiser_for(self, network: nn.Module, rate: float) -> torch.optim.Optimizer:
        return torch.optim.AdamW(network.parameters(), rate, weight_decay=self.weight_decay)


def check_models(asked: Collection[str], known: Collection[str]) -> None:
    if not asked:
        raise suggest(ValueError(f"models is empty; choose from {', '.join(known)}."), "set")
    if unknown := set(asked) - set(known):
        raise ValueError(f"there is no model {unknown.pop()!r}; choose from {', '.join(known)}.")


def _file_names(name: str) -> list[str]:
    return [RESULTS_FILE, *(f"{name}-{stem}.png" for stem in _FIGURES[name])]


def _continues(begun: dict[str, Any], asked: dict[str, Any]) -> bool:
    """Each model and seed is kept apart, so they may change. So may a setting that is newer than the run."""
    if begun["settings"].get("muon", False) != asked["settings"].get("muon", False):
        return False  # the checkpoints hold another optimiser's state
    binding = begun["settings"].keys() - {"models", "seeds"}
    before, now = (
        each | {"settings": {key: each["settings"].get(key) for key in binding}} for each in (begun, asked)
    )
    return before == now


@dataclass(frozen=True)
class Measurement:
    """``table`` is for the terminal, its first row the heading. ``figures`` are in `_FIGURES`' order."""

    metrics: dict[str, Any]
    table: list[list[str]]
    figures: list[Figure]


@dataclass(frozen=True)
class Bench:
    """``data`` holds a folder for each data set, and ``folder`` takes the results."""

    folder: Path
    data: Path | None
    seed: int
    device: str
    progress: Progress

    def run(
        self, name: str, preset: str, settings: Settings, work: Callable[[], Measurement], force: bool
    ) -> Measurement:
        identity: dict[str, Any] = {"benchmark": name, "preset": preset, "seed": self.seed}
        identity |= {"settings": settings.model_dump(mode="json"), "data": checksums(self.data, name)}
        check_output(self.folder, _KIND, force=force, names=_file_names(name))
        if not _continues(self.once("identity", lambda: identity), identity):
            if not force:
                error = ValueError(
                    f"{self.folder} holds an unfinished run with other settings or data; repeat its command, "
                    "or force a new start."
                )
                raise suggest(error, "force")
            shutil.rmtree(self._work)
        self._keep("identity", identity)
        resumed, start = len(list(self._work.iterdir())) > 1, time.monotonic()
        outcome = work()
        device = ProcessGroup(self.device).device
        hardware = {
            "system": platform.platform(),
            "processor": torch.cpu.get_capabilities().get("cpu_name"),
            "threads": torch.get_num_threads(),
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        }
        versions = {"neurosphere": __version__, "torch": torch.__version__}
        results = {"format_version": FORMAT_VERSION, **identity, "hardware": hardware, "versions": versions}
        results["seconds"] = None if resumed else round(time.monotonic() - start)
        with staged_output(
            self.folder, _KIND, force=force, unrecorded={_KIND: self._earlier_files()}
        ) as staging:
            text = json.dumps(results | {"metrics": outcome.metrics}, indent=1)
            (staging / RESULTS_FILE).write_text(text, encoding="utf-8")
            for file, figure in zip(_file_names(name)[1:], outcome.figures, strict=True):
                figure.savefig(staging / file, dpi=130)
        shutil.rmtree(self._work, ignore_errors=True)
        return outcome

    def once(self, name: str, compute: Callable[[], Any]) -> Any:
        """Keep a result, as JSON, until the whole run is done."""
        path = self._path(name, "json")
        if not path.exists():
            self._keep(name, compute())
        return json.loads(path.read_bytes())

    def array(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """Give float32 values on disk, at first zeros, that are kept until the whole run is done."""
        path = self._path(name, "npy")
        if not path.exists():
            with staged_file(path, force=True) as staging:
                header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": shape}
                with staging.open("wb") as file:  # no holes, or a full disk would crash a write to the map
                    np.lib.format.write_array_header_1_0(file, header)
                    file.writelines(bytes(4 * int(np.prod(shape[1:]))) for _ in range(shape[0]))
        return np.load(path, mmap_mode="r+")

    def train(
        self, name: str, build: Callable[[], nn.Module], task: TrainingTask, budget: Budget, repeat: int = 0
    ) -> tuple[nn.Module, dict[str, Any]]:
        """Give the network, on the CPU, and its record. ``task`` validates to an ``error``.

        A ``repeat`` has another seed, and the learning rate that the first chose.
        """

        def fit_network(label: str, rate: float, steps: int, seed: int) -> TrainingState:
            torch.manual_seed(seed)
            network, path = build(), self._path(label, "safetensors")
            optimiser = budget.optimiser_for(network, rate)
            state = TrainingState("benchmark", {}, network, optimiser, FrequencyMonitor(0))
            if path.exists():
                state.restore(path)
            schedule = budget.schedule(rate, seed, steps)
            fit(
                state,
                task,
                schedule,
                path,
                ProcessGroup(self.device),
                lambda _, *done: self.progress(label, *done),
            )
            return state

        def pilot(rate: float) -> float:
            steps = max(1, round(_PILOT_FRACTION * budget.steps))
            return fit_network(f"{name}, pilot at {rate:g}", rate, steps, self.seed).history[-1]["error"]

        rate = min(budget.rates, key=pilot) if len(budget.rates) > 1 else budget.rates[0]
        state = fit_network(f"{name}, seed {self.seed + repeat}", rate, budget.steps, self.seed + repeat)
        count = sum(each.numel() * (1 + each.is_complex()) for each in state.network.parameters())
        record = {"parameters": count, "learning_rate": rate, "validation_error": state.history[-1]["error"]}
        return state.network.cpu().eval(), record

    def _earlier_files(self) -> list[str]:
        """Those of the results that are here, for a folder that has no record of its files."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            return _file_names(json.loads((self.folder / RESULTS_FILE).read_bytes())["benchmark"])
        return []

    def _keep(self, name: str, value: Any) -> None:
        with staged_file(self._path(name, "json"), force=True) as staging:
            staging.write_text(json.dumps(value), encoding="utf-8")

    @property
    def _work(self) -> Path:
        return self.folder / _WORK_FOLDER

    def _path(self, name: str, suffix: str) -> Path:
        return self._work / f"{re.sub(r'[^A-Za-z0-9.+]+', '-', name)}.{suffix}"
