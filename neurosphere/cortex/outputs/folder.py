"""``predict``'s output folder, which two runs on one hemisphere each may share."""

import json
from collections.abc import Sequence
from pathlib import Path

from neurosphere.cortex.outputs.files import COLUMNS, Summary, write_hemispheres, write_summary
from neurosphere.cortex.outputs.names import REGIONS, REPORT, SIDECAR, CortexNames
from neurosphere.cortex.outputs.volume import volume_files, write_volumes
from neurosphere.cortex.pipeline import Options, Result, run
from neurosphere.cortex.surfaces.anatomy import Anatomy
from neurosphere.errors import mended_by
from neurosphere.io.locks import in_turn
from neurosphere.io.outputs import check_output, leftovers, staged_output
from neurosphere.io.reads import unnoted
from neurosphere.io.tsv import read_records
from neurosphere.parallel import Progress

_VIEWS = ".views.json"  # the report's pictures, for a later run on one hemisphere


def predict_into(
    folder: Path, subject: Sequence[Anatomy], options: Options, *, force: bool, progress: Progress
) -> list[str]:
    """Write everything or nothing, and give this run's warnings."""
    own = [name for each in subject for name in CortexNames().own(each.files, list(options.atlases))]
    shared = [REGIONS, SIDECAR, REPORT, *volume_files(options)]
    with staged_output(folder, force=True, names=own + shared):
        check_output(folder, force=force, names=own if _read_other(folder, subject, force) else own + shared)
        results = run(subject, options, progress)
        with in_turn(folder):
            other = _read_other(folder, subject, force)
            check_output(folder, force=force, names=own)
            with staged_output(folder, force=force or bool(other), names=shared) as staging:
                warnings = write_results(staging, results, options, other, folder)
    kept = [CortexNames().of(row["hemi"], "gifti", row["atlas"]) for row in other.rows] if other else []
    return warnings + (leftovers(folder, own + kept, ["?h.*.label.gii"]) if force else [])


def write_results(
    staging: Path, results: Sequence[Result], options: Options, other: Summary | None, folder: Path
) -> list[str]:
    """Add the ``other`` hemisphere of ``folder`` to the files that cover both. Give this run's warnings."""
    summary = write_hemispheres(staging, results, options, CortexNames())
    sidecar, warnings = summary.sidecar, summary.sidecar["warnings"]
    warnings += write_volumes(
        staging, results, options, folder, other.sidecar["hemispheres"] if other else ()
    )
    if other:
        summary.rows = sorted(summary.rows + other.rows, key=lambda row: row["hemi"])
        summary.views |= other.views
        sidecar["hemispheres"] = dict(sorted((other.sidecar["hemispheres"] | sidecar["hemispheres"]).items()))
        sidecar["atlases"] |= other.sidecar["atlases"] | sidecar["atlases"]
        sidecar["warnings"] = list(dict.fromkeys(warnings + other.sidecar["warnings"]))
    write_summary(staging, summary, CortexNames())
    (staging / _VIEWS).write_text(json.dumps(summary.views), encoding="utf-8")
    (staging / SIDECAR).write_text(json.dumps(sidecar, indent=1), encoding="utf-8")
    return warnings


@unnoted()
def _read_other(folder: Path, subject: Sequence[Anatomy], force: bool) -> Summary | None:
    """None unless the folder has whole tables with the other hemisphere of this subject."""
    name, hemis = subject[0].files.subject, [each.files.hemi for each in subject]
    try:
        sidecar = json.loads((folder / SIDECAR).read_bytes())
        ((hemi, quality),) = (item for item in sidecar["hemispheres"].items() if item[0] not in hemis)
        rows = [
            {"atlas": sidecar["atlas"]}
            | {key: COLUMNS[key](cell) for key, cell in row.items() if cell != "n/a"}
            for _, row in read_records(folder / REGIONS, ["hemi", "region"])
            if row["hemi"] == hemi
        ]
        views = json.loads((folder / _VIEWS).read_bytes()) if (folder / _VIEWS).exists() else {}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None
    if sidecar.get("subject", name) != name:
        if force:
            return None
        cause = f"{folder} holds a hemisphere of {sidecar['subject']}, not of {name}; choose another output."
        raise mended_by(FileExistsError(cause), "force")
    atlases = sidecar.get("atlases", {sidecar["atlas"]: sidecar.get("model", {})})
    part = {
        "hemispheres": {hemi: quality},
        "atlases": {row["atlas"]: atlases[row["atlas"]] for row in rows},
        "warnings": quality.setdefault("warnings", sidecar.get("warnings", [])),
    }
    return Summary(part, rows, {hemi: views.get(hemi, {})})
