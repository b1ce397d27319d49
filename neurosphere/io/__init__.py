"""Reading and writing scans, gradient tables and images."""

from neurosphere.io.diffusion.gradient_files import read_directions, write_fsl_gradients
from neurosphere.io.diffusion.gradients import Gradients, Shell
from neurosphere.io.diffusion.scans import Scan, read_scan, write_scan
from neurosphere.io.tables import read_matrix
from neurosphere.io.volumes.images import read_image, read_mask, read_on_grid, write_image

__all__ = [
    "Gradients",
    "Scan",
    "Shell",
    "read_directions",
    "read_image",
    "read_mask",
    "read_matrix",
    "read_on_grid",
    "read_scan",
    "write_fsl_gradients",
    "write_image",
    "write_scan",
]
