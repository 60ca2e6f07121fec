"""An expert whose actions can be predicted from the observations.

The direct expert opens the correct result immediately, using information that no title shows, so a student can
only guess and never learns to recover. This expert opens results in order and leaves the distractors: those that
visibly do not match. Its errors are too rare for greedy decoding to reproduce, and each demonstrates a recovery.
"""

import random
import re

from pipeline.envs.webshop import site
from pipeline.envs.webshop.expert import Expert, parse_instruction
from pipeline.envs.webshop.goals import Goal
from pipeline.envs.webshop.product import Product
from pipeline.envs.webshop.site import Command, State
from pipeline.envs.webshop.views import TextView

OPTION_REPEAT_COUNT = 3  # options discriminate between products, and BM25 sums repeated query terms
MAX_DISTRACTOR_COUNT = 3  # distractors opened before it acts as the direct expert
RANDOM_START_PROBABILITY = 0.25  # of first opening a random distractor
RANDOM_START_TOP_K = 4  # that distractor is among this many top results
INVALID_CLICK_PROBABILITY = 0.4  # of clicking a missing option before leaving a distractor


def build_weighted_query(instruction: str) -> str:
    # Verbatim: a student that learns to drop words from queries also drops them from clicks.
    description, values = parse_instruction(instruction)
    return re.sub(
        r"[\[\]]", "", ", ".join([description.removeprefix("find me "), *values * OPTION_REPEAT_COUNT])
    )


class CarefulExpert(Expert):
    def __init__(self, goal: Goal, best_reward: float, view: TextView, rng: random.Random) -> None:
        super().__init__(goal, best_reward, view, rng)
        self.queries[0] = build_weighted_query(goal.text)
        self.rng, self.opens_distractor, self.distractor_count = rng, False, 0
        self.starts_at_random = rng.random() < RANDOM_START_PROBABILITY
        self.pending_clicks: list[str] = []

    def _exceeds_max_price(self, product: Product) -> bool:
        return product.listed_prices[0] > self.goal.max_price

    def _select_command(self, state: State, step_count: int) -> Command | None:
        if state.kind == "product" and self.pending_clicks:
            return Command("option", self.pending_clicks.pop(0))
        return super()._select_command(state, step_count)

    def _select_distractor_index(self, state: State) -> int | None:
        """Return the index of the next result to open and then leave, if any."""
        ranked_results = self._list_ranked_results(state.listing)
        # With marks, the first choice is rarely a distractor.
        if self.starts_at_random and not self.view.list_marked_indices(state.listing):
            self.starts_at_random = False
            distractor_indices = [
                index
                for index, product in ranked_results[:RANDOM_START_TOP_K]
                if (self._exceeds_max_price(product) or self._is_missing_option(product))
                and not self._is_acceptable(product)
            ]
            if distractor_indices:
                return self.rng.choice(distractor_indices)
        for index, product in ranked_results:
            if self._is_acceptable(product):
                break
            if (
                product.asin not in state.visited
                and not self._exceeds_max_price(product)
                and self._is_missing_option(product)
            ):
                return index
        return None

    def _select_results_command(self, state: State, spare_steps: int) -> Command | None:
        if (
            self.distractor_count == MAX_DISTRACTOR_COUNT
            or spare_steps < 2
            or (index := self._select_distractor_index(state)) is None
        ):
            return super()._select_results_command(state, spare_steps)
        self.distractor_count += 1
        is_offered = [
            value in state.listing.products[index].option_name_by_value for value in self.goal.option_values
        ]
        if not all(is_offered) and self.rng.random() < INVALID_CLICK_PROBABILITY:
            clicks_to_try = self.goal.option_values[: is_offered.index(False) + 1]
            self.pending_clicks = list(clicks_to_try) if spare_steps >= 2 + len(clicks_to_try) else []
        return site.build_open_command(state, index)
