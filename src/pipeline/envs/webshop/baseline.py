"""The baseline policy: search for the instruction, open the first result, select the named options, buy."""

import re
from collections.abc import Callable, Iterator

from pipeline.envs.webshop import site
from pipeline.envs.webshop.careful import build_weighted_query
from pipeline.envs.webshop.goals import PRICE_CLAUSE
from pipeline.envs.webshop.site import Command, State
from pipeline.envs.webshop.views import TextView


def generate_baseline_commands(
    task: str, get_state: Callable[[], State], view: TextView, informed: bool
) -> Iterator[Command]:
    """With `informed=True`, use the careful expert's query and open the first marked result."""
    instruction = " ".join(re.sub(r"[\[\]]", " ", PRICE_CLAUSE.sub("", task)).lower().split())
    query = build_weighted_query(task) if informed else instruction
    yield Command("search", query, query)
    if not get_state().listing.products:
        return
    yield site.build_open_command(
        get_state(), min(view.list_marked_indices(get_state().listing), default=0) if informed else 0
    )
    labels = []
    for values in get_state().product.options.values():
        named_values = [
            value for value in values if re.search(rf"(?<!\w){re.escape(value)}(?!\w)", instruction)
        ]
        labels += sorted(named_values, key=len)[-1:]  # the longest, because "large" also matches "x-large"
    for label in [*labels, site.BUY.lower()]:
        if command := site.parse_click(get_state(), label):
            yield command
