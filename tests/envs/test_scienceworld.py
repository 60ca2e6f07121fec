import gc
import importlib.util
import random
import shutil

import psutil
import pytest
from pydantic import ValidationError
lazy from scienceworld import ScienceWorldEnv as OfficialEnv

from pipeline.common.errors import InputError
from pipeline.envs.scienceworld import SETTINGS, replay
from pipeline.envs.scienceworld.jvm import Jvm
from pipeline.experience.demonstrations import run_expert_episode
from tests.envs.support import ConcurrentContract, run_miniature_study, start_episode

ENTRY = {
    "kind": "scienceworld",
    "tasks": ["find-non-living-thing", "chemistry-mix-paint-secondary-color"],
    "ood_tasks": ["lifespan-longest-lived"],
    "variations": {"train": 1, "validation": 1, "test": 1, "ood": 1},
    "max_steps": 14,
}
requires_scienceworld = pytest.mark.skipif(
    not (importlib.util.find_spec("scienceworld") and shutil.which("java")),
    reason="needs the extra `scienceworld`, and Java",
)


@pytest.fixture(scope="module")
def settings():
    return SETTINGS(**ENTRY)


@pytest.fixture(scope="module")
def prepared_directory(settings, tmp_path_factory):
    settings.prepare(None, directory := tmp_path_factory.mktemp("scienceworld"))
    return directory


@pytest.fixture(scope="module")
def env(settings, prepared_directory):
    with settings.open(prepared_directory) as env:
        yield env


def test_overlapping_tasks_and_ood_tasks_are_rejected():
    with pytest.raises(ValidationError, match="'chemistry-mix' is in both"):
        SETTINGS(tasks=["boil", "chemistry-mix"])


def test_missing_package_error_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install .*\[scienceworld\]"):
        SETTINGS().prepare(None, tmp_path)


@requires_scienceworld
def test_missing_java_error_names_the_version(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="Java 11"):
        SETTINGS().prepare(None, tmp_path)


