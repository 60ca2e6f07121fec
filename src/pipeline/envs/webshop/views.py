"""The three published views. A view renders observations, and parses and formats actions."""

import re

from pipeline.envs.webshop import pages, site
from pipeline.envs.webshop.pages import Segment
from pipeline.envs.webshop.site import Command, Listing, State

ACTION_PATTERN = re.compile(r"(.+)\[(.+)\]")
BUTTON_TEXTS = frozenset(site.BUTTONS.values())


class TextView:
    rules = "Buy what is asked for. Act with search[keywords] or click[button]; end with click[buy now]."
    visible_result_count = site.PAGE_SIZE
    allows_pagination = True
    allows_search_on_any_page = True

    def parse_action(self, state: State, action: str) -> Command | None:
        """Return the command of `action`, or None if it is invalid in `state`."""
        verb, argument = self._split_action(action)
        if verb == "search":
            return Command("search", argument, argument)
        return self._parse_click(state, argument) if verb == "click" else None

    def _split_action(self, action: str) -> tuple[str, str]:
        match = ACTION_PATTERN.match(action)
        return (match[1], match[2].lower()) if match else ("", "")

    def _parse_click(self, state: State, label: str) -> Command | None:
        return site.parse_click(state, label)

    def format_action(self, command: Command) -> str:
        return f"{'search' if command.event == 'search' else 'click'}[{command.label.lower()}]"

    def is_selectable(self, value: str) -> bool:
        """Return whether the option value can be clicked and then counts towards the reward."""
        return value not in site.BUTTONS and self._split_action(f"click[{value}]") == ("click", value)

    def list_marked_indices(self, listing: Listing) -> list[int]:
        """Return the indices of the results that the page highlights."""
        return []

    def is_purchase_void(self, values: list[str]) -> bool:
        """Return whether a purchase with these option values scores 0."""
        return False

    def render_response(self, previous_state: State, command: Command, next_state: State, task: str) -> str:
        """Return the observation after a valid command other than a purchase."""
        return self.render_page(next_state, task)

    def render_invalid_action(self, state: State, action: str, task: str) -> str:
        return self.render_page(state, task)

    def render_first_page(self, task: str) -> str:
        return self._join_segments(pages.list_search_page_segments(task), State())

    def render_page(self, state: State, task: str) -> str:
        if state.kind == "search":
            return self.render_first_page(task)
        header: list[Segment] = [("text", "Instruction:"), ("text", task)]
        return self._join_segments(header + pages.list_body_segments(state, self.visible_result_count), state)

    def render_receipt(self, state: State, reward: float) -> str:
        return self._join_segments(pages.list_receipt_segments(state, reward), state)

    def _join_segments(self, segments: list[Segment], state: State) -> str:
        return " [SEP] ".join([text.strip() for _, text in segments])


class RichView(TextView):
    def _join_segments(self, segments: list[Segment], state: State) -> str:
        # The original searches this JSON for the value, so one with a quote or accent is never marked.
        selection = pages.format_selection_json(state)
        notices, lines = [], []
        for role, text in segments:
            if role == "text":
                lines.append(text)
                continue
            selected = role == "option" and f'"{text}"' in selection
            if selected:
                notices.append(f"You have clicked {text}.")
            tag = "clicked button" if selected or (role == "asin" and text in state.visited) else "button"
            indent = {"asin": "\n", "option": "  "}.get(role, "")
            lines.append(f"{indent}[{tag}] {text} [{tag}_]")
        return "\n".join([*reversed(notices), *lines, ""])


class ReactView(TextView):
    """The wrapper in the ReAct paper's notebook."""

    rules = "Buy what is asked for with search[keywords], think[thought], click[Button] and click[Buy Now]."
    visible_result_count = 3
    allows_pagination = False
    allows_search_on_any_page = False

    def parse_action(self, state: State, action: str) -> Command | None:
        if action.startswith("think"):
            return Command("think", action)
        verb, argument = self._split_action(action)
        if verb == "search" and state.kind == "search":
            return Command("search", argument.lower(), argument.lower())
        command = site.parse_click(state, argument.lower()) if verb == "click" else None
        return command if command and command.label == argument and command.event != "paginate" else None

    def _split_action(self, action: str) -> tuple[str, str]:
        verb, bracket, rest = action.partition("[")
        return (verb, rest[:-1]) if bracket else ("", "")

    def format_action(self, command: Command) -> str:
        if command.event == "think":
            return command.label
        return f"{'search' if command.event == 'search' else 'click'}[{command.label}]"

    def is_selectable(self, value: str) -> bool:
        return super().is_selectable(value) and not self.is_purchase_void([value])

    def is_purchase_void(self, values: list[str]) -> bool:
        """The notebook puts the options in a URL, where a `#` truncates them."""
        return any("#" in value for value in values)

    def render_response(self, previous_state: State, command: Command, next_state: State, task: str) -> str:
        if command.event == "think":
            return "OK."
        if command.event in ("option", "option_change"):
            return f"You have clicked {command.label}."
        return self.render_page(next_state, task)

    def render_invalid_action(self, state: State, action: str, task: str) -> str:
        verb, label = self._split_action(action)
        is_unknown_label = verb == "click" and (label == "Search" or label not in BUTTON_TEXTS)
        return (
            self.render_page(state, task)
            if is_unknown_label and state.kind in ("search", "detail")
            else "Invalid action!"
        )

    def render_first_page(self, task: str) -> str:
        return self._join_segments(pages.list_search_page_segments(task, "Webshop"), State())

    def render_page(self, state: State, task: str) -> str:
        if state.kind == "search":
            return self.render_first_page(task)
        return self._join_segments(pages.list_body_segments(state, self.visible_result_count), state)

    def render_receipt(self, state: State, reward: float) -> str:
        return "" if self.is_purchase_void(state.selected_values) else f"{pages.SCORE_LINE}: {reward}"

    def _join_segments(self, segments: list[Segment], state: State) -> str:
        parts = []
        for role, text in segments:
            if role == "option":
                parts.append(f"[[{text}]]" if text in state.selected_values else f"[{text}]")
            elif text.strip():
                parts.append(f"\n{text} " if role == "text" else f"\n[{text}] ")
        return "".join(parts)
