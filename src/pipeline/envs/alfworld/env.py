"""ALFWorld as a Gymnasium environment."""

import json
import random
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, Self
from zipfile import ZipFile

from pipeline.envs.alfworld import example
from pipeline.envs.alfworld.fork_server import WorkerForkServer, WorkerSession
from pipeline.envs.alfworld.prepare import GAMES_ARCHIVE
from pipeline.envs.games import GameEnv, StepResult
from pipeline.records import Episode

RULES = (
    "You do a household task, one command at a time: go to R, open R, close R, take O from R, {put}, "
    "clean O with R, heat O with R, cool O with R, use O, examine O, look, inventory. "
    "Names end in a number, as in 'shelf 1'. You can carry one thing."
)
BANNER = "-= Welcome to TextWorld, ALFRED! =-"


class AlfWorldEnv(GameEnv):
    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self.rules = RULES.format(put=self._labels["put"].format(o="O", r="R"))
        self._archive_path = directory.absolute() / GAMES_ARCHIVE
        self._admissible_actions: list[str] = []
        self.fork_server = WorkerForkServer()
        self.session: WorkerSession | None = None

    def _read_game(self) -> Any:
        with ZipFile(self._archive_path) as archive:
            return json.loads(archive.read(self.goal))

    def _reset_simulator(self) -> str:
        self._close_session()
        self.session = self.fork_server.create_session()
        text, self._admissible_actions, _ = self.session.send_request("load", self._read_game())
        return text.removeprefix(BANNER).strip()

    def _step_simulator(self, action: str) -> StepResult:
        assert self.session, "call reset() before step()"
        valid = action in self._admissible_actions
        text, self._admissible_actions, won = self.session.send_request("step", action)
        return StepResult(text, valid, float(won), won)

    def _close_session(self) -> None:
        if self.session:
            self.session.close()
        self.session = None

    def list_admissible_actions(self) -> list[str]:
        return list(self._admissible_actions)

    def spawn(self) -> Self:
        clone = super().branch()
        clone.session = None
        return clone

    def branch(self) -> Self:
        clone = self.spawn()
        clone.session = self.session.fork() if self.session else None
        return clone

    def generate_expert_actions(self, rng: random.Random) -> Iterator[str]:
        if self._game.walkthrough:
            return super().generate_expert_actions(rng)
        with closing(self.fork_server.create_session()) as planner:
            return iter(planner.send_request("plan", self._read_game()))

    def build_worked_example(self) -> Episode:
        return example.build_worked_example(self._labels["put"])

    def close(self) -> None:
        self._close_session()
        if self._owns_simulator:
            self.fork_server.close()
