"""A model-based test: after any history, a command that succeeds leaves the results of a fresh run."""

import os
import random
import shutil
import signal
import subprocess
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.workflow.project import (
    Project,
    parse_model_jobs,
    read_result_values,
    request_failure,
    start_hanging_run,
)

TARGET = "results/summary.parquet"


class Inputs(NamedTuple):
    lr: float = 0.01
    goal_count: int = 1
    prompt: str = "Buy it."


class Workspace:
    def __init__(self, directory, model_directory):
        self.project = Project(directory, model_directory, studies={"scaling": ["mine"]})
        shutil.copy(Path(__file__).with_name("interruptible.py"), directory)

    def set_inputs(self, inputs):
        method = {"kind": "interruptible.py:InterruptibleImitation", "training": {"lr": inputs.lr}}
        self.project.config["methods"] = {"mine": method | {"agent": {"prompt_file": "prompt.txt"}}}
        self.project.config["evaluation"] = {"goals": inputs.goal_count}
        prompt_path = self.project.directory / "prompt.txt"
        prompt_path.write_text(inputs.prompt)
        os.utime(prompt_path, (0, 0))  # the same size and mtime as the file that it replaces

    def read_values(self):
        return read_result_values(self.project.directory / "results")


def run_sequence(tmp_path, model_directory, rng, operations):
    @cache
    def compute_fresh_values(inputs):
        fresh = Workspace(tmp_path / "-".join(map(str, inputs)), model_directory)
        fresh.set_inputs(inputs)
        fresh.project.run(TARGET)
        return fresh.read_values()

    workspace, inputs = Workspace(tmp_path / "workspace", model_directory), Inputs()
    workspace.set_inputs(inputs)
    workspace.project.run(TARGET)
    finished_inputs, previous_values = [inputs], workspace.read_values()
    for index, operation in enumerate(operations):
        project, is_finished = workspace.project, inputs in finished_inputs
        match operation:
            case "change_setting":
                inputs = rng.choice(
                    [
                        inputs._replace(lr=0.02 if inputs.lr == 0.01 else 0.01),
                        inputs._replace(goal_count=3 - inputs.goal_count),
                    ]
                )
            case "replace_input":
                inputs = inputs._replace(prompt="Get it." if inputs.prompt == "Buy it." else "Buy it.")
            case "go_back":
                inputs = rng.choice([other for other in finished_inputs if other != inputs] or [inputs])
            case "copy":
                workspace = Workspace(tmp_path / f"copy{index}", model_directory)
                subprocess.run(
                    ["cp", "-r", project.directory / "results", workspace.project.directory], check=True
                )
            case "fail" if not is_finished:
                with request_failure(project):
                    assert "requested failure" in project.run(TARGET, fails=True)
                assert workspace.read_values() == previous_values
            case "kill" if not is_finished:
                with start_hanging_run(project, TARGET) as process:
                    os.killpg(process.pid, rng.choice([signal.SIGKILL, signal.SIGTERM]))
                assert workspace.read_values() == previous_values
            case "run":
                model_jobs = parse_model_jobs(project.run(TARGET))
                assert bool(model_jobs) != is_finished
                previous_values = workspace.read_values()
                assert previous_values == compute_fresh_values(inputs)
                finished_inputs.append(inputs)
        workspace.set_inputs(inputs)


def test_short_sequence_gives_the_values_of_a_fresh_run(tmp_path, llama_directory):
    operations = ["replace_input", "fail", "change_setting", "kill", "copy", "run", "go_back", "run"]
    run_sequence(tmp_path, llama_directory, random.Random(0), operations)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_random_sequence_gives_the_values_of_a_fresh_run(tmp_path, llama_directory, seed):
    rng = random.Random(seed)
    choices = ["change_setting", "replace_input", "go_back", "copy", "fail", "kill", "run"]
    run_sequence(tmp_path, llama_directory, rng, [*rng.choices(choices, [2, 2, 1, 1, 2, 2, 2], k=20), "run"])
