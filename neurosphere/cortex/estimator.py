"""The scikit-learn estimator."""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from copy import copy, deepcopy
from pathlib import Path
from statistics import fmean
from typing import Any, Self
from warnings import warn

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from neurosphere.cortex.analysis.metrics import dice
from neurosphere.cortex.networks.config import CortexRecipe
from neurosphere.cortex.networks.labelling import Parcellation
from neurosphere.cortex.networks.store import ParcellationModel, load_model, shipped_path
from neurosphere.cortex.pipeline import Options, run
from neurosphere.cortex.registration.fsaverage import RegisteredSphere
from neurosphere.cortex.surfaces.anatomy import Anatomy
from neurosphere.cortex.surfaces.hemisphere import HEMIS, Hemisphere, known_labels, validate_values
from neurosphere.cortex.surfaces.layouts import hemi_of, plain_stem
from neurosphere.cortex.surfaces.subjects import find_hemisphere
from neurosphere.io.files import PathLike
from neurosphere.io.meshes.labels import Labels, read_labels
from neurosphere.parallel import silent
from neurosphere.training.settings import read_tables

__all__ = ["Parcellator"]

Hemispheres = Iterable[Hemisphere | RegisteredSphere | PathLike] | Hemisphere | RegisteredSphere | PathLike
Targets = Sequence[Labels | PathLike | ArrayLike] | None


