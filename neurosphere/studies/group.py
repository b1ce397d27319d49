"""A study's quality measures as one table and one page, with the outliers marked."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from matplotlib.figure import Figure

from neurosphere.io.tsv import write_tsv
from neurosphere.reporting.pages import embed_figure, write_page
from neurosphere.studies.state import RunState, requested_settings
from neurosphere.studies.tasks import Task

OUTLIER_DEVIATIONS = 3.5
FEWEST_FOR_OUTLIERS = 5
_LEAST_SPREAD = 0.02  # of the median, so that tiny differences in a uniform study are not flagged


@dataclass(frozen=True, eq=False)
class Member:
    """``record`` is the task's sidecar, or None with the ``problem`` that explains why."""

    task: Task
    record: dict[str, Any] | None
    problem: str | None


def gather(state: RunState, tasks: Sequence[Task]) -> list[Member]:
    members = []
    for task in tasks:
        problem = task.fault or state.failure(task)
        record = None if problem else state.record(task)
        unrun = "it has not been run, or its files have changed since."
        members.append(Member(task, record, None if record else problem or unrun))
    if not any(member.record for member in members):
        raise ValueError(f"{state.folder} holds no finished result; run the participant level first.")
    if len({member.record["Settings"].get("model_sha256") for member in members if member.record}) > 1:
        cause = f"{state.folder} holds results of several models, which cannot be compared"
        raise ValueError(f"{cause}; redo the participant level with one.")
    return members


def outliers(values: np.ndarray) -> np.ndarray:
    """Which of ``values`` lie far from their median, by the median absolute deviation. NaN never does.

    >>> outliers(np.array([20, 21, 19, 22, 5, np.nan]))
    array([False, False, False, False,  True, False])
    """
    known = values[np.isfinite(values)]
    if len(known) < FEWEST_FOR_OUTLIERS:
        return np.zeros(len(values), dtype=bool)
    median = np.median(known)
    spread = max(1.4826 * np.median(abs(known - median)), _LEAST_SPREAD * abs(median))
    return abs(values - median) > OUTLIER_DEVIATIONS * spread


def write_summary(stem: Path, members: Sequence[Member], labels: dict[str, str], title: str) -> list[str]:
    """Write ``stem``.tsv and .html, for a folder in the output's root, and give the page's warnings."""
    records = [member.record or {"Quality": {}, "Warnings": [], "Outputs": {}} for member in members]
    figures = {key: np.array([each["Quality"].get(key) for each in records], dtype=float) for key in labels}
    figures = {key: values for key, values in figures.items() if np.isfinite(values).any()}
    flags = {key: outliers(values) for key, values in figures.items()}
    rows: list[dict[str, Any]] = [
        {
            "name": member.task.name,
            "problem": member.problem,
            "figures": {key: record["Quality"].get(key) for key in figures},
            "outliers": [key for key in figures if flags[key][number]],
            "warnings": record["Warnings"],
            "link": _link(member.task, record),
        }
        for number, (member, record) in enumerate(zip(members, records, strict=True))
    ]
    write_tsv(
        stem.with_name(f"{stem.name}.tsv"),
        ["name", "status", *figures, "outliers", "messages"],
        (
            [
                row["name"],
                "unfinished" if row["problem"] else "finished",
                *row["figures"].values(),
                ",".join(row["outliers"]) or None,
                row["problem"] or " ".join(row["warnings"]) or None,
            ]
            for row in rows
        ),
    )
    warnings = _warnings(members, rows)
    page = {
        "title": title,
        "name": f"{sum(not row['problem'] for row in rows):,} of {len(rows):,} finished",
        "warnings": warnings,
        "labels": {key: labels[key] for key in figures},
        "plot": embed_figure(_strips(figures, flags, labels)),
        "rows": sorted(rows, key=lambda row: (not row["problem"], not row["outliers"], not row["warnings"])),
        "facts": {},
        "methods": (
            f"A measure is an outlier if it lies more than {OUTLIER_DEVIATIONS} robust standard deviations "
            "from the study's median. That deviation is 1.4826 times the median absolute deviation, and at "
            f"least {_LEAST_SPREAD:.0%} of the median. Below {FEWEST_FOR_OUTLIERS} results none is marked."
        ),
    }
    write_page(stem.with_name(f"{stem.name}.html"), "studies/group.html", page)
    return warnings


def _link(task: Task, record: dict[str, Any]) -> str | None:
    pages = [name for name in record["Outputs"] if name.endswith(".html")]
    return quote(f"../{task.sidecar.with_name(pages[0]).as_posix()}", errors="replace") if pages else None


def _warnings(members: Sequence[Member], rows: list[dict[str, Any]]) -> list[str]:
    warnings = [
        f"{count:,} of {len(rows):,} {state}."
        for key, state in (("problem", "unfinished and left out"), ("outliers", "marked as outliers"))
        if (count := sum(bool(row[key]) for row in rows))
    ]
    settings = [requested_settings(member.record) for member in members if member.record]
    if mixed := sorted(
        key
        for key in set().union(*settings)
        if any(each.get(key) != settings[0].get(key) for each in settings)
    ):
        warnings.append(
            f"The results differ in their settings ({', '.join(mixed)}), so compare them with care."
        )
    return warnings


def _strips(figures: dict[str, np.ndarray], flags: dict[str, np.ndarray], labels: dict[str, str]) -> Figure:
    count = -(-len(figures) // 2)
    figure = Figure(figsize=(9, 0.95 * count), layout="constrained")
    for number, (key, values) in enumerate(figures.items(), 1):
        axes = figure.add_subplot(count, 2, number, yticks=[], ylim=(-1.5, 1.5))
        heights = np.random.default_rng(0).uniform(-1, 1, len(values))
        axes.scatter(values, heights, s=14, c=np.where(flags[key], "#c05621", "#2b6cb0"), alpha=0.7, lw=0)
        axes.set_title(labels[key], loc="left", fontsize=9)
        axes.tick_params(labelsize=8)
        axes.ticklabel_format(axis="x", useOffset=False)
        axes.spines[["left", "top", "right"]].set_visible(False)
    return figure
