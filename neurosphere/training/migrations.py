"""What earlier releases stored, brought to today's form as it is loaded; see docs/formats.md."""

import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from neurosphere.errors import Notice

#: Of models and checkpoints, and of prepared pairs.
FORMAT_VERSION, PAIR_VERSION = 3, 2

#: Of the FOD model that `--init shipped` meant in 0.2.0.
FORMER_SHIPPED_CHECKSUM = "2bf999f1c36e5009be2a8e740f263f6e2e0e9ca95f5edeeedea580e37db92c8a"

Tables = dict[str, Any]
Arrays = dict[str, np.ndarray]

_RENAMED_KEYS = {
    "network.kind": "network.backbone",
    "data.shares": "data.fractions",
    "alignment.method": "network.registration",
    "unet.start": "training.init",
}
_RENAMED_VALUES = {"multitissue": "gsno", "committee": "gsno", "nonrigid": "fsaverage", "rigid": "fsaverage"}
_DROPPED_KEYS = (
    *("network.members", "network.softening", "network.atoms", "network.smoothing", "augmentation.copies"),
    *("alignment.stiffness", "alignment.registered", "alignment.template_steps"),
)
_READS_CSD = {"csd": True, "context": 128, "noise_spectrum": False}
_CORTEX_GSNO_KEYS = {"channels", "degrees", "branches", "atoms", "smoothing"}


def migrate_file(description: Tables, arrays: Arrays) -> Arrays:
    """Update a model's or a checkpoint's ``description`` in place, and give its arrays."""
    for version in range(description["format_version"], FORMAT_VERSION):
        if step := _STEPS.get((version, description["task"])):
            arrays = step(description, arrays)
    return arrays


def migrate_pair(description: Tables) -> Tables:
    return {"hidden": None, "distilled": False, "source": None, "exact": False} | description


def migrate_recipe(tables: Tables, task: str, *, from_scratch: bool = True) -> Tables:
    """Recipes have no version, so their keys tell. Of two spellings of one key, the later counts."""
    today: Tables = {}
    others = {name: value for name, value in tables.items() if not isinstance(value, dict)}
    given = {
        f"{name}.{key}": value for name in tables if name not in others for key, value in tables[name].items()
    }
    for name, value in (_old_defaults(given, task, from_scratch) | given).items():
        if name not in _DROPPED_KEYS:
            table, key = _RENAMED_KEYS.get(name, re.sub(r"^unet\.", "network.", name)).split(".", 1)
            renamed = name in ("network.kind", "alignment.method") and _RENAMED_VALUES.get(str(value))
            today[table] = today.get(table, {}) | {key: renamed or value}
    if given.get("augmentation.copies") == 0:
        today["augmentation"] = {"warp": 0, "maps": 0}
    if dropped := [name for name in _DROPPED_KEYS if given.get(name)]:
        warnings.warn(f"Today's network has no use for {', '.join(dropped)}.", Notice, stacklevel=2)
    return today | others


def _old_defaults(given: Tables, task: str, from_scratch: bool) -> Tables:
    """What a recipe meant by leaving a key out, where that has changed."""
    defaults: Tables = {}
    if from_scratch and given.get("network.kind") in ("multitissue", "gsno"):
        defaults |= {"network.channels": 24, "network.hidden": 24, "network.blocks": 3}
    match given.get("network.members"):
        case [{"signal": signal}, *_]:
            defaults |= {"network.signal": signal}
    if given.get("alignment.method") == "none":
        defaults |= {"network.white": False}
    sizes_a_gsno = task == "cortex" and any(f"network.{key}" in given for key in _CORTEX_GSNO_KEYS)
    if sizes_a_gsno and "network.backbone" not in given:
        defaults |= {"network.backbone": "gsno", "training.steps": 2000, "training.learning_rate": 0.002}
    return defaults


