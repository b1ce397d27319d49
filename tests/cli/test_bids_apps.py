"""The two ``bids`` commands among other BIDS tools: their usual flags, and the official validator."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest

from neurosphere.cortex.demo import write_rotated_subject
from tests.commands import cortex, fod
from validation.bids_study import FOD, add_scan, describe, small_scan

SCANS = ["sub-01_ses-a_space-ACPC", "sub-01_ses-b_space-T1w_res-2"]
EVERY_OUTPUT = "--peaks", "--normalise"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    paths = [add_scan(describe(folder / "qsi prep"), name, small_scan(3)) for name in SCANS]
    next(paths[1].parent.glob("*.b")).unlink()
    write_rotated_subject(folder / "freesurfer/sub-01_ses-a", 0)
    return folder


@pytest.fixture(scope="module")
def output(study):
    """Both pipelines' results in one folder."""
    for level in "participant", "group":
        fod.run("bids", study / "qsi prep", study / "neurosphere", level, *EVERY_OUTPUT, "--n_cpus", 1)
        cortex.run("bids", study / "freesurfer", study / "neurosphere", level, "--skip_bids_validator")
    return study / "neurosphere"


def validator_errors(folder, tmp_path):
    command = [Path(sys.executable).with_name("bids-validator-deno"), "--json", folder]
    local = {"DENO_NO_UPDATE_CHECK": "1", "DENO_DIR": str(tmp_path / "deno")}
    answer = subprocess.run(command, env=os.environ | local, capture_output=True, text=True, timeout=300)
    issues = json.loads(answer.stdout)["issues"]["issues"]
    return [
        (each["code"], each.get("subCode"), each.get("location"))
        for each in issues
        if each["severity"] == "error"
    ]


def test_the_official_validator_accepts_both_pipelines_outputs(output, tmp_path):
    assert validator_errors(output, tmp_path) == []
    spoilt = shutil.copytree(output, tmp_path / "spoilt")
    next(spoilt.glob("sub-01/ses-a/dwi/*_mask.json")).write_text('{"Type": "Brain"}')
    assert "SpatialReference" in [key for _, key, _ in validator_errors(spoilt, tmp_path)]


def test_each_pipelines_sources_lead_to_its_own_inputs(output):
    links = json.loads((output / "dataset_description.json").read_bytes())["DatasetLinks"]
    records = [json.loads(path.read_bytes()) for path in output.glob("sub-*/**/*.json")]
    sources = [source.split(":") for record in records for source in record.get("Sources", ())]
    assert len({name for _, name, _ in sources}) == len(links) == 2
    assert all(Path(unquote(urlparse(links[name]).path), path).is_file() for _, name, path in sources)


def test_a_sidecar_names_the_bvec_rule_that_was_applied_and_stays_finished(study, output):
    records = [json.loads(next(output.glob(f"**/{name}{FOD}.json")).read_bytes()) for name in SCANS]
    assert [record["Settings"]["bvec_rule"] for record in records] == [None, "qsiprep"]
    assert not any("was read, and not" in warning for record in records for warning in record["Warnings"])
    again = "bids", study / "qsi prep", output, "participant", *EVERY_OUTPUT, "--dry-run"
    assert "0 of 2 would" in fod.run(*again)
    assert "2 of 2 would" in fod.run(*again, "--bvec-rule", "fsl")
    assert "2 of 2 would" in fod.run(*again, "--b0-threshold", 100)


@pytest.mark.parametrize(
    ("words", "phrases"),
    [
        (["--session-id", "b", "--skip-bids-validation"], ["ses-b", "1 of 1 would"]),
        (["--session_label=a", "ses-b", "--participant_label", "01"], ["2 of 2 would"]),
        (["--session-id", "a", "c"], ["ses-c: cannot run", "1 of 2 would"]),
    ],
)
def test_sessions_are_chosen(study, tmp_path, words, phrases):
    printed = fod.run("bids", study / "qsi prep", tmp_path, "participant", *words, "--dry-run")
    assert all(phrase in printed for phrase in phrases)


@pytest.mark.parametrize(
    ("words", "jobs", "threads"),
    [(["--n_cpus", 6, "--jobs", 2], 2, 3), (["--nprocs", 2, "--jobs", 4], 2, 1), (["--n_cpus", 99], 1, 8)],
)
def test_the_cpus_are_divided(study, tmp_path, monkeypatch, words, jobs, threads):
    seen = []
    monkeypatch.setattr("neurosphere.cli.studies.available_threads", lambda: 8)
    monkeypatch.setattr(
        "neurosphere.studies.local.run_locally",
        lambda batch, _, jobs: seen.append((jobs, batch.threads)) or (),
    )
    fod.run("bids", study / "qsi prep", tmp_path, "participant", *words)
    assert seen == [(jobs, threads)]


def test_freesurfer_folders_are_refused_by_name_ignored_and_filtered(study, tmp_path):
    for name in "sub-003", "sub-003_S_1234", "sub-1.5", "sub-2_ses-1_T1w", "sub-bad":
        (tmp_path / name).symlink_to(study / "freesurfer/sub-01_ses-a")
    (tmp_path / ".bidsignore").write_text("sub-bad/\n")
    (tmp_path / "filter.json").write_text('{"t1w": {"acquisition": "(?i)mprage", "regex_search": "true"}}')
    words = "participant", "--bids-filter-file", tmp_path / "filter.json", "--dry-run"
    printed = cortex.run("bids", tmp_path, tmp_path / "out", *words)
    for phrase in (
        *(
            "sub-003: would run",
            "sub-2_ses-1: would run",
            "sub-003_S_1234: cannot run",
            "sub-1.5: cannot run",
        ),
        *("filter by acq was not applied", "2 of 4 would"),
    ):
        assert phrase in printed
