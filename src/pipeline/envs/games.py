"""The base class of text games: listed tasks with walkthroughs, and a simulator in another process."""

import random
import textwrap
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

from pipeline.envs.base import Outcome
from pipeline.envs.listed import ListedEnv, Task, build_step_info, read_tasks
from pipeline.records import Episode, Turn

MAX_SUMMARY_LENGTH = 120
START_PAGE, RESULT_PAGE, REFUSAL_PAGE = "start", "result", "refusal"  # the values of `page_kind`


class GameTask(Task, frozen=True):
    walkthrough: list[str]


class StepResult(NamedTuple):
    """The simulator's response to one action."""

    text: str
    valid: bool = True
    score: float = 0.0  # 1 is a win; a negative score is a loss
    done: bool = False


def build_example_episode(task: str, script: Iterable[tuple[str, str, str]]) -> Episode:
    """Return a successful episode with one turn per (page, thought, action) of `script`."""
    turns = [
        Turn(
            page,
            action,
            thought,
            page_kind=RESULT_PAGE if step else START_PAGE,
            valid=True,
            event=action.split()[0],
        )
        for step, (page, thought, action) in enumerate(script)
    ]
    return Episode("example", task, turns, "done", 1.0, True)


class GameEnv(ListedEnv[GameTask]):
    """Spawned environments and branches share the simulator, which stops when the original is closed."""

    metadata = {"render_modes": [], "thread_safe": True}  # episodes may run in concurrent threads
    step_may_block = True

    def __init__(self, directory: Path) -> None:
        self._is_initialized, self._owns_simulator = False, True
        super().__init__(read_tasks(directory, GameTask), view="text")
        self._is_initialized = (
            True  # many jobs run no episode, so the constructor's reset starts no simulator
        )

    @abstractmethod
    def _reset_simulator(self) -> str:
        """Load the current goal and return its first observation."""

    @abstractmethod
    def _step_simulator(self, action: str) -> StepResult: ...

    def _start_episode(self, task: GameTask) -> str:
        self._game, self.task, self.page_kind = task, task.text, START_PAGE
        self._last_result = StepResult("Nothing has been done yet.")
        return self._reset_simulator() if self._is_initialized else ""

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        previous, action = self._last_result, self.normalize_action(action)
        result = previous._replace(valid=False) if previous.done else self._step_simulator(action)
        self._last_result, self.page_kind = result, RESULT_PAGE if result.valid else REFUSAL_PAGE
        info = (
            build_step_info(*action.split(maxsplit=1)) if result.valid and action else build_step_info(None)
        )
        return result.text, max(result.score, 0.0) - max(previous.score, 0.0), result.done, False, info

    def _normalize_instruction(self, text: str) -> str:
        return " ".join(text.split())

    def goal_for(self, task: str) -> str | None:
        """Return None if several games have this instruction, because their rooms differ."""
        instruction = self._normalize_instruction(task)
        matches = [game.id for game in self._task_list.tasks.values() if game.text == instruction]
        return matches[0] if len(matches) == 1 else None

    def branch(self) -> Self:
        clone = super().branch()
        clone._owns_simulator = False
        return clone

    def summarize_step(self) -> str:
        return textwrap.shorten(self._last_result.text, MAX_SUMMARY_LENGTH, placeholder=" ...")

    def outcome(self) -> Outcome:
        reward = max(self._last_result.score, 0.0)
        return Outcome(reward, reward == 1, self._game.group, self._game.template)

    def generate_expert_actions(self, rng: random.Random) -> Iterator[str]:
        return iter(self._game.walkthrough)
