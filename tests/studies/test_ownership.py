"""A study changes only what it wrote, and mixes neither data sets nor models."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import typer

from neurosphere.cli.studies import AnalysisLevel, Study
from neurosphere.cli.terminal import Terminal
from neurosphere.io.records import RECORD
from neurosphere.studies.state import RunState
from neurosphere.studies.tasks import Task


@dataclass(frozen=True)
class Shouting:
    checksum: str = "first"
    model: Path | None = None

    @property
    def settings(self):
        return {"model_sha256": self.checksum}

    def check(self):
        pass

    def process(self, task, folder):
        for ending in "loud.txt", "mask.txt":
            (folder / f"{task.name}_{ending}").write_text(task.inputs["text"].read_text().upper())
        return {"Warnings": [], "Quality": {"snr": 1}}


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    def run_locally(batch, tasks, _):
        for task in tasks:
            try:
                yield batch.state.finish(task, batch.pipeline.process, wait=True)
            except OSError as error:
                yield batch.state.fail(task, error)

    monkeypatch.setattr("neurosphere.studies.local.run_locally", run_locally)


def site(root, **texts):
    root.mkdir(exist_ok=True)
    for label, text in texts.items():
        (root / f"sub-{label}").write_text(text)
    return root


def tasks_of(root, labels="*"):
    paths = sorted(root.glob(f"sub-{labels}"))
    return [Task(path.name, Path(path.name, f"{path.name}_done.json"), {"text": path}) for path in paths]


def run(root, out, pipeline=None, labels="*", **options):
    study = Study(Terminal(True), root, out, AnalysisLevel.PARTICIPANT, **options)
    study.run_participants(pipeline or Shouting(), tasks_of(root, labels))


def summarise(root, out):
    Study(Terminal(True), root, out, AnalysisLevel.GROUP).run_group(
        tasks_of(root), "quality", "", {"snr": "SNR"}
    )


def contents(out):
    return {
        path: path.read_bytes() for path in out.rglob("*") if path.is_file() and ".work" not in path.parts
    }


@pytest.fixture(params=["with records", "from before records"])
def done(request, tmp_path):
    run(site(tmp_path / "siteA", a="one", b="two"), tmp_path / "out")
    for record in list(tmp_path.rglob(RECORD)) if request.param == "from before records" else ():
        record.unlink()
    return tmp_path / "siteA", tmp_path / "out"


def test_another_data_sets_subject_of_the_same_name_is_refused(done, tmp_path):
    out, other = done[1], site(tmp_path / "siteB", a="other", c="three")
    before = contents(out)
    with pytest.raises(FileExistsError, match=r"holds sub-a of another data set.*siteA"):
        run(other, out)
    assert contents(out) == before
    run(other, out, labels="c")
    run(other, out, force=True)
    assert [(out / f"sub-{x}/sub-{x}_loud.txt").read_text() for x in "abc"] == ["OTHER", "TWO", "THREE"]


def test_a_moved_study_is_the_same_one_even_if_a_scan_has_changed(done, tmp_path):
    run(site(shutil.move(done[0], tmp_path / "moved"), a="new"), done[1])
    assert (done[1] / "sub-a/sub-a_loud.txt").read_text() == "NEW"


def test_a_result_that_has_lost_its_sidecar_is_redone(done):
    (done[1] / "sub-a/sub-a_done.json").unlink()
    run(*done)
    assert RunState(done[1], done[0], Shouting().settings).finished(tasks_of(done[0])[0])


def test_a_users_own_file_is_kept(done, capsys):
    root, out = done
    (out / "sub-c").mkdir()
    (out / "sub-c/sub-c_mask.txt").write_text("mine")
    with pytest.raises(typer.Exit):
        run(site(root, c="three"), out)
    assert "sub-c_mask.txt already exists" in capsys.readouterr().err
    assert contents(out / "sub-c") == {out / "sub-c/sub-c_mask.txt": b"mine"}
    run(root, out, force=True)
    assert (out / "sub-c/sub-c_mask.txt").read_text() == "THREE"


def test_an_output_that_was_edited_is_kept_as_a_copy_when_it_is_redone(done):
    (done[1] / "sub-a/sub-a_mask.txt").write_text("corrected by hand")
    run(*done)
    assert (done[1] / "sub-a/sub-a_mask.txt").read_text() == "ONE"
    assert [path.read_text() for path in done[1].glob("logs/edited/*/*")] == ["corrected by hand"]


def test_an_edited_output_stays_when_the_new_result_lacks_it(done):
    def process(task, folder):
        (folder / "sub-a_other.txt").write_text("other")
        return {"Warnings": []}

    root, out = done
    (out / "sub-a/sub-a_mask.txt").write_text("corrected by hand")
    RunState(out, root, {}).finish(tasks_of(root)[0], process, wait=True)
    assert {path.read_text() for path in out.glob("sub-a/*.txt")} == {"other", "corrected by hand"}


def test_two_models_are_never_mixed(done):
    root, out = done
    before, chosen = contents(out), Shouting("second", Path("tuned"))
    site(root, c="three")
    for pipeline, options in (
        (Shouting("second"), {}),
        (chosen, {"labels": "c"}),
        (Shouting("second"), {"labels": "a", "force": True}),
    ):
        with pytest.raises(ValueError, match=r"begun with another model.*redo the whole study"):
            run(root, out, pipeline, **options)
    assert contents(out) == before
    for pipeline, force in (chosen, False), (Shouting("third"), True):
        run(root, out, pipeline, force=force)
        models = {
            json.loads(path.read_bytes())["Settings"]["model_sha256"] for path in out.glob("sub-*/s*.json")
        }
        assert models == {pipeline.checksum}


def test_the_group_level_refuses_results_of_two_models(done):
    root, out = done
    RunState(out, root, Shouting("second").settings).finish(tasks_of(root)[0], Shouting().process, wait=True)
    with pytest.raises(ValueError, match="several models"):
        summarise(root, out)


def test_the_group_level_replaces_its_own_table_but_not_the_users(tmp_path):
    root, out = site(tmp_path / "site", a="one"), tmp_path / "out"
    run(root, out)
    (out / "group").mkdir()
    (out / "group/quality.tsv").write_text("mine")
    with pytest.raises(FileExistsError, match=r"quality\.tsv"):
        summarise(root, out)
    (out / "group/quality.tsv").unlink()
    summarise(root, out)
    run(site(root, b="two"), out)
    summarise(root, out)
    assert "sub-b" in (out / "group/quality.tsv").read_text()


def test_the_group_level_keeps_a_table_that_was_edited(done):
    summarise(*done)
    (done[1] / "group/quality.tsv").write_text("edited")
    with pytest.raises(FileExistsError, match=r"quality\.tsv"):
        summarise(*done)
