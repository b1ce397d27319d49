"""A pipeline for the runners' tests, in a module that other processes can import."""

import os
import signal
import time
from dataclasses import dataclass

from neurosphere.errors import suggest
from neurosphere.studies.local import run_locally


@dataclass(frozen=True)
class Copying:
    suffix: str
    model = None

    @property
    def settings(self):
        return {"suffix": self.suffix}

    def start(self, slot, threads):
        def process(task, folder):
            text, starts = task.inputs["text"].read_text(), task.inputs["text"].with_name("starts")
            (folder / f"copy.{self.suffix}").write_text(text)
            with starts.open("a") as file:
                file.write(f"{task.name}\n")
            if text == "refuse":
                raise suggest(ValueError("refused"), "shell", "bvec_rule")
            if text == "bug":
                raise ZeroDivisionError
            if text == "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            hang = text == "hang once" and starts.read_text().split().count(task.name) == 1
            time.sleep(600 if hang else 0.2 * (text == "slow"))
            return {"Warnings": [], "Threads": [threads, os.environ.get("OMP_NUM_THREADS")]}

        return process


def drain(batch, tasks):
    list(run_locally(batch, tasks, 1))
