"""VTK meshes, through VTK's own reader."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from neurosphere.io.files import listing

SUFFIXES = (".vtk", ".vtp")


@dataclass(frozen=True, eq=False)
class PolyData:
    path: Path
    vertices: np.ndarray
    faces: np.ndarray
    arrays: dict[str, np.ndarray]

    def array(self, name: str) -> np.ndarray:
        """The vertex array of this name, in any case, or else the only one."""
        named = [values for key, values in self.arrays.items() if key.lower() == name.lower()]
        if len(found := named or list(self.arrays.values())) != 1:
            held = listing(self.arrays) or "none"
            raise ValueError(f"{self.path} has no vertex array named {name!r}; it has {held}.")
        return found[0]


def read_polydata(path: Path) -> PolyData:
    try:
        from vtkmodules.util.numpy_support import vtk_to_numpy
        from vtkmodules.vtkCommonCore import vtkLogger, vtkOutputWindow, vtkStringOutputWindow
        from vtkmodules.vtkIOLegacy import vtkPolyDataReader
        from vtkmodules.vtkIOXML import vtkXMLPolyDataReader
    except ImportError:
        raise ValueError(f"{path} is a VTK file; to read it, pip install 'neurosphere[vtk]'.") from None

    reader: Any
    if path.suffix.lower() == ".vtp":
        reader = vtkXMLPolyDataReader()
    else:
        reader = vtkPolyDataReader()
        reader.ReadAllScalarsOn()
    reader.SetFileName(str(path))
    # VTK prints its complaints and carries on with half a mesh.
    complaints, window = vtkStringOutputWindow(), vtkOutputWindow.GetInstance()
    vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
    vtkOutputWindow.SetInstance(complaints)
    try:
        reader.Update()
    finally:
        vtkOutputWindow.SetInstance(window)
    mesh = reader.GetOutput()
    if complaints.GetOutput() or not mesh.GetNumberOfPoints():
        raise ValueError(f"{path} is truncated, or is not a VTK file of polygons.")
    if mesh.GetPolys().IsHomogeneous() != 3:
        raise ValueError(f"{path} is not a mesh of triangles alone; triangulate it.")
    data = mesh.GetPointData()
    numeric = filter(None, map(data.GetArray, range(data.GetNumberOfArrays())))
    return PolyData(
        path,
        np.array(vtk_to_numpy(mesh.GetPoints().GetData())),
        np.array(vtk_to_numpy(mesh.GetPolys().GetConnectivityArray())).reshape(-1, 3),
        {
            each.GetName(): np.array(vtk_to_numpy(each))
            for each in numeric
            if each.GetNumberOfComponents() == 1
        },
    )
