"""The run state and the runners, with a pipeline that copies text and can be told to misbehave."""

import json
import multiprocessing
import os
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from neurosphere.errors import settings_of
from neurosphere.io.records import RECORD
from neurosphere.studies import slurm as cluster
from neurosphere.studies.local import Batch, run_locally
from neurosphere.studies.state import RunState
from neurosphere.studies.tasks import Task
from tests.kills import killed_at_move
from tests.studies.copying import Copying, drain


class Study:
    def __init__(self, folder, texts):
        self.source, self.out = folder / "in", folder / "it's an $(touch hacked) `é`"
        self.source.mkdir()
        self.tasks = [
            Task(name, Path(name, f"{name}.json"), {"text": self.source / name})
            for name in (f"sub-{number}" for number in range(len(texts)))
        ]
        for task, text in zip(self.tasks, texts, strict=True):
            task.inputs["text"].write_text(text)

    def batch(self, suffix="txt"):
        pipeline = Copying(suffix)
        return Batch(pipeline, RunState(self.out, self.source, pipeline.settings))

    def run(self, jobs=1, **settings):
        outcomes = {each.name: each for each in run_locally(self.batch(**settings), self.tasks, jobs)}
        self.messages = [outcomes[task.name].messages for task in self.tasks]
        return [outcomes[task.name].state for task in self.tasks]

    def starts(self):
        path = self.source / "starts"
        return Counter(path.read_text().split() if path.exists() else [])


@pytest.fixture(autouse=True)
def importable(monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath), prepend=os.pathsep)


def until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_no_kind_of_failure_stops_the_others_and_only_failures_are_redone(tmp_path):
    study = Study(tmp_path, ["refuse", "a", "crash", "bug", "b"])
    assert study.run() == ["failed", "finished", "failed", "failed", "finished"]
    assert "SIGKILL" in study.messages[2][0]
    assert "ZeroDivisionError" in study.messages[3][0]
    assert not (study.out / "sub-0").exists()
    for cause in study.messages[0][0], study.batch().state.failure(study.tasks[0]):  # the latter for Slurm
        assert (cause, settings_of(cause)) == ("refused", ("shell", "bvec_rule"))
    (study.source / "sub-2").write_text("mended")
    assert study.run(jobs=2) == ["failed", "kept", "finished", "failed", "kept"]
    assert {path.stem for path in study.out.glob("logs/failed/*")} == {"sub-0", "sub-3"}


def test_what_outdates_a_result(tmp_path):
    study = Study(tmp_path, "abcdef")
    study.run()
    source, was = study.source, (study.source / "sub-1").stat()
    (source / "sub-0").write_text("a")  # touched, but the same
    (source / "sub-1").write_text("x")
    os.utime(source / "sub-1", ns=(was.st_atime_ns, was.st_mtime_ns))
    (study.out / "sub-2/copy.txt").unlink()
    (study.out / "sub-3/copy.txt").write_text("")
    (study.out / "sub-4/sub-4.json").write_text("{")
    assert study.run() == ["kept", *["finished"] * 4, "kept"]
    study.batch().state.outdate(study.tasks[0])
    assert study.run() == ["finished", *["kept"] * 5]
    assert study.run(suffix="md") == ["finished"] * 6
    assert {path.name for path in (study.out / "sub-1").iterdir()} == {RECORD, "copy.md", "sub-1.json"}


def test_a_result_outlives_datalad_drop_and_a_failed_redo(tmp_path):
    study = Study(tmp_path, "ab")
    (study.source / "sub-0").rename(tmp_path / "annexed")
    (study.source / "sub-0").symlink_to(tmp_path / "annexed")
    study.run()
    (tmp_path / "annexed").unlink()
    (study.source / "sub-1").write_text("refuse")
    assert study.run() == ["kept", "failed"]
    assert (study.out / "sub-1/copy.txt").read_text() == "b"
    assert study.run(suffix="md")[0] == "failed"
    assert "datalad get" in study.messages[0][0]


def test_a_newer_sidecar_is_not_replaced(tmp_path):
    study = Study(tmp_path, "a")
    (study.out / "sub-0").mkdir(parents=True)
    (study.out / "sub-0/sub-0.json").write_text('{"FormatVersion": 2}')
    assert study.run() == ["failed"]
    assert "upgrade" in study.messages[0][0]


@pytest.mark.parametrize("steps", range(6))
def test_a_kill_between_any_two_moves_is_mended_by_the_next_run(tmp_path, steps):
    study = Study(tmp_path, "a")
    (task,), old, new = study.tasks, study.batch(), study.batch("md")
    old.state.finish(task, old.pipeline.start(0, 1), wait=False)
    killed_at_move(steps, lambda: new.state.finish(task, new.pipeline.start(0, 1), wait=False))
    assert not (old.state.finished(task) and (study.out / "sub-0/copy.md").exists())
    assert not new.state.finished(task)
    new.state.finish(task, new.pipeline.start(0, 1), wait=False)
    assert new.state.finished(task)
    assert {path.name for path in (study.out / "sub-0").iterdir()} == {RECORD, "copy.md", "sub-0.json"}


