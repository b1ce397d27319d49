"""``predict``'s output folder, which two runs on one hemisphere each may share."""

from collections.abc import Callable, Sequence
from pathlib import Path

from neurosphere.cortex.outputs.earlier import in_turn, read_earlier
from neurosphere.cortex.outputs.files import write_results
from neurosphere.cortex.outputs.names import OUTPUT_PATTERNS, Names
from neurosphere.cortex.outputs.results import Job, check_job, label_subject
from neurosphere.cortex.registration.atlases import FileAtlas
from neurosphere.cortex.surfaces.hemisphere import Hemisphere
from neurosphere.cortex.surfaces.subjects import HemisphereFiles
from neurosphere.io.outputs import check_output, leftovers, staged_output
from neurosphere.parallel import Progress


def predict_into(
    folder: Path,
    files: Sequence[HemisphereFiles],
    prepared: Sequence[Callable[[], Hemisphere]],
    job: Job,
    *,
    force: bool,
    progress: Progress,
) -> list[str]:
    """Write everything or nothing, and give this run's warnings."""
    check_job(files, job)
    subject, hemis, names = files[0].subject, [each.hemi for each in files], Names()
    own, shared = (
        names.own(files, list(job.atlases)),
        names.shared(list(job.atlases) if job.reference else []),
    )
    with staged_output(folder, force=True, names=own + shared, inputs=_inputs(files, job)):
        check_output(
            folder, force=force, names=own if read_earlier(folder, subject, hemis, force) else own + shared
        )
        results = label_subject(files, prepared, job, progress)
        with in_turn(folder):
            earlier = read_earlier(folder, subject, hemis, force)
            check_output(folder, force=force, names=own)
            with staged_output(folder, force=force or bool(earlier), names=shared) as staging:
                warnings = write_results(staging, results, job, subject, names, earlier)["warnings"]
    others = earlier.hemis if earlier else {}
    kept = [
        name
        for hemi, each in others.items()
        for row in each.rows
        for name in names.parcellation(hemi, row["atlas"])
    ]
    old = {text for each in others.values() for text in each.quality["warnings"]}
    return [text for text in warnings if text not in old] + (
        leftovers(folder, own + kept, OUTPUT_PATTERNS) if force else []
    )


def _inputs(files: Sequence[HemisphereFiles], job: Job) -> list[Path]:
    atlases = [
        each
        for atlas in job.atlases.values()
        if isinstance(atlas, FileAtlas)
        for each in atlas.hemis.values()
    ]
    return [
        *(path for each in files for path in each.paths.values()),
        *(path for each in atlases for path in (each.path, each.sphere_path)),
        *(each.path for each in (*job.lesions, job.reference) if each),
    ]
