"""Where a scan's gradient table comes from, and whether the files beside it say otherwise."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from neurosphere.errors import Advice, suggest
from neurosphere.io.diffusion.gradient_files import read_bvals, read_bvecs, read_mrtrix_table
from neurosphere.io.diffusion.gradients import B0_LIMIT, ZERO_LENGTH
from neurosphere.io.diffusion.qsiprep import BvecRule, follows_qsiprep
from neurosphere.io.diffusion.subjects import EDDY_BVECS, find_gradient_file, gradient_files
from neurosphere.io.files import UNREADABLE, PathLike
from neurosphere.io.volumes.storage import StoredImage

_SAME_DEGREES = 0.1  # above the rounding to three decimals, and below eddy's usual rotations


@dataclass(frozen=True, eq=False)
class Table:
    """``rows`` (N, 4) of x, y, z in scanner axes and b, as written in ``files``; none means the header."""

    rows: NDArray[np.float64]
    name: str
    files: tuple[Path, ...] = ()
    bvec_rule: BvecRule | None = None
    warnings: tuple[str, ...] = ()


def read_table(
    image: StoredImage, bval: PathLike | None, bvec: PathLike | None, grad: PathLike | None, rule: BvecRule
) -> Table:
    """Read the files that are given. Where the choice was ours, warn of others that contradict it."""
    if grad and (bval or bvec):
        error = ValueError(f"{image.path} was given two gradient tables; give MRtrix3's or FSL's.")
        raise suggest(error, "bval", "bvec", "grad")
    given = bool(grad or bvec)
    if not (grad or bval or bvec) and image.gradient_table is not None:
        table = Table(image.gradient_table, f"the dw_scheme of {image.path}")
    elif grad := grad or (None if bval or bvec else _find_mrtrix_table(image)):
        table = Table(read_mrtrix_table(grad), str(grad), (Path(grad),))
    else:
        table = _read_fsl_table(image, bval, bvec, rule)
    if len(table.rows) != image.n_volumes:
        raise _mismatch(image, f"{table.name} has {len(table.rows)} entries")
    return table if given or bval else with_contradictions(table, image, rule)


def with_contradictions(table: Table, image: StoredImage, rule: BvecRule) -> Table:
    """Add a warning for each other table of the scan that gives other directions or b-values."""
    warnings = []
    for name, rows in _other_tables(table, image, rule):
        differences = _differences(table.rows, rows) if rows.shape == table.rows.shape else []
        if differences:
            used = " with ".join(file.name for file in table.files) or "The header's dw_scheme"
            right = EDDY_BVECS in used and name.lower().endswith(("bvec", "bvecs"))
            remedy = "as expected after eddy's rotations" if right else "check which is right"
            text = f"{used} was read, and not {name}, which differs in {' and '.join(differences)}; {remedy}."
            warnings.append(Advice(text, "bval", "bvec", "grad"))
    return replace(table, warnings=(*table.warnings, *warnings))


def _find_mrtrix_table(image: StoredImage) -> Path | None:
    """A ``.b`` comes first, unless only FSL's files bear the scan's name."""
    own = {kind: gradient_files(image.path, kind)[0] for kind in ("grad", "bvec")}
    return None if own["bvec"] and not own["grad"] else find_gradient_file(image, "grad")


def _read_fsl_table(
    image: StoredImage, bval: PathLike | None, bvec: PathLike | None, rule: BvecRule
) -> Table:
    bval, bvec = bval or find_gradient_file(image, "bval"), bvec or find_gradient_file(image, "bvec")
    if not (bval and bvec):
        missing = (
            ".bvec file" if bval else ".bval file" if bvec else "gradient files (.bval and .bvec, or .b)"
        )
        raise suggest(FileNotFoundError(f"{image.path} has no {missing} beside it."), "bval", "bvec", "grad")
    unflipped, warnings = follows_qsiprep(image, rule)
    bvals, vectors = read_bvals(bval), read_bvecs(bvec, image.affine, flip=not unflipped)
    if not len(bvals) == len(vectors) == image.n_volumes:
        raise _mismatch(image, f"{bval} has {len(bvals)} values and {bvec} has {len(vectors)} vectors")
    return Table(
        np.column_stack([vectors, bvals]),
        f"{bval} (with {Path(bvec).name})",
        (Path(bvec), Path(bval)),
        "qsiprep" if unflipped else "fsl",
        tuple(warnings),
    )


def _mismatch(image: StoredImage, counts: str) -> ValueError:
    return ValueError(
        f"{image.path} has {image.n_volumes} volumes but {counts}; "
        "check that all come from the same scan, and that no number has a thousands mark."
    )


def _other_tables(
    table: Table, image: StoredImage, rule: BvecRule
) -> Iterator[tuple[str, NDArray[np.float64]]]:
    """A .bval or .bvec is completed from ``table``. What cannot be read so is no table of this scan."""
    if image.gradient_table is not None:
        yield "the header's dw_scheme", image.gradient_table
    for kind in "grad", "bvec", "bval":
        for file in (each for group in gradient_files(image.path, kind) for each in group):
            with suppress(*UNREADABLE):
                if kind == "grad":
                    rows = read_mrtrix_table(file)
                elif kind == "bval":
                    rows = np.column_stack([table.rows[:, :3], read_bvals(file)])
                else:
                    flip = not follows_qsiprep(image, rule)[0]
                    rows = np.column_stack([read_bvecs(file, image.affine, flip=flip), table.rows[:, 3]])
                yield file.name, rows


def _differences(used: NDArray[np.float64], other: NDArray[np.float64]) -> list[str]:
    lengths = [np.linalg.norm(rows[:, :3], axis=1) for rows in (used, other)]
    directed = (used[:, 3] > B0_LIMIT) & (lengths[0] > ZERO_LENGTH) & (lengths[1] > ZERO_LENGTH)
    cosines = abs((used * other)[directed, :3].sum(axis=1)) / (lengths[0] * lengths[1])[directed]
    angle = np.degrees(np.arccos(cosines.min(initial=1)))
    gaps = abs(used[:, 3] - other[:, 3])
    found = [f"direction by up to {angle:.1f}°"] if angle > _SAME_DEGREES else []
    if (gaps > B0_LIMIT / 2 + 0.02 * used[:, 3]).any():
        found.append(f"b by up to {gaps.max():.0f} s/mm²")
    return found
