"""Tests `kind: own` on the manual's example, which tests edit to introduce a defect or another reward."""

import json
import random
import re
import runpy
import shlex
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from itertools import islice
from pathlib import Path

import pytest
import yaml
from pydantic import ValidationError

from pipeline import tables
from pipeline.agents.rollout import run_episode
from pipeline.agents.settings import AgentSettings
from pipeline.common.errors import InputError
from pipeline.envs.base import Evaluation
from pipeline.envs.own import SETTINGS
from pipeline.experience.branches import RolloutSettings, collect_branches
from pipeline.experience.collection import Experience
from pipeline.experience.demonstrations import generate_expert_episodes, run_expert_episode
from pipeline.records import Episode
from tests.envs.support import ConcurrentContract, prepare_and_open, start_episode
from tests.support import (
    ROOT,
    build_method,
    create_model_context,
    create_scripted_context,
    load_default_config,
)
from tests.workflow.project import Project

MANUAL = (ROOT / "docs/own-environment.md").read_text()
CODE_BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", MANUAL, re.DOTALL))
ENTRY = yaml.safe_load(CODE_BLOCKS["yaml"])["envs"]["doors"]
# Fragments of the example's source code.
ROUTE_SAMPLING = "self.np_random.choice(1000, 3, replace=False)"
WRONG_DOOR_RESULT = '"Nothing opens.", 0, False, False, self.info'
RIGHT_DOOR_REWARD = "float(not self.route)"
FIRST_OBSERVATION = """f"Open these doors in order: {', '.join(self.route)}.", self.info"""


def record_trajectories():
    with Path("doors.jsonl").open("w") as file, redirect_stdout(file):
        runpy.run_path("doors.py", run_name="__main__")


@pytest.fixture(autouse=True)
def example_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("doors.py").write_text(CODE_BLOCKS["python"])
    record_trajectories()


def edit_source(old_text, new_text):
    source = Path("doors.py").read_text()
    assert old_text in source
    Path("doors.py").write_text(source.replace(old_text, new_text))


def set_route_sampling(expression):
    edit_source(ROUTE_SAMPLING, expression)
    record_trajectories()


def read_trajectory_rows():
    return list(map(json.loads, Path("doors.jsonl").read_text().splitlines()))


def write_trajectory_rows(rows):
    Path("doors.jsonl").write_text("\n".join(map(json.dumps, rows)))


def open_env(**overrides):
    return prepare_and_open(SETTINGS(**ENTRY | overrides), Path("data"))


def list_demonstrations(env, split="train"):
    return list(generate_expert_episodes(env, split, 15, 0))


class TestOwn(ConcurrentContract):
    @pytest.fixture(params=["replay", "deepcopy"])
    def settings(self, request):
        return SETTINGS(**ENTRY, branching=request.param)

    @pytest.fixture
    def prepared_directory(self, settings):
        settings.prepare(None, Path("data"))
        return Path("data")

    @pytest.fixture
    def env(self, settings, prepared_directory):
        return settings.open(prepared_directory)


def test_manual_documents_every_key():
    assert all(re.search(rf"\b{key}[`:]", MANUAL) for key in SETTINGS.model_fields)


def test_manual_example_has_no_duplicate_tasks():
    env = open_env()
    assert set(env.get_measures().values()) == {0}
    assert [len(env.goals(split)) for split in ("validation", "test")] == [9, 200]
    assert len(list_demonstrations(env)) == 90


def test_manual_example_collects_branches_trains_and_evaluates(llama_directory):
    settings = load_default_config(**yaml.safe_load(CODE_BLOCKS["yaml"])).envs["doors"]
    assert settings.list_source_files(None) == [Path("doors.py"), Path("doors.jsonl")]
    assert not settings.has_test_expert
    env = open_env()
    context, trainer = create_model_context(env, llama_directory)
    demonstrations, validation = (
        list(islice(generate_expert_episodes(env, split, 15, 0), 1)) for split in ("train", "validation")
    )
    demonstrations[0].demonstration_index, validation[0].demonstration_index = 0, -1
    (branches,) = context.run(
        [collect_branches(context, RolloutSettings(temperatures=[]), demonstrations[0])]
    )
    assert len(branches) == 3 * 3
    assert {branch.summary for branch in branches if branch.source == "admissible"} == {"Nothing opens."}
    assert branches[-3].summary == "The episode ends."
    method = build_method("il", restricted=True)
    method.train(context, trainer, Experience(demonstrations, validation))
    (episode,) = method.evaluate(context, Experience(), env.goals("test")[:1])
    assert episode.status != "env_error" and episode.turns[0].page.startswith("Open these doors")


