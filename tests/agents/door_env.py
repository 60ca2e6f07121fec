"""A minimal environment and a model-free policy for tests of the rollout loop."""

from pipeline.agents.base import Policy
from pipeline.envs.base import Outcome, TextEnv
from pipeline.records import Episode, Turn

DOOR_COUNT = 4
RULES = "Write 'open'."


class DoorEnv(TextEnv):
    """Each `open` earns 1 / DOOR_COUNT. `hook(method_name, env)` runs first in a call, and may block or raise."""

    rules, page_kind = RULES, "hall"

    def __init__(self, hook=lambda method_name, env: None, thread_safe=False, step_may_block=True):
        self.hook, self.step_may_block = hook, step_may_block
        self.metadata = {"thread_safe": thread_safe}
        self.goal, self.action, self.open_count = None, None, 0

    def spawn(self):
        clone = self.branch()
        self.hook("spawn", clone)
        return clone

    def reset(self, *, seed=None, options=None):
        self.goal, self.task, self.open_count = options["goal"], f"Goal {options['goal']}", 0
        self.hook("reset", self)
        return f"{self.task}: 0 open", {}

    def step(self, action):
        self.action = action
        self.hook("step", self)
        valid = action == "open"
        self.open_count += valid
        observation, terminated = f"{self.task}: {self.open_count} open", self.open_count == DOOR_COUNT
        return observation, valid / DOOR_COUNT, terminated, action == "quit", {"valid": valid}

    def outcome(self):
        self.hook("outcome", self)
        return Outcome(self.open_count / DOOR_COUNT, self.open_count == DOOR_COUNT, "group", "doors")

    def close(self):
        self.hook("close", self)

    def branch(self):
        return self._make_shallow_copy()

    def list_admissible_actions(self):
        self.hook("list_admissible_actions", self)
        return ["open"]

    def get_labels(self):
        return {}

    def goals(self, split):
        return []

    def goal_for(self, task):
        return None

    def summarize_step(self):
        return ""

    def generate_expert_actions(self, rng):
        return iter(["open"] * DOOR_COUNT)

    def build_worked_example(self):
        return Episode("example", "Goal", [Turn("Goal: 0 open", "open")], "done", 1.0)


class ScriptedPolicy(Policy):
    """Submits `actions` in every episode. It has no tokenizer and sends no request."""

    def __init__(self, actions, settings=None):
        super().__init__(settings)
        self.actions, self.observations = actions, []

    def begin_episode(self, task, memory=""):
        self.remaining_actions = iter(self.actions)

    def act(self, observation, available_actions, temperature, seed):
        yield from ()
        self.observations.append(observation)
        return Turn(observation, next(self.remaining_actions))


def run_without_backend(coroutine):
    try:
        request = next(coroutine)
    except StopIteration as stop:
        return stop.value
    raise AssertionError(f"unexpected request: {request}")
