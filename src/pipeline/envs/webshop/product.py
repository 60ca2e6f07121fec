"""A product, as the catalogue stores it."""

from functools import cached_property

import msgspec

from pipeline.envs.analyser import extract_terms


class Instruction(msgspec.Struct, array_like=True):
    """An instruction from the source files, from which one or more goals are derived."""

    text: str
    attributes: list[str]
    options: list[str] | None  # None: synthetic, which yields one goal per combination of options


class Product(msgspec.Struct, array_like=True, dict=True):
    asin: str
    title: str
    listed_prices: list[float]  # one price, or the bounds of a price range
    price: float  # used by the reward; not shown if the listing is a range
    options: dict[str, list[str]] = {}
    description: str = ""
    bullets: list[str] = []
    category: str = ""
    query: str = ""
    category_path: str = ""
    attributes: list[str] = []
    nouns: list[str] = []
    instructions: list[Instruction] = []

    @cached_property
    def price_tag(self) -> str:
        return " to ".join(f"${price}" for price in self.listed_prices)

    @cached_property
    def option_name_by_value(self) -> dict[str, str]:
        """A value that occurs under two option names maps to the last."""
        return {value: option_name for option_name, values in self.options.items() for value in values}

    @cached_property
    def lowercase_texts(self) -> tuple[str, str, str]:
        """The title, bullets and description, in which the reward searches for attributes."""
        return self.title.lower(), " ".join(self.bullets).lower(), self.description.lower()

    @cached_property
    def terms(self) -> frozenset[str]:
        """The search terms of all text on the product's pages."""
        return frozenset(extract_terms(" ".join([*self.lowercase_texts, *self.option_name_by_value])))
