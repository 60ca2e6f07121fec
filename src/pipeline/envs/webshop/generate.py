"""A synthetic catalogue, generated from a seed and written in WebShop's raw format."""

import json
import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.envs.webshop.reward import PATH_SEPARATOR
from pipeline.envs.webshop.settings import CATALOGUE_FILES

Entry = tuple[dict[str, Any], dict[str, Any]]  # a product and its entry in the attribute file


class Department(NamedTuple):
    kinds: str
    materials: str
    features: str
    option_names: tuple[str, ...]


DEPARTMENTS = {
    "fashion": Department(
        "shirt jacket scarf boots hat gloves",
        "cotton wool leather linen",
        "warm soft thin waterproof",
        ("Color", "Size"),
    ),
    "garden": Department(
        "lamp chair table shelf mirror bench",
        "oak bamboo metal glass",
        "modern folding tall round",
        ("Color", "Size"),
    ),
    "electronics": Department(
        "speaker camera keyboard mouse radio clock",
        "plastic aluminum carbon rubber",
        "wireless portable digital quiet",
        ("Color",),
    ),
    "beauty": Department(
        "soap shampoo lotion oil mask wax",
        "coconut honey herbal clay",
        "gentle vegan organic daily",
        ("Scent", "Size"),
    ),
    "grocery": Department(
        "cookies cereal bars chips cake bread",
        "rice corn almond oat",
        "sweet crispy fresh baked",
        ("Flavor", "Count"),
    ),
}
OPTION_VALUES = {
    "Color": ["black", "white", "red", "blue", "green", "pink", "brown", "gray"],
    "Size": ["small", "medium", "large"],
    "Scent": ["rose", "lemon", "mint", "pine", "orange"],
    "Flavor": ["plain", "apple", "vanilla", "cherry", "chocolate"],
    "Count": ["2", "4", "6", "8"],
}
OPTION_PROBABILITY = 0.75
DUPLICATE_PROBABILITY = 0.3  # of a copy priced above every max_price that the original's goals can have
FEATURE_IN_TITLE_PROBABILITY = 0.7  # otherwise it is only in the second bullet, which is not indexed


def _generate_entry(rng: random.Random) -> Entry:
    category, department = rng.choice(list(DEPARTMENTS.items()))
    kind, material, feature = (rng.choice(words.split()) for words in department[:3])
    title_prefix = (
        feature
        if rng.random() < FEATURE_IN_TITLE_PROBABILITY
        else rng.choice(["classic", "basic", "premium"])
    )
    options = {
        option_name: [{"value": value} for value in rng.sample(OPTION_VALUES[option_name], rng.randint(2, 3))]
        for option_name in department.option_names
        if rng.random() < OPTION_PROBABILITY
    }
    product = {
        "name": f"{title_prefix} {material} {kind}".title(),
        "full_description": f"Our {kind}, made with {material}.",
        "small_description": [f"Real {material}", feature.capitalize()],
        "customization_options": options,
        "category": category,
        "query": kind,
        "product_category": f"{category} {PATH_SEPARATOR} {kind}",
    }
    attributes = [feature, material]
    instruction = f"Find me {feature} {material} {kind}"
    return product, {
        "attributes": attributes,
        "instruction": instruction,
        "instruction_attributes": attributes,
    }


def generate_entries(count: int, seed: int) -> Iterator[Entry]:
    """Many products differ only in options, feature or price, so the first result is often wrong."""
    rng = random.Random(seed)
    is_duplicate = False
    for number in rng.sample(range(10**9), count):
        if not is_duplicate:
            (product, attribute_entry), dollars = _generate_entry(rng), rng.randint(3, 49)
        else:
            attribute_entry, dollars = (
                {"attributes": attribute_entry["attributes"]},
                dollars + rng.randint(41, 49),
            )
        is_duplicate = not is_duplicate and rng.random() < DUPLICATE_PROBABILITY
        pricing = f"${dollars}.{rng.choice(['00', '50', '99'])}"
        yield product | {"asin": f"G{number:09d}", "pricing": pricing}, attribute_entry


def write_raw_files(files: dict[str, Path], entries: Iterable[Entry]) -> None:
    """Stream `entries` to the files, so that the catalogue may exceed memory."""
    with files["products"].open("w") as products, files["attributes"].open("w") as attributes:
        products.write("[")
        attributes.write("{")
        for number, (product, attribute_entry) in enumerate(entries):
            separator = ",\n" if number else ""
            products.write(separator + json.dumps(product))
            attributes.write(f'{separator}"{product["asin"]}": {json.dumps(attribute_entry)}')
        products.write("]\n")
        attributes.write("}\n")


def write_generated_catalogue(output_directory: Path, count: int, seed: int) -> dict[str, Path]:
    output_directory.mkdir(parents=True, exist_ok=True)
    files = {role: output_directory / name for role, name in CATALOGUE_FILES["full"].items()}
    write_raw_files(files, generate_entries(count, seed))
    return files