@requires_scienceworld
@pytest.mark.slow
class TestScienceWorld(ConcurrentContract):
    def crash(self, env, monkeypatch):
        env.replayer.jvm.process.kill()
        env.replayer.jvm.process.wait()

    def test_gold_paths_score_100_here_and_in_official_wrapper(self, env):
        official_env = OfficialEnv()
        for split in ("train", "ood"):
            for goal in env.goals(split):
                episode = run_expert_episode(env, goal, 20)
                assert (episode.details["score"], episode.reward, episode.success) == (100, 1, True)
                task_type, variation = goal.split("/")
                assert episode.template == task_type and (task_type in ENTRY["ood_tasks"]) == (split == "ood")
                official_env.load(task_type, int(variation))
                official_env.reset()
                *_, (_, _, done, info) = [official_env.step(turn.action) for turn in episode.turns]
                assert done and info["score"] == 100
        getters = {"train": official_env.get_variations_train, "test": official_env.get_variations_test}
        for split, get_variations in getters.items():
            for goal in env.goals(split):
                task_type, variation = goal.split("/")
                official_env.load(task_type)
                assert int(variation) in get_variations()
        official_env.close()

    def test_interleaved_episodes_and_branches_match_replay_in_another_process(self, env):
        rng, fixed_actions = random.Random(0), ["zzz", "task", "wait", "look around", "look at door", "0"]
        episode_envs = [start_episode(env, goal)[0] for goal in env.goals("train") * 2]
        # The gold path mixes paint, which creates a new object.
        plans = [list(episode_env.generate_expert_actions(rng))[:-3] for episode_env in episode_envs]
        transcripts = [[] for _ in episode_envs]
        for _ in range(16):
            for episode_env, plan, transcript in zip(episode_envs, plans, transcripts, strict=True):
                non_terminal_actions = [
                    action
                    for action in episode_env.list_admissible_actions()
                    if not action.startswith("focus")
                ]
                action = (
                    plan.pop(0) if plan else rng.choice(rng.choice([fixed_actions, non_terminal_actions]))
                )
                transcript.append((action, episode_env.step(action)[0]))

        reference = Jvm()
        for episode_env, transcript in zip(episode_envs, transcripts, strict=True):
            with episode_env.branch() as branch:
                branch.step("wait1")  # consumes the cached state, so the parent must be replayed
            transcript.append(("look around", episode_env.step("look around")[0]))
            task_type, variation = episode_env.goal.split("/")
            reference.load_task(task_type, int(variation), "")
            reference.server.step("look around")
            assert [(action, reference.server.step(action).strip()) for action, _ in transcript] == transcript
        reference.close()

    def test_set_state_restores_rng_and_next_object_id(self, env):
        jvm = start_episode(env, env.goals("train")[0])[0].replayer.jvm

        def read_globals():
            *_, next_id, rng = jvm.get_state()
            return next_id, rng.nextInt()

        jvm.load_task("find-animal", 1, "")
        expected = read_globals()
        jvm.load_task("find-animal", 1, "")
        state = jvm.get_state()
        jvm.load_task("boil", 2, "")
        assert all(first != second for first, second in zip(expected, read_globals(), strict=True))
        jvm.set_state(state)
        assert read_globals() == expected

    def test_only_state_changing_branch_causes_replay(
        self, settings, prepared_directory, monkeypatch, caplog
    ):
        loads, load_task = [], Jvm.load_task
        monkeypatch.setattr(
            Jvm, "load_task", lambda *arguments: loads.append(arguments) or load_task(*arguments)
        )
        with settings.open(prepared_directory) as env:
            episode_envs = [start_episode(env, goal)[0] for goal in env.goals("train")]
            for action in ["wait1", "zzz", "look around"]:
                for episode_env in episode_envs:
                    episode_env.branch().step("nonsense")
                    episode_env.step(action)
            assert len(loads) == len(episode_envs)
            episode_envs[0].branch().step("wait")
            episode_envs[0].step("wait1")
            assert len(loads) == len(episode_envs) + 1
            process = env.replayer.jvm.process
        assert not psutil.pid_exists(process.pid)
        loads.clear()
        gc.collect()
        assert not [record for record in caplog.records if record.levelname == "ERROR"]

    def test_episode_continues_after_cache_eviction(self, env, solved, monkeypatch):
        env.replayer.close()
        monkeypatch.setattr(replay, "MAX_CACHED_STATES", 1)
        episode_env, _ = start_episode(env, solved.goal)
        episode_env.step(solved.turns[0].action)
        start_episode(env, env.goals("test")[0])
        assert episode_env.step(solved.turns[1].action)[0] == solved.turns[2].page

    def test_wrong_focus_zeroes_reward_and_summary_omits_score(self, env):
        episode_env, _ = start_episode(env, env.goals("ood")[0])
        rewards = []
        for action in episode_env.generate_expert_actions(random.Random(0)):
            if action.startswith("focus"):
                break
            rewards.append(episode_env.step(action)[1])
        partial_outcome = episode_env.outcome()
        assert 0 < partial_outcome.reward == pytest.approx(sum(rewards)) and not partial_outcome.success
        assert episode_env.step("focus on agent")[2]
        assert episode_env.summarize_step() == "You focus on the agent."
        assert episode_env.outcome().reward == 0
        assert episode_env.outcome().details == partial_outcome.details | {"score": -100}

    def test_unknown_task_error_suggests_closest_name(self, tmp_path):
        with pytest.raises(InputError, match=r"tasks: .*'boill': did you mean 'boil'"):
            SETTINGS(tasks=["boill"]).prepare(None, tmp_path)

    def test_workflow_runs_miniature_study(self, tmp_path, llama_directory):
        run_miniature_study(tmp_path, llama_directory, ENTRY)
