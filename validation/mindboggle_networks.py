"""The GSNO paper's networks for Mindboggle-101, on inputs that are resampled once and kept."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor, nn

from neurosphere.cortex import Hemisphere
from neurosphere.cortex.networks.config import Augmentation, CortexGsnoSizes
from neurosphere.cortex.networks.gsno import CortexGsno
from neurosphere.cortex.networks.maps import as_image, interpolation_matrix, read_image
from neurosphere.cortex.networks.store import LabelTable
from neurosphere.cortex.registration.fields import healpix_points
from neurosphere.cortex.surfaces.geometry import mean_curvature
from neurosphere.cortex.surfaces.inflation import inflate
from neurosphere.cortex.surfaces.islands import remove_islands
from neurosphere.cortex.training.augmentation import Augmenter
from neurosphere.cortex.training.examples import Example, shared_sphere
from neurosphere.cortex.training.task import labelling_loss
from neurosphere.diagnostics import FrequencyMonitor
from neurosphere.io.meshes.labels import Labels
from neurosphere.io.meshes.surfaces import Mesh
from neurosphere.parallel import silent
from neurosphere.sphere import MeshResampler
from neurosphere.training.checkpoints import TrainingState
from neurosphere.training.loop import fit
from neurosphere.training.muon import Muon
from neurosphere.training.processes import ProcessGroup
from neurosphere.training.settings import Schedule
from validation.cortex_data import icosphere

NSIDE, WIDTH, DEGREES = 32, 64, (48, 32, 24, 32)
LEARNING_RATE, WEIGHT_DECAY = 0.02, 0.4
WARP, TILT = 2.5, 3.0  # degrees, RMS
#: A constant, sulc, curv and the inflated curvature; then the white surface's position, normal and area.
PAPER_INPUTS, ALL_INPUTS = 4, 11


@dataclass(frozen=True, eq=False)
class Sample:
    """``points`` are the pixels' places on the hemisphere's own sphere."""

    inputs: Tensor
    targets: Tensor
    points: Tensor


@cache
def _augmenter() -> Augmenter:
    return Augmenter(Augmentation(warp=WARP), NSIDE)


@cache
def _resampler(hemi: str) -> MeshResampler:
    """All the people share one mesh."""
    sphere = icosphere()
    blank = Hemisphere(
        hemi, sphere.vertices, sphere.faces, curv=sphere.vertices[:, 0], sulc=sphere.vertices[:, 0]
    )
    return shared_sphere(NSIDE, "none").resampler(blank, blank.sphere.vertices)


@cache
def _images(hemisphere: Hemisphere, folder: Path) -> tuple[Example, Tensor]:
    """The package's maps, and the inflated surface's curvature on the same scale."""
    if not (path := folder / f"{hemisphere.sources['sphere']}.pt").exists():
        resampler, white, labels = _resampler(hemisphere.hemi), hemisphere.white, hemisphere.labels
        curvature = mean_curvature(Mesh(inflate(white, steps=2)[0].astype(np.float32), white.faces))
        low, middle, high = np.quantile(curvature, [0.16, 0.5, 0.84])
        curvature = 2.5 * np.tanh((curvature - middle) / (1.25 * (high - low)))
        maps = shared_sphere(NSIDE, "none").maps(hemisphere, resampler)
        example = Example(
            maps, as_image(resampler.labels(labels.indices.astype(np.int16))[None]), labels.names
        )
        torch.save((example, as_image(resampler.values(curvature[None])).half()), path.with_suffix(".part"))
        path.with_suffix(".part").rename(path)
    return torch.load(path, weights_only=False)


def sample_of(
    hemisphere: Hemisphere,
    table: LabelTable,
    folder: Path,
    rotation: Rotation | None = None,
    rng: np.random.Generator | None = None,
) -> Sample:
    """A right hemisphere is mirrored. ``rotation`` takes the grid onto its sphere.

    ``rng`` warps the sphere, and tilts the head.
    """
    (example, curvature), points = _images(hemisphere, folder), healpix_points(NSIDE)
    if rng:
        points, rotation = (
            _augmenter().points(rng),
            Rotation.from_rotvec(rng.normal(0, TILT, 3), degrees=True),
        )
    matrix = torch.eye(3) if rotation is None else torch.tensor(rotation.as_matrix()).float()
    points = points @ matrix.T
    values = read_image(example.maps.image, points)
    if hemisphere.hemi == "rh":
        values[:, 2] *= -1
    values[:, 2:] = values[:, 2:] @ matrix
    features = shared_sphere(NSIDE, "none").features(values, "lh", True)
    inputs = torch.cat(
        [features[:, 7:8], features[:, :2], read_image(curvature, points), features[:, 8:15]], 1
    )
    targets = torch.stack([example.classes(table, points), example.weights(values)])
    return Sample(inputs.T.contiguous(), targets, points)


class PaperNetwork(nn.Module):
    def __init__(self, n_inputs: int, branches: tuple[str, ...], n_classes: int) -> None:
        super().__init__()
        sizes = CortexGsnoSizes(nside=NSIDE, channels=WIDTH, degrees=DEGREES, branches=branches)
        self.n_inputs, self.backbone = n_inputs, CortexGsno(n_inputs, sizes)
        self.head = nn.Linear(WIDTH, n_classes)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.backbone(inputs[: self.n_inputs]).T)

    @torch.no_grad()
    def labels(self, sample: Sample, sphere: Mesh, table: LabelTable) -> Labels:
        """At the vertices, by interpolated logits and without islands, as `predict` gives them."""
        logits = interpolation_matrix(sample.points.numpy(), sphere.vertices) @ self(sample.inputs).numpy()
        rows = np.array(table.regions, dtype=np.int32)[logits.argmax(axis=1)]
        return Labels(remove_islands(rows, sphere), table.names, table.colours)


@dataclass(frozen=True)
class PaperTask:
    """One hemisphere a step."""

    draw: Callable[[np.random.Generator], Sample]
    validation: list[Sample]

    def batch(self, rng: np.random.Generator) -> tuple[list[Tensor], Tensor]:
        sample = self.draw(rng)
        return [sample.inputs], sample.targets

    def loss(self, output: Tensor, targets: Tensor) -> Tensor:
        return labelling_loss(output, targets)

    def validate(self, network: nn.Module) -> tuple[dict[str, float], None]:
        return {"dice": grid_dice(network, self.validation)}, None


@torch.no_grad()
def grid_dice(network: nn.Module, samples: list[Sample]) -> float:
    """The mean over hemispheres and cortical regions, counted in pixels."""
    dices = []
    for sample in samples:
        logits, true = network(sample.inputs), sample.targets[0].long()
        found, count = logits.argmax(dim=1), logits.shape[1]
        hits, first, second = (each.bincount(minlength=count) for each in (true[true == found], true, found))
        dices.append((2 * hits / (first + second))[1:].nanmean())
    return round(float(np.mean(dices)), 4)


def train_network(
    network: PaperNetwork, task: PaperTask, steps: int, seed: int, checkpoint: Path
) -> list[dict]:
    """Give the validation curve."""
    optimiser = Muon(network.parameters(), LEARNING_RATE, WEIGHT_DECAY)
    state = TrainingState("cortex", {}, network, optimiser, FrequencyMonitor(0))
    if checkpoint.exists():
        state.restore(checkpoint)
    schedule = Schedule(steps=steps, learning_rate=LEARNING_RATE, seed=seed)
    fit(state, task, schedule, checkpoint, ProcessGroup("cpu"), silent)
    return state.history
