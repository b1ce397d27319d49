"""``prepare``, ``simulate`` and ``train`` change only what they own, and leave nothing half done."""

import json
import shutil
from dataclasses import replace
from operator import attrgetter

import numpy as np
import pytest

from neurosphere.errors import Notice
from neurosphere.fod.analysis.metrics import acc, white_matter
from neurosphere.fod.training.pairs import find_pairs, open_sources, read_pair
from neurosphere.fod.training.preparation import AS_GIVEN, Protocol, training_pairs
from neurosphere.io import read_scan, write_scan
from neurosphere.io.records import RECORD
from tests.commands import assert_refused, invoke, names, run
from tests.fod.heads import poses, random_walk, scan_head, table
from tests.kills import killed_at_move
from tests.release.stored import SECOND


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """Two data sets that both have a sub-01, with one shell at b=1000."""
    folder = tmp_path_factory.mktemp("sites")
    run("simulate", "--scans", "--subjects", 1, "--size", 8, "--seed", 3, "-o", folder)
    scan = read_scan(folder / "sim-3-0000")
    bvals = scan.gradients.bvals * 1000 / scan.gradients.shells[1].bval
    scan = replace(scan, gradients=replace(scan.gradients, bvals=bvals))
    write_scan(scan, folder / "a/sub-01")
    write_scan(replace(scan, data=scan.data[::-1]), folder / "b/sub-01")
    return folder / "a", folder / "b"


