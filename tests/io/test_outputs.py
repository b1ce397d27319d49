"""Outputs appear whole or not at all, and a failure loses nothing."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from neurosphere.io.outputs import sole_writer, staged_file, staged_output
from neurosphere.io.records import RECORD

NAMES = ["a.txt", "b.txt", "sub/c.txt"]
OLD = {"a.txt": "old", "b.txt": "old", "notes.txt": "mine"}


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != RECORD)
    return {file.relative_to(folder).as_posix(): file.read_text() for file in files}


def write(folder, *, force=False, then=lambda: None):
    with staged_output(folder, "letters", force=force, names=NAMES) as staging:
        (staging / "sub").mkdir()
        for name in NAMES:
            (staging / name).write_text("new")
        then()


def raising(error):
    def fail():
        raise error

    return fail


@pytest.fixture
def used(tmp_path):
    for name, text in OLD.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def test_files_appear_only_at_the_end(tmp_path):
    folder, seen = tmp_path / "new" / "out", []
    write(folder, then=lambda: seen.extend((folder / name).exists() for name in NAMES))
    assert seen == [False] * 3
    assert contents(folder) == dict.fromkeys(NAMES, "new")
    assert sorted(file.name for file in folder.iterdir()) == [RECORD, "a.txt", "b.txt", "sub"]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt, FileNotFoundError])
def test_a_failure_leaves_nothing_and_loses_nothing(used, error):
    for folder in (used, used / "new" / "out"):
        with pytest.raises(error):
            write(folder, force=True, then=raising(error))
        assert contents(used) == OLD
        assert len(list(used.iterdir())) == len(OLD)


def test_existing_files_are_refused_before_the_work(used, refused):
    work = raising(AssertionError("the work began"))
    refused(lambda: write(used, then=work), used / "a.txt", setting="force", kind=FileExistsError)
    assert contents(used) == OLD


def test_force_replaces_only_what_is_written(used):
    write(used, force=True)
    assert contents(used) == OLD | dict.fromkeys(NAMES, "new")


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    with pytest.raises(FileExistsError):
        write(tmp_path, then=lambda: (tmp_path / "b.txt").write_text("another job"))
    assert contents(tmp_path) == {"b.txt": "another job"}


@pytest.mark.parametrize("failing_move", range(6))
def test_a_failed_move_brings_the_old_files_back(used, monkeypatch, refused, failing_move):
    replace, versions = Path.replace, []

    def unreliable(source, target):
        versions.append({(used / name).read_text() for name in NAMES if (used / name).exists()})
        if len(versions) == failing_move + 1:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", unreliable)
    refused(lambda: write(used, force=True), used, "cannot be written")
    assert contents(used) == OLD
    assert {"old", "new"} not in versions


def test_a_full_disk_gets_one_line(used, refused):
    full = raising(OSError(errno.ENOSPC, "No space left on device"))
    refused(lambda: write(used, force=True, then=full), used, "No space left")
    assert contents(used) == OLD


def test_a_write_that_a_library_reports_in_its_own_words_names_the_file(tmp_path):
    code = (
        "import resource, sys, numpy; from neurosphere.io.outputs import staged_output\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16))\n"
        "with staged_output(sys.argv[1], 'arrays', force=False) as staging:\n"
        "    for size in 10, 10**5: numpy.save(staging / f'{size}.npy', numpy.zeros(size))"
    )
    answer = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True)
    assert f"{tmp_path / '100000.npy'} cannot be written (File too large)" in answer.stderr.splitlines()[-1]
    assert not list(tmp_path.iterdir())


def test_a_wrong_kind_of_thing_in_the_way_is_kept(used, refused):
    refused(lambda: write(used / "notes.txt", force=True), "notes.txt", "a file is in its place")
    (used / "sub" / "c.txt").mkdir(parents=True)
    refused(lambda: write(used, force=True), "c.txt is a folder", kind=FileExistsError)
    assert contents(used) == OLD


def test_a_single_file(used):
    with pytest.raises(FileExistsError), staged_file(used / "a.txt", force=False):
        pass
    with staged_file(used / "a.txt", force=True) as path:
        path.write_text("new")
        assert (path.name, (used / "a.txt").read_text()) == ("a.txt", "old")
    assert contents(used) == OLD | {"a.txt": "new"}


def test_what_a_killed_run_staged_is_cleared_but_not_a_living_runs(tmp_path):
    code = (
        "import os, sys; from neurosphere.io.outputs import staged_file\n"
        "with staged_file(sys.argv[1], force=False) as path: path.write_text('half'); os.kill(os.getpid(), 9)"
    )
    with staged_file(tmp_path / "slow.txt", force=False) as living:
        living.write_text("slow")
        subprocess.run([sys.executable, "-c", code, tmp_path / "a.txt"], check=False)
        assert "half" in contents(tmp_path).values()
        write(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {RECORD, "a.txt", "b.txt", "slow.txt", "sub"}


@pytest.mark.parametrize("name", [".partial-volume", ".partial-0123456789ab"])
def test_a_users_folder_that_is_named_like_staging_is_kept(tmp_path, name):
    (tmp_path / name).mkdir()
    (tmp_path / name / "notes.txt").write_text("mine")
    write(tmp_path)
    assert contents(tmp_path / name) == {"notes.txt": "mine"}


def test_a_file_system_without_locks_is_written_and_nothing_is_cleared(tmp_path, monkeypatch):
    monkeypatch.setattr("filelock.FileLock.acquire", lambda _: raising(OSError(errno.ENOLCK, "No locks"))())
    (tmp_path / ".partial-0123456789ab").mkdir()
    (tmp_path / ".partial-0123456789ab.lock").mkdir()
    write(tmp_path)
    assert contents(tmp_path) == dict.fromkeys(NAMES, "new")
    assert (tmp_path / ".partial-0123456789ab").exists()


def test_a_held_folder_is_refused_to_others(tmp_path, refused):
    with sole_writer(tmp_path / "run"):
        refused(sole_writer(tmp_path / "run").__enter__, "another process is writing", kind=FileExistsError)
        refused(sole_writer(tmp_path / "run").__enter__, "another process is writing", kind=FileExistsError)
    with sole_writer(tmp_path / "run"):
        pass
    assert not contents(tmp_path)
