"""The public data sets: finding their files, and reading them as they are published."""

import hashlib
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from neurosphere.benchmarks.molecules import ELEMENTS
from neurosphere.errors import suggest
from neurosphere.io.files import listing, reading
from neurosphere.io.volumes.storage import open_bytes

_ORIGINS = {
    "earth": "SHTOOLS's examples/ExampleDataFiles/srtmp300.msl, or Earth2014's .bshc from ddfe.curtin.edu.au",
    "mnist": "the four idx files from yann.lecun.com/exdb/mnist",
    "qm7": "qm7.mat from quantum-machine.org/datasets",
    "weather": "ERA5 sea-level pressure and 850 hPa vorticity as NetCDF from cds.climate.copernicus.eu",
}
_MNIST_STEMS = [
    f"{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")
]
#: For each file of a data set, the names that it may have.
_PATTERNS: dict[str, list[tuple[str, ...]]] = {
    "earth": [("*.msl", "*.bshc", "*.sh", "*.shape", "*.txt")],
    "mnist": [(f"{stem}.gz", stem, stem.replace("-idx", ".idx")) for stem in _MNIST_STEMS],
    "qm7": [("qm7.npz", "qm7.mat")],
    "weather": [("*.nc",)],
}
_WEATHER_NAMES = ("msl", "mean_sea_level_pressure"), ("vo850", "vo", "vorticity")
_AXIS_NAMES = {"latitude": "lat", "longitude": "lon", "valid_time": "time", "pressure_level": "level"}
_PARSING_ERRORS = ValueError, LookupError, AttributeError, OSError, EOFError, MatReadError, zipfile.BadZipFile
_MOST_BYTES = 2**26  # of one of MNIST's files, unpacked


