"""The environment contract as executable checks."""

import math
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import combinations, islice
from typing import Any, NamedTuple, SupportsFloat

from pipeline.common.errors import InputError
from pipeline.common.seeds import create_rng
from pipeline.envs.base import SPLITS, EnvSettings, Outcome, TextEnv
from pipeline.envs.capabilities import Capability, SupportsBaseline

INVALID_ACTION = "zzz __import__('os') ]["
UNKNOWN_GOAL = "no_such_goal"
CHECKED_STEP_COUNT = 3  # steps at which the per-state rules are checked; a branch may cost a full replay
SAMPLED_ACTION_COUNT = 2  # admissible actions tried at each of those steps


class ContractError(AssertionError):
    """An environment violates `rule`. `goal` is None if the rule does not depend on a goal."""

    def __init__(self, rule: str, goal: str | None, cause: str) -> None:
        location = "" if goal is None else f" on goal '{goal}'"
        super().__init__(f"rule '{rule}' failed{location}: {cause}")
        self.rule, self.goal = rule, goal


class _Transition(NamedTuple):
    action: str
    observation: str
    reward: SupportsFloat
    terminated: bool
    truncated: bool
    info: dict[str, Any]

    @property
    def done(self) -> bool:
        return self.terminated or self.truncated


class _Trajectory(NamedTuple):
    first_observation: str
    transitions: list[_Transition]
    outcome: Outcome

    @property
    def actions(self) -> list[str]:
        return [transition.action for transition in self.transitions]


type _Policy = Callable[[TextEnv], Iterable[str]]


def check_env(env: TextEnv, settings: EnvSettings, *, expert_goal_count: int = 2) -> None:
    """Raise `ContractError` at the first rule that `env` violates. Only declared capabilities are checked.

    Episodes run in `env.spawn()` copies. The expert plays the first `expert_goal_count` goals of each split.
    """
    checker = _Checker(env, settings, expert_goal_count)
    # (rule, required capability, check). Each check relies on the rules before it.
    rules: list[tuple[str, Capability | None, Callable[[], None]]] = [
        ("splits", None, checker.check_splits),
        ("labels", None, checker.check_labels),
        ("worked_example", None, checker.check_worked_example),
        ("unknown_goal", None, checker.check_unknown_goal),
        ("invalid_action", None, checker.check_invalid_action),
        ("spawn", None, checker.check_spawn),
        ("seeding", None, checker.check_seeding),
        ("expert", "expert", checker.check_expert),
        ("determinism", None, checker.check_determinism),
        ("admissible_actions", "admissible_actions", checker.check_admissible_actions),
        ("branching", "branching", checker.check_branching),
        ("summary", "summary", checker.check_summary),
        ("baseline", "baseline", checker.check_baseline),
    ]
    for rule, capability, check in rules:
        if capability is None or capability in settings.capabilities:
            checker.run_rule(rule, check)