@pytest.mark.slow
def test_workflow_runs_manual_example_and_reruns_after_source_edit(tmp_path, llama_directory):
    record_line, run_line = CODE_BLOCKS["sh"].splitlines()
    record_command, output_path = record_line.split(" > ")
    Path(output_path).write_bytes(subprocess.check_output([sys.executable, *shlex.split(record_command)[1:]]))
    assert shlex.split(run_line) == ["snakemake", "all", "--configfile", "doors.yaml"]
    project = Project(tmp_path, llama_directory, **yaml.safe_load(CODE_BLOCKS["yaml"]))
    project.config["envs"]["doors"]["max_steps"] = 3
    # One method per family; the miniature study covers the others.
    project.config["studies"] = {
        "scaling": ["act", "et"],
        "prompted": ["react"],
        "early_experience": ["il", "iwm", "sr"],
        "rl": ["grpo_il"],
        "cer": ["cer_offline"],
        "design_a": [],
        "lifetime": ["frozen", "hybrid"],
        "more_lifetimes": ["cer_hybrid"],
    }
    project.run("all")
    results = tmp_path / "results/doors/tiny"
    for cell in ("act/N0", "et/N2", "iwm/N2", "sr/N2", "grpo_il/N2", "cer_offline/N2", "lifetime/hybrid"):
        episodes = tables.read(results / cell / "seed0/episodes.parquet", Episode)
        assert len(episodes) == 3
        assert all(episode.reward is not None and "doors" in episode.task for episode in episodes)
    for page in ("index", "scaling_curve", "early_experience", "lifetime"):
        assert "doors" in (tmp_path / f"results/{page}.html").read_text()
    adapter = "results/doors/tiny/et/N2/seed0/adapter"
    assert "Nothing to be done" in project.run("-n", adapter)
    edit_source("Nothing opens.", "It is locked.")
    assert f"output: {adapter}" in project.run("-n", adapter)


@pytest.mark.parametrize("reference", ["doors.py:Doors", "rooms.doors:Doors", "rooms.doors"])
def test_class_loads_from_file_or_module(reference):
    expected = open_env().get_labels()
    Path("rooms").mkdir()
    Path("rooms/doors.py").write_text(CODE_BLOCKS["python"])
    try:
        assert open_env(environment=reference).get_labels() == expected
        assert SETTINGS(**ENTRY | {"environment": reference}).list_source_files(None)[0].name == "doors.py"
    finally:
        for module in ("rooms", "rooms.doors"):
            sys.modules.pop(module, None)


def test_sibling_module_is_a_source_file_and_changes_checksum():
    Path("layout.py").write_text("DOOR_COUNT = 1000")
    assert Path("layout.py") in SETTINGS(**ENTRY).list_source_files(None)
    checksum = open_env().get_labels()["data_checksum"]
    Path("layout.py").write_text("DOOR_COUNT = 500")
    assert open_env().get_labels()["data_checksum"] != checksum


def test_train_split_excludes_test_seeds_and_example():
    rows = read_trajectory_rows()[:64]
    rows[5]["thoughts"] = ["first", "second", "third"]
    write_trajectory_rows(rows)
    env = open_env(test_seeds=[60, 64], train_seeds=[0, 70])
    assert [turn.thought for turn in env.build_worked_example().turns] == ["first", "second", "third"]
    assert sorted(map(int, env.goals("train") + env.goals("validation"))) == [
        *range(5),
        *range(6, 60),
        *range(64, 70),
    ]
    assert SETTINGS(**ENTRY, test_seeds=[60, 64]).has_test_expert
    assert run_expert_episode(env, "63", 15).success
    assert not SETTINGS(**ENTRY, test_seeds=[60, 65]).has_test_expert
    assert {episode.goal for episode in list_demonstrations(env)} == set(env.goals("train")[:-6])


# Duplicate tasks and trajectories.


