"""`check_env` accepts a correct environment and names the rule that a broken one violates."""

import itertools
import subprocess
import sys

import pytest

from pipeline.common.errors import InputError
from pipeline.envs.base import SPLITS, EnvSettings, Outcome, TextEnv
from pipeline.envs.capabilities import SupportsBaseline
from pipeline.envs.checker import ContractError, check_env
from pipeline.records import Episode, Turn

ALL_CAPABILITIES = frozenset({"admissible_actions", "branching", "expert", "summary", "baseline"})
COUNTER = itertools.count()


class CounterSettings(EnvSettings):
    kind: str = "counter"
    declared_capabilities: frozenset[str] = ALL_CAPABILITIES

    @property
    def capabilities(self):
        return self.declared_capabilities

    def prepare(self, data_dir, output_directory):
        raise NotImplementedError

    def open(self, directory):
        raise NotImplementedError


class MinimalEnv(TextEnv):
    """Count to 3. It implements no capability."""

    rules = "Send 'add' three times."

    def goals(self, split):
        return [f"{split}_{index}" for index in range(3)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        goal = (options or {}).get("goal") or str(self.np_random.choice(self.goals("train")))
        if not goal.startswith(SPLITS):
            raise InputError(f"unknown goal '{goal}'")
        self.goal, self.task, self.count = goal, f"Count for {goal}", 0
        return self.task, {}

    def step(self, action):
        self.count += action == "add"
        done = self.count == 3
        return f"count={self.count}", float(done), done, False, {"valid": action in ("add", "wait")}

    def outcome(self):
        return Outcome(self.count / 3, self.count == 3, self.goal, "count")

    def get_labels(self):
        return {"data_checksum": "0"}

    def build_worked_example(self):
        return Episode("example", "Count", [Turn("Count", "add", "I will add.")], "done", 1.0)

    def spawn(self):
        return type(self)()


class FullEnv(MinimalEnv, SupportsBaseline):
    def list_admissible_actions(self):
        return ["add", "wait"]

    def branch(self):
        return self._make_shallow_copy()

    def generate_expert_actions(self, rng):
        return iter(["add"] * 3)

    def summarize_step(self):
        return f"The count is {self.count}."

    def generate_baseline_actions(self, informed=False):
        return iter(["add"])


def override_step(index, get_value):
    """Return a `step` whose result has `get_value()` at `index`."""

    def step(self, action):
        result = list(FullEnv.step(self, action))
        result[index] = get_value()
        return tuple(result)

    return {"step": step}


def override_default_goal(get_goal):
    def reset(self, *, seed=None, options=None):
        return FullEnv.reset(self, seed=seed, options=options or {"goal": get_goal()})

    return {"reset": reset}


def reset_without_clearing_state(self, **arguments):
    count = getattr(self, "invalid_count", 0)
    observation, info = FullEnv.reset(self, **arguments)
    return f"{observation} {count}", info


def step_and_count_invalid_actions(self, action):
    self.invalid_count = getattr(self, "invalid_count", 0) + (action != "add")
    return FullEnv.step(self, action)


def reset_to_wrong_goal(self, **arguments):
    result = FullEnv.reset(self, **arguments)
    self.goal = "train_1"
    return result


def branch_from_start(self):
    clone = self._make_shallow_copy()
    clone.count = 0
    return clone


def branch_and_advance_parent(self):
    clone = self._make_shallow_copy()
    clone.step = lambda action: (FullEnv.step(self, action), FullEnv.step(clone, action))[1]
    return clone


# name: (overridden attributes, rule, goal, message pattern)
DEFECTS = {
    "missing_split": ({"splits": ("train", "test")}, "splits", None, "must include"),
    "empty_split": ({"goals": lambda self, split: []}, "splits", None, "'train' is empty"),
    "duplicate_goal": ({"goals": lambda self, split: [split] * 2}, "splits", None, "duplicate"),
    "test_goal_in_train": (
        {"goals": lambda self, split: [split, "test_9"] if split != "validation" else [split]},
        "splits",
        "test_9",
        "both 'train' and 'test'",
    ),
    "no_checksum": ({"get_labels": lambda self: {}}, "labels", None, "data_checksum"),
    "no_rules": ({"rules": ""}, "labels", None, "env.rules"),
    "example_without_thought": (
        {"build_worked_example": lambda self: Episode("example", "Count", [Turn("Count", "add")], "done", 1)},
        "worked_example",
        None,
        "a thought",
    ),
    "example_is_a_goal": ({"goal_for": lambda self, task: "test_1"}, "worked_example", "test_1", "'Count'"),
    "unknown_goal_accepted": (
        {"reset": lambda self, **arguments: ("text", {})},
        "unknown_goal",
        "no_such_goal",
        "InputError",
    ),
    "reset_ignores_goal": ({"reset": reset_to_wrong_goal}, "reset", "train_0", "env.goal is 'train_1'"),
    "observation_not_text": (override_step(0, lambda: 7), "step", "train_0", "observation 7"),
    "info_without_valid": (override_step(4, dict), "step", "train_0", r"info\['valid'\]=None"),
    "invalid_action_accepted": (
        override_step(4, lambda: {"valid": True}),
        "invalid_action",
        "train_0",
        "=True",
    ),
    "invalid_action_terminates": (override_step(2, lambda: True), "invalid_action", "train_0", "terminated"),
    "invalid_action_raises": (override_step(0, lambda: 1 / 0), "invalid_action", "train_0", "ZeroDivision"),
    "spawn_returns_self": ({"spawn": lambda self: self}, "spawn", "train_0", "got 'test_0'"),
    "seed_samples_test_goal": (
        override_default_goal(lambda: "test_2"),
        "seeding",
        "test_2",
        "outside 'train'",
    ),
    "seed_ignored": (
        override_default_goal(itertools.cycle(["train_0", "train_1"]).__next__),
        "seeding",
        "train_0",
        "a second reset",
    ),
    "reward_above_one": (
        {"outcome": lambda self: Outcome(3, True, "", "")},
        "outcome",
        "train_0",
        "reward=3 is outside",
    ),
    "expert_missing": (
        {"generate_expert_actions": TextEnv.generate_expert_actions},
        "expert",
        "train_0",
        "does not implement generate_expert_actions",
    ),
    "expert_stops_early": (
        {"generate_expert_actions": lambda self, rng: ["add"] * (2 if self.goal == "test_1" else 3)},
        "expert",
        "test_1",
        "unfinished after 2 steps",
    ),
    "expert_never_stops": (
        {"generate_expert_actions": lambda self, rng: itertools.repeat("wait")},
        "expert",
        "train_0",
        "unfinished after 15 steps",
    ),
    "expert_below_best_reward": (
        {"outcome": lambda self: Outcome(0.5, False, "", "")},
        "expert",
        "train_0",
        "reward=0.5 .* best_reward=1.0",
    ),
    "random_observation": (override_step(0, lambda: str(next(COUNTER))), "determinism", "train_0", "step 0"),
    "random_outcome": (
        {"outcome": lambda self: Outcome(1, True, str(next(COUNTER)), "")},
        "determinism",
        "train_0",
        "the outcome",
    ),
    "state_survives_reset": (
        {"reset": reset_without_clearing_state, "step": step_and_count_invalid_actions},
        "determinism",
        "train_0",
        "the first observation",
    ),
    "listed_action_invalid": (
        {"list_admissible_actions": lambda self: ["jump"] if self.count == 2 else ["add"]},
        "admissible_actions",
        "train_0",
        "'jump' is listed at step 2",
    ),
    "listed_action_not_canonical": (
        {"list_admissible_actions": lambda self: ["add "]},
        "admissible_actions",
        "train_0",
        "normalize_action",
    ),
    "branch_missing": ({"branch": TextEnv.branch}, "branching", "train_0", "does not implement branch"),
    "branch_loses_state": ({"branch": branch_from_start}, "branching", "train_0", "a branch's step 1"),
    "branch_mutates_parent": (
        {"branch": branch_and_advance_parent, "list_admissible_actions": lambda self: []},
        "branching",
        "train_0",
        "the parent's step 0",
    ),
    "summary_empty": ({"summarize_step": lambda self: " "}, "summary", "train_0", "is empty"),
    "baseline_empty": (
        {"generate_baseline_actions": lambda self: iter([])},
        "baseline",
        "train_0",
        "no action",
    ),
}


def test_correct_env_passes():
    check_env(FullEnv(), CounterSettings())


@pytest.mark.parametrize(("attributes", "rule", "goal", "pattern"), DEFECTS.values(), ids=DEFECTS)
def test_error_names_the_rule_and_the_goal(attributes, rule, goal, pattern):
    location = f" on goal '{goal}'" if goal else ""
    with pytest.raises(ContractError, match=f"^rule '{rule}' failed{location}: .*{pattern}"):
        check_env(type("BrokenEnv", (FullEnv,), attributes)(), CounterSettings())


def test_undeclared_capabilities_are_not_checked():
    check_env(MinimalEnv(), CounterSettings(declared_capabilities=frozenset()))


@pytest.mark.parametrize("capability", sorted(ALL_CAPABILITIES))
def test_each_capability_is_checked_independently(capability):
    settings = CounterSettings(declared_capabilities={capability})
    check_env(FullEnv(), settings)
    with pytest.raises(ContractError, match=f"MinimalEnv does not .*(?i:{capability})"):
        check_env(MinimalEnv(), settings)


def test_checker_imports_no_agent_or_test_code():
    script = "import sys, pipeline.envs.checker;assert not {'torch', 'pytest', 'pipeline.agents'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