def content(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def as_a_release_without_records_wrote(folder):
    for path in folder.rglob(RECORD):
        path.unlink()
    for path in folder.rglob("pair.json"):
        path.write_text(json.dumps({k: v for k, v in json.loads(path.read_bytes()).items() if k != "source"}))


@pytest.mark.parametrize("recorded", [True, False])
def test_another_data_sets_subject_is_neither_kept_nor_mixed_in(sites, tmp_path, recorded):
    out = tmp_path / "pairs"
    run("prepare", sites[0], "--directions", 6, "-o", out)
    if not recorded:
        as_a_release_without_records_wrote(out)
    assert "1 pair(s) written, 1 kept" in run(
        "prepare", sites[0], "--directions=6", "--directions=8", "-o", out
    )
    before = content(out)
    assert "1 kept" in run(
        "prepare", shutil.copytree(sites[0], tmp_path / "moved"), "--directions=6", "-o", out
    )
    for directions in 6, 10:
        result = invoke("prepare", sites[1], "--directions", directions, "-o", out)
        assert (result.exit_code, "from another scan" in result.output) == (1, True)
    assert (
        "other settings"
        in invoke("prepare", sites[0], "--directions=8", "--b0-threshold=9", "-o", out).output
    )
    assert content(out) == before

    run("prepare", sites[0], "--directions", 8, "-o", out, "--force")
    assert len(find_pairs(out)) == 2
    run("prepare", sites[1], "--directions", 10, "-o", out, "--force")
    assert names(out / "sub-01") == {RECORD, "b1000-directions10-b0x1"}


@pytest.mark.parametrize("moves", [0, 2, 3, 5, 6])
def test_a_half_written_pair_is_never_trained_on_and_is_made_again(sites, tmp_path, moves):
    command = ["prepare", sites[1], "--directions", 6, "-o", tmp_path, "--threads", 1]
    run("prepare", sites[0], *command[2:])
    old = np.array(read_pair(find_pairs(tmp_path)[0]).har.coefficients)
    killed_at_move(moves, lambda: run(*command, "--force"))
    if moves == 0:
        (folder,) = find_pairs(tmp_path)
        assert np.array_equal(read_pair(folder).har.coefficients, old)
        return
    assert_refused(["train", tmp_path], tmp_path / "out", "prepare")
    assert "1 pair(s) written" in run(*command)
    assert not np.array_equal(read_pair(find_pairs(tmp_path)[0]).har.coefficients, old)


def test_two_data_sets_namesakes_are_two_people_and_one_scans_pairs_are_one(sites, tmp_path):
    a, b, again = (tmp_path / name for name in "abc")
    for site, out in zip(sites, (a, b), strict=True):
        run("prepare", site, "--no-motion-correction", "-o", out)
    shutil.copytree(a, again)

    def people(*folders):
        return [pair.subject for source in open_sources(folders) for pair in source]

    assert people(a, again) == ["sub-01"] * 2
    with pytest.warns(Notice, match="different people"):
        assert people(a, b, again) == people(tmp_path) == ["a/sub-01", "b/sub-01", "a/sub-01"]
    as_a_release_without_records_wrote(again)
    assert people(a, b, again) == ["sub-01"] * 3


def test_simulate_mends_a_cut_pair_and_refuses_another_size(tmp_path):
    command = ["simulate", "--subjects", 1, "-o", tmp_path, "--size"]
    run(*command, 8)
    whole = (path := tmp_path / "sim-0-0000/voxels.npy").read_bytes()
    path.write_bytes(whole[:5000])
    run(*command, 8)
    assert "has the size 8, not 9" in invoke(*command, 9).output
    assert path.read_bytes() == whole


def test_prepare_repairs_damage_in_the_input_and_the_target(data, tmp_path):
    scan = read_scan(data / "dmri/cube/multi_shell")
    shell, damaged = scan.gradients.shells[2], scan.data.copy()
    damaged[:, :, 3:7, shell.volumes[::6]] *= 0.2
    for name, values in ("clean", scan.data), ("damaged", damaged):
        write_scan(replace(scan, data=values), tmp_path / "study" / name)
    assert "Warning: damaged:" in run(
        "prepare", tmp_path / "study", "--shell", shell.bval, "-o", tmp_path / "out"
    )
    clean, found = map(read_pair, find_pairs(tmp_path / "out"))
    rows = white_matter(clean.har) & np.isin(clean.voxels.positions[:, 2], range(3, 7))
    protocols = {0: Protocol((shell.bval,))}
    (as_given,), _ = training_pairs("as given", replace(scan, data=damaged), protocols, AS_GIVEN)
    for fit in attrgetter("har.wm"), attrgetter("voxels.lar.wm"):
        ours, unrepaired = (1 - acc(fit(each)[rows], fit(clean)[rows]).mean() for each in (found, as_given))
        assert ours < unrepaired / 3


def test_prepare_corrects_motion_unless_told_not_to(tmp_path):
    gradients = table({1000: 12, 2000: 12})
    still, moved = scan_head(gradients), scan_head(gradients, poses(random_walk(25)))
    write_scan(moved, tmp_path / "in")
    command = ["prepare", tmp_path / "in", "-o", tmp_path / "out"]

    def error():
        voxels = read_pair(*find_pairs(tmp_path / "out")).voxels
        return abs(voxels.measurements.signals - still.data[*voxels.positions.T][:, :13]).mean()

    run(*command)
    corrected = error()
    assert "other settings" in invoke(*command, "--no-motion-correction").output
    run(*command, "--no-motion-correction", "--force")
    assert corrected < 0.6 * error()


@pytest.mark.parametrize("name", ["model.safetensors", "checkpoint.safetensors"])
def test_the_starting_model_is_never_replaced(tmp_path, name):
    shutil.copy(SECOND / "fod.safetensors", tmp_path / name)
    result = invoke(
        "train", SECOND / "pairs", "--init", tmp_path / name, "--steps", 1, "-o", tmp_path, "--force"
    )
    assert (result.exit_code, "is an input" in result.output) == (1, True)
    assert content(tmp_path) == {tmp_path / name: (SECOND / "fod.safetensors").read_bytes()}


def test_a_kill_among_the_results_needs_no_force(tmp_path):
    command = ["train", SECOND / "pairs", "--recipe", SECOND / "recipe.toml", "-o", tmp_path, "--threads", 1]
    killed_at_move(6, lambda: run(*command))
    assert 0 < len(names(tmp_path) & {"model.safetensors", "frequency.png"}) < 2
    run(*command)
    assert json.loads((tmp_path / "training.json").read_bytes())["history"][-1]["step"] == 6
