"""Restores any state of any game from its action history, because the simulator cannot copy a state."""

import threading
from typing import NamedTuple

from pipeline.envs.games import StepResult
from pipeline.envs.scienceworld.jvm import Jvm, SimulatorState

MAX_CACHED_STATES = 256
PARSE_ERROR = "No known action matches that input."  # the simulation does not advance
INVALID_CHOICE = "Unknown action."  # an ambiguous action was followed by something other than a choice number


class ActionHistory(NamedTuple):
    goal: str  # a task type and a variation, such as `boil/3`
    actions: tuple[str, ...] = ()


class Replayer:
    """One Java process for all episodes. It caches each episode's state, so only a branch needs a replay.

    The simulator has one current state, so each public method holds a lock from restoring it to caching it.
    """

    def __init__(self, simplifications: str) -> None:
        self._simplifications = simplifications
        self._cache: dict[ActionHistory, tuple[SimulatorState, StepResult]] = {}
        self._lock = threading.RLock()
        self.jvm: Jvm | None = None

    def close(self) -> None:
        with self._lock:
            self._cache.clear()
            if self.jvm:
                self.jvm.close()
            self.jvm = None

    def reset(self, goal: str) -> StepResult:
        """Replace the process if it has exited. Running episodes continue in the new one."""
        with self._lock:
            if self.jvm and self.jvm.process.poll() is not None:
                self.close()
            return self._restore_state(ActionHistory(goal))[1]

    def step(self, history: ActionHistory, action: str) -> tuple[ActionHistory, StepResult]:
        next_history = ActionHistory(history.goal, (*history.actions, action))
        with self._lock:
            if next_history in self._cache:
                return next_history, self._restore_state(next_history)[1]
            jvm, previous = self._restore_state(history)
            del self._cache[history]
            result = _execute_action(jvm, action)
            if result.text == PARSE_ERROR:
                self._cache_state(jvm, history, previous)
                return history, previous._replace(text=result.text, valid=False)
            self._cache_state(jvm, next_history, result)
            return next_history, result

    def list_actions(self, history: ActionHistory) -> list[str]:
        with self._lock:
            jvm, _ = self._restore_state(history)
            return sorted(set(jvm.fetch_strings(jvm.server.getValidActionObjectCombinations())))

    def _get_jvm(self) -> Jvm:
        if self.jvm and (exit_code := self.jvm.process.poll()) is not None:
            self.close()
            raise RuntimeError(f"the ScienceWorld Java process exited with code {exit_code}")
        self.jvm = self.jvm or Jvm()
        return self.jvm

    def _restore_state(self, history: ActionHistory) -> tuple[Jvm, StepResult]:
        jvm = self._get_jvm()
        if history in self._cache:
            state, result = self._cache[history]
            jvm.set_state(state)
            return jvm, result
        task_type, _, variation = history.goal.partition("/")
        jvm.load_task(task_type, int(variation), self._simplifications)
        for action in ("look around", *history.actions):  # the official reset also runs "look around"
            result = _execute_action(jvm, action)
        self._cache_state(jvm, history, result)
        return jvm, result

    def _cache_state(self, jvm: Jvm, history: ActionHistory, result: StepResult) -> None:
        self._cache[history] = jvm.get_state(), result
        if len(self._cache) > MAX_CACHED_STATES:
            del self._cache[next(iter(self._cache))]


def _execute_action(jvm: Jvm, action: str) -> StepResult:
    text = jvm.server.step(action).strip()
    score = round(100 * jvm.server.getScore()) / 100
    return StepResult(
        text, not text.startswith(INVALID_CHOICE), score, jvm.server.getCompleted() or score < 0
    )