class _Checker:
    def __init__(self, env: TextEnv, settings: EnvSettings, expert_goal_count: int) -> None:
        self._capabilities = settings.capabilities
        self._env, self._settings, self._expert_goal_count = env, settings, expert_goal_count
        self._rule = ""
        self._goal: str | None = None  # of the latest reset, for error messages

    def run_rule(self, rule: str, check: Callable[[], None]) -> None:
        self._rule, self._goal = rule, None
        try:
            check()
        except ContractError:
            raise
        except Exception as error:
            raise ContractError(rule, self._goal, f"raised {type(error).__name__}: {error}") from error

    def _require(self, condition: object, cause: str, rule: str | None = None) -> None:
        if not condition:
            raise ContractError(rule or self._rule, self._goal, cause)

    def _require_equal(self, actual: object, expected: object, subject: str) -> None:
        self._require(actual == expected, f"{subject}: expected {expected!r:.400}, got {actual!r:.400}")

    def _reset(self, env: TextEnv, goal: str) -> str:
        self._goal = goal
        observation, _ = env.reset(options={"goal": goal})
        is_text = isinstance(observation, str) and observation
        self._require(is_text, f"reset returned the observation {observation!r:.200}; expected text", "reset")
        self._require(env.goal == goal, f"env.goal is {env.goal!r} after reset", "reset")
        return observation

    def _step(self, env: TextEnv, action: str) -> _Transition:
        transition = _Transition(action, *env.step(action))
        observation, valid = transition.observation, transition.info.get("valid")
        is_text = isinstance(observation, str) and (observation or transition.done)
        self._require(is_text, f"step({action!r}) returned the observation {observation!r:.200}", "step")
        self._require(isinstance(valid, bool), f"step({action!r}) returned info['valid']={valid!r}", "step")
        return transition

    def _run_policy(self, env: TextEnv, goal: str, policy: _Policy) -> _Trajectory:
        first_observation, transitions = self._reset(env, goal), []
        for action in islice(policy(env), self._settings.max_steps):
            transitions.append(self._step(env, action))
            if transitions[-1].done:
                break
        outcome = env.outcome()
        self._require(0 <= outcome.reward <= 1, f"reward={outcome.reward} is outside [0, 1]", "outcome")
        return _Trajectory(first_observation, transitions, outcome)

    @cached_property
    def _train_goal(self) -> str:
        return self._env.goals("train")[0]

    def _generate_reference_actions(self, env: TextEnv) -> Iterator[str]:
        if "expert" in self._capabilities:
            yield from env.generate_expert_actions(create_rng(env.goal))
        else:
            for _ in range(CHECKED_STEP_COUNT):
                yield next(iter(self._sample_admissible_actions(env)), INVALID_ACTION)

    @cached_property
    def _reference(self) -> _Trajectory:
        """A trajectory on the first training goal, from a fresh instance."""
        with self._env.spawn() as env:
            return self._run_policy(env, self._train_goal, self._generate_reference_actions)

    def _list_checked_steps(self) -> list[tuple[int, _Transition]]:
        return list(enumerate(self._reference.transitions[:CHECKED_STEP_COUNT]))

    @contextmanager
    def _open_episode(self, actions: Iterable[str] = ()) -> Iterator[TextEnv]:
        """Yield a fresh instance on the first training goal, in the state after `actions`."""
        with self._env.spawn() as env:
            self._reset(env, self._train_goal)
            for action in actions:
                self._step(env, action)
            yield env

    def _list_admissible_actions(self, env: TextEnv) -> list[str]:
        return env.list_admissible_actions() if "admissible_actions" in self._capabilities else []

    def _sample_admissible_actions(self, env: TextEnv) -> list[str]:
        actions = self._list_admissible_actions(env)
        return random.Random(0).sample(actions, min(SAMPLED_ACTION_COUNT, len(actions)))

    def check_splits(self) -> None:
        splits = self._env.splits
        self._require(set(SPLITS) <= set(splits), f"splits={splits} must include {SPLITS}")
        goals = {split: self._env.goals(split) for split in splits}
        for split, split_goals in goals.items():
            self._require(split_goals, f"split '{split}' is empty")
            self._require(len(set(split_goals)) == len(split_goals), f"split '{split}' has duplicate goals")
        for first, second in combinations(splits, 2):
            if {"train", "validation"} & {first, second}:  # two test sets may overlap
                self._goal = min(set(goals[first]) & set(goals[second]), default=None)
                self._require(self._goal is None, f"the goal is in both '{first}' and '{second}'")

    def check_labels(self) -> None:
        self._require(self._env.get_labels().get("data_checksum"), "get_labels() has no 'data_checksum'")
        self._require(self._env.rules, "env.rules is empty")

    def check_worked_example(self) -> None:
        example = self._env.build_worked_example()
        is_complete = example.turns and all(
            turn.page and turn.thought and turn.action for turn in example.turns
        )
        self._require(is_complete, "every turn needs a page, a thought and an action")
        self._goal = self._env.goal_for(example.task)
        self._require(self._goal is None, f"the example has this goal's instruction, {example.task!r}")

    def check_unknown_goal(self) -> None:
        self._goal, message = UNKNOWN_GOAL, ""
        with self._env.spawn() as env:
            try:
                env.reset(options={"goal": UNKNOWN_GOAL})
            except InputError as error:
                message = str(error)
        self._require(UNKNOWN_GOAL in message, "reset must raise an InputError that names the goal")

    def check_invalid_action(self) -> None:
        with self._open_episode() as env:
            transition = self._step(env, INVALID_ACTION)
        self._require(not transition.info["valid"], f"step({INVALID_ACTION!r}) returned info['valid']=True")
        self._require(not transition.terminated, f"step({INVALID_ACTION!r}) terminated the episode")

    def check_spawn(self) -> None:
        with self._open_episode() as env, env.spawn() as other_env:
            other_env.reset(options={"goal": self._env.goals("test")[0]})
            self._require_equal(env.goal, self._train_goal, "env.goal after a reset of its spawned copy")

    def check_seeding(self) -> None:
        train_goals = set(self._env.goals("train"))
        with self._env.spawn() as env, self._env.spawn() as other_env:
            for seed in range(3):
                observation, _ = env.reset(seed=seed)
                self._goal = env.goal
                self._require(env.goal in train_goals, f"reset(seed={seed}) sampled a goal outside 'train'")
                other_observation, _ = other_env.reset(seed=seed)
                actual, expected = (other_env.goal, other_observation), (env.goal, observation)
                self._require_equal(actual, expected, f"a second reset(seed={seed})")

    def check_determinism(self) -> None:
        """Repeat the reference trajectory on an instance that has already played another goal."""
        expected = self._reference
        with self._env.spawn() as env:
            self._run_policy(env, self._env.goals("test")[0], lambda _: [INVALID_ACTION])
            actual = self._run_policy(env, self._train_goal, self._generate_reference_actions)
        self._require_equal(actual.first_observation, expected.first_observation, "the first observation")
        for step, transitions in enumerate(zip(actual.transitions, expected.transitions, strict=False)):
            self._require_equal(*transitions, f"step {step}")
        self._require_equal(actual.actions, expected.actions, "the actions")
        self._require_equal(actual.outcome, expected.outcome, "the outcome")

    def check_expert(self) -> None:
        splits = self._env.splits if self._settings.has_test_expert else ("train", "validation")
        with self._env.spawn() as env:
            for split in splits:
                for goal in self._env.goals(split)[: self._expert_goal_count]:
                    _, transitions, outcome = self._run_policy(env, goal, self._generate_reference_actions)
                    self._require(
                        transitions and transitions[-1].done,
                        f"the episode is unfinished after {len(transitions)} steps "
                        f"(max_steps={self._settings.max_steps})",
                    )
                    self._require(
                        outcome.reward > 0
                        and math.isclose(outcome.reward, outcome.best_reward, rel_tol=1e-6),
                        f"reward={outcome.reward} must be positive and equal best_reward={outcome.best_reward}",
                    )

    def check_admissible_actions(self) -> None:
        for step, _ in self._list_checked_steps():
            prefix = self._reference.actions[:step]
            with self._open_episode(prefix) as env:
                actions = self._sample_admissible_actions(env)
                for action in actions:
                    self._require_equal(env.normalize_action(action), action, f"normalize_action({action!r})")
            for action in actions:
                with self._open_episode(prefix) as env:
                    is_valid = self._step(env, action).info["valid"]
                self._require(is_valid, f"{action!r} is listed at step {step}, but info['valid']=False")

    def check_branching(self) -> None:
        with self._open_episode() as parent:
            for step, expected in self._list_checked_steps():
                admissible_actions = self._list_admissible_actions(parent)
                for action in [INVALID_ACTION, *self._sample_admissible_actions(parent)]:
                    with parent.branch() as branch:
                        self._step(branch, action)
                self._require_equal(
                    self._list_admissible_actions(parent),
                    admissible_actions,
                    f"the parent's admissible actions at step {step}, after its branches stepped",
                )
                with parent.branch() as branch:
                    self._require_equal(
                        self._step(branch, expected.action), expected, f"a branch's step {step}"
                    )
                self._require_equal(
                    self._step(parent, expected.action), expected, f"the parent's step {step}"
                )

    def check_summary(self) -> None:
        for actions in ([INVALID_ACTION], self._reference.actions):
            with self._open_episode() as env:
                for action in actions:
                    self._step(env, action)
                    self._require(env.summarize_step().strip(), f"the summary of {action!r} is empty")

    def check_baseline(self) -> None:
        def generate_actions(env: TextEnv) -> Iterator[str]:
            if not isinstance(env, SupportsBaseline):
                raise TypeError(f"{type(env).__name__} does not inherit SupportsBaseline")
            return env.generate_baseline_actions()

        with self._env.spawn() as env:
            trajectory = self._run_policy(env, self._train_goal, generate_actions)
        self._require(trajectory.transitions, "generate_baseline_actions() yielded no action")
