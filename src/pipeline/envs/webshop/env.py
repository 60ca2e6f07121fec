"""WebShop as a Gymnasium environment."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from pipeline.common.errors import InputError
from pipeline.common.settings import format_suggestion
from pipeline.envs.base import ActionTemplate, AnyText, Outcome, StepInfo, TextEnv
from pipeline.envs.capabilities import SupportsBaseline, SupportsTaskSubject
from pipeline.envs.webshop import example, manifest, site
from pipeline.envs.webshop.baseline import generate_baseline_commands
from pipeline.envs.webshop.careful import CarefulExpert
from pipeline.envs.webshop.catalogue import Catalogue
from pipeline.envs.webshop.compact import CompactView
from pipeline.envs.webshop.expert import Expert
from pipeline.envs.webshop.goals import (
    PRICE_CLAUSE,
    GoalTable,
    format_goal_id,
    normalize_instruction,
    parse_goal_id,
)
from pipeline.envs.webshop.reward import compute_best_reward, compute_score
from pipeline.envs.webshop.search import SearchIndex
from pipeline.envs.webshop.settings import WebShopFields
from pipeline.envs.webshop.site import Command, Listing, State
from pipeline.envs.webshop.summary import summarize_command
from pipeline.envs.webshop.views import ReactView, RichView, TextView
from pipeline.records import Episode

ALL_GOALS = "all"


class WebShop(TextEnv, SupportsBaseline, SupportsTaskSubject):
    """Attributes are either shared and read-only or replaced on change, so a shallow copy is a branch."""

    step_may_block = False

    def __init__(self, settings: WebShopFields, directory: Path, goal_split: str) -> None:
        labels = manifest.validate_manifest(directory, settings.get_data_identity())
        self._labels = labels | {"view": settings.view}
        self._catalogue = Catalogue(directory / "catalogue")
        self._index = SearchIndex(directory / "index")
        self._goals = GoalTable(directory / "goals", self._catalogue)
        self.splits = tuple(self._goals.splits)
        self._goal_split = self._validate_goal_split(goal_split)
        views = {"text": TextView(), "text_rich": RichView(), "react": ReactView()}
        compact_options = settings.model_dump(include={"title_words", "option_clicks", "marks"})
        self._view = views.get(settings.view) or CompactView(**compact_options)
        if settings.view == "compact":
            self._labels |= compact_options | {"view": "compact_marked" if settings.marks else "compact"}
        self._expert_class = CarefulExpert if settings.expert == "careful" else Expert
        self.rules = self._view.rules
        self.observation_space, self.action_space = AnyText(), AnyText()
        self._start_episode(int(self._goals.splits["train"][0]))

    def _validate_goal_split(self, goal_split: str) -> str:
        if goal_split not in (choices := (*self.splits, ALL_GOALS)):
            suggestion = format_suggestion(str(goal_split), choices)
            raise InputError(f"goal_split={goal_split!r} is not a split: {suggestion}")
        return goal_split

    def _start_episode(self, position: int, task: str | None = None) -> None:
        goal = self._goals[position]
        if task is not None:
            if normalize_instruction(task) != normalize_instruction(goal.text):
                raise InputError(
                    f"{format_goal_id(position)} has the instruction {goal.text!r}, not {task!r}"
                )
            goal = goal.with_instruction(task)
        self._goal, self.goal, self.task = goal, format_goal_id(position), goal.text
        self._state, self._step_count = State(), 0
        self._last_command: Command | None = None
        self._cached_best_reward: float | None = None
        self.page_kind = self._state.kind

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        """Start `options["goal"]`, or else sample a goal from `options["goal_split"]` or the default split."""
        super().reset(seed=seed)
        options = options or {}
        if (goal := options.get("goal")) is None:
            goal_split = self._validate_goal_split(options.get("goal_split") or self._goal_split)
            split = None if goal_split == ALL_GOALS else goal_split
            position = self._goals.sample_position(self.np_random.random(), split)
        else:
            try:
                position = parse_goal_id(goal, len(self._goals))
            except ValueError as error:
                raise InputError(f"goal {error}") from error
        self._start_episode(position, options.get("task"))
        return self._view.render_first_page(self.task), {"goal": self.goal}

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        previous_state, view = self._state, self._view
        command = self._last_command = self._parse_action(action)
        self._step_count += 1
        if command is None:
            done = previous_state.kind == "done"
            if done:
                page = view.render_receipt(previous_state, self._compute_reward())
            else:
                page = view.render_invalid_action(previous_state, action, self.task)
            return page, 0.0, done, False, dict(StepInfo(valid=False, event=None, subject=None, rank=None))
        state = self._state = site.apply_command(previous_state, command, self._get_listing)
        self.page_kind = state.kind
        info = dict(StepInfo(valid=True, event=command.event, subject=command.subject, rank=command.rank))
        if state.kind != "done":
            return view.render_response(previous_state, command, state, self.task), 0.0, False, False, info
        reward = self._compute_reward()
        return view.render_receipt(state, reward), reward, True, False, info

    def _parse_action(self, action: str) -> Command | None:
        return None if self._state.kind == "done" else self._view.parse_action(self._state, action)

    def _get_listing(self, query: str, page: int) -> Listing:
        rows = self._index.search(query, seed=f"{self.goal} {self._step_count}")
        page_rows = rows[(page - 1) * site.PAGE_SIZE : page * site.PAGE_SIZE].tolist()
        return Listing(query, page, len(rows), tuple(map(self._catalogue.get_product, page_rows)))

    def _compute_reward(self) -> float:
        values = self._state.selected_values
        if self._view.is_purchase_void(values):
            return 0.0
        return compute_score(self._goal, self._state.product, values).reward

    def _get_best_reward(self) -> float:
        if self._cached_best_reward is None:
            self._cached_best_reward = compute_best_reward(
                self._goal, self._goal.target, self._view.is_selectable
            )
        return self._cached_best_reward

    def get_labels(self) -> dict[str, Any]:
        return dict(self._labels)

    def goals(self, split: str) -> list[str]:
        return [format_goal_id(position) for position in self._goals.splits[split].tolist()]

    def goal_for(self, task: str) -> str | None:
        position = self._goals.find_position(task)
        return None if position is None else format_goal_id(position)

    def list_admissible_actions(self) -> list[str]:
        candidates = (
            (self._view.format_action(command), command) for command in site.list_click_commands(self._state)
        )
        return [action for action, command in candidates if self._parse_action(action) == command]

    def list_action_templates(self) -> list[ActionTemplate]:
        return [
            ActionTemplate(start, "]")
            for start in ("search[", "think[")
            if self._parse_action(f"{start}text]")
        ]

    def get_task_subject(self) -> str:
        # Keep ", and": a student learns to stop at "price", but stopping at the comma needs lookahead.
        return PRICE_CLAUSE.sub(", and", self.task)

    def normalize_action(self, action: str) -> str:
        action = action.strip()
        # Logs in the text view are case-insensitive, unlike the react view.
        command = self._parse_action(action) or TextView().parse_action(self._state, action)
        formatted_action = self._view.format_action(command) if command else action
        return formatted_action if self._parse_action(formatted_action) else action

    def branch(self) -> Self:
        return self._make_shallow_copy()

    def summarize_step(self) -> str:
        return summarize_command(self._last_command, self._state)

    def outcome(self) -> Outcome:
        goal, state, reward = self._goal, self._state, 0.0
        details: dict[str, float] = {}
        if state.kind == "done":
            reward = self._compute_reward()
            target_bought = state.product.asin == goal.target.asin
            exact = target_bought and set(goal.option_values) <= set(state.selected_values)
            components = compute_score(goal, state.product, state.selected_values)._asdict()
            components |= {"exact": exact, "target_bought": target_bought}
            details = {name: float(value) for name, value in components.items()}
        return Outcome(
            reward, reward == 1, goal.target.asin, goal.target.category, details, self._get_best_reward()
        )

    def generate_expert_actions(self, rng: random.Random) -> Iterator[str]:
        expert = self._expert_class(self._goal, self._get_best_reward(), self._view, rng)
        return expert.generate_actions(lambda: (self._state, self._step_count))

    def generate_baseline_actions(self, informed: bool = False) -> Iterator[str]:
        commands = generate_baseline_commands(self.task, lambda: self._state, self._view, informed)
        return map(self._view.format_action, commands)

    def build_worked_example(self) -> Episode:
        return example.build_worked_example(self._view)
