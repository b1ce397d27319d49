"""The processes that train together: one, or several through Lightning's DDP."""

import atexit
import gc
import logging
import os
import warnings
from dataclasses import dataclass
from functools import cached_property

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import (
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.fabric.strategies import DDPStrategy

from neurosphere.errors import suggest
from neurosphere.parallel import Launcher, launcher
from neurosphere.training.devices import choose_device, usable_gpus


@dataclass(frozen=True)
class ProcessGroup:
    """``processes`` on each of ``nodes``, each with a GPU of its own if the device is one.

    None stands for as many as srun or torchrun has started, and otherwise for 1.
    """

    device_name: str = "auto"
    processes: int | None = 1
    nodes: int | None = 1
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
        if self.fabric.world_size > 1 and self.device.type == "cpu":  # Lightning disconnects NCCL itself
            atexit.register(_disconnect)
        # They differ only along axes of length one.
        warnings.filterwarnings("ignore", "Grad strides do not match")
        # The oldest PyTorch that we support lacks its successor.
        warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")

    @cached_property
    def fabric(self) -> Fabric:
        for name in "lightning", "lightning.fabric", "lightning.pytorch":
            logging.getLogger(name).setLevel(logging.WARNING)
        processes, nodes, started = self._layout()
        device = choose_device(self.device_name)
        on_gpu = device.type == "cuda"
        gpus = usable_gpus() if on_gpu and ":" not in self.device_name else [device.index or 0]
        if on_gpu and processes > len(gpus):
            error = ValueError(f"{processes} processes need a GPU each, but the device gives {len(gpus)}.")
            raise suggest(error, "processes", "device")
        if started and started.name == "srun":
            _describe_step_as_torchrun_does(started)
        mixed = self.mixed_precision and on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        several = processes * nodes > 1
        with warnings.catch_warnings(action="ignore"):
            return Fabric(
                accelerator=device.type,
                devices=gpus[:processes] if on_gpu else processes,
                num_nodes=nodes,
                strategy=DDPStrategy(find_unused_parameters=True, broadcast_buffers=False)
                if several
                else "auto",
                precision="bf16-mixed" if mixed else "32-true",
                # Lightning's guess misses salloc's steps, and takes any job of several tasks for one run.
                plugins=[TorchElasticEnvironment() if started else LightningEnvironment()],
            )

    def _layout(self) -> tuple[int, int, Launcher | None]:
        """The processes on each node, the nodes, and who has started them if this process does not."""
        if self.processes == 1 and self.nodes in (None, 1):
            return 1, 1, None
        if (started := launcher()) is None:
            if self.nodes not in (None, 1):
                error = ValueError(
                    "training on several nodes needs a launcher: start it with srun or torchrun."
                )
                raise suggest(error, "nodes")
            return self.processes or 1, 1, None
        found = f"{started.name} started {started.size} processes on {started.nodes} node(s)"
        if started.size % started.nodes or "," in os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""):
            raise ValueError(f"{found}, unevenly; give every node the same number.")
        if self.processes not in (None, started.processes) or self.nodes not in (None, started.nodes):
            raise suggest(
                ValueError(f"{found}, but other numbers were given; leave them out."), "processes", "nodes"
            )
        return started.processes, started.nodes, started if started.size > 1 else None


def _disconnect() -> None:
    """End Gloo's threads while Python still runs. One that frees a tensor any later aborts its process, and
    the launcher then kills rank 0 before it has written the model."""
    # The threads end with the last reference to the group. DDP's must go first: it would wait for them
    # without releasing the GIL that they need.
    gc.collect()
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def _describe_step_as_torchrun_does(step: Launcher) -> None:
    env = os.environ
    env.update(RANK=str(step.rank), WORLD_SIZE=str(step.size))
    env.update(LOCAL_RANK=env["SLURM_LOCALID"], GROUP_RANK=env["SLURM_NODEID"])
    first = SLURMEnvironment.resolve_root_node_address(env["SLURM_STEP_NODELIST"])
    env.setdefault("MASTER_ADDR", first if step.nodes > 1 else "127.0.0.1")
    # Jobs and steps that share a node must not share a port.
    env.setdefault(
        "MASTER_PORT", str(15000 + (int(env["SLURM_JOB_ID"]) + 997 * int(env["SLURM_STEP_ID"])) % 10000)
    )
