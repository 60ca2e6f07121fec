"""Replays a user's trajectories, and checks the properties of the environment that methods rely on."""

import logging
import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from pipeline.common.errors import InputError
from pipeline.envs.own.adapter import REWARD_TOLERANCE, GymEnvAdapter
from pipeline.envs.own.prepared import Recording
from pipeline.envs.own.trajectories import Trajectory

INVALID_ACTION = "qzx ?!"


def check_invalid_action(adapter: GymEnvAdapter) -> None:
    """A malformed return value raises InputError. An exception from `step` is only logged."""
    try:
        adapter.step(INVALID_ACTION)
    except InputError:
        raise
    except Exception as error:
        logging.getLogger("pipeline").warning(
            "%s: step(%r) raised %r. An episode whose step raises ends with the status env_error; "
            "to let the agent continue, return an observation with info['valid'] = False",
            adapter.settings.environment,
            INVALID_ACTION,
            error,
        )


def replay_trajectory(trajectory: Trajectory, adapter: GymEnvAdapter) -> Recording:
    def create_error(cause: str) -> InputError:
        return InputError(f"does not replay from seed {trajectory.seed}: {cause}")

    action_count, max_steps = len(trajectory.actions), adapter.settings.max_steps
    if action_count > max_steps:
        raise InputError(
            f"has {action_count} actions, more than `max_steps: {max_steps}`; increase max_steps"
        )
    result = adapter.reset(trajectory.seed)
    for step, action in enumerate(trajectory.actions):
        if result.done:
            raise create_error(f"the episode ends after {step} of its {action_count} actions")
        if trajectory.pages and trajectory.pages[step] != result.page:
            raise create_error(
                f"page {step + 1} is {result.page!r:.200}, not {trajectory.pages[step]!r:.200}"
            )
        result = adapter.step(action)
    if not result.done:
        transitions = zip(adapter.actions, adapter.results[1:], strict=True)
        invalid_actions = [action for action, action_result in transitions if not action_result.valid]
        hint = f", and {invalid_actions[0]!r} was invalid" if invalid_actions else ""
        raise create_error(f"the episode has not ended after its last action{hint}")
    total = adapter.total_reward
    if trajectory.reward is not None and not math.isclose(trajectory.reward, total, abs_tol=REWARD_TOLERANCE):
        raise create_error(f"its total reward is {total:g}, not {trajectory.reward:g}")
    if not (score := adapter.compute_score()[0]):
        raise create_error(
            f"its total reward is {total:g}, the minimum of `reward_range`; check its seed, or remove it"
        )
    pages = tuple(step_result.page for step_result in adapter.results[:-1])
    return Recording(adapter.task, pages, tuple(trajectory.actions), score)


def check_determinism(trajectory: Trajectory, adapter: GymEnvAdapter, replicas: list[GymEnvAdapter]) -> None:
    """Interleave the steps of `replicas`, as a batch does, to detect state that instances share."""
    result = adapter.reset(trajectory.seed)
    for action in trajectory.actions:
        if not result.done:
            result = adapter.step(action)
    for replica in replicas:
        adapter.verify_result(0, replica.reset(adapter.seed), "in a replay")
    for step, action in enumerate(adapter.actions, 1):
        for replica in replicas:
            adapter.verify_result(step, replica.step(action), "in a replay by two interleaved instances")


def check_branching(adapter: GymEnvAdapter, replica: GymEnvAdapter) -> None:
    """Replay the episode of `adapter` on `replica`, with a branch before each step."""
    context = f"`branching: {adapter.settings.branching}`"
    replica.reset(adapter.seed)
    for step, action in enumerate(adapter.actions, 1):
        with closing(replica.branch()) as branch:
            adapter.verify_result(step, branch.step(action), f"in a branch with {context}")
        adapter.verify_result(step, replica.step(action), f"in the parent of a branch with {context}")


def check_worker_thread(adapter: GymEnvAdapter) -> None:
    """Replay the episode of `adapter` on a new instance in another thread, as the rollout loop would."""
    with ThreadPoolExecutor(1) as executor:
        executor.submit(lambda: adapter.replay_episode().close()).result()
