"""The published reward, including its bugs, and the option selection that maximizes it."""

import re
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import NamedTuple

from pipeline.envs.webshop.fuzzy import is_match
from pipeline.envs.webshop.goals import Goal
from pipeline.envs.webshop.product import Product

COLOURS = re.findall(
    r"\w+",
    """alabaster apricot aqua ash asphalt azure banana beige black blue blush bordeaux bronze brown burgundy
    camel camo caramel champagne charcoal cheetah chestnut chocolate christmas coffee cognac copper coral
    cranberry cream crystal dark denim eggplant elephant espresso fuchsia gold granite grape graphite grass
    gray green grey heather indigo ivory ivy khaki lavender lemon leopard light lilac lime magenta maroon
    mauve merlot midnight mint mocha multicolor mushroom mustard natural navy nude olive orange peach pewter
    pink plum purple rainbow red rose royal rust sand sapphire seashell silver skull slate steel stone
    stonewash sunflower tan taupe teal tiger turquoise violet walnut wheat white wine yellow""",
)
PATH_SEPARATOR = "\u203a"


class Score(NamedTuple):
    type: float
    attribute_hits: int
    attributes: int
    option_hits: int
    options: int
    price_ok: bool

    @property
    def reward(self) -> float:
        hit_count = self.attribute_hits + self.option_hits + self.price_ok
        return hit_count / (self.attributes + self.options + 1) * self.type


@lru_cache(1 << 14)
def _reduce_to_colour(value: str) -> str:
    return next((colour for colour in COLOURS if colour in value), value)


@lru_cache(1 << 14)
def _reduce_pair_to_colour(pair: tuple[str, str]) -> str:
    """The original passes a synthetic goal's (name, value) tuple as a string, so a correct value can miss."""
    return next((colour for colour in COLOURS if colour in pair), repr(pair))


def _list_target_options(goal: Goal) -> list[str]:
    if goal.option_names is None:
        return [_reduce_to_colour(value) for value in goal.option_values]
    return [_reduce_pair_to_colour(pair) for pair in zip(goal.option_names, goal.option_values, strict=True)]


def _compute_type_match(product: Product, target: Product) -> float:
    noun_overlap = len(set(product.nouns) & set(target.nouns)) / len(target.nouns) if target.nouns else 0.2
    if noun_overlap < 0.1:
        return 0.1 if noun_overlap else 0.0
    if noun_overlap > 0.2 or product.query == target.query:
        return 1.0
    product_categories, target_categories = (
        {part.strip() for part in item.category_path.split(PATH_SEPARATOR)} for item in (product, target)
    )
    return 1.0 if len(product_categories & target_categories) >= 2 else 0.5


def _has_attribute(product: Product, attribute: str) -> bool:
    return any(attribute in text for text in product.lowercase_texts) or any(
        is_match(product_attribute, attribute) for product_attribute in product.attributes
    )


def compute_score(goal: Goal, product: Product, selected_values: Collection[str]) -> Score:
    return Score(
        type=_compute_type_match(product, goal.target),
        attribute_hits=sum(_has_attribute(product, attribute) for attribute in goal.attributes),
        attributes=len(goal.attributes),
        option_hits=sum(
            any(is_match(_reduce_to_colour(value), option) for value in selected_values)
            for option in _list_target_options(goal)
        ),
        options=len(goal.option_values),
        price_ok=product.price <= goal.max_price,
    )


def find_best_selection(goal: Goal, product: Product, is_selectable: Callable[[str], bool]) -> list[str]:
    """Return the option values that match the most goal options, preferring values that the goal names."""
    target_options = _list_target_options(goal)

    def find_hits(value: str) -> frozenset[int]:
        return frozenset(
            index for index, option in enumerate(target_options) if is_match(_reduce_to_colour(value), option)
        )

    named_values = [
        value
        for value in dict.fromkeys(goal.option_values)
        if value in product.option_name_by_value and is_selectable(value)
    ]
    option_names = {product.option_name_by_value[value] for value in named_values}
    has_distinct_names = len(option_names) == len(named_values)
    if has_distinct_names and len(frozenset().union(*map(find_hits, named_values))) == len(target_options):
        return named_values

    def compute_sort_key(values: list[str]) -> tuple[int, int]:
        return sum(value in named_values for value in values), -len(values)

    # Maps each set of goal options that can be matched together to the best values that match it.
    best_by_hits: dict[frozenset[int], list[str]] = {frozenset(): []}
    for option_name in product.options:
        previous_entries = list(best_by_hits.items())
        for value, value_option_name in product.option_name_by_value.items():
            if (
                value_option_name == option_name
                and ((value_hits := find_hits(value)) or value in named_values)
                and is_selectable(value)
            ):
                for covered, values in previous_entries:
                    candidate, current = [*values, value], best_by_hits.get(covered | value_hits)
                    if current is None or compute_sort_key(candidate) > compute_sort_key(current):
                        best_by_hits[covered | value_hits] = candidate
    _, selection = max(best_by_hits.items(), key=lambda item: (len(item[0]), compute_sort_key(item[1])))
    return sorted(
        selection, key=lambda value: named_values.index(value) if value in named_values else len(named_values)
    )


def compute_best_reward(goal: Goal, product: Product, is_selectable: Callable[[str], bool]) -> float:
    return compute_score(goal, product, find_best_selection(goal, product, is_selectable)).reward
