"""BrowserGym's tasks as a `TextEnv`."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from pipeline.common.errors import InputError
from pipeline.envs.base import ActionTemplate, AnyText, Outcome, TextEnv
from pipeline.envs.browsergym import actions, example, tasks
from pipeline.envs.browsergym.browser import Browser, find_chromium
from pipeline.envs.browsergym.experts import EXPERTS
from pipeline.envs.browsergym.session import BrowserSession
from pipeline.envs.browsergym.settings import NONDETERMINISTIC_TASKS, BrowserGymSettings
from pipeline.envs.changes import summarize_change
from pipeline.envs.listed import build_step_info
from pipeline.records import Episode

INVALID_ACTION_MESSAGE, FINAL_PAGE = "That action is not possible here.", "The episode is over."


class BrowserGymEnv(TextEnv):
    """Spawned environments and branches share the browser, which stops when the original is closed."""

    page_kind = "page"
    metadata = {"render_modes": [], "thread_safe": True}  # episodes may run in concurrent threads
    step_may_block = True

    def __init__(self, settings: BrowserGymSettings, directory: Path) -> None:
        self._settings, self._splits = settings, tasks.read_splits(directory)
        self._task_names = {goal.partition("/")[0] for goals in self._splits.goals.values() for goal in goals}
        self._browser = Browser(find_chromium(settings.chromium), tasks.list_allowed_urls(settings))
        self._owns_browser = True
        self._session: BrowserSession | None = None
        self._verbs = actions.ELEMENT_VERBS | ({} if settings.is_miniwob else actions.SITE_VERBS)
        self.rules = example.RULES + ("" if settings.is_miniwob else example.SITE_RULES)
        self.splits = tuple(self._splits.goals)
        self.observation_space, self.action_space = AnyText(), AnyText()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        if (goal := (options or {}).get("goal")) is None:
            goal = str(self.np_random.choice(self.goals("train")))
        task_name, _, task_seed = goal.partition("/")
        if task_name not in self._task_names or not task_seed.isdecimal() or int(task_seed) >= 2**32:
            raise InputError(
                f"unknown goal '{goal}'; expected a configured task and a seed, such as '{self.goals('train')[0]}'"
            )
        self._close_session()
        self._session = BrowserSession(
            self._browser, self._settings, tasks.create_task(task_name, int(task_seed))
        )
        self.task, self._result = self._session.reset()
        self.goal, self._task_name = goal, task_name
        self._previous_result, self._was_valid = self._result, True
        self._executed_actions: list[actions.BrowserAction] = []
        return example.format_page(self.task, self._result.tree), {"goal": goal}

    def _execute_action(self, action: actions.BrowserAction) -> None:
        assert self._session, "call reset() before step()"
        self._result = self._session.step(action)
        self._executed_actions.append(action)

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        previous = self._previous_result = self._result
        parsed, info = actions.parse_action(action, self._verbs), build_step_info(None)
        if parsed and not previous.done and actions.is_applicable(parsed, previous.elements):
            self._execute_action(parsed)
            if self._result.valid:
                role = (
                    previous.elements[parsed.arguments[0]].role
                    if parsed.verb in actions.ELEMENT_VERBS
                    else None
                )
                info = build_step_info(parsed.verb, role)
        self._was_valid, result = info["valid"], self._result
        tree = result.tree if self._was_valid else f"{result.tree}\n{INVALID_ACTION_MESSAGE}"
        page = FINAL_PAGE if result.done else example.format_page(self.task, tree)
        return page, result.reward, result.done, False, info

    def _close_session(self) -> None:
        if session := self._session:
            self._session = None
            session.close()

    def close(self) -> None:
        self._close_session()
        if self._owns_browser:
            self._browser.run_in_thread(self._browser.close)

    def get_labels(self) -> dict[str, Any]:
        return {"view": "axtree", "generated": False, "data_checksum": self._splits.checksum}

    def goals(self, split: str) -> list[str]:
        return list(self._splits.goals[split])

    def goal_for(self, task: str) -> str | None:
        """Always None: an instruction does not determine the seed of its page."""
        return None

    def list_admissible_actions(self) -> list[str]:
        return actions.list_element_actions(self._result.elements)

    def list_action_templates(self) -> list[ActionTemplate]:
        answer_templates = [] if self._settings.is_miniwob else [ActionTemplate("send_msg_to_user('", "')")]
        return actions.list_fill_templates(self._result.elements) + answer_templates

    def normalize_action(self, action: str) -> str:
        return str(actions.parse_action(action, self._verbs) or action.strip())

    def spawn(self) -> Self:
        clone = self._make_shallow_copy()
        clone._owns_browser, clone._session = False, None
        return clone

    def branch(self) -> Self:
        if not self._settings.is_miniwob:
            raise InputError(
                f"{self._task_name} cannot branch: a reset does not undo writes to the site, "
                "so an alternative action would change every later state"
            )
        if self._task_name in NONDETERMINISTIC_TASKS:
            raise InputError(f"{self._task_name} cannot branch: BrowserGym marks it as not deterministic")
        clone = self.spawn()
        try:
            clone.reset(options={"goal": self.goal})
            for action in self._executed_actions:
                clone._execute_action(action)
            if clone._result != self._result:
                raise InputError(
                    f"{self.goal} cannot branch: replaying its {len(self._executed_actions)} actions gave a "
                    f"different page; increase settle_seconds={self._settings.settle_seconds:g}, or remove the task"
                )
        except BaseException:
            clone.close()
            raise
        return clone

    def summarize_step(self) -> str:
        if not (self._was_valid or self._result.done):
            return INVALID_ACTION_MESSAGE
        return summarize_change(self._previous_result.tree, self._result.tree, self._result.done)

    def outcome(self) -> Outcome:
        return Outcome(self._result.reward, self._result.reward == 1, self.goal, self._task_name)

    def generate_expert_actions(self, rng: random.Random) -> Iterator[str]:
        if self._task_name not in EXPERTS:
            raise InputError(
                f"{self._task_name} has no expert to record demonstrations; tasks with one: {', '.join(EXPERTS)}"
            )
        return iter(EXPERTS[self._task_name](self.task, list(self._result.elements.values())))

    def build_worked_example(self) -> Episode:
        return example.build_worked_example()
