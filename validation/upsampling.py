"""Does an upsampled or denoised scan give the same answer? MRtrix3's mrgrid and dwidenoise make them.

    NEUROSPHERE_DATA=... python -m validation.upsampling [--model FILE]

Each is compared with the scan as it was measured, in that scan's white matter. No reference is read.
"""

import subprocess
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy.ndimage import affine_transform
from scipy.spatial.transform import Rotation

from models.real_scans import dwidenoise
from neurosphere.fod.analysis.metrics import white_matter
from neurosphere.fod.networks.store import load_model
from neurosphere.fod.options import FodOptions
from neurosphere.fod.pipeline import FodResult, run
from neurosphere.fod.voxels import on_grid
from neurosphere.io import Scan, read_image, read_scan, write_image
from validation.common import parser_for, print_table, real_data

OPTIONS = FodOptions(normalise=False)
TILT = Rotation.from_euler("xyz", [8, -5, 11], degrees=True).as_matrix()


@dataclass(frozen=True)
class Case:
    scan: str
    edge: float | None
    kernel: str = "cubic"
    denoised: bool = False
    rotated: bool = False

    @property
    def label(self) -> str:
        steps = [f"`{self.scan}`", self.denoised and "denoised", self.rotated and "rotated"]
        return ", ".join(filter(None, [*steps, self.edge and f"{self.edge} mm {self.kernel}"]))

    def apply(self, scan: Scan) -> Scan:
        scan = dwidenoise(scan) if self.denoised else scan
        return scan if self.edge is None else upsample(scan, self.edge, self.kernel, rotated=self.rotated)


CASES = (
    *(Case("cube", 1.5, kernel) for kernel in ("cubic", "linear", "sinc")),
    *(Case("cube", 1.5, kernel, rotated=True) for kernel in ("linear", "sinc")),
    Case("column", None, denoised=True),
    Case("column", 1.25, denoised=True),
)


def upsample(scan: Scan, edge: float, kernel: str, *, rotated: bool) -> Scan:
    with TemporaryDirectory() as folder:
        given, template, fine = (Path(folder, f"{name}.nii") for name in ("given", "template", "fine"))
        write_image(given, scan.data, scan.affine)
        sizes, shape = np.linalg.norm(scan.affine[:3, :3], axis=0), np.array(scan.data.shape[:3])
        axes, counts = TILT @ scan.affine[:3, :3] * edge / sizes, np.rint(shape * sizes / edge).astype(int)
        centre = apply_affine(scan.affine, (shape - 1) / 2)
        write_image(template, np.zeros(counts), from_matvec(axes, centre - axes @ (counts - 1) / 2))
        grid = ["-template", template] if rotated else ["-voxel", str(edge)]
        subprocess.run(["mrgrid", given, "regrid", *grid, "-interp", kernel, fine, "-quiet"], check=True)
        data, affine = read_image(fine)
    mask = regrid(scan.mask, scan.affine, affine, data.shape[:3])
    return replace(scan, data=data, affine=affine, mask=mask)


def regrid(mask: np.ndarray, source: np.ndarray, target: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    matrix = np.linalg.inv(source) @ target
    return affine_transform(1.0 * mask, matrix, output_shape=shape, order=1, mode="grid-constant") > 0.5


def changes(measured: FodResult, found: FodResult) -> list[object]:
    wm = white_matter(measured.lar)
    rows = regrid(on_grid(wm, measured.mask), measured.affine, found.affine, found.mask.shape)[found.mask]
    densities = [
        ours.density[rows].mean() / theirs.density[wm].mean() - 1
        for ours, theirs in ((found.lar, measured.lar), (found.tissues, measured.tissues))
    ]
    edges = found.fit.source.acquired_edges
    return [
        " × ".join(f"{edge:.2f}" for edge in edges) if edges else "",
        *(f"{change:+.1%}" for change in densities),
        f"{found.confidence[rows].mean() - measured.confidence[wm].mean():+.3f}",
        len(found.warnings),
    ]


def main() -> None:
    model = load_model(parser_for(__doc__).parse_args().model)
    scans = {case.scan: read_scan(real_data() / case.scan / "single_shell") for case in CASES}
    measured = {name: run(scan, OPTIONS, model) for name, scan in scans.items()}
    rows = [
        [case.label, *changes(measured[case.scan], run(case.apply(scans[case.scan]), OPTIONS, model))]
        for case in CASES
    ]
    header = [
        "Measured at 2.5 mm",
        "Found, mm",
        "Density of SS3T-CSD",
        "Of `predict`",
        "Confidence",
        "Warnings",
    ]
    print_table(header, rows)


if __name__ == "__main__":
    main()
