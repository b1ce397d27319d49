"""The atlases that a run labels with: models, and files to project."""

from collections.abc import Sequence
from pathlib import Path

from neurosphere.cortex.networks.store import SHIPPED_ATLASES, ParcellationModel, choose_model
from neurosphere.cortex.registration.atlases import AtlasReader, FileAtlas
from neurosphere.errors import suggest

Atlas = ParcellationModel | FileAtlas


def choose_atlases(
    words: Sequence[str], model: Path | None, device: str, reader: AtlasReader
) -> dict[str, Atlas]:
    """Each of ``words`` is a shipped atlas, the ``model``'s, or a file."""
    files = [word for word in words if word not in SHIPPED_ATLASES and _is_path(word, bool(model))]
    if reader.spheres and not files:
        error = ValueError(f"{reader.spheres[0]} is the sphere of an atlas's file, but none was given.")
        raise suggest(error, "atlas")
    atlases: dict[str, Atlas] = {}
    if model or not words:
        own = choose_model(model, words[0] if len(words) == 1 and not files else None, device)
        atlases[own.atlas] = own
    for word in words:
        if word in files:
            atlas: Atlas = reader.read(Path(word))
        elif word in atlases and not isinstance(atlases[word], FileAtlas):
            continue
        else:
            atlas = choose_model(None, word, device)
        name = atlas.name if word in files else word
        # A shell that expands ?h.NAME.annot names one atlas twice.
        if atlases.setdefault(name, atlas).checksum != atlas.checksum:
            raise suggest(ValueError(f"two atlases would be written as {name}; rename the file."), "atlas")
    return atlases


def _is_path(word: str, has_model: bool) -> bool:
    return (
        Path(word).is_file() or "/" in word or (not has_model and word.endswith((".annot", ".gii", ".nii")))
    )
