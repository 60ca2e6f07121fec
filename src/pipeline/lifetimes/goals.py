"""Selects the goals of a lifetime and of its probe."""

from collections.abc import Collection

from pipeline.common.errors import InputError
from pipeline.common.seeds import create_rng
from pipeline.envs.base import Evaluation, TextEnv
from pipeline.experience.demonstrations import reset_env
from pipeline.records import Episode


def select_lifetime_goals(
    env: TextEnv, demonstrations: list[Episode], count: int, split: str = "train", seed: int = 0
) -> list[str]:
    """Return `count` goals without a demonstration, preferring new groups. The seed sets only their order."""
    trained_goals = {episode.goal for episode in demonstrations}
    trained_groups = {episode.group for episode in demonstrations}
    new_group_goals: list[str] = []
    trained_group_goals: list[str] = []
    with env.spawn() as env:
        for goal in env.goals(split):
            if goal not in trained_goals and len(new_group_goals) < count:
                reset_env(env, goal)
                is_trained_group = env.outcome().group in trained_groups
                (trained_group_goals if is_trained_group else new_group_goals).append(goal)
    if len(goals := (new_group_goals + trained_group_goals)[:count]) < count:
        raise InputError(
            f"lifetime.episodes={count}, but only {len(goals)} {split} goals remain after excluding those "
            "that the start trained on: lower `lifetime.episodes` or `lifetime.n`"
        )
    return create_rng(seed, "order").sample(goals, count)


def select_unused_goals(
    env: TextEnv, split: str, count: int, lifetime_goals: Collection[str], start_goals: Collection[str]
) -> list[str]:
    """Return the first `count` goals of a held-out split that neither the lifetime nor its start uses."""
    Evaluation(split=split, goals=1).select_goals(env)  # raises InputError unless `split` is held out
    split_goals, used_goals = env.goals(split), {*lifetime_goals, *start_goals}
    unused_goals = [goal for goal in split_goals if goal not in used_goals]
    if len(unused_goals) < count:
        lifetime_count = len({*split_goals} & {*lifetime_goals})
        start_count = len(split_goals) - len(unused_goals) - lifetime_count
        raise InputError(
            f"lifetime.probe_goals={count}, but only {len(unused_goals)} of {len(split_goals)} {split} goals "
            f"remain: the lifetime uses {lifetime_count}, and the start's training and early stopping use "
            f"{start_count} more; lower `lifetime.probe_goals` or `lifetime.episodes`"
        )
    return unused_goals[:count]
