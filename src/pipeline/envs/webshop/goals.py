"""Goals, stored as one row of numbers each. Instructions are built on demand from the product."""

import math
import random
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pipeline.envs.storage import HashIndex, hash_text, load_memmap
from pipeline.envs.webshop.catalogue import Catalogue
from pipeline.envs.webshop.product import Instruction, Product

NO_MAX_PRICE = 1_000_000
SPLIT_ORDER = ("test", "agentgym", "validation", "train")
PRICE_CLAUSE = re.compile(r", and price lower than (\d+(?:\.\d+)?) dollars\s*$", re.IGNORECASE)
GOAL_ID_PATTERN = re.compile(r"(?:webshop_)?([0-9]+)")
GOAL_DTYPE = np.dtype(
    [
        ("row", "i4"),
        ("instruction", "i4"),
        ("combination", "i4"),
        ("max_price", "i4"),
        ("weight", "f8"),
        ("text_key", "u8"),
        ("asin_key", "u8"),
    ]
)


@dataclass(frozen=True, slots=True)
class Goal:
    text: str
    target: Product
    attributes: list[str]
    option_values: tuple[str, ...]
    option_names: tuple[str, ...] | None  # None for human goals
    max_price: float

    def with_instruction(self, text: str) -> Goal:
        """Return this goal with the instruction `text`, and the price limit that `text` states."""
        clause = PRICE_CLAUSE.search(text)
        return replace(self, text=text, max_price=float(clause[1]) if clause else NO_MAX_PRICE)


@dataclass(frozen=True)
class Seeds:
    prices: int
    max_prices: int | None  # None: continue with the generator that sampled the prices
    order: int

    @staticmethod
    def from_goal_set(goal_set: str, seed: int) -> Seeds:
        """`seed` replaces the seeds that the original takes from the clock or from a worker's index."""
        return {
            "agentgym": Seeds(seed, 233, 233),
            "word2world": Seeds(42, None, 42),
            "verl-agent": Seeds(seed, None, seed),
            "human": Seeds(seed, None, 233),
        }[goal_set]


def format_goal_id(position: int) -> str:
    return f"webshop_{position}"


def parse_goal_id(goal: object, goal_count: int) -> int:
    """Return the position of a goal given as `webshop_6` or 6."""
    match = GOAL_ID_PATTERN.fullmatch(str(goal).strip())
    if not match or int(match[1]) >= goal_count:
        raise ValueError(f"{goal!r} is not a goal id; expected webshop_0 to {format_goal_id(goal_count - 1)}")
    return int(match[1])


def normalize_instruction(text: str) -> str:
    """Remove the price limit, case and extra whitespace, which vary between launches and logs."""
    return " ".join(PRICE_CLAUSE.sub("", text).lower().split())


def _sample_max_price(price: float, rng: random.Random) -> int:
    candidates = range(10 * (int(price // 10) + 1), 1000, 10)[:4]
    return max(rng.sample(candidates, 2)) if len(candidates) >= 2 else NO_MAX_PRICE


def _build_goal(product: Product, instruction: Instruction, combination: int, max_price: int) -> Goal:
    """`combination` indexes the product of the options, sorted by name, with the last varying fastest."""
    text, option_names, values = instruction.text, None, instruction.options or []
    if instruction.options is None:
        option_names, values = tuple(sorted(product.options)), []
        for option_name in reversed(option_names):
            combination, index = divmod(combination, len(product.options[option_name]))
            values.insert(0, product.options[option_name][index])
        if option_names:
            text += " with " + ", and ".join(
                f"{name}: {value}" for name, value in zip(option_names, values, strict=True)
            )
    if max_price != NO_MAX_PRICE:
        text += f", and price lower than {max_price:.2f} dollars"
    return Goal(text, product, instruction.attributes, tuple(values), option_names, max_price)


def _count_combinations(product: Product, instruction: Instruction) -> int:
    return math.prod(map(len, product.options.values())) if instruction.options is None else 1


def build_goal_table(catalogue: Catalogue, rng: random.Random, order_seed: int) -> np.ndarray:
    """Return one `GOAL_DTYPE` row per goal. A goal's position is its id."""
    product_rows = array("i")
    attribute_counts: Counter[str] = Counter()
    for row, product in enumerate(catalogue):
        if product.instructions:
            product_rows.append(row)
        for instruction in product.instructions:
            for attribute in instruction.attributes:
                attribute_counts[attribute] += _count_combinations(product, instruction)

    def iterate_rows() -> Iterator[tuple[float, ...]]:
        for row in product_rows:
            product = catalogue.get_product(row)
            for instruction_index, instruction in enumerate(product.instructions):
                max_price = _sample_max_price(product.price, rng)
                inverse_counts = [
                    1 / attribute_counts[name]
                    for name in instruction.attributes
                    if attribute_counts[name] and instruction.options is None
                ]
                weight = sum(inverse_counts) / len(inverse_counts) if inverse_counts else 1.0
                for combination in range(_count_combinations(product, instruction)):
                    goal = _build_goal(product, instruction, combination, NO_MAX_PRICE)
                    text_key, asin_key = hash_text(normalize_instruction(goal.text)), hash_text(product.asin)
                    yield row, instruction_index, combination, max_price, weight, text_key, asin_key

    table = np.fromiter(iterate_rows(), GOAL_DTYPE)
    order = array("i", range(len(table)))
    random.Random(order_seed).shuffle(order)
    return table[order]


def write_goals(output_directory: Path, table: np.ndarray, splits: dict[str, np.ndarray]) -> None:
    output_directory.mkdir(exist_ok=True)
    np.save(output_directory / "goals.npy", table)
    for name, positions in splits.items():
        np.save(output_directory / f"{name}.npy", positions)
    # Held-out goals are indexed first, so an instruction of several goals resolves to a held-out one.
    split_positions = [splits[name] for name in SPLIT_ORDER if name in splits]
    order = np.concatenate(
        [*split_positions, np.setdiff1d(np.arange(len(table)), np.concatenate(split_positions))]
    )
    HashIndex.write(output_directory / "texts", table["text_key"][order], order)


class GoalTable:
    def __init__(self, directory: Path, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._table = load_memmap(directory / "goals.npy")
        self._texts = HashIndex(directory / "texts")
        paths = (directory / f"{name}.npy" for name in reversed(SPLIT_ORDER))
        self.splits = {path.stem: load_memmap(path) for path in paths if path.exists()}
        self._cumulative_weights: dict[str | None, np.ndarray] = {}  # by split, computed on first use

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, position: int) -> Goal:
        row, instruction_index, combination, max_price, *_ = self._table[position].item()
        product = self._catalogue.get_product(row)
        return _build_goal(product, product.instructions[instruction_index], combination, max_price)

    def find_position(self, text: str) -> int | None:
        positions = self._texts[normalize_instruction(text)]
        return int(positions[0]) if len(positions) else None

    def sample_position(self, uniform: float, split: str | None) -> int:
        """Map `uniform` in [0, 1) to a goal of `split`, in proportion to the goals' weights.

        With `split=None`, sample all goals with the original's off-by-one: goal i has the weight of goal i - 1.
        """
        if split not in self._cumulative_weights:
            weights = self._table["weight"]
            self._cumulative_weights[split] = np.cumsum(
                weights if split is None else weights[self.splits[split]]
            )
        cumulative_weights = self._cumulative_weights[split]
        index = int(cumulative_weights.searchsorted(uniform * cumulative_weights[-1], "right"))
        return min(index + 1, len(self) - 1) if split is None else int(self.splits[split][index])
