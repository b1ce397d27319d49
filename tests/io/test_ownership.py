"""A run changes only what it owns."""

import json
import shutil

import pytest

from neurosphere.io.files import reading
from neurosphere.io.outputs import staged_file, staged_output
from neurosphere.io.reads import noting_reads, reading_own_files
from neurosphere.io.records import RECORD, read_record, run_that_wrote
from tests.kills import killed_at_move


def write(folder, names, kind="result", text="new", reads=(), force=False, **options):
    with noting_reads(), staged_output(folder, kind, force=force, **options) as staging:
        for path in reads:
            with reading(path):
                pass
        for name in names:
            (staging / name).write_text(text)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if not path.name.startswith(".")}


@pytest.fixture
def out(tmp_path):
    write(tmp_path / "out", "ab", text="old")
    return tmp_path / "out"


def test_a_result_replaces_the_whole_earlier_one_of_its_kind_and_nothing_else(out, tmp_path):
    write(out, "c", kind="other", text="other")
    (out / "notes").write_text("mine")
    copy = shutil.copytree(out, tmp_path / "copy", copy_function=shutil.copyfile)
    for folder in out, copy:
        write(folder, "ad", force=True)
        assert contents(folder) == {"a": "new", "d": "new", "c": "other", "notes": "mine"}


def test_without_force_two_results_are_not_mixed(out, refused):
    refused(lambda: write(out, "cd"), out / "a", kind=FileExistsError, setting="force")
    assert contents(out) == {"a": "old", "b": "old"}


def test_a_file_that_the_user_has_edited_is_no_longer_stale(out):
    (out / "b").write_text("odd")
    assert (run_that_wrote(out / "a").kind, run_that_wrote(out / "b")) == ("result", None)
    write(out, "a", force=True)
    assert contents(out) == {"a": "new", "b": "odd"}


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
@pytest.mark.parametrize("announced", [[], ["a"]])
def test_an_input_is_never_replaced_under_any_name(out, tmp_path, refused, link, announced):
    getattr(tmp_path / "alias", link)(out / "a")

    def run():
        with (
            staged_output(out, "result", force=True, names=announced) as staging,
            reading(tmp_path / "alias"),
        ):
            assert not announced, "the refusal should come before the work"
            (staging / "a").write_text("new")

    refused(run, "alias is an input", kind=FileExistsError)
    assert contents(out) == {"a": "old", "b": "old"}


def test_what_was_read_before_the_output_was_opened_counts_too(out, refused):
    with noting_reads():
        with reading_own_files(), reading(out / "b"):
            pass
        with reading(out / "a"):
            pass
        refused(staged_file(out / "a", force=True).__enter__, "is an input", kind=FileExistsError)
        write(out, "b", force=True)
    assert contents(out) == {"a": "old", "b": "new"}  # stale, but an input


def test_the_record_knows_when_an_input_has_changed(tmp_path):
    (source := tmp_path / "source").write_text("one")
    write(tmp_path / "out", "a", reads=[source])
    run = run_that_wrote(tmp_path / "out/a")
    assert list(run.inputs) == [str(source)]
    source.write_text("one")
    assert run.has_same_inputs()
    source.write_text("two")
    assert not run.has_same_inputs()


def test_updating_replaces_our_files_but_not_the_users(out, refused):
    (out / "c").write_text("mine")
    refused(lambda: write(out, "ac", update=True), out / "c", kind=FileExistsError)
    write(out, "ad", update=True, keep=["b"])
    assert contents(out) == {"a": "new", "b": "old", "c": "mine", "d": "new"}
    assert read_record(out)["result"].files.keys() == set("abd")


def test_updating_keeps_a_file_that_the_user_has_edited(out, refused):
    (out / "a").write_text("odd")
    refused(lambda: write(out, "ab", update=True), "has been edited", kind=FileExistsError, setting="force")
    assert contents(out) == {"a": "odd", "b": "old"}


def test_a_copied_or_moved_folder_is_held_to_its_own_inputs(out, tmp_path):
    (out / "white").write_text("one")
    write(out, "a", reads=[out / "white"], force=True)
    (shutil.copytree(out, tmp_path / "copy") / "white").write_text("two")
    assert not run_that_wrote(tmp_path / "copy/a").has_same_inputs()
    assert run_that_wrote(out.rename(tmp_path / "moved") / "a").has_same_inputs()


def test_a_file_that_two_results_share_stays_until_neither_has_it(out):
    write(out, "bc", kind="other", text="old", update=True)
    write(out, "a", force=True)
    assert "b" in contents(out)
    write(out, "c", kind="other", force=True)
    assert "b" not in contents(out)


def test_a_result_from_before_records_is_replaced_whole(out):
    (out / RECORD).unlink()
    (out / "notes").write_text("mine")
    write(out, "a", force=True, unrecorded={"result": ["a", "b", "missing"]})
    assert contents(out) == {"a": "new", "notes": "mine"}


@pytest.mark.parametrize("moves", range(1, 6))
def test_after_a_kill_no_two_runs_are_mixed_and_the_next_needs_no_force(out, moves):
    killed_at_move(moves, lambda: write(out, "ac", force=True))
    assert len(set(contents(out).values())) <= 1
    assert not read_record(out)["result"].complete
    write(out, "ad", text="third")
    assert contents(out) == {"a": "third", "d": "third"}
    assert [path.name for path in out.glob(".*")] == [RECORD]


def test_a_record_cannot_reach_outside_its_folder(out, tmp_path):
    shutil.copy(out / "b", tmp_path / "b")
    (out / RECORD).write_text((out / RECORD).read_text().replace('"b":', '"../b":'))
    write(out, "a", force=True)
    assert (tmp_path / "b").exists()


def test_a_newer_record_is_refused(out, refused):
    (out / RECORD).write_text(json.dumps({"format_version": 2}))
    refused(lambda: write(out, "a", force=True), "upgrade")
