"""The recipes and job scripts, as a user without a checkout gets and runs them."""

import os
import subprocess

from tests.commands import cortex, fod, names


def test_they_are_copied_whole(tmp_path, request):
    fod.run("recipes", "-o", tmp_path)
    originals = [path for path in (request.config.rootpath / "pipelines").iterdir() if path.is_file()]
    assert {"study.sbatch", "neurosphere.def", "tune.toml"} <= names(tmp_path)
    assert all((tmp_path / path.name).read_bytes() == path.read_bytes() for path in originals)
    assert "--force" in cortex.invoke("recipes", "-o", tmp_path).output


def test_the_container_is_given_every_path_of_the_command(tmp_path, request):
    for name in "work", "bin", "scratch/my study", "models":
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "scratch/my study")
    (model := tmp_path / "models/m.safetensors").touch()
    (tmp_path / "bin/apptainer").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "bin/apptainer").chmod(0o755)
    own = ["../link", str(tmp_path / "new/out"), f"--model={model}", "--jobs", "2"]
    words = subprocess.check_output(
        ["bash", request.config.rootpath / "pipelines/study.sbatch", "fod", *own],
        env={"PATH": f"{tmp_path / 'bin'}:{os.defpath}", "NEUROSPHERE_IMAGE": "n.sif"},
        cwd=tmp_path / "work",
        text=True,
    ).splitlines()
    bound = {words[number + 1] for number, word in enumerate(words) if word == "--bind"}
    expected = "work", "link", "scratch/my study", "new/out", "models/m.safetensors"
    assert bound == {str(tmp_path / name) for name in expected}
    assert words[words.index("n.sif") :] == [
        "n.sif",
        "neurosphere-fod",
        "bids",
        *own[:2],
        "participant",
        *own[2:],
    ]
