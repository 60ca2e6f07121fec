"""The text segments of each WebShop page. Each published view joins them differently."""

import json
from typing import Literal

from pipeline.envs.webshop.site import BUY, DETAILS, HOME, PREVIOUS, State, list_buttons

Role = Literal["text", "button", "asin", "option"]
Segment = tuple[Role, str]

SCORE_LINE = "Your score (min 0.0, max 1.0)"
# The misspelling is the original's.
RECEIPT_TEMPLATES = (
    "Thank you for shopping with us!|Your code: |None| (Paste it in your MTurk interface.)|Purchased|asin|"
    "{asin}|options|{options}|attrs|None|category|None|query|None|product category|None|Target|asin|options|"
    "attrs|price upper|instuction text|category|product category|query|Goal |None|Reward|"
    f"{SCORE_LINE}|{{reward}}|Reward Details |None"
).split("|")


def format_selection_json(state: State) -> str:
    return json.dumps(dict(state.selected), sort_keys=True)


def list_detail_texts(state: State) -> list[str]:
    product = state.product
    texts = {"Description": [product.description], "Features": [f" {bullet}" for bullet in product.bullets]}
    return texts.get(state.detail, [])


def list_body_segments(state: State, visible_result_count: int) -> list[Segment]:
    """Return the segments below the instruction on a results, product or detail page."""
    segments: list[Segment] = [("button", HOME)]
    if state.kind == "results":
        listing = state.listing
        segments.append(("text", f"Page {listing.page} (Total results: {listing.total})"))
        segments += [("button", button) for button in list_buttons(state)[1:]]
        for product in listing.products[:visible_result_count]:
            segments += [("asin", product.asin), ("text", product.title), ("text", product.price_tag)]
    elif state.kind == "product":
        product = state.product
        segments.append(("button", PREVIOUS))
        for option_name, values in product.options.items():
            segments.append(("text", option_name))
            segments += [("option", value) for value in values]
        segments += [
            ("text", product.title),
            ("text", f"Price: {product.price_tag}"),
            ("text", "Rating: N.A."),
        ]
        segments += [("button", button) for button in (*DETAILS, BUY)]
    else:
        segments.append(("button", PREVIOUS))
        segments += [("text", text) for text in list_detail_texts(state)]
    return [segment for segment in segments if segment[1]]


def list_search_page_segments(task: str, heading: str = "WebShop") -> list[Segment]:
    return [("text", heading), ("text", "Instruction: "), ("text", task), ("button", "Search")]


def list_receipt_segments(state: State, reward: float) -> list[Segment]:
    fields = {"asin": state.product.asin, "options": format_selection_json(state), "reward": reward}
    return [("text", segment.format(**fields)) for segment in RECEIPT_TEMPLATES]
