"""The site's states and transitions. States are immutable, so a branch copies nothing."""

from collections.abc import Callable
from typing import NamedTuple

from pipeline.envs.webshop.product import Product

PAGE_SIZE = 10
HOME, PREVIOUS, NEXT, BUY = "Back to Search", "< Prev", "Next >", "Buy Now"
DETAILS = ("Description", "Features", "Reviews")
BUTTONS = {button.lower(): button for button in (HOME, PREVIOUS, NEXT, *DETAILS, BUY, "Search")}


class Listing(NamedTuple):
    """One page of results."""

    query: str = ""
    page: int = 1
    total: int = 0
    products: tuple[Product, ...] = ()


class State(NamedTuple):
    kind: str = "search"  # search, results, product, detail or done
    listing: Listing = Listing()
    opened_index: int = 0  # of the open product in listing.products
    selected: tuple[tuple[str, str], ...] = ()  # (option name, value)
    detail: str = ""
    visited: frozenset[str] = frozenset()

    @property
    def product(self) -> Product:
        return self.listing.products[self.opened_index]

    @property
    def selected_values(self) -> list[str]:
        return [value for _, value in self.selected]


class Command(NamedTuple):
    """A parsed, valid action."""

    event: str
    label: str  # the button text, asin, option value, query or thought
    subject: str | None = None
    rank: int | None = None

    @property
    def result_index(self) -> int:
        """The 0-based index, within its results page, of the product that this command opens."""
        return ((self.rank or 1) - 1) % PAGE_SIZE


def list_buttons(state: State) -> list[str]:
    if state.kind == "results":
        return [HOME, PREVIOUS, NEXT] if state.listing.page > 1 else [HOME, NEXT]
    if state.kind == "product":
        return [HOME, PREVIOUS, *DETAILS, BUY]
    return [HOME, PREVIOUS] if state.kind == "detail" else []


def build_open_command(state: State, index: int) -> Command:
    asin = state.listing.products[index].asin
    return Command("open", asin, asin, (state.listing.page - 1) * PAGE_SIZE + index + 1)


def parse_click(state: State, label: str) -> Command | None:
    """Return the command for a lowercased `label`, or None. A button takes precedence over an option value."""
    if button := BUTTONS.get(label):
        if button not in list_buttons(state):
            return None
        if button == BUY or button in DETAILS:
            return Command("buy" if button == BUY else "read", button, state.product.asin)
        return Command("paginate" if state.kind == "results" and button != HOME else "back", button)
    if state.kind == "results":
        for index, product in enumerate(state.listing.products):
            if product.asin.lower() == label:
                return build_open_command(state, index)
    if state.kind == "product" and (option_name := state.product.option_name_by_value.get(label)) is not None:
        return Command(
            "option" if dict(state.selected).get(option_name, label) == label else "option_change",
            label,
            option_name,
        )
    return None


def list_click_commands(state: State) -> list[Command]:
    """Return every valid click, in the order of the original's list of clickables."""
    labels = [button.lower() for button in list_buttons(state)]
    if state.kind == "results":
        labels += [product.asin.lower() for product in state.listing.products]
    if state.kind == "product":
        labels += state.product.option_name_by_value
    return [command for label in dict.fromkeys(labels) if (command := parse_click(state, label))]


def apply_command(state: State, command: Command, get_listing: Callable[[str, int], Listing]) -> State:
    """Return the next state. `get_listing(query, page)` returns one page of search results."""
    listing = state.listing
    match command.event:
        case "search":
            return State("results", get_listing(command.label, 1), visited=state.visited)
        case "paginate":
            return state._replace(
                listing=get_listing(listing.query, listing.page + (1 if command.label == NEXT else -1))
            )
        case "open":
            return State("product", listing, command.result_index, visited=state.visited | {command.label})
        case "option" | "option_change":
            selected = dict(state.selected) | {
                state.product.option_name_by_value[command.label]: command.label
            }
            return state._replace(selected=tuple(selected.items()))
        case "read":
            return state._replace(kind="detail", detail=command.label)
        case "buy":
            return state._replace(kind="done")
        case "back" if command.label == HOME:
            return State()
        case "back" if state.kind == "detail":
            return state._replace(kind="product", detail="")
        case "back":
            return State("results", get_listing(listing.query, listing.page), visited=state.visited)
    return state