def test_held_out_seeds_that_repeat_an_earlier_task_are_removed_and_counted():
    write_trajectory_rows(read_trajectory_rows()[:21])
    example_seed, train_seed, unrecorded_train_seed = 0, int(open_env().goals("train")[0]), 500
    validation_seed, leaked_validation_seed = map(int, open_env().goals("validation"))
    repeated_seeds = {
        leaked_validation_seed: unrecorded_train_seed,
        2000: example_seed,
        2001: train_seed,
        2002: unrecorded_train_seed,
        2003: validation_seed,
    }
    edit_source(
        "reset(seed=seed)\n        self", f"reset(seed={repeated_seeds}.get(seed, seed))\n        self"
    )
    record_trajectories()
    write_trajectory_rows(read_trajectory_rows()[:21])
    env = open_env(test_seeds=[2000, 2006])
    assert (env.goals("validation"), env.goals("test")) == ([str(validation_seed)], ["2004", "2005"])
    assert env.get_measures() == {
        "validation_goals_removed_as_training_duplicates": 1,
        "test_goals_removed_as_training_duplicates": 4,
    }
    with pytest.raises(
        InputError, match=r"exceeds the 2 goals.* test_goals_removed_as_training_duplicates=4"
    ):
        Evaluation(goals=3).select_goals(env)


def test_small_task_space_is_rejected_unless_deduplication_is_disabled():
    set_route_sampling("self.np_random.choice(['red', 'green', 'blue', 'white'], 3)")
    message = "all 9 validation seeds and all 200 test seeds repeat a training task.* only 64 distinct tasks"
    with pytest.raises(InputError, match=f"{message}.*`deduplicate_tasks: false`"):
        open_env()
    env = open_env(deduplicate_tasks=False)
    assert len(env.goals("test")) == 200 and not env.get_measures()
    assert env.get_labels()["deduplicate_tasks"] is False


@pytest.mark.parametrize("key", ["hidden_state", "task"])
def test_info_distinguishes_tasks_with_equal_first_observations(key):
    edit_source(FIRST_OBSERVATION, '"Guess the route.", self.info')
    with pytest.raises(InputError, match=r"only 1 distinct tasks.*info\['hidden_state'\]"):
        open_env()
    edit_source('"Guess the route.", self.info', f'"Guess the route.", {{"{key}": str(self.route)}}')
    assert len(open_env().goals("test")) == 200


def test_duplicate_trajectories_count_once():
    edit_source("reset(seed=seed)\n        self", "reset(seed=1 if seed == 5000 else seed)\n        self")
    rows = read_trajectory_rows()[:4]
    write_trajectory_rows([*rows, *rows, rows[1] | {"seed": 5000}])
    env = open_env()
    demonstrations = list_demonstrations(env) + list_demonstrations(env, "validation")
    assert len({episode.task for episode in demonstrations}) == len(demonstrations) == 3


def test_all_distinct_trajectories_of_a_seed_are_demonstrations():
    rows = read_trajectory_rows()[:4]
    write_trajectory_rows(
        [row | {"actions": ["wait"] * count + row["actions"]} for row in rows for count in range(8)]
    )
    env = open_env()
    demonstrations = list_demonstrations(env)
    assert len(demonstrations) == 2 * 8
    assert list_demonstrations(env) == list_demonstrations(open_env()) == demonstrations


# Scores.


def test_rewards_are_summed_and_scaled_and_info_overrides_defaults():
    edit_source(
        f"{RIGHT_DOOR_REWARD}, not self.route, False, self.info",
        "2, not self.route, False, {'success': True}",
    )
    edit_source(WRONG_DOOR_RESULT, '"Nothing opens.", -1, False, action == "quit", {"valid": True}')
    env = open_env(reward_range=[-2, 8])
    episode = run_expert_episode(env, "1", 15)
    assert (episode.reward, episode.success, episode.details["return"]) == (0.8, True, 6)
    assert [turn.reward for turn in episode.turns] == [2, 2, 2]
    env.reset(options={"goal": "1"})
    assert env.step("quit")[-1]["valid"] and env.outcome().reward == 0.1 and not env.outcome().success
    assert not env.list_admissible_actions() and env.list_action_templates()
    env.step("sing"), env.step("sing")
    with pytest.raises(InputError, match=r"sum to -3, outside `reward_range: \[-2, 8\]`"):
        env.outcome()


@pytest.fixture
def step_penalty_env():
    """Each step gives -1, and the action "crash" raises."""
    edit_source(RIGHT_DOOR_REWARD, "-1")
    edit_source(WRONG_DOOR_RESULT, '1 / 0 if action == "crash" else ("Nothing opens.", -1, False, False, {})')
    return open_env(reward_range=[-15, 0])