def _fod_1(description: Tables, arrays: Arrays) -> Arrays:
    """Networks that give the FOD alone become legacy ensembles, if only of one."""
    old = description.get("architecture") or description["identity"]["network"]
    if old["kind"] == "multitissue":
        return arrays
    arrays = _as_model(description, arrays)
    members = [migrate_recipe({"network": each}, "fod")["network"] for each in old.get("members", [old])]
    description["architecture"] = {"members": members, "apodisation": old.get("softening", 0)}
    return _rename(arrays, {r"^(?!members\.)": "members.0.", r"confidence\.layers": "confidence"})


def _cortex_1(description: Tables, arrays: Arrays) -> Arrays:
    """A GSNO and a template for each hemisphere become a legacy network."""
    old = description.get("identity") or description | {"network": description["architecture"]}
    if "alignment" not in old:
        return arrays
    arrays = _as_model(description, arrays)
    description["legacy"] = old["network"] | {key: old["alignment"][key] for key in ("method", "stiffness")}
    description.setdefault("atlas", "checkpoint")
    counts = {name[:2]: len(array) for name, array in arrays.items() if name[2:] == ".head.bias"}
    description.setdefault("sides", {hemi: _numbered_regions(count) for hemi, count in counts.items()})
    renamed = {
        r"positions\.steer": "positions.modulate",
        r"\.steer": ".shift",
        r"\.blocks": ".backbone.blocks",
    }
    return _rename(arrays, renamed)


def _fod_2(description: Tables, arrays: Arrays) -> Arrays:
    """The network gets a backbone, and reads the CSD fit."""
    if description["kind"] == "checkpoint":
        description["identity"] = migrate_recipe(description["identity"], "fod")
        description["identity"]["network"] |= _READS_CSD
        description["identity"]["loss"] |= {"exact": 0.0}
    elif "kind" in (old := description["architecture"]):
        description["architecture"] = migrate_recipe({"network": old}, "fod")["network"] | _READS_CSD
    backbone = r"\b(embed|neighbourhood|trust|blocks|convolutions|joint|heads)\."
    renamed = {backbone: r"backbone.\1.", "trust": "degree_gains", "steer": "modulate", "reflect": "update"}
    return _rename(arrays, renamed)


def _cortex_2(description: Tables, arrays: Arrays) -> Arrays:
    """The U-Net becomes a backbone, and the first of an ensemble a member like the others."""
    if description["kind"] == "checkpoint":
        unet = {"backbone": "unet", "registration": "fsaverage", "nside": 32}
        description["identity"] = migrate_recipe({"network": unet} | description["identity"], "cortex")
    else:
        description["tables"] = {
            hemi: {key: value for key, value in table.items() if key != "match"}
            for hemi, table in description["sides"].items()
        }
        if "legacy" not in description:
            description["members"] = [description["architecture"], *description.get("companions", [])]
    renamed = {
        r"^companions\.(\d+)": lambda found: f"members.{int(found[1]) + 1}",
        r"^(network/)?(body|embedding|head|shift)\b": r"\1members.0.\2",
        r"\.body\.": ".backbone.",
    }
    return _rename(arrays, renamed)


#: From a version and a task to the next version. Both releases wrote their checkpoints as version 1.
_STEPS: dict[tuple[int, str], Callable[[Tables, Arrays], Arrays]] = {
    (1, "fod"): _fod_1,
    (1, "cortex"): _cortex_1,
    (2, "fod"): _fod_2,
    (2, "cortex"): _cortex_2,
}


def _as_model(description: Tables, arrays: Arrays) -> Arrays:
    """A checkpoint of a network that no longer trains becomes a model."""
    description["kind"] = "model"
    return {name.removeprefix("network/"): each for name, each in arrays.items() if "optimiser/" not in name}


def _numbered_regions(count: int) -> Tables:
    """A checkpoint holds no label table."""
    rows = range(1, count + 1)
    colours = [(37 * row % 256, 91 * row % 256, (153 * row + row // 256) % 256) for row in (0, *rows)]
    return {"names": ["unknown", *map(str, rows)], "colours": colours, "regions": list(rows)}


def _rename(arrays: Arrays, patterns: dict[str, Any]) -> Arrays:
    for pattern, replacement in patterns.items():
        arrays = {re.sub(pattern, replacement, name): array for name, array in arrays.items()}
    return arrays
