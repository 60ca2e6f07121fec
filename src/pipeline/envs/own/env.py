"""A user's Gymnasium environment as a `TextEnv`. A goal id is a reset seed."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import gymnasium
import msgspec

from pipeline.common.errors import InputError
from pipeline.common.plugins import load_plugin
from pipeline.envs.base import ActionTemplate, AnyText, Outcome, TextEnv
from pipeline.envs.changes import summarize_change
from pipeline.envs.listed import build_step_info
from pipeline.envs.own.adapter import DETERMINISM_HINT, GymEnvAdapter
from pipeline.envs.own.prepared import PREPARED_FILE, PreparedData
from pipeline.envs.own.settings import OwnSettings
from pipeline.records import Episode


class OwnEnv(TextEnv):
    page_kind = "page"
    metadata = {
        "render_modes": [],
        "thread_safe": True,
    }  # each episode has its own instance of the user's class

    def __init__(self, settings: OwnSettings, directory: Path) -> None:
        self._settings, self._env_class = settings, load_plugin(settings.environment, gymnasium.Env)
        self._data = msgspec.json.decode((directory / PREPARED_FILE).read_bytes(), type=PreparedData)
        self._open_adapter: GymEnvAdapter | None = None
        self._offsets_by_draw: dict[int, dict[int, int]] = {}  # by seed; shared with spawned copies
        self._goal_by_task: dict[str, str | None] = {}
        for seed, (recording, *_) in self._data.recordings.items():
            # An instruction that several seeds share is ambiguous.
            self._goal_by_task[recording.task] = None if recording.task in self._goal_by_task else str(seed)
        self._goal_by_task.pop(self._data.example.task, None)
        self.rules, self.step_may_block = settings.rules, settings.concurrent_episodes
        self.observation_space, self.action_space = AnyText(), AnyText()

    @property
    def _adapter(self) -> GymEnvAdapter:
        assert self._open_adapter, "call reset() first"
        return self._open_adapter

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        if (goal := (options or {}).get("goal")) is None:
            goal = self.np_random.choice(self._data.splits["train"])
        if not str(goal).isdecimal():
            raise InputError(f"unknown goal '{goal}'; expected a reset seed, which is a non-negative integer")
        self._open_adapter = self._open_adapter or GymEnvAdapter(self._settings, self._env_class)
        page = self._adapter.reset(int(goal)).page
        self.goal, self.task = str(goal), self._adapter.task
        return page, {"goal": self.goal}

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        result = self._adapter.step(action.strip())
        info = build_step_info("act" if result.valid else None)
        return result.page, result.reward, result.terminated, result.truncated, info

    def close(self) -> None:
        if adapter := self._open_adapter:
            self._open_adapter = None
            adapter.close()

    def get_labels(self) -> dict[str, Any]:
        labels = {"view": "text", "generated": False, "data_checksum": self._data.checksum}
        return labels if self._settings.deduplicate_tasks else labels | {"deduplicate_tasks": False}

    def get_measures(self) -> dict[str, float]:
        counts = self._data.duplicate_counts if self._settings.deduplicate_tasks else {}
        return {f"{split}_goals_removed_as_training_duplicates": count for split, count in counts.items()}

    def goals(self, split: str) -> list[str]:
        return list(map(str, self._data.splits[split]))

    def goal_for(self, task: str) -> str | None:
        return self._goal_by_task.get(task)

    def list_admissible_actions(self) -> list[str]:
        return list(self._adapter.results[-1].admissible_actions or [])

    def list_action_templates(self) -> list[ActionTemplate]:
        return [] if self.list_admissible_actions() else [ActionTemplate("")]

    def spawn(self) -> Self:
        clone = self._make_shallow_copy()
        clone._open_adapter = None
        return clone

    def branch(self) -> Self:
        clone = self.spawn()
        clone._open_adapter = self._adapter.branch()
        return clone

    def summarize_step(self) -> str:
        previous, latest = self._adapter.results[-2:]
        return summarize_change(previous.page, latest.page, latest.done)

    def outcome(self) -> Outcome:
        recordings = self._data.recordings.get(self._adapter.seed)
        best_reward = recordings[0].reward if recordings else 1.0
        details = {"return": self._adapter.total_reward}
        return Outcome(*self._adapter.compute_score(), self.goal, "task", details, best_reward)

    def _draw_recording_index(self, rng: random.Random) -> int:
        """Return the same index for the same `rng` state, and the next index for each new state.

        Sampling with replacement would let `generate_expert_episodes` stop before it has every trajectory.
        """
        offsets = self._offsets_by_draw.setdefault(self._adapter.seed, {})
        offset = offsets.setdefault(rng.getrandbits(64), len(offsets))
        return next(iter(offsets)) + offset

    def generate_expert_actions(self, rng: random.Random) -> Iterator[str]:
        """Yield a recorded trajectory of the current seed, or nothing if it has none."""
        if recordings := self._data.recordings.get(self._adapter.seed):
            recording = recordings[self._draw_recording_index(rng) % len(recordings)]
            for expected_page, action in zip(recording.pages, recording.actions, strict=True):
                if (page := self._adapter.results[-1].page) != expected_page:
                    raise InputError(
                        f"{self._settings.environment}, seed {self.goal}: not deterministic: a page was "
                        f"{expected_page!r:.200} in an earlier process and is {page!r:.200} now; "
                        f"{DETERMINISM_HINT}, and list the files that it reads under `watch`"
                    )
                yield action

    def build_worked_example(self) -> Episode:
        return self._data.example
