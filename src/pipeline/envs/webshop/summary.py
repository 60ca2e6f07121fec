"""One-line summaries of steps. They are the same in every view."""

from pipeline.envs.webshop.compact import format_caption
from pipeline.envs.webshop.site import Command, State

TITLE_WORDS = 5


def summarize_command(command: Command | None, state: State) -> str:
    """`state` is the state after `command`, which is None for an invalid action."""
    if command is None or command.event == "think":
        return "Nothing changes."
    if command.event in ("option", "option_change"):
        return f"{command.subject} {'is set' if command.event == 'option' else 'changes'} to {command.label}."
    if state.kind == "search":
        return "The search page opens."
    if state.kind == "results":
        listing = state.listing
        if not listing.products:
            return f"Results page {listing.page} is empty."
        return f"Results page {listing.page} starts with {format_caption(listing.products[0], TITLE_WORDS)}."
    product_caption = format_caption(state.product, TITLE_WORDS)
    if state.kind == "detail":
        return f"The {state.detail.lower()} page of {product_caption} opens."
    if state.kind == "done":
        return f"Bought {product_caption} with {', '.join(state.selected_values) or 'no options'}."
    return f"The page of {product_caption} offers {', '.join(state.product.options) or 'no options'}."