@pytest.mark.parametrize(
    ("reply", "status"),
    [("No action here.\n", "step_limit"), ("Action: crash\n", "env_error"), ("Action: wait\n", "loop")],
)
def test_avoiding_steps_scores_below_the_optimal_policy(step_penalty_env, llama_directory, reply, status):
    assert run_expert_episode(step_penalty_env, "1", 15).reward == pytest.approx(0.8)
    context = create_scripted_context(step_penalty_env, llama_directory, lambda request: reply)
    policy = context.create_policy(AgentSettings(loop_guard=1))
    (episode,) = context.run([run_episode(context.env, "1", policy, 15)])
    assert (episode.status, episode.reward, episode.success) == (status, 0, False)


@pytest.mark.parametrize(
    ("reward_range", "expected"),
    [([0, 6], 2 / 6), ([-3, 6], (2 - 14 * 3 / 15 + 3) / 9), ([-30, 6], (2 - 14 * 30 / 15 + 30) / 36)],
)
def test_unfinished_episode_is_charged_for_untaken_steps(reward_range, expected):
    edit_source(RIGHT_DOOR_REWARD, "2")
    env, _ = start_episode(open_env(reward_range=reward_range), "1")
    env.step(next(env.generate_expert_actions(random.Random(0))))
    outcome = env.outcome()
    assert (outcome.reward, outcome.success, outcome.details["return"]) == (pytest.approx(expected), False, 2)


def test_unfinished_score_is_clipped_to_zero():
    edit_source(WRONG_DOOR_RESULT, '"Nothing opens.", -2, False, False, self.info')
    env, _ = start_episode(open_env(reward_range=[-3, 1]), "1")
    env.step("wait")
    assert env.outcome().reward == 0


def test_step_exception_propagates_and_outcome_keeps_reward_so_far(caplog):
    edit_source(RIGHT_DOOR_REWARD, "1")
    edit_source(WRONG_DOOR_RESULT, "{}[action]")
    env, _ = start_episode(open_env(reward_range=[0, 3]), "1")
    assert "raised KeyError" in caplog.text
    env.step(next(env.generate_expert_actions(random.Random(0))))
    with pytest.raises(KeyError):
        env.step("wait")
    assert (env.outcome().reward, env.outcome().success) == (1 / 3, False)


# Threads.


def test_main_thread_only_environment_requires_concurrent_episodes_false():
    edit_source(
        "import gymnasium", "import sqlite3\nimport gymnasium\nDATABASE = sqlite3.connect(':memory:')"
    )
    edit_source("        if action !=", "        DATABASE.execute('select 1')\n        if action !=")
    with pytest.raises(InputError, match="set `concurrent_episodes: false`: ProgrammingError"):
        open_env()
    assert not open_env(concurrent_episodes=False).step_may_block


def test_concurrent_resets_do_not_mix_a_global_generator():
    edit_source("import gymnasium", "import random, time\nimport gymnasium")
    set_route_sampling("random.seed(seed) or time.sleep(0.002) or random.sample(range(1000), 3)")
    write_trajectory_rows(read_trajectory_rows()[:4])
    env = open_env(train_seeds=[0, 16], test_seeds=[100, 101])
    goals = env.goals("train")
    with ThreadPoolExecutor(8) as executor:
        pages = list(executor.map(lambda goal: start_episode(env, goal)[1], goals))
    assert pages == [start_episode(env, goal)[1] for goal in goals]


def test_steps_of_different_episodes_overlap():
    env, barrier = open_env(), threading.Barrier(2, timeout=60)
    episode_envs = [start_episode(env, goal)[0] for goal in ("1", "2")]
    for episode_env in episode_envs:
        episode_env._adapter._env.step = lambda action: (f"party {barrier.wait()}", 0, False, False, {})
    with ThreadPoolExecutor(2) as executor:
        pages = set(executor.map(lambda episode_env: episode_env.step("wait")[0], episode_envs))
    assert pages == {"party 0", "party 1"}


# Invalid input.


def test_trajectory_file_format_does_not_change_checksum():
    expected, rows = open_env().get_labels(), read_trajectory_rows()
    for text in ("\r\n\r\n".join(map(json.dumps, rows)), json.dumps(rows, indent=2)):
        Path("doors.jsonl").write_bytes(text.encode("utf-8-sig"))
        assert open_env().get_labels() == expected


