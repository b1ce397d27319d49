"""``predict``'s output folder, which two runs on one hemisphere each may share."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from neurosphere.cortex.outputs.earlier import (
    is_same_person,
    person_of,
    read_summaries,
    store_summary,
    summary_path,
    unrecorded_files,
)
from neurosphere.cortex.outputs.files import Summary, write_hemispheres, write_summary
from neurosphere.cortex.outputs.names import REGIONS, REPORT, SIDECAR, CortexNames
from neurosphere.cortex.outputs.volume import volume_files, write_volumes
from neurosphere.cortex.pipeline import Options, Result, run
from neurosphere.cortex.surfaces.anatomy import Anatomy
from neurosphere.errors import suggest
from neurosphere.io.locks import in_turn
from neurosphere.io.outputs import staged_output
from neurosphere.io.records import read_record
from neurosphere.parallel import Progress

KIND = "cortex"


def predict_into(
    folder: Path, subject: Sequence[Anatomy], options: Options, *, force: bool, progress: Progress
) -> list[str]:
    """Write everything or nothing, and give this run's warnings."""
    with _stage(folder, subject, options, force):  # what would be refused is refused before the work
        results = run(subject, options, progress)
        with in_turn(folder), _stage(folder, subject, options, force) as (staging, other):
            return write_results(staging, results, options, other, folder)


@contextmanager
def _stage(
    folder: Path, subject: Sequence[Anatomy], options: Options, force: bool
) -> Iterator[tuple[Path, Summary | None]]:
    """Also yield the same person's other hemisphere, whose files stay."""
    own = [name for each in subject for name in _names(folder, subject).own(each, list(options.atlases))]
    shared = [REGIONS, SIDECAR, REPORT, *volume_files(options)]
    earlier, record = read_summaries(folder), read_record(folder).get(KIND)
    files = list(record.files) if record else unrecorded_files(folder, earlier)
    hemis = [each.files.hemi for each in subject]
    other = next((each for hemi, each in earlier.items() if hemi not in hemis), None)
    if other and not is_same_person(other, subject[0].files):
        if not force:
            cause = f"{folder} holds a hemisphere of {person_of(other)}, not of {subject[0].files.person}"
            raise suggest(FileExistsError(f"{cause}; choose another output."), "force")
        other = None
    adds = bool(other) and not earlier.keys() & set(hemis)
    keep = [name for name in files if other and name.lstrip(".")[:2] not in hemis]
    if not adds:  # a volume would hold the labels that this run replaces
        keep = [name for name in keep if name.lstrip(".").startswith(("lh.", "rh."))]
    keep += _names(folder, subject).taken  # such as a registration of its own that this run was given
    with staged_output(
        folder, KIND, force=force, names=own + shared, update=adds, keep=keep, unrecorded={KIND: files}
    ) as staging:
        yield staging, other


def _names(folder: Path, subject: Sequence[Anatomy]) -> CortexNames:
    paths = [path for each in subject for path in each.files.paths.values()]
    return CortexNames(taken={path.name for path in paths if path.parent.resolve() == folder.resolve()})


def write_results(
    staging: Path, results: Sequence[Result], options: Options, other: Summary | None, folder: Path
) -> list[str]:
    """Add the ``other`` hemisphere of ``folder`` to the files that cover both. Give this run's warnings."""
    summary = write_hemispheres(staging, results, options, _names(folder, [each.anatomy for each in results]))
    sidecar, warnings = summary.sidecar, summary.sidecar["warnings"]
    warnings += write_volumes(
        staging, results, options, folder, other.sidecar["hemispheres"] if other else ()
    )
    for result in results:
        store_summary(staging, result.hemi, summary.part(result.hemi))
    if other:
        (hemi,) = other.sidecar["hemispheres"]
        if not summary_path(folder, hemi).exists():
            store_summary(staging, hemi, other)
        summary.add(other)
    write_summary(staging, summary, CortexNames())
    (staging / SIDECAR).write_text(json.dumps(sidecar, indent=1), encoding="utf-8")
    return warnings
