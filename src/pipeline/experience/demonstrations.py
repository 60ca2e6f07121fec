"""Demonstrations from the scripted expert or from logs, rendered in the study's own view."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import count, islice
from os.path import expanduser
from typing import Annotated

from pydantic import AfterValidator, Field

from pipeline.agents.rollout import EnvError, build_episode, step_env_raw, wrap_env_errors
from pipeline.common.errors import InputError
from pipeline.common.seeds import create_rng
from pipeline.common.settings import Settings
from pipeline.envs.base import TextEnv
from pipeline.records import Episode, Turn

type Reply = tuple[str | None, str]  # (thought, action)

REWARD_TOLERANCE = 1e-9


class DemonstrationSettings(Settings):
    source: Annotated[str, AfterValidator(expanduser)] | None = Field(
        None, description="Trajectories to import; null uses the scripted expert"
    )
    seed: int = 0
    shard_size: int = Field(
        16, ge=1, description="Demonstrations in the first shard; later shards double, up to 16 times this"
    )
    validation: int = Field(8, ge=1, description="Demonstrations for early stopping, shared by all cells")


def reset_env(env: TextEnv, goal: str, task: str | None = None) -> str:
    """Start `goal`, worded as `task` if given, and return the first observation. A failure raises EnvError."""
    try:
        with wrap_env_errors():
            return env.reset(options={"goal": goal} if task is None else {"goal": goal, "task": task})[0]
    except EnvError as error:
        raise EnvError(f"reset of goal '{goal}': {error}") from error.__cause__


def _build_failed_episode(env: TextEnv, turns: list[Turn], error: EnvError) -> Episode:
    """Return an "env_error" episode with the reward before its last turn, whose `step` raised."""
    try:
        with wrap_env_errors():
            episode = build_episode(env, turns, "env_error")
    except EnvError:  # the error left the environment unusable, so restore the state before it
        reset_env(env, env.goal, env.task)
        with wrap_env_errors():
            for turn in turns[:-1]:
                env.step(turn.action or "")
            episode = build_episode(env, turns, "env_error")
    return replace(episode, success=False, error=str(error))


def execute_actions(env: TextEnv, page: str, replies: Iterable[Reply], max_steps: int) -> Episode:
    """Submit each reply's action to `env`, whose current observation is `page`."""
    turns: list[Turn] = []
    done = False
    for thought, action in islice(replies, max_steps):
        turns.append(turn := Turn(page, action, thought, page_kind=env.page_kind))
        try:
            with wrap_env_errors():
                turn.action = env.normalize_action(action)
                page = step_env_raw(env, turn)
        except EnvError as error:
            return _build_failed_episode(env, turns, error)
        if done := bool(turn.terminated or turn.truncated):
            break
    episode = build_episode(env, turns, "done" if done else "step_limit")
    episode.final_page = page
    return episode


def run_scripted_episode(
    env: TextEnv,
    goal: str,
    create_replies: Callable[[], Iterable[Reply]],
    max_steps: int,
    task: str | None = None,
) -> Episode:
    """Reset `env` and execute the replies. As in `run_episode`, a raising `step` restarts the episode once."""

    def run_attempt() -> Episode:
        page = reset_env(env, goal, task)
        return execute_actions(env, page, create_replies(), max_steps)

    episode = run_attempt()
    return run_attempt() if episode.status == "env_error" else episode


def run_expert_episode(env: TextEnv, goal: str, max_steps: int, *key: object) -> Episode:
    """`goal` and `key` seed the expert's random choices."""
    return run_scripted_episode(
        env,
        goal,
        lambda: ((None, action) for action in env.generate_expert_actions(create_rng(goal, *key))),
        max_steps,
    )


def _get_trajectory_key(episode: Episode) -> tuple[str | None, ...]:
    return episode.goal, *(turn.action for turn in episode.turns)


def _has_best_reward(episode: Episode) -> bool:
    best_reward = episode.details["best_reward"]
    return episode.status == "done" and (episode.reward or 0) >= best_reward - REWARD_TOLERANCE


def generate_expert_episodes(env: TextEnv, split: str, max_steps: int, seed: int) -> Iterator[Episode]:
    """Yield distinct episodes that reach their goal's best reward, until a pass over the goals adds none."""
    seen_keys: set[tuple[str | None, ...]] = set()
    for pass_index in count():
        previous_count = len(seen_keys)
        for goal in env.goals(split):
            episode = run_expert_episode(env, goal, max_steps, seed, pass_index)
            if _has_best_reward(episode) and (key := _get_trajectory_key(episode)) not in seen_keys:
                seen_keys.add(key)
                yield episode
        if not seen_keys:
            raise InputError(f"the expert solves no {split} goal within `max_steps: {max_steps}`")
        if len(seen_keys) == previous_count:
            return


def _match_goal_id(env: TextEnv, episode: Episode, known_goals: set[str]) -> str | None:
    """For goals that share an instruction. The logged id may use another numbering, so the task must match."""
    if episode.goal not in known_goals:
        return None
    reset_env(env, episode.goal)
    return episode.goal if env.task == episode.task else None


def replay_logged_episodes(
    env: TextEnv, logged: list[Episode], max_steps: int, seed: int, dropped: Counter[str]
) -> Iterator[Episode]:
    """Replay and yield the distinct logged episodes of training goals. `dropped` counts the rest by cause."""
    train_goals = set(env.goals("train"))
    known_goals = {goal for split in env.splits for goal in env.goals(split)}
    seen_keys = set()
    for episode in create_rng(seed).sample(logged, len(logged)):
        goal = env.goal_for(episode.task) or _match_goal_id(env, episode, known_goals)
        if goal not in train_goals:
            dropped["unknown_goal" if goal is None else "held_out"] += 1
            continue
        replies = [
            (turn.thought, turn.action) for turn in episode.turns if turn.action and turn.event != "think"
        ]
        replayed = run_scripted_episode(env, goal, replies.copy, max_steps, episode.task)
        if replayed.status != "done":
            dropped["env_error" if replayed.status == "env_error" else "unfinished"] += 1
        elif (key := _get_trajectory_key(replayed)) in seen_keys:
            dropped["duplicate"] += 1
        else:
            seen_keys.add(key)
            yield replayed
