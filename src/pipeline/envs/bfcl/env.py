"""BFCL's conversations as a Gymnasium environment."""

import random
import re
from collections.abc import Iterator
from pathlib import Path
from textwrap import shorten
from typing import Any, cast

from pipeline.common.texts import collapse_whitespace
from pipeline.envs.base import ActionTemplate, Outcome
from pipeline.envs.bfcl import example, official
from pipeline.envs.bfcl.conversation import Conversation
from pipeline.envs.bfcl.pages import USER_PREFIX, format_function_list
from pipeline.envs.bfcl.simulators import SimulatorSet
from pipeline.envs.calls import FunctionCall, parse_call
from pipeline.envs.listed import ListedEnv, build_step_info, read_tasks
from pipeline.records import Episode

REPLY_PATTERN = re.compile(r"reply\[(.*)\]", re.DOTALL)
DONE_REPLY, UNABLE_REPLY = "reply[Done.]", "reply[I lack a function or a value for that.]"
INVALID_ACTION_MESSAGE = "Invalid action. Call one listed function with literal values, or write reply[text]."
FINAL_PAGE = "The conversation is over."
MAX_SUMMARY_LENGTH = 120


class BFCLEnv(ListedEnv[Conversation]):
    rules = (
        "Fulfil the user's requests by calling the listed functions, one at a time: name(parameter=value). "
        "When a request is fulfilled, or a function or a value is missing, write reply[text]."
    )
    step_may_block = False

    def __init__(self, directory: Path, view: str) -> None:
        official.require_package()
        self._with_descriptions = view == "described"
        super().__init__(read_tasks(directory, Conversation), view=view)

    def _start_episode(self, task: Conversation, simulators: SimulatorSet | None = None) -> str:
        self._conversation, self._request_index, self.page_kind = task, 0, "request"
        self._simulators = self._gold_simulators = simulators or SimulatorSet.from_task(task)
        self._responses: tuple[str, ...] = ()
        self._has_called = False  # for the current request
        self._check_results: tuple[bool, ...] = ()
        self._summary = "Nothing changes."
        # Agents repeat `task` once the first page leaves their context, so it includes the function list.
        functions = format_function_list(
            "Functions", self._get_listed_functions().values(), self._with_descriptions
        )
        self.task = f"{functions}{USER_PREFIX}{task.text}"
        return self.task

    def _normalize_instruction(self, text: str) -> str:
        return collapse_whitespace(text.rpartition(USER_PREFIX)[2])

    @property
    def _done(self) -> bool:
        return self._request_index == len(self._conversation.requests)

    def _get_listed_functions(self) -> dict[str, dict[str, Any]]:
        later_requests = self._conversation.requests[self._request_index + 1 :]
        withheld = {name for request in later_requests for name in request.added_functions}
        return {name: schema for name, schema in self._simulators.schemas.items() if name not in withheld}

    def _render_page(self, *lines: str) -> str:
        """Repeat the current request, for agents with a short history. `lines` come last, to be truncated first."""
        requests = self._conversation.requests[: self._request_index + 1]
        schemas = (self._simulators.schemas[name] for request in requests for name in request.added_functions)
        functions = format_function_list("More functions", schemas, self._with_descriptions)
        return "\n".join([f"{functions}{USER_PREFIX}{requests[-1].text}", *lines])

    def _parse_action(self, action: str) -> FunctionCall | None:
        """Accept withheld functions too, as the official harness does. One task's gold calls depend on that."""
        call = None if self._done else parse_call(action)
        return (
            self._simulators.bind_arguments(call) if call and call.name in self._simulators.schemas else None
        )

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        if not self._done and REPLY_PATTERN.fullmatch(action.strip()):
            return self._finish_request()
        if (call := self._parse_action(action)) is None:
            self._summary = "Nothing changes."
            page = FINAL_PAGE if self._done else self._render_page(INVALID_ACTION_MESSAGE)
            return page, 0.0, self._done, False, build_step_info(None)
        self._simulators, response = self._simulators.execute_call(call)
        self._responses, self._has_called, self.page_kind = (*self._responses, response.text), True, "result"
        self._summary = f"It returns {shorten(response.text, MAX_SUMMARY_LENGTH, placeholder=' ...')}"
        info = build_step_info(None) if response.is_error else build_step_info("call", call.name)
        return self._render_page(f"Result: {response.text}"), 0.0, False, False, info

    def _finish_request(self) -> tuple[str, float, bool, bool, dict[str, Any]]:
        self._check_request()
        self._request_index, self._has_called = self._request_index + 1, False
        if self._done:
            self.page_kind, self._summary = "done", FINAL_PAGE
            return FINAL_PAGE, self.outcome().reward, True, False, build_step_info("reply")
        self.page_kind, self._summary = "request", "The user makes the next request."
        return self._render_page(), 0.0, False, False, build_step_info("reply")

    def _check_request(self) -> None:
        """Record the official checker's result for the current request. It skips requests without gold calls."""
        expected_responses = []
        for text in self._conversation.requests[self._request_index].gold_calls:
            call = cast(FunctionCall, parse_call(text))
            self._gold_simulators, response = self._gold_simulators.execute_call(call)
            expected_responses.append(response.text)
        if expected_responses:
            states_match = official.check_state(self._simulators.instances, self._gold_simulators.instances)
            passed = (
                self._has_called
                and states_match
                and official.check_responses([*self._responses], expected_responses)
            )
            self._check_results += (passed,)

    def list_admissible_actions(self) -> list[str]:
        """Return the calls without required arguments, since argument values cannot be enumerated."""
        functions = self._get_listed_functions()
        calls = (
            f"{name}()" for name, schema in functions.items() if not schema["parameters"].get("required")
        )
        return [] if self._done else [*calls, DONE_REPLY]

    def list_action_templates(self) -> list[ActionTemplate]:
        templates = (ActionTemplate(f"{name}(", ")") for name in self._get_listed_functions())
        return [] if self._done else [*templates, ActionTemplate("reply[", "]")]

    def normalize_action(self, action: str) -> str:
        return str(call) if (call := self._parse_action(action)) else action.strip()

    def summarize_step(self) -> str:
        return self._summary

    def outcome(self) -> Outcome:
        task = self._conversation
        passed = self._done and all(self._check_results)
        pass_rate = sum(self._check_results) / sum(bool(request.gold_calls) for request in task.requests)
        return Outcome(
            float(passed), passed, task.group, task.template, details={"requests_passed": pass_rate}
        )

    def generate_expert_actions(self, rng: random.Random) -> Iterator[str]:
        for request in self._conversation.requests:
            yield from request.gold_calls
            yield DONE_REPLY if request.gold_calls else UNABLE_REPLY

    def build_worked_example(self) -> Episode:
        clone = self.branch()
        return clone._run_example(clone._start_episode(example.TASK, example.SIMULATORS), example.SCRIPT)
