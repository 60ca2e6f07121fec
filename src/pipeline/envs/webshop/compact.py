"""The compact view: the same states and commands in far fewer tokens."""

import math
import re
from functools import lru_cache

from pipeline.envs.analyser import STOP_WORDS
from pipeline.envs.webshop import pages, site
from pipeline.envs.webshop.marks import find_best_matches
from pipeline.envs.webshop.product import Product
from pipeline.envs.webshop.site import Command, Listing, State
from pipeline.envs.webshop.views import TextView

INDEX_BY_LABEL = {str(index + 1): index for index in range(site.PAGE_SIZE)}
WORD = re.compile(r"\w+(?:'s\b)?")


@lru_cache(1 << 13)
def shorten_title(title: str, max_words: int) -> str:
    """Drop numbers and the brand (usually the first word) first, because they cost the most tokens."""
    words = WORD.findall(title.lower())
    if len(words) > max_words:
        content_words = [
            word
            for word in dict.fromkeys(words)
            if len(word) > 1 and word not in STOP_WORDS and word.removesuffix("'s").isalpha()
        ]
        has_brand = len(content_words) > max_words and content_words[0] == words[0]
        words = content_words[has_brand:] or words
    return " ".join(words[:max_words])


def format_caption(product: Product, max_words: int) -> str:
    """Round prices up. A goal's `max_price` is an integer, so comparisons with it are unchanged."""
    dollars = "-".join([str(math.ceil(price)) for price in product.listed_prices])
    return f"{shorten_title(product.title, max_words)} ${dollars}"


class CompactView(TextView):
    rules = (
        "Shop with search[words], click[number], click[option], click[next >], click[< prev] "
        "and click[buy now]."
    )

    def __init__(self, title_words: int, option_clicks: str = "line", marks: bool = False) -> None:
        self.title_words = title_words
        self.option_clicks = option_clicks
        self.marks = marks

    def list_marked_indices(self, listing: Listing) -> list[int]:
        return find_best_matches(listing) if self.marks else []

    def _parse_click(self, state: State, label: str) -> Command | None:
        index = INDEX_BY_LABEL.get(label, site.PAGE_SIZE)
        if state.kind == "results" and index < len(state.listing.products):
            return site.build_open_command(state, index)
        return site.parse_click(state, label)

    def format_action(self, command: Command) -> str:
        return (
            f"click[{command.result_index + 1}]"
            if command.event == "open"
            else super().format_action(command)
        )

    def render_response(self, previous_state: State, command: Command, next_state: State, task: str) -> str:
        if command.event in ("option", "option_change") and self.option_clicks == "line":
            return f"Chose {command.subject}."
        if command.event == "search" and previous_state.kind == "results":
            old_listing, new_listing = previous_state.listing, next_state.listing
            if (
                old_listing.page == 1
                and new_listing.products
                and old_listing.products == new_listing.products
            ):
                return "Same results."
        return self.render_page(next_state, task)

    def render_invalid_action(self, state: State, action: str, task: str) -> str:
        return "Invalid action."

    def render_first_page(self, task: str) -> str:
        return task

    def render_page(self, state: State, task: str) -> str:
        if state.kind == "search":
            return "Search page."
        if state.kind == "results":
            listing = state.listing
            lines = [f"Page {listing.page}"] if listing.page > 1 else []
            marked_indices = self.list_marked_indices(listing)
            for index, product in enumerate(listing.products):
                # Brackets, so that a small model can copy the number into its click.
                number = f"[{index + 1}]" if index in marked_indices else index + 1
                lines.append(f"{number} {format_caption(product, self.title_words)}")
            return "\n".join(lines) if listing.products else "No results."
        if state.kind == "detail":
            return (
                "\n".join(text.strip() for text in pages.list_detail_texts(state) if text.strip())
                or "Nothing here."
            )
        lines = [format_caption(state.product, 2 * self.title_words)]
        lines += [
            f"{option_name}: {'; '.join(dict.fromkeys(values))}"
            for option_name, values in state.product.options.items()
        ]
        if state.selected and self.option_clicks != "hidden":
            lines.append(f"Chosen: {'; '.join(state.selected_values)}")
        return "\n".join(lines)

    def render_receipt(self, state: State, reward: float) -> str:
        return "Bought."