class Parcellator(BaseEstimator):
    """Label the vertices of cortical spheres, however they are rotated.

    A sample of ``X`` is a `Hemisphere`, or a path such as ``surf/lh.sphere`` or ``surf/lh.white``. A
    subject's folder stands for two, left and right. Results are lists, with an array for each hemisphere.
    To predict from a `RegisteredSphere` saves registering again.

    Parameters
    ----------
    atlas : str
        The name of the labels. `fit` and `score` read them beside each sphere unless ``y`` is given.
    recipe : path or mapping, optional
        A TOML recipe or its tables, as for ``neurosphere-cortex train``. `fit` holds no subject out,
        unless it has a ``split`` table.
    n_steps : int, optional
        In place of the recipe's ``training.steps``.
    device : str
        ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
    random_state : int or RandomState, optional
        In place of the recipe's ``training.seed``.

    Attributes
    ----------
    names_ : dict
        For ``"lh"`` and ``"rh"``, the regions' names that `predict` indexes. The first is the background.

    References
    ----------
    Tang, Chen, Li and Li. Green's-Function Spherical Neural Operators for Biological Heterogeneity.
    arXiv:2601.03561.

    Examples
    --------
    >>> from nilearn import datasets, surface
    >>> files = datasets.fetch_surf_fsaverage("fsaverage5")
    >>> sphere = surface.load_surf_mesh(files["sphere_left"])
    >>> curv, sulc = (surface.load_surf_data(files[f"{kind}_left"]) for kind in ("curv", "sulc"))
    >>> hemisphere = Hemisphere("lh", sphere.coordinates, sphere.faces, curv=curv, sulc=sulc)
    >>> parcellator = Parcellator.pretrained("aparc")
    >>> (labels,) = parcellator.predict([hemisphere])
    >>> labels.shape, parcellator.names_["lh"][np.bincount(labels[labels > 0]).argmax()]
    ((10242,), 'superiorfrontal')
    """

    def __init__(
        self,
        atlas: str = "aparc",
        *,
        recipe: PathLike | Mapping[str, Any] | None = None,
        n_steps: int | None = None,
        device: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.atlas = atlas
        self.recipe = recipe
        self.n_steps = n_steps
        self.device = device
        self.random_state = random_state

    @classmethod
    def pretrained(cls, atlas: str = "aparc", *, device: str = "auto") -> Self:
        """Load a shipped model.

        Parameters
        ----------
        atlas : str
            ``"aparc"`` (Desikan-Killiany), ``"aparc.a2009s"`` (Destrieux) or ``"aparc.DKTatlas"``. The last
            is learned from Mindboggle-101; its model card states the terms.
        device : str
            ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.

        Returns
        -------
        Parcellator
            Fitted.
        """
        # Its own recipe names the stages and the held-out people of its making.
        return cls.load(shipped_path(atlas), device=device).set_params(recipe={"training": {"init": atlas}})

    @classmethod
    @torch.inference_mode(False)  # its tables are shared with the registration, which needs gradients
    def load(cls, path: PathLike, *, device: str = "auto") -> Self:
        """Load a model that `save` or ``neurosphere-cortex train`` wrote.

        Parameters
        ----------
        path : path
            The model file, or the folder that holds it.
        device : str
            ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.

        Returns
        -------
        Parcellator
            Fitted.
        """
        model = load_model(Path(path), device)
        runs = model.description.training
        return cls(model.atlas, recipe=runs[-1]["recipe"] if runs else None, device=device)._adopt(model)

    def save(self, path: PathLike) -> None:
        """Write a model file, which ``neurosphere-cortex predict`` takes too.

        Parameters
        ----------
        path : path
            Usually ending in ``.safetensors``.
        """
        check_is_fitted(self)
        self._model.save(Path(path))

    @torch.inference_mode(False)
    def fit(self, X: Hemispheres, y: Targets = None) -> Self:
        """Train a new model.

        Parameters
        ----------
        X : Hemisphere, path, or an iterable of them
            The training hemispheres.
        y : sequence, optional
            For each hemisphere a label file, or a name or number for each vertex, shape (n_vertices,).
            Numbers become the regions' names: `predict` still gives indices into ``names_``.

        Returns
        -------
        Parcellator
            Itself.
        """
        from neurosphere.cortex.training.run import train
        from neurosphere.training.processes import ProcessGroup
        from neurosphere.training.runs import TrainingRun

        recipe, hemispheres = self._settle_recipe(), self._add_labels(X, y)
        group = ProcessGroup(self.device)
        with tempfile.TemporaryDirectory() as folder:
            model, _ = train(hemispheres, self.atlas, recipe, TrainingRun(Path(folder), group), silent)
        return self._adopt(model)

    def predict(self, X: Hemispheres) -> list[np.ndarray]:
        """Label hemispheres. A poor registration is warned of.

        Parameters
        ----------
        X : Hemisphere, path, or an iterable of them
            The hemispheres.

        Returns
        -------
        list of ndarray of int, shape (n_vertices,)
            Each vertex's index in ``names_``, as nilearn's ``plot_surf_roi`` takes it.
        """
        return [self._parcellate(each).labels.indices for each in _hemispheres(X)]

    def predict_proba(self, X: Hemispheres) -> list[np.ndarray]:
        """Give each region's probability at each vertex, from before stray islands are removed.

        Parameters
        ----------
        X : Hemisphere, path, or an iterable of them
            The hemispheres.

        Returns
        -------
        list of ndarray, shape (n_vertices, n_names)
            The columns follow ``names_``.
        """
        return [self._parcellate(each).probabilities for each in _hemispheres(X)]

    def score(self, X: Hemispheres, y: Targets = None) -> float:
        """Score the predicted labels against known ones.

        Parameters
        ----------
        X : Hemisphere, path, or an iterable of them
            The hemispheres.
        y : sequence, optional
            Their labels, as for `fit`.

        Returns
        -------
        float
            The mean `dice` of the hemispheres, from 0 to 1.
        """
        check_is_fitted(self)
        return fmean(
            dice(self._parcellate(each).labels, known_labels(each)) for each in self._add_labels(X, y)
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags

    def _adopt(self, model: ParcellationModel) -> Self:
        self._model = model
        self.names_ = {name: list(table.names) for name, table in model.tables.items()}
        return self

    def _parcellate(self, sample: Hemisphere | RegisteredSphere) -> Parcellation:
        check_is_fitted(self)
        anatomy = Anatomy.of(hemisphere := _hemisphere_of(sample))
        anatomy.registered = sample if isinstance(sample, RegisteredSphere) else None
        (result,) = run([anatomy], Options({self.atlas: self._model}, refuse_failure=False))
        found = result.parcellations[self.atlas]
        for warning in *hemisphere.warnings, *found.warnings:
            warn(warning, stacklevel=3)
        return found

    def _settle_recipe(self) -> CortexRecipe:
        from neurosphere.cortex.training.run import settle_recipe

        if isinstance(self.recipe, Mapping):
            tables = deepcopy(dict(self.recipe))
        else:
            tables = read_tables(None if self.recipe is None else Path(self.recipe))
        tables.setdefault("split", {"validation": 0})
        if self.n_steps is not None:
            tables.setdefault("training", {})["steps"] = self.n_steps
        if self.random_state is not None:
            tables.setdefault("training", {})["seed"] = int(
                check_random_state(self.random_state).randint(2**31 - 1)
            )
        return settle_recipe(tables, None if self.recipe is None else "recipe")

    def _add_labels(self, X: Hemispheres, y: Targets) -> list[Hemisphere]:
        hemispheres = [
            copy(_hemisphere_of(each)) for each in _hemispheres(X, self.atlas if y is None else None)
        ]
        if not hemispheres or (y is not None and len(y) != len(hemispheres)):
            given = "" if y is None else f" and {len(y)} labellings"
            raise ValueError(f"expected hemispheres with a labelling each, got {len(hemispheres)}{given}")
        for number, hemisphere in enumerate(hemispheres):
            hemisphere.subject = hemisphere.subject or f"X[{number}]"
            hemisphere.labels = known_labels(hemisphere) if y is None else _labels(y[number], hemisphere.hemi)
            validate_values(hemisphere, hemisphere.labels.indices, f"y[{number}]")
        return hemispheres


def _hemispheres(X: Hemispheres, atlas: str | None = None) -> list[Hemisphere | RegisteredSphere]:
    found: list[Hemisphere | RegisteredSphere] = []
    for sample in [X] if isinstance(X, Hemisphere | RegisteredSphere | str | os.PathLike) else X:
        if isinstance(sample, Hemisphere | RegisteredSphere):
            found.append(sample)
        elif not isinstance(sample, str | os.PathLike):
            raise TypeError(f"expected a Hemisphere or a path as a sample, got {type(sample).__name__}")
        elif (path := Path(sample)).is_file() and (hemi := hemi_of(path)):
            subject = path.parent.parent if path.parent.name == "surf" else path.parent
            given = {"white" if "white" in plain_stem(path) else "sphere": path}
            found.append(find_hemisphere(subject, hemi, atlas, given).read())
        else:
            found += [find_hemisphere(path, hemi, atlas).read() for hemi in HEMIS]
    return found


def _hemisphere_of(sample: Hemisphere | RegisteredSphere) -> Hemisphere:
    return sample.hemisphere if isinstance(sample, RegisteredSphere) else sample


def _labels(target: Labels | PathLike | ArrayLike, hemi: str) -> Labels:
    if isinstance(target, Labels):
        return target
    return read_labels(target, hemi) if isinstance(target, str | os.PathLike) else Labels.from_values(target)