def test_concurrent_runs_do_each_task_once(tmp_path):
    study = Study(tmp_path, ["slow"] * 12)
    with ThreadPoolExecutor() as pool:
        states = list(pool.map(study.run, [1, 2, 2]))
    assert all(sorted(each) == ["finished", "kept", "kept"] for each in zip(*states, strict=True))
    assert set(study.starts().values()) == {1}


def test_a_killed_run_takes_its_workers_along_and_can_be_completed(tmp_path):
    study = Study(tmp_path, ["a", "hang once", "b"])
    run = multiprocessing.get_context("spawn").Process(target=drain, args=(study.batch(), study.tasks))
    run.start()
    until(lambda: study.starts()["sub-1"])
    os.kill(run.pid, signal.SIGKILL)
    run.join()
    assert not (study.out / "sub-1").exists()
    assert study.run() == ["kept", "finished", "finished"]  # an orphan would hold its lock for ever
    assert not list(study.out.glob(".work/*/*"))


def test_threads_follow_the_allocation(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    study = Study(tmp_path, "a")
    study.run()
    assert json.loads((study.out / "sub-0/sub-0.json").read_bytes())["Threads"] == [1, "1"]


def on_slurm(study, elements, **request):
    return cluster.submit(study.batch(), study.tasks, elements, cluster.Request(**request))


def states(study, job):
    return [
        each.state for each in sorted(cluster.follow(study.batch(), study.tasks, job), key=lambda x: x.name)
    ]


def test_an_array_is_cancelled_and_submitted_again(tmp_path, slurm, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = Study(tmp_path, ["a", "b", "hang once", "refuse"])
    job = on_slurm(study, 2, partition="debug", memory="1G", time="1:10:00", requeues=0)
    until(lambda: study.starts()["sub-2"] and study.batch().state.failure(study.tasks[3]))
    shown = subprocess.check_output(["scontrol", "show", "job", f"{job}_0"], text=True).split()
    assert {"TimeLimit=01:10:00", "MinMemoryNode=1G", "Requeue=0", "ArrayTaskId=0"} <= set(shown)
    subprocess.run(["scancel", job], check=True)
    assert states(study, job) == ["finished", "finished", "failed", "failed"]
    assert "ended before it was done" in study.batch().state.failure(study.tasks[2])
    assert states(study, on_slurm(study, 2)) == ["finished", "finished", "finished", "failed"]
    assert study.starts() == {"sub-0": 1, "sub-1": 1, "sub-2": 2, "sub-3": 2}
    assert json.loads((study.out / "sub-0/sub-0.json").read_bytes())["Threads"] == [1, "1"]
    assert {path.name for path in tmp_path.iterdir()} == {"in", study.out.name}


def test_an_element_goes_on_after_its_time_limit(tmp_path, slurm):
    study = Study(tmp_path, ["a", "hang once", "b"])
    job = on_slurm(study, 1, time="5")
    until(lambda: study.starts()["sub-1"])
    subprocess.run(["scancel", "--signal=USR2", job], check=True)  # what Slurm sends near the limit
    assert states(study, job) == ["finished"] * 3
    assert study.starts() == {"sub-0": 1, "sub-1": 2, "sub-2": 1}


def test_a_second_step_waits_for_the_first(tmp_path, slurm):
    study = Study(tmp_path, ["hang once"])
    first = on_slurm(study, 1, requeues=0)
    second = cluster.submit(study.batch(), study.tasks, 1, cluster.Request(), after=[first])
    assert f"Dependency=afterany:{first}" in subprocess.check_output(
        ["scontrol", "show", "job", second], text=True
    )
    until(lambda: study.starts()["sub-0"])
    subprocess.run(["scancel", first], check=True)
    assert states(study, second) == ["finished"]


def test_slurms_refusal_is_passed_on(tmp_path, slurm):
    with pytest.raises(ValueError, match=r"(?i)invalid partition"):
        on_slurm(Study(tmp_path, "a"), 1, partition="none; touch x")


@pytest.mark.parametrize(
    ("asked", "folder", "cause"),
    [
        ({"partition": "a\nb"}, "out", "control"),
        ({}, "100%j", "its %"),
        ({"time": "2h"}, "out", "time limit"),
    ],
)
def test_what_a_job_script_cannot_carry_is_refused(asked, folder, cause):
    with pytest.raises(ValueError, match=cause):
        cluster.check_request(cluster.Request(**asked), Path(folder))
