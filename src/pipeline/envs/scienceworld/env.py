"""ScienceWorld as a Gymnasium environment."""

from pathlib import Path

from pipeline.envs.base import Outcome
from pipeline.envs.games import GameEnv, StepResult
from pipeline.envs.scienceworld import example
from pipeline.envs.scienceworld.replay import ActionHistory, Replayer
from pipeline.records import Episode

RULES = (
    "You do a science task in a house, one command at a time: look around, look at X, go to X, open X, "
    "pick up X, move X to Y, pour X in Y, mix X, activate X, use X on Y, connect X to Y, read X, wait. "
    "'focus on X' is your answer: the wrong X ends the task."
)


class ScienceWorldEnv(GameEnv):
    """An episode holds only its action history, so a branch costs nothing until it is stepped."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        simplifications = self._labels["simplifications"]
        self.rules = RULES + " 'teleport to X' takes you to any room." * ("teleportAction" in simplifications)
        self.replayer = Replayer(simplifications)
        self._history, self._highest_score = ActionHistory(self.goal), 0.0

    def _reset_simulator(self) -> str:
        self._history = ActionHistory(self.goal)
        self._last_result = self.replayer.reset(self.goal)
        self._highest_score = self._last_result.score
        return f"{self.task}\n{self._last_result.text}"

    def _step_simulator(self, action: str) -> StepResult:
        self._history, result = self.replayer.step(self._history, action)
        self._highest_score = max(self._highest_score, result.score)
        return result

    def list_admissible_actions(self) -> list[str]:
        return self.replayer.list_actions(self._history)

    def outcome(self) -> Outcome:
        outcome = super().outcome()
        outcome.details.update(
            score=round(100 * self._last_result.score, 0), highest_score=round(100 * self._highest_score, 0)
        )
        return outcome

    def build_worked_example(self) -> Episode:
        return example.build_worked_example()

    def close(self) -> None:
        if self._owns_simulator:
            self.replayer.close()
