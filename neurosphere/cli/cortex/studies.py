"""``bids``."""

from neurosphere.cli.cortex.options import Hemi, Model, ShippedAtlas, Sides
from neurosphere.cli.studies import Level, Study, bids_app

_MEASURES = {
    f"{hemi}_{key}": f"{label}, {word}"
    for key, label in (
        ("vertices", "Vertices"),
        ("template_correlation", "Correlation with the template"),
        ("mean_confidence", "Mean confidence"),
    )
    for hemi, word in (("lh", "left"), ("rh", "right"))
}


@bids_app("FreeSurfer's derivatives, or a study that holds them.")
def bids(study: Study, hemi: Sides = Hemi.both, atlas: ShippedAtlas = None, model: Model = None) -> None:
    """Label every FreeSurfer subject of a BIDS study, or summarise their quality.

    A bad subject is listed at the end and stops no other. Running the command again does only what failed,
    was killed or is outdated. The group level writes seg-ATLAS_quality.{tsv,html} to OUT/group.

    \b
    Examples:
      neurosphere-cortex bids derivatives/freesurfer derivatives/neurosphere participant --jobs 4
      neurosphere-cortex bids derivatives/freesurfer derivatives/neurosphere group
    """
    from neurosphere.cortex.bids import CortexPipeline, atlas_label, find_subjects
    from neurosphere.cortex.networks.store import choose_model

    trained = choose_model(model, atlas, "cpu")
    atlas = trained.description.atlas
    tasks, warnings = find_subjects(study.root, study.selection("t1w", "anat"), atlas, hemi.sides)
    study.terminal.warn(warnings)
    if study.level is Level.GROUP:
        study.run_group(tasks, f"seg-{atlas_label(atlas)}_quality", "Parcellations of a study", _MEASURES)
    else:
        pipeline = CortexPipeline(
            model and model.absolute(), trained.checksum, study.device, atlas, hemi.sides
        )
        study.run_participants(pipeline, tasks)
