"""What the pipelines that apply a trained model to a study have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from neurosphere.studies.tasks import Processor, Task
from neurosphere.training.devices import choose_device, device_for_slot, fallback_warnings


@dataclass(frozen=True)
class TrainedPipeline(ABC):
    """A `Pipeline` for the ``model`` file, or for a shipped model if that is None."""

    model: Path | None
    checksum: str
    device: str

    @abstractmethod
    def load(self, device: str) -> Any:
        """The model, which has a ``name`` and a ``checksum``."""

    @abstractmethod
    def process(self, model: Any, threads: int, task: Task, folder: Path) -> dict[str, Any]:
        """As a `Processor`."""

    def check(self) -> None:
        if self.device != "auto":
            choose_device(self.device)

    def start(self, slot: int, threads: int) -> Processor:
        model = self.load(device_for_slot(self.device, slot))
        if model.checksum != self.checksum:  # a job may start long after it was submitted
            raise ValueError(
                f"the model {model.name} has changed since the run began; run the command again."
            )
        record = {"Model": {"Name": model.name, "WeightsSHA256": model.checksum}}
        warnings = fallback_warnings(self.device)  # in the sidecars, since a job's node may be far away

        def process(task: Task, folder: Path) -> dict[str, Any]:
            fields = self.process(model, threads, task, folder)
            return record | fields | {"Warnings": [*fields["Warnings"], *warnings]}

        return process
