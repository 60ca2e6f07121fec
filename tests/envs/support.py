"""Helpers and shared tests for the environments other than WebShop."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

from pipeline import tables
from pipeline.experience.demonstrations import execute_actions, run_expert_episode
from pipeline.records import Episode
from tests.envs.contract import Contract
from tests.workflow.project import Project

CELLS = ["il/N2/seed0", "iwm/N2/seed0", "react/N0/seed0", "lifetime/hybrid/seed0"]
THREAD_COUNT = 4
BARRIER_TIMEOUT_SECONDS = 120


def start_episode(env, goal):
    """Return a spawned copy of `env` that is reset to `goal`, and its first observation."""
    episode_env = env.spawn()
    return episode_env, episode_env.reset(options={"goal": goal})[0]


def prepare_and_open(settings, directory, data_dir=None):
    settings.get_data_settings().prepare(data_dir, directory)
    return settings.open(directory)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


class PreparedContract(Contract):
    """Also needs the fixture `prepared_directory`, the output of `settings.prepare`."""

    def test_copied_data_opens_without_being_modified(self, settings, prepared_directory, solved, tmp_path):
        copy_directory = shutil.copytree(prepared_directory, tmp_path / "copy")
        expected_files = read_files(copy_directory)
        base_temporary_directory = str(tmp_path.parent).encode()  # contains the sources and the original
        assert not [path for path, content in expected_files.items() if base_temporary_directory in content]
        with settings.open(copy_directory) as env:
            assert run_expert_episode(env, solved.goal, settings.max_steps) == solved
        assert read_files(copy_directory) == expected_files


class ConcurrentContract(PreparedContract):
    """For environments whose episodes the rollout loop runs in concurrent threads."""

    def test_concurrent_episodes_equal_sequential_episodes(self, env, settings, prepared_directory):
        assert env.step_may_block and env.metadata["thread_safe"]
        goals = (env.goals("train")[:2] * THREAD_COUNT)[:THREAD_COUNT]
        with env.spawn() as sequential_env:
            expected = {
                goal: run_expert_episode(sequential_env, goal, settings.max_steps) for goal in set(goals)
            }
        barrier = threading.Barrier(THREAD_COUNT, timeout=BARRIER_TIMEOUT_SECONDS)

        def run_in_thread(goal):
            barrier.wait()
            episode_env, page = start_episode(new_env, goal)
            with episode_env:  # not run_expert_episode, whose retry would hide a race
                replies = [(None, turn.action) for turn in expected[goal].turns]
                return execute_actions(episode_env, page, replies, settings.max_steps)

        # A new instance, so that the threads also race to start the simulator.
        with settings.open(prepared_directory) as new_env, ThreadPoolExecutor(THREAD_COUNT) as executor:
            assert list(executor.map(run_in_thread, goals)) == [expected[goal] for goal in goals]


def run_miniature_study(directory, model_directory, entry, **overrides):
    """Run a prompted agent, imitation, world modeling and a lifetime on the env `entry`, through Snakemake."""
    sizes = {"evaluation": {"goals": 2}, "lifetime": {"n": 1, "episodes": 1, "probe_goals": 1}}
    project = Project(directory, model_directory, env="other", envs={"other": entry}, **sizes, **overrides)
    paths = [directory / f"results/other/tiny/{cell}/episodes.parquet" for cell in CELLS]
    project.run(*(path.relative_to(directory) for path in paths), "--cores", "1")
    for path in paths:
        episodes = tables.read(path, Episode)
        assert len(episodes) == (1 if "lifetime" in path.parts else 2), path
        assert all(
            episode.status != "env_error" and episode.turns and episode.template for episode in episodes
        ), path
