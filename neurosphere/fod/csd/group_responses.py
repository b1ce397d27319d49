"""A study's average responses: a set for each protocol, in the output's folder ``group``."""

import re
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from neurosphere.errors import suggest
from neurosphere.fod.csd.responses import TISSUES
from neurosphere.io.diffusion.gradients import SHELL_GAP, Gradients
from neurosphere.io.files import listing
from neurosphere.io.records import read_record

_FILE = re.compile(r"b(\d+(?:-\d+)*)_response_(wm|gm|csf)\.txt")


def mean_response(responses: Sequence[np.ndarray]) -> np.ndarray:
    """Average as MRtrix3's responsemean does, so that a bright scan counts no more than a dim one."""
    stack = np.array(responses)
    factors = np.exp(np.log(stack[..., 0].mean(axis=0) / stack[..., 0]).mean(axis=1))
    return (stack * factors[:, None, None]).mean(axis=0)


def write_group_responses(folder: Path, records: Iterable[dict[str, Any]]) -> dict[str, int]:
    """Average the scans' own estimates, and give the number of scans of each protocol, such as 1000-2000."""
    groups: list[list[dict[str, Any]]] = []
    for record in sorted(records, key=_bvals):
        alike = [group for group in groups if _distance(_bvals(group[0]), _bvals(record)) <= SHELL_GAP]
        if alike:
            alike[0].append(record)
        else:
            groups.append([record])
    by_name = {_name(np.median([_bvals(record) for record in group], axis=0)): group for group in groups}
    for (name, group), tissue in product(by_name.items(), TISSUES):
        mean = mean_response([record["EstimatedResponses"][tissue] for record in group])
        header = f"Shells: 0,{name.replace('-', ',')}"
        np.savetxt(folder / f"b{name}_response_{tissue}.txt", mean, fmt="%.8g", header=header)
    return {name: len(group) for name, group in by_name.items()}


def find_group_responses(folder: Path) -> dict[str, Path]:
    """The files that the last group level wrote to ``folder``, by name."""
    run = read_record(folder).get("responses")
    paths = [path for path in sorted(folder.glob("b*")) if not run or path.name in run.files]
    return {path.name: path for path in paths if _FILE.fullmatch(path.name)}


def group_responses_for(inputs: dict[str, Path], gradients: Gradients) -> list[Path]:
    """The WM, GM and CSF files for a task's shells, if its ``inputs`` hold any of the group's."""
    known = {
        match[1]: [*map(float, match[1].split("-"))] for name in inputs if (match := _FILE.fullmatch(name))
    }
    if not known:
        return []
    bvals = [shell.bval for shell in gradients.shells[1:]]
    nearest = min(known, key=lambda name: _distance(known[name], bvals))
    names = [f"b{nearest}_response_{tissue}.txt" for tissue in TISSUES]
    if _distance(known[nearest], bvals) > SHELL_GAP or not inputs.keys() >= set(names):
        raise suggest(
            ValueError(
                f"the group has no responses for b={_name(bvals)}, only for "
                f"{listing(sorted(known, key=known.__getitem__))}; run this scan with its own, and then the "
                "group level again."
            ),
            "group_responses",
        )
    return [inputs[name] for name in names]


def _bvals(record: dict[str, Any]) -> list[float]:
    return record.get("Shells") or [record["Quality"]["bval"]]


def _distance(first: Sequence[float], second: Sequence[float]) -> float:
    return np.abs(np.subtract(first, second)).max() if len(first) == len(second) else np.inf


def _name(bvals: Iterable[float]) -> str:
    return "-".join(f"{bval:.0f}" for bval in bvals)
