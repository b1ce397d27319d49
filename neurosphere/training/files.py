"""Model files and checkpoints: named arrays and a JSON description in one safetensors file."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from torch import nn

from neurosphere import __version__
from neurosphere.io.files import reading
from neurosphere.training.devices import choose_device
from neurosphere.training.migrations import FORMAT_VERSION, migrate_file
from neurosphere.training.settings import Settings

MODEL_FILE = "model.safetensors"
_KEY = "neurosphere"

Kind = Literal["model", "checkpoint"]
Network = TypeVar("Network", bound=nn.Module)


@dataclass(frozen=True, eq=False)
class StoredFile:
    """A file's content in today's form. ``checksum`` is the SHA-256 of its arrays as they were stored."""

    path: Path
    description: dict[str, Any]
    arrays: dict[str, np.ndarray]
    checksum: str

    def network(self, build: Callable[[], Network], device: str) -> Network:
        """Build a model's network and give it these weights, leaving the caller's random state alone."""
        with torch.random.fork_rng(devices=[]):
            network = build()
        try:
            network.load_state_dict({name: torch.tensor(array) for name, array in self.arrays.items()})
        except RuntimeError:
            raise ValueError(f"{self.path} is corrupt: its weights do not fit its architecture.") from None
        return network.eval().to(choose_device(device))


def write_stored(
    path: Path, kind: Kind, task: str, description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> None:
    """Replace ``path`` in one step, so that a kill leaves the old file or the new."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {"format_version": FORMAT_VERSION, "kind": kind, "task": task, "written_by": __version__}
    metadata = {_KEY: json.dumps({**description, **header, "checksum": _checksum(arrays)})}
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(save(arrays, metadata))
    partial.replace(path)


def write_model(path: Path, task: str, description: Settings, network: nn.Module) -> None:
    arrays = {name: value.cpu().numpy() for name, value in network.state_dict().items()}
    write_stored(path, "model", task, description.model_dump(mode="json", exclude_none=True), arrays)


def read_model(path: Path, task: str) -> StoredFile:
    """Read a file, or the one in a folder that `train` wrote."""
    return read_stored(path / MODEL_FILE if path.is_dir() else path, "model", task)


def read_stored(path: Path, kind: Kind, task: str) -> StoredFile:
    """Read a file without running anything in it, and refuse one that is not the ``kind`` for ``task``."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file; give a {kind} that `train` wrote.")
    try:
        with reading(path), safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if _KEY not in metadata:
                raise ValueError(f"{path} is not a neurosphere {kind}; give one that `train` wrote.")
            description = json.loads(metadata[_KEY])
            _check_header(path, description, task)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if _checksum(arrays) != description["checksum"]:
            raise ValueError(f"{path} is corrupt: its weights do not match their checksum.")
        arrays = migrate_file(description, arrays)
        if (found := description["kind"]) != kind:
            raise ValueError(f"{path} is a {found}, not a {kind}; give the {kind} that `train` wrote.")
    except (SafetensorError, json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is corrupt or not a safetensors {kind} ({error}).") from None
    return StoredFile(path, description, arrays, description["checksum"])


def _check_header(path: Path, description: dict[str, Any], task: str) -> None:
    if (version := description["format_version"]) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, newer than {FORMAT_VERSION}; upgrade neurosphere."
        )
    if description["task"] != task:
        raise ValueError(f"{path} is meant for the task {description['task']!r}, not {task!r}.")


def _checksum(arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()