@pytest.mark.parametrize(
    ("mutate_row", "message"),
    [
        (lambda row: row | {"seed": 900}, "does not replay from seed 900: the episode has not ended"),
        (lambda row: row | {"actions": ["opne 7"]}, "'opne 7' was invalid"),
        (lambda row: row | {"actions": row["actions"] * 2}, "ends after 3 of its 6 actions"),
        (lambda row: row | {"actions": row["actions"] * 6}, "more than `max_steps: 15`"),
        (lambda row: row | {"reward": 0.5}, "its total reward is 1, not 0.5"),
        (lambda row: row | {"pages": ["a", "b", "c"]}, "page 1 is 'Open these"),
        (lambda row: row | {"thoughts": ["a"]}, "1 thoughts for 3 actions"),
        (lambda row: row | {"actions": ["open\n7"]}, "one line of text"),
        (lambda row: {"actions": row["actions"]}, "field 'seed'"),
    ],
)
def test_invalid_trajectory_error_names_line_and_cause(mutate_row, message):
    first_row, second_row, *other_rows = read_trajectory_rows()
    write_trajectory_rows([first_row, mutate_row(second_row), *other_rows])
    with pytest.raises(InputError, match=rf"doors.jsonl, line 2\b.*{re.escape(message)}"):
        open_env()


@pytest.mark.parametrize(
    ("old_text", "new_text", "overrides", "message"),
    [
        ("reset(seed=seed)\n        self", "reset()\n        self", {}, "not deterministic: in a replay"),
        ("self.route = ", "Doors.route = ", {}, "not deterministic: .* two interleaved instances"),
        (RIGHT_DOOR_REWARD, "1", {}, r"sum to 3, outside `reward_range: \[0, 1\]`"),
        (RIGHT_DOOR_REWARD, "float('nan')", {}, "a reward must be a finite number"),
        (RIGHT_DOOR_REWARD, "0", {}, "the minimum of `reward_range`"),
        (RIGHT_DOOR_REWARD, "{}[action]", {}, r"doors.jsonl, line 1: KeyError.*doors.py, line \d+"),
        (
            WRONG_DOOR_RESULT,
            '"Nothing opens.", 0, False, {}',
            {},
            r"must return \(observation, reward, terminated",
        ),
        (WRONG_DOOR_RESULT, "7, 0, False, False, {}", {}, "must return a str observation"),
        ('[f"open {door}" for door in sorted(self.route)]', '"open"', {}, "must be a list of str"),
        ('{"admissible', '{"hidden_state": self, "admissible', {}, r"info\['hidden_state'\] must be a str"),
        (
            "self.route = ",
            "self.x = (x for x in ''); self.route = ",
            {"branching": "deepcopy"},
            "set `branching",
        ),
        (
            "import gymnasium",
            "import gymnasium, no_such_library",
            {},
            "loading doors.py: ModuleNotFoundError",
        ),
        ("(gymnasium.Env)", "", {}, "defines 0 subclasses"),
        ("", "", {"environment": "doors.py:Dors"}, "did you mean 'Doors'"),
        ("", "", {"environment": "dors.py"}, "there is no file dors.py"),
        ("", "", {"environment": "no_such_module:Doors"}, "no module 'no_such_module'"),
        ("", "", {"arguments": {"size": 3}}, "takes no arguments"),
        ("", "", {"test_seeds": [2, 100]}, "has trajectories of 2 seeds"),
    ],
)
def test_invalid_environment_error_names_cause(old_text, new_text, overrides, message):
    edit_source(old_text, new_text)
    with pytest.raises(InputError, match=message):
        open_env(**overrides)


def test_observation_that_differs_from_prepared_recording_is_rejected():
    open_env()
    edit_source("Open these", "Try these")
    with pytest.raises(InputError, match="in an earlier process"):
        run_expert_episode(SETTINGS(**ENTRY).open(Path("data")), "1", 15)


@pytest.mark.parametrize("overrides", [{"reward_range": [1, 5]}, {"test_seeds": [5, 5]}])
def test_invalid_range_is_rejected(overrides):
    with pytest.raises(ValidationError, match=next(iter(overrides))):
        SETTINGS(**ENTRY | overrides)
