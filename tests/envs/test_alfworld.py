import importlib.util
import json
import os
import random
import shutil
import signal
from pathlib import Path

import psutil
import pytest

from pipeline.agents.rollout import run_episode
from pipeline.agents.settings import AgentSettings
from pipeline.common.errors import InputError
from pipeline.envs.alfworld import SETTINGS
from pipeline.experience.demonstrations import run_expert_episode
from tests.envs.support import ConcurrentContract, prepare_and_open, run_miniature_study, start_episode
from tests.support import ROOT, create_scripted_context

SAMPLE_DIRECTORY = ROOT.parent / "shared/data/alfworld"
ENTRY = {"kind": "alfworld", "validation_games": 2, "max_steps": 12}
MOVE_TEMPLATE, PUT_TEMPLATE = "move {o} to {r}", "put {o} in/on {r}"


def write_game(data_dir, name, put_template=MOVE_TEMPLATE, **overrides):
    """Without `overrides`, the game can be prepared but not played."""
    grammar = f'"rhs": "Your task is to: do {name}."\naction PutObject {{\n    template :: "{put_template}";'
    game = {"pddl_domain": "", "grammar": grammar, "pddl_problem": "", "solvable": True} | overrides
    path = data_dir / "json_2.1.1" / name / "game.tw-pddl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(game, indent=1))
    return path


@pytest.fixture
def data_dir(tmp_path):
    for split_name in ("train", "valid_seen", "valid_unseen"):
        for room in range(3):
            for trial in "ab":
                write_game(tmp_path, f"{split_name}/pick_and_place_simple-Pen-None-Desk-{room}/{trial}")
    return tmp_path


def open_env(data_dir, **overrides):
    return prepare_and_open(SETTINGS(**ENTRY | overrides), data_dir / "prepared", data_dir)


def test_directories_under_alfworld_data_become_splits(data_dir, monkeypatch):
    write_game(data_dir, "train/pick_and_place_simple-Pen-None-Desk-9/a", solvable=False)
    write_game(data_dir, "train/pick_and_place_simple-AppleSliced-None-Desk-9/a")
    write_game(data_dir, "train/pick_and_place_with_movable_recep-Pen-Cup-Desk-9/a")
    monkeypatch.setenv("ALFWORLD_DATA", str(data_dir))
    env = prepare_and_open(SETTINGS(**ENTRY), data_dir / "prepared")
    assert {split: [goal.split("/")[0] for goal in env.goals(split)] for split in env.splits} == {
        "train": ["train"] * 4,
        "validation": ["train"] * 2,
        "test": ["valid_seen"] * 6,
        "ood": ["valid_unseen"] * 6,
    }
    assert len({Path(goal).parent for goal in env.goals("validation")}) == 1
    assert env.fork_server.process is None


def test_source_files_are_the_games_of_the_configured_splits(data_dir):
    expected = sorted(data_dir.rglob("game.tw-pddl"))
    write_game(data_dir, "valid_train/pick_and_place_simple-Pen-None-Desk-9/a")
    assert SETTINGS().list_source_files(data_dir) == expected


@pytest.mark.parametrize(
    ("put_template", "rule", "action"),
    [
        (MOVE_TEMPLATE, "move O to R", "move whisk 1 to drawer 1"),
        (PUT_TEMPLATE, "put O in/on R", "put whisk 1 in/on drawer 1"),
    ],
)
def test_prompts_use_the_put_template_of_the_games(data_dir, put_template, rule, action):
    for path in (data_dir / "json_2.1.1").glob("*/*/*"):
        write_game(data_dir, path.relative_to(data_dir / "json_2.1.1"), put_template)
    env = open_env(data_dir)
    assert rule in env.rules and env.build_worked_example().turns[-1].action == action


def test_find_goal_returns_none_for_a_shared_instruction(data_dir):
    env = open_env(data_dir)
    first_path, second_path = (
        data_dir / "json_2.1.1" / goal / "game.tw-pddl" for goal in env.goals("test")[:2]
    )
    task = f"Your task is to: do {env.goals('test')[0]}."
    assert env.goal_for(task) == env.goals("test")[0]
    shutil.copy(first_path, second_path)
    assert open_env(data_dir).goal_for(task) is None