def checksums(data: Path | None, name: str) -> dict[str, str]:
    """The SHA-256 of each file that the experiment reads."""
    found = {}
    for number in range(len(_PATTERNS.get(name, ()))):
        for path in _find(data, name, number):
            with reading(path), path.open("rb") as file:
                found[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return found


def read_earth(data: Path | None, lmax: int) -> np.ndarray:
    """Give the topography in metres, as coefficients in our basis."""
    paths = _find(data, "earth")
    if len(paths) > 1:
        raise ValueError(
            f"{paths[0].parent} holds several models ({listing(path.name for path in paths)}); keep one."
        )
    with _parsing(paths[0], "earth"):
        if paths[0].suffix == ".bshc":  # the least and the most degree, all cosine terms, all sine terms
            stored = np.memmap(paths[0], "<f8", "r")
            degree, order = np.tril_indices(min(lmax, int(stored[1])) + 1)
            cosines, sines = stored[2:].reshape(2, -1)[:, : len(degree)]
        else:
            with paths[0].open(encoding="utf-8-sig") as file:
                rows = (line.replace(",", " ").replace("D", "E").split()[:4] for line in file)
                table = np.array(
                    [row for row in rows if len(row) == 4 and (row[0] + row[1]).isdecimal()], float
                )
            if not len(table):
                raise ValueError("it has no line of degree, order and two coefficients")
            degree, order = table[table[:, 0] <= lmax, :2].T.astype(int)
            cosines, sines = table[table[:, 0] <= lmax, 2:].T
        last = degree.max()
        if len(degree) != (last + 1) * (last + 2) // 2 or (order > degree).any():
            raise ValueError(f"it should hold each degree and order up to {lmax} once")
        _require_finite(cosines, sines)
    if last < lmax:
        raise ValueError(
            f"{paths[0]} ends at degree {last}, and the test needs {lmax}; lower the setting lmax, or get "
            f"{_ORIGINS['earth']}."
        )
    # From 4π normalisation without the Condon-Shortley phase.
    coefficients, factor = np.zeros((lmax + 1) ** 2), np.sqrt(4 * np.pi) * (-1.0) ** order
    coefficients[degree * (degree + 1) - order] = factor * sines
    coefficients[degree * (degree + 1) + order] = factor * cosines
    return coefficients


def read_mnist(data: Path | None, part: str) -> tuple[np.ndarray, np.ndarray]:
    """Give the images (n, 28, 28) and labels of ``part``, train or t10k."""
    arrays = []
    for kind, shape in ("images", [28, 28]), ("labels", []):
        stem = f"{part}-{kind}-idx{len(shape) + 1}-ubyte"
        path = _find(data, "mnist", _MNIST_STEMS.index(stem))[0]
        with _parsing(path, "mnist"), open_bytes(path) as stream:
            magic, count, *sizes = np.frombuffer(stream.read(8 + 4 * len(shape)), ">u4").tolist()
            if (magic, sizes) != (0x801 + len(shape), shape) or count * math.prod(shape) > _MOST_BYTES:
                raise ValueError(f"its header is not that of MNIST's {kind}")
            arrays.append(
                np.frombuffer(stream.read(count * math.prod(shape)), np.uint8).reshape(count, *shape)
            )
            if kind == "labels" and (len(arrays[0]) != count or arrays[1].max() > 9):
                raise ValueError("it should hold a digit for each image")
    return arrays[0], arrays[1]


def read_qm7(data: Path | None) -> dict[str, np.ndarray]:
    """Give the charges ``Z``, positions ``R`` in bohr, energies ``T`` in kcal/mol and folds ``P``."""
    path = _find(data, "qm7")[0]
    with _parsing(path, "qm7"):
        stored = np.load(path) if path.suffix == ".npz" else loadmat(path, variable_names=list("ZRTP"))
        arrays = {name: np.asarray(stored[name]) for name in "ZRTP"}
        arrays["T"], arrays["P"] = arrays["T"].ravel(), arrays["P"].astype(int)
        _require_finite(*arrays.values())
        shape = len(arrays["T"]), arrays["Z"].shape[1], 3
        if arrays["R"].shape != shape or not np.isin(arrays["Z"], [0, *ELEMENTS]).all():
            raise ValueError("its molecules are not QM7's")
        if sorted(arrays["P"].ravel()) != list(range(len(arrays["Z"]))):
            raise ValueError("its folds do not hold each molecule once")
    return arrays


def read_weather(data: Path | None, nlat: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the fields (times, 2, nlat, 2 (nlat - 1)) from pole to pole, and each time's hour of the day."""
    import xarray

    paths, parts = _find(data, "weather"), []
    latitudes, longitudes = np.linspace(90, -90, nlat), np.linspace(0, 360, 2 * nlat - 1)[:-1]
    for path in paths:
        with _parsing(path, "weather"), xarray.open_dataset(path) as part:
            part = part.rename({old: new for old, new in _AXIS_NAMES.items() if old in part.variables})
            part = part[[name for names in _WEATHER_NAMES for name in names if name in part]]
            part = part.sel(level=850) if "level" in part.dims else part
            part = part.isel(time=part.time.dt.hour % 6 == 0).assign_coords(lon=part.lon % 360).sortby("lon")
            part = part.reset_coords(drop=True).interp(
                lat=latitudes.clip(float(part.lat.min()), float(part.lat.max())),
                lon=longitudes.clip(float(part.lon.min()), float(part.lon.max())),
            )
            parts.append(part.assign_coords(lat=latitudes, lon=longitudes))
    with _parsing(paths[0], "weather"):
        whole = xarray.merge(parts, join="outer", compat="no_conflicts").sortby("time")
        found = [next((name for name in names if name in whole), names[0]) for names in _WEATHER_NAMES]
        fields = np.stack([whole[name].transpose("time", "lat", "lon").values for name in found], axis=1)
        _require_finite(fields)
        if len(fields) < 140 or (np.diff(whole.time.values) != np.timedelta64(6, "h")).any():
            raise ValueError("it should hold 140 times or more, six hours apart")
    return fields.astype(np.float32), whole.time.dt.hour.values


def _find(data: Path | None, name: str, number: int = 0) -> list[Path]:
    """The files that fit the first pattern that any fits."""
    folder, patterns = (data or Path("DIR")) / name, _PATTERNS[name][number]
    if data and data.name == name and not folder.exists():  # the data set's own folder was given
        folder = data
    for pattern in patterns if data else ():
        if paths := sorted(path for path in folder.glob(pattern) if not path.name.startswith(".")):
            return paths
    cause = f"{folder / patterns[0]} does not exist" if data else f"{name} needs a data folder, DIR"
    raise suggest(FileNotFoundError(f"{cause}; put {_ORIGINS[name]} into {folder}."), "data")


@contextmanager
def _parsing(path: Path, name: str) -> Iterator[None]:
    with reading(path):
        try:
            yield
        except _PARSING_ERRORS as error:
            cause = str(error).partition("\n")[0].partition(". ")[0]
            raise ValueError(
                f"{path} is damaged or is another file ({cause}); get {_ORIGINS[name]}."
            ) from None


def _require_finite(*arrays: np.ndarray) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise ValueError("it has missing values")
