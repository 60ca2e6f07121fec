"""The scripted expert. It builds queries from the instruction, and uses the goal only to assess results."""

import random
import re
from collections.abc import Callable, Iterator

from pipeline.envs.analyser import STOP_WORDS
from pipeline.envs.webshop import site
from pipeline.envs.webshop.goals import PRICE_CLAUSE, Goal
from pipeline.envs.webshop.product import Product
from pipeline.envs.webshop.reward import compute_best_reward, find_best_selection
from pipeline.envs.webshop.site import Command, Listing, State
from pipeline.envs.webshop.views import TextView

MAX_STEPS = 15
SHORT_QUERY_PROBABILITY = 0.15  # that the first query omits the leading attribute
DISTRACTOR_PROBABILITY = 0.25  # of opening the first result although it lacks a required option
FILLER_WORDS = STOP_WORDS | set(
    re.findall(
        r"\S+",
        "find me i i'm im i'd am need want would like looking look get buy please some can you my also should "
        "have has which &",
    )
)
OPTION_NAME_PATTERN = re.compile(r"(?: with|, and) (?:(?! with )[^,:])+: ")


def _extract_keywords(text: str) -> str:
    words = (word.strip(",.?!") for word in re.sub(r"[\[\]]", " ", text).split())
    return " ".join(word for word in words if word and word not in FILLER_WORDS and word != "|")


def parse_instruction(instruction: str) -> tuple[str, list[str]]:
    """Return the product description and the option values of an instruction."""
    description, *values = OPTION_NAME_PATTERN.split(PRICE_CLAUSE.sub("", instruction).lower())
    return description, values


def build_queries(instruction: str, rng: random.Random) -> list[str]:
    """Return the queries to try, in order: the whole instruction, then its parts."""
    description, values = parse_instruction(instruction)
    options = " ".join(values)
    subject, *features = re.split(r" (?:with|for|that|which) ", re.sub(r"\blooking for\b", "", description))
    short_description = description.partition(", ")[2] if ", " in subject else description
    candidates = [
        f"{description} {options}",
        options,
        " ".join([*features, options]),
        subject,
        " ".join(features),
        description,
    ]
    if rng.random() < SHORT_QUERY_PROBABILITY:
        candidates.insert(0, f"{short_description} {options}")
    return list(dict.fromkeys(filter(None, map(_extract_keywords, candidates)))) or [description]


class Expert:
    def __init__(self, goal: Goal, best_reward: float, view: TextView, rng: random.Random) -> None:
        self.goal, self.best_reward, self.view = goal, best_reward, view
        self.queries = build_queries(goal.text, rng)
        self.opens_distractor = rng.random() < DISTRACTOR_PROBABILITY
        self.accepts_lower_reward = False  # True: buy the open product even if it is below best_reward

    def generate_actions(self, get_state: Callable[[], tuple[State, int]]) -> Iterator[str]:
        """`get_state` returns (state, step count). The expert can continue from any state."""
        while command := self._select_command(*get_state()):
            yield self.view.format_action(command)

    def _compute_reward(self, product: Product) -> float:
        return compute_best_reward(self.goal, product, self.view.is_selectable)

    def _is_missing_option(self, product: Product) -> bool:
        return any(
            value in self.goal.target.option_name_by_value and value not in product.option_name_by_value
            for value in self.goal.option_values
        )

    def _is_acceptable(self, product: Product) -> bool:
        if product.asin == self.goal.target.asin:
            return True
        return not self._is_missing_option(product) and self._compute_reward(product) >= self.best_reward

    def _select_command(self, state: State, step_count: int) -> Command | None:
        # Exclude the steps that open the product, select its options and buy it.
        spare_steps = MAX_STEPS - step_count - len(self.goal.option_values) - 2
        if state.kind == "done":
            return None
        if state.kind == "search":
            return self._select_search_command(state)
        if state.kind == "results":
            return self._select_results_command(state, spare_steps)
        if state.kind == "product" and (
            self.accepts_lower_reward or spare_steps < 1 or self._is_acceptable(state.product)
        ):
            values = find_best_selection(self.goal, state.product, self.view.is_selectable)
            unselected_values = (value for value in values if value not in state.selected_values)
            return site.parse_click(state, next(unselected_values, site.BUY.lower()))
        return site.parse_click(state, site.PREVIOUS.lower())

    def _select_search_command(self, state: State) -> Command | None:
        if not self.queries:
            return None
        if state.kind != "search" and not self.view.allows_search_on_any_page:
            return site.parse_click(state, site.HOME.lower())
        query = self.queries.pop(0)
        return Command("search", query, query)

    def _list_ranked_results(self, listing: Listing) -> list[tuple[int, Product]]:
        """Return (index, product) for the visible results, marked ones first."""
        marked_indices = self.view.list_marked_indices(listing)
        return sorted(
            enumerate(listing.products[: self.view.visible_result_count]),
            key=lambda result: result[0] not in marked_indices,
        )

    def _select_results_command(self, state: State, spare_steps: int) -> Command | None:
        listing = state.listing
        visible_products = listing.products[: self.view.visible_result_count]
        acceptable_index = next(
            (index for index, product in self._list_ranked_results(listing) if self._is_acceptable(product)),
            None,
        )
        if acceptable_index is not None:
            opens_distractor = (
                self.opens_distractor and spare_steps >= 2 and self._is_missing_option(visible_products[0])
            )
            self.opens_distractor = False
            return site.build_open_command(state, 0 if opens_distractor else acceptable_index)
        has_next_page = self.view.allows_pagination and listing.total > listing.page * site.PAGE_SIZE
        # Always try page 2; try later pages only when no query remains.
        if has_next_page and spare_steps >= 1 and (listing.page == 1 or not self.queries):
            return site.parse_click(state, site.NEXT.lower())
        if self.queries and (spare_steps >= 2 - self.view.allows_search_on_any_page or not visible_products):
            return self._select_search_command(state)
        self.accepts_lower_reward = True
        rewards = [self._compute_reward(product) for product in visible_products]
        return site.build_open_command(state, rewards.index(max(rewards))) if rewards else None
