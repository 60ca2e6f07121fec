"""Wraps one instance of a user's environment, and validates its use of Gymnasium's API."""

import copy
import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from pipeline.common.errors import InputError
from pipeline.envs.own.settings import OwnSettings

REWARD_TOLERANCE = 1e-6
DETERMINISM_HINT = (
    "draw all random numbers from `self.np_random`, keep all state in the instance, and sort any set"
)
# Many environments seed a global generator in `reset`, so concurrent resets would mix their tasks.
_RESET_LOCK = threading.Lock()


class StepResult(NamedTuple):
    """The values that the pipeline uses from a `reset` or a `step`."""

    page: str
    reward: float
    terminated: bool
    truncated: bool
    admissible_actions: list[str] | None
    valid: bool
    success: bool | None

    @property
    def done(self) -> bool:
        return self.terminated or self.truncated

    def describe_difference(self, other: Self) -> str:
        name, expected, actual = next(
            values for values in zip(self._fields, self, other, strict=True) if values[1] != values[2]
        )
        return f"`{name}` was {expected!r:.200} and then {actual!r:.200}"


class GymEnvAdapter:
    """An exception from the user's `reset` or `step` propagates unchanged, and leaves the history intact."""

    results: list[StepResult]  # of the reset, then of each action

    def __init__(self, settings: OwnSettings, env_class: Callable[..., Any]) -> None:
        self.settings, self._env_class = settings, env_class
        self._env = env_class(**settings.arguments)

    @property
    def total_reward(self) -> float:
        return sum(result.reward for result in self.results)

    def _create_error(self, cause: str) -> InputError:
        return InputError(f"{self.settings.environment}, seed {self.seed}: {cause}")

    def _validate_return_value(self, method: str, value: Any, *names: str) -> Any:
        if not (isinstance(value, tuple) and len(value) == len(names) and isinstance(value[-1], dict)):
            raise self._create_error(
                f"`{method}` must return ({', '.join(names)}), but returned {value!r:.80}"
            )
        if not isinstance(value[0], str):
            raise self._create_error(
                f"`{method}` must return a str observation, but returned {value[0]!r:.80}"
            )
        return value

    def _read_admissible_actions(self, info: dict[str, Any]) -> list[str] | None:
        if (actions := info.get("admissible_actions")) is None:
            return None
        if isinstance(actions, str) or not all(isinstance(action, str) for action in actions):
            raise self._create_error(f"`admissible_actions` must be a list of str, but is {actions!r:.80}")
        return sorted({action.strip() for action in actions})

    def reset(self, seed: int) -> StepResult:
        self.seed = seed
        self.actions: list[str] = []
        with _RESET_LOCK:
            return_value = self._env.reset(seed=seed)
        page, info = self._validate_return_value("reset", return_value, "observation", "info")
        self.task, self.hidden_state = str(info.get("task", page)), info.get("hidden_state")
        self.results = [StepResult(page, 0.0, False, False, self._read_admissible_actions(info), True, None)]
        return self.results[-1]

    def step(self, action: str) -> StepResult:
        page, reward, terminated, truncated, info = self._validate_return_value(
            "step", self._env.step(action), "observation", "reward", "terminated", "truncated", "info"
        )
        if not math.isfinite(reward):
            raise self._create_error(f"a reward must be a finite number, but {action!r} returned {reward}")
        admissible_actions = self.results[-1].admissible_actions
        result = StepResult(
            page,
            float(reward),
            bool(terminated),
            bool(truncated),
            self._read_admissible_actions(info),
            valid=bool(info.get("valid", admissible_actions is None or action in admissible_actions)),
            success=None if info.get("success") is None else bool(info["success"]),
        )
        self.actions.append(action)
        self.results.append(result)
        return result

    def compute_score(self) -> tuple[float, bool]:
        """Return (the total reward scaled to [0, 1], success).

        An unfinished episode is charged `reward_range[0] / max_steps` per step not taken. Otherwise an agent
        could avoid step penalties by submitting no action, or by causing an error.
        """
        (low, high), total, last_result = self.settings.reward_range, self.total_reward, self.results[-1]
        if not low - REWARD_TOLERANCE <= total <= high + REWARD_TOLERANCE:
            raise self._create_error(
                f"the rewards of {len(self.actions)} steps sum to {total:g}, outside "
                f"`reward_range: [{low:g}, {high:g}]`; widen the range"
            )
        if not last_result.done:
            total += low * max(self.settings.max_steps - len(self.actions), 0) / self.settings.max_steps
        score = 1.0 if total >= high - REWARD_TOLERANCE else max(0.0, (total - low) / (high - low))
        return score, (
            last_result.done and score == 1
        ) if last_result.success is None else last_result.success

    def verify_result(self, step: int, result: StepResult, context: str) -> None:
        """Raise InputError unless `result` equals this episode's result after `step` actions."""
        if result != self.results[step]:
            difference = self.results[step].describe_difference(result)
            raise self._create_error(
                f"not deterministic: {context}, after {step} actions {difference}; {DETERMINISM_HINT}"
            )

    def replay_episode(self) -> GymEnvAdapter:
        """Return a new instance that has taken the same actions."""
        clone = GymEnvAdapter(self.settings, self._env_class)
        self.verify_result(0, clone.reset(self.seed), "in a replay")
        for step, action in enumerate(self.actions, 1):
            self.verify_result(step, clone.step(action), "in a replay")
        return clone

    def branch(self) -> GymEnvAdapter:
        if self.settings.branching == "replay":
            return self.replay_episode()
        clone = copy.copy(self)
        clone.actions, clone.results = list(self.actions), list(self.results)
        try:
            clone._env = copy.deepcopy(self._env)
        except (TypeError, copy.Error) as error:
            raise self._create_error(f"deepcopy failed ({error}); set `branching: replay`") from error
        return clone

    def close(self) -> None:
        self._env.close()
