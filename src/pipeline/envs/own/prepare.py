"""Validates a user's environment and trajectories, and writes the splits and recordings."""

import hashlib
import logging
import traceback
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain
from pathlib import Path

import gymnasium
import msgspec

from pipeline.common.errors import InputError
from pipeline.common.plugins import load_plugin
from pipeline.common.progress import track_progress
from pipeline.envs.own import checks
from pipeline.envs.own.adapter import GymEnvAdapter
from pipeline.envs.own.prepared import PREPARED_FILE, PreparedData, Recording
from pipeline.envs.own.settings import OwnSettings
from pipeline.envs.own.splits import assign_seeds, compute_task_key, remove_duplicate_tasks, select_recordings
from pipeline.envs.own.trajectories import Trajectory, read_trajectories
from pipeline.records import Episode, Turn


@contextmanager
def _add_error_context(context: str) -> Iterator[None]:
    """Re-raise an exception from the user's code as an InputError that starts with `context`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{context}: {error}") from error
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise InputError(
            f"{context}: {type(error).__name__}: {error} (raised in {frame.filename}, line {frame.lineno})"
        ) from error


def _build_example(trajectory: Trajectory, recording: Recording) -> Episode:
    thoughts = trajectory.thoughts or [""] * len(recording.actions)
    turns = [
        Turn(page, action, thought or f"This page calls for: {action}", valid=True)
        for page, action, thought in zip(recording.pages, recording.actions, thoughts, strict=True)
    ]
    return Episode("example", recording.task, turns, "done", recording.reward)


def _replay_trajectories(
    trajectories: list[Trajectory], example: Trajectory, adapters: list[GymEnvAdapter]
) -> tuple[dict[int, list[Recording]], Episode]:
    """Return the recordings by seed, and the worked example."""
    adapter, *replicas = adapters
    settings, recordings = adapter.settings, defaultdict(list)
    for trajectory in trajectories:
        with _add_error_context(trajectory.source_location):
            # First, because nondeterminism would otherwise be reported as an error in the trajectory.
            checks.check_determinism(trajectory, adapter, replicas)
            recordings[trajectory.seed].append(recording := checks.replay_trajectory(trajectory, adapter))
            if trajectory is example:
                checks.check_branching(adapter, replicas[0])
                example_episode = _build_example(trajectory, recording)
        if trajectory is example and settings.concurrent_episodes:
            with _add_error_context(
                f"{settings.environment} fails outside the main thread; set `concurrent_episodes: false`"
            ):
                checks.check_worker_thread(adapter)
    return dict(recordings), example_episode


def _compute_task_keys(adapter: GymEnvAdapter, seeds: list[int]) -> dict[int, Hashable]:
    if not adapter.settings.deduplicate_tasks:
        return {seed: seed for seed in seeds}
    task_keys: dict[int, Hashable] = {}
    for seed in track_progress(seeds, "comparing tasks", "seed"):
        with _add_error_context(f"{adapter.settings.environment}, reset(seed={seed})"):
            task_keys[seed] = compute_task_key(adapter, seed)
    return task_keys


def _compute_checksum(settings: OwnSettings, *data: object) -> str:
    """Hash `data` and the contents of the source files. File names and the trajectory file's format are ignored."""
    paths = [path for path in settings.list_source_files(None) if path != settings.trajectories]
    digests = sorted({hashlib.sha256(path.read_bytes()).hexdigest() for path in paths})
    return hashlib.sha256(msgspec.json.encode([settings.arguments, data, digests])).hexdigest()[:16]


def prepare_data(settings: OwnSettings, output_directory: Path) -> None:
    trajectories = read_trajectories(settings.trajectories)
    non_test = [
        trajectory for trajectory in trajectories if trajectory.seed not in range(*settings.test_seeds)
    ]
    if len(seeds := dict.fromkeys(trajectory.seed for trajectory in non_test)) < 3:
        raise InputError(
            f"{settings.trajectories}: has trajectories of {len(seeds)} seeds outside `test_seeds`, and needs "
            "at least 3: for the worked example, for validation and for training"
        )
    example = min(non_test, key=lambda trajectory: not trajectory.thoughts)
    assigned_seeds = assign_seeds(settings, [seed for seed in seeds if seed != example.seed], example.seed)
    with ExitStack() as stack:
        with _add_error_context(f"loading {settings.environment}"):
            env_class = load_plugin(settings.environment, gymnasium.Env)
            adapters = [stack.enter_context(closing(GymEnvAdapter(settings, env_class))) for _ in range(4)]
            # A separate instance, since a step that raises may leave it in an inconsistent state.
            (probe := adapters.pop()).reset(example.seed)
        checks.check_invalid_action(probe)
        all_recordings, example_episode = _replay_trajectories(trajectories, example, adapters)
        task_keys = _compute_task_keys(adapters[0], [example.seed, *chain(*assigned_seeds.values())])

    splits = remove_duplicate_tasks(settings, assigned_seeds, example.seed, task_keys)
    duplicate_counts = {
        split: len(assigned_seeds[split]) - len(splits[split]) for split in ("validation", "test")
    }
    recordings = select_recordings(all_recordings, splits, task_keys)
    for split in ("train", "validation"):
        splits[split].sort(key=lambda seed: seed not in recordings)  # duplicates have lost their recordings
    checksum = _compute_checksum(settings, recordings, splits, example_episode.turns)
    prepared = PreparedData(checksum, splits, recordings, example_episode, duplicate_counts)
    output_directory.mkdir(parents=True, exist_ok=True)
    (output_directory / PREPARED_FILE).write_bytes(msgspec.json.encode(prepared))
    logging.getLogger("pipeline").info(
        "%s: all %d trajectories replay, and %d distinct ones are available for training; "
        "%d validation and %d test seeds were removed because they repeat a training task",
        settings.trajectories,
        len(trajectories),
        sum(len(recordings.get(seed, [])) for seed in splits["train"]),
        *duplicate_counts.values(),
    )
