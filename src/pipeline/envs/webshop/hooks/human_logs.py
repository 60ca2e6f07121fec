"""WebShop's logs of human sessions. They have one event per page view, from which actions are inferred."""

import ast
from itertools import pairwise, starmap
from typing import Any, Literal

from pydantic import BaseModel, Field, field_validator

from pipeline.common.rows import validate_row
from pipeline.envs.webshop.hooks.logged_pages import DETAILS, RESULTS_PER_PAGE
from pipeline.records import Episode, Turn

PAGE_KINDS = {
    "index": "search",
    "search_results": "results",
    "item_page": "product",
    "item_sub_page": "detail",
}


class Goal(BaseModel):
    asin: str
    instruction_text: str
    category: str | None = None
    attributes: list[str] = []
    goal_options: list[str] | dict[str, str] = []


class Content(BaseModel):
    keywords: list[str] = []
    search_result_asins: list[str] = []
    page: int = 1
    asin: str | None = None
    options: dict[str, str] = {}

    @field_validator("keywords", mode="before")
    @classmethod
    def _parse_list_repr(cls, keywords: Any) -> Any:
        try:
            return ast.literal_eval(keywords) if isinstance(keywords, str) else keywords
        except SyntaxError, ValueError:
            return keywords.split()


class Event(BaseModel):
    page: Literal["index", "search_results", "item_page", "item_sub_page", "done"]
    goal: Goal
    url: str = ""
    content: Content = Content()
    reward: float | None = Field(None, ge=0, le=1)
    reward_info: dict[str, float | None] = {}


def read_rows(rows: list[tuple[str, Any]], name: str) -> list[Episode] | None:
    """An episode ends with a purchase, or where the goal's product changes."""
    if not (isinstance(first_row := rows[0][1], dict) and {"page", "goal"} <= first_row.keys()):
        return None
    sessions: list[list[Event]] = []
    for location, row in rows:
        event = validate_row(Event, row, location)
        same_goal = bool(sessions) and sessions[-1][-1].goal.asin == event.goal.asin
        if same_goal and sessions[-1][-1].page != "done":
            sessions[-1].append(event)
        elif event.page != "done":  # otherwise it is a reload of the done page
            sessions.append([event])
    return [
        _build_episode(events, f"{name}_{index}" if index else name) for index, events in enumerate(sessions)
    ]


def _build_episode(events: list[Event], name: str) -> Episode:
    turns = starmap(_infer_turn, pairwise(events))
    goal, last_event = events[0].goal, events[-1]
    episode = Episode(name, goal.instruction_text, [turn for turn in turns if turn], "unknown", None)
    episode.group, episode.template = goal.asin, goal.category
    if last_event.page == "done":
        episode.status, episode.reward, episode.details = (
            "done",
            last_event.reward,
            _extract_details(last_event),
        )
        episode.success = None if last_event.reward is None else last_event.reward == 1
    return episode


def _extract_details(done_event: Event) -> dict[str, float]:
    parts = {name: value for name, value in done_event.reward_info.items() if value is not None}
    details = {"target_bought": float(done_event.content.asin == done_event.goal.asin)}
    if {"r_type", "r_att", "r_price"} <= parts.keys():
        attributes, options = len(done_event.goal.attributes), len(done_event.goal.goal_options)
        details |= {
            "type": parts["r_type"],
            "attributes": attributes,
            "attribute_hits": round(parts["r_att"] * attributes),
            "options": options,
            "option_hits": round(parts.get("r_option", 0) * options),
            "price_ok": parts["r_price"],
        }
    return details


def _render_page(event: Event) -> str:
    """The log has no page text, so list the event's fields."""
    content = event.content
    fields = {
        "Instruction": event.goal.instruction_text,
        "Query": " ".join(content.keywords),
        f"Results, page {content.page}": " ".join(content.search_result_asins),
        "Product": content.asin,
        "Selected": ", ".join(f"{option_name} = {value}" for option_name, value in content.options.items()),
    }
    return "\n".join(f"{label}: {field_value}" for label, field_value in fields.items() if field_value)


def _infer_turn(previous_event: Event, next_event: Event) -> Turn | None:
    """Return the turn that leads from one event to the next, or None for a reload."""
    old_content, new_content = previous_event.content, next_event.content
    if (previous_event.page, old_content) == (next_event.page, new_content):
        return None

    def build_turn(action: str, event: str, subject: str | None = None, rank: int | None = None) -> Turn:
        kind = PAGE_KINDS[previous_event.page]
        return Turn(
            _render_page(previous_event),
            action,
            page_kind=kind,
            valid=True,
            event=event,
            subject=subject,
            rank=rank,
        )

    if next_event.page == "done":
        return build_turn("click[buy now]", "buy")
    if next_event.page == "index":
        return build_turn("click[back to search]", "back")
    if next_event.page == "search_results":
        if previous_event.page == "index" or new_content.keywords != old_content.keywords:
            return build_turn(
                f"search[{' '.join(new_content.keywords)}]", "search", " ".join(new_content.keywords)
            )
        if previous_event.page == "search_results":
            return build_turn(
                "click[next >]" if new_content.page > old_content.page else "click[< prev]", "paginate"
            )
        return build_turn("click[< prev]", "back")
    if next_event.page == "item_sub_page":
        detail_names = [part for part in next_event.url.lower().split("/") if part in DETAILS]
        return build_turn(f"click[{detail_names[-1] if detail_names else 'description'}]", "read")
    if new_content.asin and new_content.asin != old_content.asin:
        result_asins = old_content.search_result_asins
        rank = (
            (old_content.page - 1) * RESULTS_PER_PAGE + result_asins.index(new_content.asin) + 1
            if new_content.asin in result_asins
            else None
        )
        return build_turn(f"click[{new_content.asin.lower()}]", "open", new_content.asin, rank)
    for option_name, value in new_content.options.items():
        if old_content.options.get(option_name) != value:
            return build_turn(
                f"click[{value}]",
                "option_change" if option_name in old_content.options else "option",
                option_name,
            )
    return build_turn("click[< prev]", "back")
