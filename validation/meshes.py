"""Damage a subject's white surfaces as mesh tools and segmentations do, and label what is left.

    NEUROSPHERE_DATA=... python -m validation.meshes

It needs the `vtk` extra. A mesh's true labels are those of the nearest vertices of the sound one.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine
from scipy.spatial import KDTree
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkPoints
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkImageData, vtkPolyData
from vtkmodules.vtkFiltersCore import vtkMarchingCubes, vtkQuadricDecimation

from neurosphere.cortex import Hemisphere, Parcellator, dice, read_hemisphere
from neurosphere.io.meshes.labels import Labels
from neurosphere.io.meshes.surfaces import Mesh
from validation.common import print_table, real_data

WHITE_MATTER = {"lh": [2], "rh": [41]}
#: The ventricles and deep grey matter, which FreeSurfer's white surface encloses.
FILLING = {"lh": [4, 5, 10, 11, 12, 13, 26, 28, 30, 31], "rh": [43, 44, 49, 50, 51, 52, 58, 60, 62, 63]}
TETRAHEDRON = Mesh(np.eye(4, 3), np.array([[0, 1, 2], [0, 3, 1], [1, 3, 2], [2, 3, 0]]))


def join(first: Mesh, second: Mesh) -> Mesh:
    faces = np.vstack([first.faces, len(first.vertices) + second.faces])
    return Mesh(np.vstack([first.vertices, second.vertices]), faces)


def decimate(mesh: Mesh, count: int) -> Mesh:
    points, cells, data, tool = vtkPoints(), vtkCellArray(), vtkPolyData(), vtkQuadricDecimation()
    points.SetData(numpy_to_vtk(mesh.vertices, deep=True))
    cells.SetData(3, numpy_to_vtk(mesh.faces.astype(np.int64).ravel(), deep=True))
    data.SetPoints(points)
    data.SetPolys(cells)
    tool.SetTargetReduction(1 - count / len(mesh.vertices))
    return _apply(tool, data)


def marching_cubes(mask: np.ndarray, affine: np.ndarray) -> Mesh:
    image, tool = vtkImageData(), vtkMarchingCubes()
    image.SetDimensions(mask.shape)
    image.GetPointData().SetScalars(numpy_to_vtk(mask.astype(np.uint8).ravel("F"), deep=True))
    tool.SetValue(0, 0.5)
    tool.ComputeNormalsOff()
    mesh = _apply(tool, image)
    return Mesh(apply_affine(affine, mesh.vertices), mesh.faces)


def _apply(tool: vtkMarchingCubes | vtkQuadricDecimation, data: vtkImageData | vtkPolyData) -> Mesh:
    tool.SetInputData(data)
    tool.Update()
    points, cells = tool.GetOutput().GetPoints(), tool.GetOutput().GetPolys()
    faces = vtk_to_numpy(cells.GetConnectivityArray()).reshape(-1, 3)
    return Mesh(vtk_to_numpy(points.GetData()).copy(), faces.copy())


def damage(subject: Path, sound: Hemisphere) -> Iterator[tuple[str, Mesh]]:
    white, image = sound.white, nib.load(subject / "mri/aparc+aseg.mgz")
    yield "FreeSurfer's", white
    littered = join(Mesh(np.vstack([white.vertices, [0, 0, 0]]), white.faces[1:]), TETRAHEDRON)
    yield "With an unused vertex, an island and a hole", littered
    yield (
        "Without its medial wall",
        Mesh(white.vertices, white.faces[sound.labels.indices[white.faces].all(axis=1)]),
    )
    for count in 20_000, 5_000:
        yield f"Decimated to {count:,} vertices", decimate(white, count)
    for name, numbers in {
        "white matter": WHITE_MATTER[sound.hemi],
        "white matter and what it encloses": WHITE_MATTER[sound.hemi] + FILLING[sound.hemi],
    }.items():
        mask = np.isin(image.dataobj, numbers)
        yield f"Marching cubes of {name}", marching_cubes(mask, image.header.get_vox2ras_tkr())


def score(mesh: Mesh, sound: Hemisphere, predict: Callable[[Hemisphere], list[Labels]]) -> tuple[float, str]:
    """Dice, and what was repaired."""
    hemisphere = Hemisphere.from_white(sound.hemi, mesh.vertices, mesh.faces)
    nearest = KDTree(sound.white.vertices).query(mesh.vertices)[1]
    true = Labels(sound.labels.indices[nearest], sound.labels.names, sound.labels.colours)
    return dice(predict(hemisphere)[0], true), ", ".join(hemisphere.repairs)


def main() -> None:
    subject, predict = real_data("cortex") / "native", Parcellator.pretrained().predict
    left, right = (
        {name: score(mesh, sound, predict) for name, mesh in damage(subject, sound)}
        for sound in (read_hemisphere(subject, hemi, atlas="aparc") for hemi in ("lh", "rh"))
    )
    rows = ([name, f"{left[name][0]:.3f}", f"{right[name][0]:.3f}", left[name][1]] for name in left)
    print_table(["White surface", "Left Dice", "Right Dice", "Repairs on the left"], rows)


if __name__ == "__main__":
    main()