def test_invalid_data_error_names_path_and_cause(data_dir):
    with pytest.raises(InputError, match=r"valid_train: no solvable games.*alfworld-download"):
        open_env(data_dir, train_folder="valid_train")
    with pytest.raises(InputError, match="validation_games=100 selects 6 of the 6"):
        open_env(data_dir, validation_games=100)
    path = write_game(data_dir, "train/pick_and_place_simple-Pen-None-Desk-9/a", PUT_TEMPLATE)
    with pytest.raises(InputError, match=r"different releases: .*Desk-9/a/game.tw-pddl uses 'put"):
        open_env(data_dir)
    path.write_text(path.read_text()[:40])
    with pytest.raises(InputError, match=r"Desk-9/a/game.tw-pddl: not an ALFWorld game"):
        open_env(data_dir)


def test_missing_package_error_names_the_extra(data_dir, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install .*\[alfworld\]"):
        open_env(data_dir).reset()


@pytest.fixture(scope="module")
def solved_data_dir(tmp_path_factory):
    """The sample's solved games in the layout of a download, each with its walkthrough."""
    directory = tmp_path_factory.mktemp("alfworld")
    for row in map(json.loads, (SAMPLE_DIRECTORY / "walkthroughs.jsonl").read_text().splitlines()):
        game = json.loads((SAMPLE_DIRECTORY / row["game"]).read_text()) | {"walkthrough": row["walkthrough"]}
        write_game(directory, Path(*Path(row["game"].replace("valid_train", "train")).parts[1:-1]), **game)
    return directory


@pytest.fixture(scope="module")
def settings():
    return SETTINGS(**ENTRY)


@pytest.fixture(scope="module")
def prepared_directory(settings, solved_data_dir, tmp_path_factory):
    settings.prepare(solved_data_dir, directory := tmp_path_factory.mktemp("prepared"))
    return directory


@pytest.fixture(scope="module")
def env(settings, prepared_directory):
    with settings.open(prepared_directory) as env:
        yield env


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("alfworld"), reason="needs the extra `alfworld`")
@pytest.mark.skipif(not SAMPLE_DIRECTORY.is_dir(), reason=f"no real data in {SAMPLE_DIRECTORY}")
class TestAlfWorld(ConcurrentContract):
    expert_goals = 1  # test_all_sample_walkthroughs_succeed covers the others

    def crash(self, env, monkeypatch):
        os.kill(env.session.pid, signal.SIGKILL)

    def test_all_sample_walkthroughs_succeed(self, env):
        episodes = [run_expert_episode(env, goal, 50) for split in env.splits for goal in env.goals(split)]
        assert len(episodes) == 23
        for episode in episodes:
            assert episode.success and all(turn.valid for turn in episode.turns), episode.goal
            assert episode.goal.split("/")[1].startswith(f"{episode.template}-")
            assert episode.turns[0].page.endswith(episode.task)

    def test_planner_solves_game_without_walkthrough(self, tmp_path):
        with prepare_and_open(
            SETTINGS(**ENTRY, train_folder="valid_train"), tmp_path, SAMPLE_DIRECTORY
        ) as env:
            assert [len(env.goals(split)) for split in env.splits] == [34, 2, 18, 18]
            goals = env.goals("train") + env.goals("validation")
            goal = next(goal for goal in goals if "ToiletPaper-None-ToiletPaperHanger-412" in goal)
            assert run_expert_episode(env, goal, 50).success

    def test_react_agent_succeeds_with_interleaved_thoughts(self, env, solved, llama_directory):
        replies = [reply for turn in solved.turns for reply in (" think[next]\n", f" {turn.action}\n")]
        context = create_scripted_context(env, llama_directory, replies)
        policy = context.create_policy(AgentSettings(format="react", thinks=True))
        (episode,) = context.run([run_episode(context.env, solved.goal, policy, len(replies))])
        assert episode.success and "think[Here is a whisk.]" in context.backend.decode_prompts()[0]

    def test_branch_survives_parent_close_and_workers_exit_on_close(self, settings, prepared_directory):
        with settings.open(prepared_directory) as env:
            parent, _ = start_episode(env, env.goals("train")[0])
            actions, branch = list(parent.generate_expert_actions(random.Random(0))), parent.branch()
            workers = [psutil.Process(episode_env.session.pid) for episode_env in (parent, branch)]
            parent.close()
            assert [branch.step(action)[1] for action in actions] == [0] * (len(actions) - 1) + [1]
            branch.close()
            assert not psutil.wait_procs(workers, timeout=30)[1]
            server_pid = env.fork_server.process.pid
        assert not psutil.pid_exists(server_pid)

    def test_workflow_runs_miniature_study(self, solved_data_dir, tmp_path, llama_directory):
        run_miniature_study(tmp_path, llama_directory, ENTRY, data_dir=str(solved_data_dir))
