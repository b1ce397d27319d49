"""Check `choose_omega0` against a sweep, by R² on 1,200 held-out points.

    python -m validation.omega0 -o validation/results/omega0.json

The rule's constants were set on other maps: fsaverage5's left sulc, and random fields to degrees 6 and 30.
"""

import json
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.freesurfer import read_geometry, read_morph_data

from neurosphere.benchmarks.earth import values_of
from neurosphere.benchmarks.sources import read_earth
from neurosphere.nn import HerglotzNet, SphericalRegressor, choose_omega0
from neurosphere.sphere import Grid
from validation.common import parser_for, print_table, real_data

SWEEP = (5, 10, 15, 20, 25)
HELD_OUT = 1200
TRAINING: dict[str, Any] = {"n_steps": 500, "batch_size": 512, "learning_rate": 2e-3}
CASES = [
    ("fsaverage5 thickness", 3000),
    ("fsaverage5 curv", 1000),
    ("fsaverage5 curv", 9000),
    ("HCP sulc", 2000),
    ("HCP sulc with noise", 10_000),
    ("HCP curv", 39_000),
    ("Earth", 500),
]


def maps() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    average, hcp = real_data("cortex") / "fsaverage5/surf", real_data("cortex") / "hcp39"
    found = {}
    for source, sphere, folder, names in (
        ("fsaverage5", average / "rh.sphere", average, ("thickness", "curv")),
        ("HCP", hcp / "rh.sphere.reg", hcp / "100206", ("sulc", "curv")),
    ):
        for name in names:
            found[f"{source} {name}"] = read_geometry(sphere)[0], read_morph_data(folder / f"rh.{name}")
    points, sulc = found["HCP sulc"]
    found["HCP sulc with noise"] = points, np.random.default_rng(0).normal(sulc, sulc.std() / 2)
    grid = Grid.healpix(64)
    return found | {"Earth": (grid.points, values_of(read_earth(real_data("benchmarks"), 128), grid))}


def sweep(points: np.ndarray, values: np.ndarray, count: int) -> dict[str, Any]:
    order = np.random.default_rng(count).permutation(len(points))
    train, test = order[:count], order[-HELD_OUT:]

    def fit(omega0: float) -> dict[str, Any]:
        regressor = SphericalRegressor(partial(HerglotzNet, omega0=omega0), random_state=count, **TRAINING)
        with warnings.catch_warnings(record=True, action="always") as caught:
            regressor.fit(points[train], values[train])
        return {
            "omega0": omega0,
            "r2": round(regressor.score(points[test], values[test]), 4),
            "warned": any("omega0" in str(each.message) for each in caught or []),
        }

    return {"chosen": fit(choose_omega0(points[train], values[train])), "sweep": list(map(fit, SWEEP))}


def rows(record: list[dict[str, Any]]) -> list[list[str]]:
    """A dagger marks a fit that warned."""
    return [
        [
            case["map"],
            f"{case['samples']:,}",
            str(case["chosen"]["omega0"]),
            *(f"{fit['r2']:.2f}" + "†" * fit["warned"] for fit in (case["chosen"], *case["sweep"])),
        ]
        for case in record
    ]


def main() -> None:
    parser = parser_for(__doc__, model=False)
    parser.add_argument("-o", "--output", type=Path, required=True, help="the record")
    output, found = parser.parse_args().output, maps()
    record = []
    for name, count in CASES:
        fits = sweep(*found[name], count)
        record.append({"map": name, "samples": count, "settings": TRAINING, **fits})
        output.write_text(json.dumps(record, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    print_table(["Map", "Samples", "Chosen ω₀", "Its R²", *map(str, SWEEP)], rows(record))


if __name__ == "__main__":
    main()
