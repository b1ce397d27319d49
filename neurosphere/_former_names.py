"""Modules and classes under the names that earlier releases gave them, which pickles still hold."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

#: Each module whose classes can be reached from a public object, and where they are now.
MODULES = {
    "cortex.fields": "cortex.registration.fields",
    "cortex.hemisphere": "cortex.surfaces.hemisphere",
    "cortex.network": "cortex.networks.gsno",
    "cortex.recipe": "cortex.networks.config",
    "cortex.subjects": "cortex.surfaces.subjects",
    "cortex.template": "cortex.registration.template",
    "cortex.trained": "cortex.networks.store",
    "fod.chunks": "parallel",
    "fod.committee": "fod.networks.gsno",
    "fod.coverage": "fod.networks.coverage",
    "fod.mrtrix": "fod.csd.mrtrix",
    "fod.network": "fod.networks.gsno",
    "fod.recipe": "fod.networks.config",
    "fod.responses": "fod.csd.responses",
    "fod.rivals": "fod.networks.baselines",
    "fod.trained": "fod.networks.store",
    "io.gradient_files": "io.diffusion.gradient_files",
    "io.gradients": "io.diffusion.gradients",
    "io.images": "io.volumes.images",
    "io.labels": "io.meshes.labels",
    "io.scans": "io.diffusion.scans",
    "io.surfaces": "io.meshes.surfaces",
    "progress": "parallel",
}
CLASSES = {
    "Side": "LabelTable",
    "SideNetwork": "HemisphereNetwork",
    "Committee": "Ensemble",
    "CommitteeNetwork": "EnsembleNetwork",
}


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        package, _, former = name.partition(".")
        return ModuleSpec(name, self) if package == __package__ and former in MODULES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        home = import_module(f"{__package__}.{MODULES[module.__name__.partition('.')[2]]}")

        def attribute(name: str) -> Any:
            return getattr(home, CLASSES.get(name, name))

        vars(module)["__getattr__"] = attribute


def install() -> None:
    sys.meta_path.append(_Finder())
