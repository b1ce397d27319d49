"""A study's average responses: a set for each b-value, in the output's folder ``group``."""

import re
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from neurosphere.errors import mended_by
from neurosphere.fod.csd.responses import TISSUES
from neurosphere.io.diffusion.gradients import SHELL_GAP, Gradients
from neurosphere.io.files import listing
from neurosphere.io.outputs import staged_output

_FILE = re.compile(r"b(\d+)_response_(wm|gm|csf)\.txt")


def mean_response(responses: Sequence[np.ndarray]) -> np.ndarray:
    """Average as MRtrix3's responsemean does, so that a bright scan counts no more than a dim one."""
    stack = np.array(responses)
    factors = np.exp(np.log(stack[..., 0].mean(axis=0) / stack[..., 0]).mean(axis=1))
    return (stack * factors[:, None, None]).mean(axis=0)


def write_group_responses(folder: Path, records: Iterable[dict[str, Any]]) -> dict[int, int]:
    """Average the scans' own estimates, and give the number of scans at each b-value."""
    groups: list[list[dict[str, Any]]] = []
    for record in sorted(records, key=_bval):
        if not groups or _bval(record) - _bval(groups[-1][0]) > SHELL_GAP:
            groups.append([])
        groups[-1].append(record)
    by_bval = {round(np.median([_bval(record) for record in group])): group for group in groups}
    with staged_output(folder, force=True, names=[]) as staging:
        for (bval, group), tissue in product(by_bval.items(), TISSUES):
            mean = mean_response([record["EstimatedResponses"][tissue] for record in group])
            np.savetxt(
                staging / f"b{bval}_response_{tissue}.txt", mean, fmt="%.8g", header=f"Shells: 0,{bval}"
            )
        stale = find_group_responses(folder).keys() - find_group_responses(staging).keys()
    for name in stale:
        (folder / name).unlink()
    return {bval: len(group) for bval, group in by_bval.items()}


def find_group_responses(folder: Path) -> dict[str, Path]:
    """The files in ``folder``, by name."""
    return {path.name: path for path in sorted(folder.glob("b*")) if _FILE.fullmatch(path.name)}


def group_responses_for(inputs: dict[str, Path], gradients: Gradients) -> list[Path]:
    """The WM, GM and CSF files for a task's shell, if its ``inputs`` hold any of the group's."""
    bvals = {int(match[1]) for name in inputs if (match := _FILE.fullmatch(name))}
    bval = gradients.shells[1].bval
    if not bvals:
        return []
    nearest = min(bvals, key=lambda each: abs(each - bval))
    names = [f"b{nearest}_response_{tissue}.txt" for tissue in TISSUES]
    if abs(nearest - bval) > SHELL_GAP or not inputs.keys() >= set(names):
        raise mended_by(
            ValueError(
                f"the group has no responses for b={bval:.0f}, only for {listing(sorted(bvals))}; "
                "run this scan with its own, and then the group level again."
            ),
            "group_responses",
        )
    return [inputs[name] for name in names]


def _bval(record: dict[str, Any]) -> float:
    return record["Quality"]["bval"]
