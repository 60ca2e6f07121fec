"""Assigns seeds to splits, and removes held-out seeds and trajectories that repeat another task."""

from collections.abc import Hashable, Mapping

import xxhash

from pipeline.common.errors import InputError
from pipeline.common.seeds import create_rng
from pipeline.envs.own.adapter import GymEnvAdapter
from pipeline.envs.own.prepared import Recording
from pipeline.envs.own.settings import OwnSettings


def assign_seeds(settings: OwnSettings, recorded_seeds: list[int], example_seed: int) -> dict[str, list[int]]:
    """Seeds with a trajectory come first in `train`. `example_seed` is in no split."""
    validation_count = max(1, int(settings.validation_share * len(recorded_seeds)))
    validation = create_rng("validation").sample(recorded_seeds, validation_count)
    test = range(*settings.test_seeds)
    excluded = {example_seed, *validation}
    train = dict.fromkeys([*recorded_seeds, *range(*settings.train_seeds)])
    return {
        "train": [seed for seed in train if seed not in excluded and seed not in test],
        "validation": validation,
        "test": list(test),
    }


def compute_task_key(adapter: GymEnvAdapter, seed: int) -> bytes:
    """Hash the first observation, the task text and the optional `info["hidden_state"]` of `seed`."""
    page = adapter.reset(seed).page
    # The repr of another type may be abbreviated, or contain a memory address.
    if not isinstance(adapter.hidden_state, str | None):
        raise InputError(f"info['hidden_state'] must be a str, but is {adapter.hidden_state!r:.80}")
    return xxhash.xxh3_128_digest(ascii((page, adapter.task, adapter.hidden_state)).encode())


def remove_duplicate_tasks(
    settings: OwnSettings, splits: dict[str, list[int]], example_seed: int, task_keys: Mapping[int, Hashable]
) -> dict[str, list[int]]:
    """Return `splits` without the held-out seeds whose task is that of the example or of an earlier split."""
    kept = {"train": splits["train"]}
    used_keys = {task_keys[seed] for seed in (example_seed, *splits["train"])}
    for split in ("validation", "test"):
        kept[split] = [seed for seed in splits[split] if task_keys[seed] not in used_keys]
        used_keys.update(task_keys[seed] for seed in kept[split])
    if empty_splits := [split for split, seeds in kept.items() if not seeds]:
        counts = " and ".join(f"all {len(splits[split])} {split} seeds" for split in empty_splits)
        raise InputError(
            f"{settings.environment}: no held-out goal remains, because {counts} repeat a training task "
            f"(the same first observation and task text); {len(task_keys)} seeds give only "
            f"{len(set(task_keys.values()))} distinct tasks. Generate more varied tasks, or train on fewer seeds "
            f"(train_seeds={list(settings.train_seeds)} and the trajectories). If the tasks differ in hidden state, "
            "return it from `reset` as info['hidden_state']. To skip this check, set `deduplicate_tasks: false`"
        )
    return kept


def select_recordings(
    recordings: Mapping[int, list[Recording]], splits: dict[str, list[int]], task_keys: Mapping[int, Hashable]
) -> dict[int, list[Recording]]:
    """Return the best recordings of each seed in `splits`. Each one occurs once, except across test seeds."""
    selected: dict[int, list[Recording]] = {}
    seen = set()
    for split, seeds in splits.items():
        for seed in filter(recordings.__contains__, seeds):
            best_reward = max(recording.reward for recording in recordings[seed])
            for recording in recordings[seed]:
                # The expert's evaluation needs a recording for every test seed.
                key = seed if split == "test" else task_keys[seed], recording
                if recording.reward == best_reward and key not in seen:
                    seen.add(key)
                    selected.setdefault(seed, []).append(recording)
    return selected
