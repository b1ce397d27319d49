"""The processes that train together: one, or several through Lightning's DDP."""

import logging
import os
import warnings
from dataclasses import dataclass
from functools import cached_property

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.fabric.strategies import DDPStrategy

from neurosphere.errors import mended_by
from neurosphere.parallel import started_by_srun
from neurosphere.training.devices import choose_device


@dataclass(frozen=True)
class ProcessGroup:
    """``processes`` on each of ``nodes``, each with a GPU of its own if the device is one."""

    device_name: str = "auto"
    processes: int = 1
    nodes: int = 1
    mixed_precision: bool = False

    @property
    def device(self) -> torch.device:
        return self.fabric.device

    @property
    def is_rank_zero(self) -> bool:
        """Whether this is the one process that validates, writes and prints."""
        return self.fabric.is_global_zero

    def launch(self) -> None:
        """Connect the ranks. Unless srun or torchrun has started them, this command is run for each."""
        with warnings.catch_warnings(action="ignore"):
            self.fabric.launch()
        # They differ only along axes of length one.
        warnings.filterwarnings("ignore", "Grad strides do not match")

    @cached_property
    def fabric(self) -> Fabric:
        for name in "lightning", "lightning.fabric":
            logging.getLogger(name).setLevel(logging.WARNING)
        device, alone = choose_device(self.device_name), self.processes * self.nodes == 1
        on_gpu = device.type == "cuda"
        if on_gpu and self.processes > (count := 1 if ":" in self.device_name else torch.cuda.device_count()):
            error = ValueError(f"{self.processes} processes need a GPU each, but the device gives {count}.")
            raise mended_by(error, "processes", "device")
        mixed = self.mixed_precision and on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        with warnings.catch_warnings(action="ignore"):
            fabric = Fabric(
                accelerator=device.type,
                devices=[device.index or 0] if on_gpu and self.processes == 1 else self.processes,
                num_nodes=self.nodes,
                strategy="auto"
                if alone
                else DDPStrategy(find_unused_parameters=True, broadcast_buffers=False),
                precision="bf16-mixed" if mixed else "32-true",
                # Otherwise a Slurm job with several tasks is taken for one distributed run.
                plugins=[LightningEnvironment()] if alone or not _started_together() else None,
            )
        if self.nodes > 1 and not _started_together():
            error = ValueError("training on several nodes needs a launcher: start it with srun or torchrun.")
            raise mended_by(error, "nodes")
        return fabric


def _started_together() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ or started_by_srun()
