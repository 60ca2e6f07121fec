"""WebShop's raw JSON files, read as a stream of products."""

import random
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ijson
import msgspec

from pipeline.common.errors import InputError
from pipeline.envs.webshop.product import Instruction, Product

DEFAULT_PRICE = 100.0
VALIDATION_SAMPLE_SIZE = 10_000  # products checked against the attribute file, so that a mismatch fails early


class RawOption(msgspec.Struct):
    value: str


class RawProduct(msgspec.Struct):
    asin: str
    name: str
    category: str
    query: str
    product_category: str
    full_description: str | None = None
    small_description: list[str] | str | None = None
    pricing: str | None = None
    customization_options: dict[str, list[RawOption] | None] | str | None = None


class RawAttributes(msgspec.Struct, gc=False):
    attributes: list[str] | None = None
    instruction: str | None = None
    instruction_attributes: list[str] | None = None


class RawInstruction(msgspec.Struct):
    instruction: str
    instruction_attributes: list[str]
    instruction_options: list[str] = []


def _stream_json(
    path: Path, parse: Callable[..., Iterator[Any]], prefix: str, expected_shape: str
) -> Iterator[Any]:
    entry_count = 0
    with path.open(encoding="utf-8-sig") as text:
        encoded = SimpleNamespace(read=lambda size: text.read(size).encode())
        try:
            for entry in parse(encoded, prefix, use_float=True):
                entry_count += 1
                yield entry
        except (ijson.JSONError, UnicodeError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"{path}, after entry {entry_count}: not JSON in UTF-8 ({cause})") from error
    if not entry_count:
        raise InputError(f"{path}: no entries; expected {expected_shape}")


def _convert_entry[T](entry: Any, entry_type: type[T], location: str) -> T:
    try:
        return msgspec.convert(entry, entry_type)
    except msgspec.ValidationError as error:
        raise InputError(f"{location}: {error}") from error


def _read_by_asin[T](path: Path, entry_type: type[T]) -> dict[str, T]:
    entries = _stream_json(path, ijson.kvitems, "", "a JSON object keyed by asin")
    return {asin: _convert_entry(entry, entry_type, f"{path}, asin {asin}") for asin, entry in entries}


def _parse_prices(pricing: str | None, location: str) -> list[float]:
    if not pricing:
        return [DEFAULT_PRICE]
    amounts = [re.sub(r"[^\d.]", "", part) for part in pricing.split("$")[1:3]]
    if not amounts or not all(re.fullmatch(r"\d+\.?\d*|\.\d+", amount) for amount in amounts):
        raise InputError(
            f"{location}: pricing {pricing!r} is invalid; expected the form '$5.50' or '$5 - $9'"
        )
    return [float(amount) for amount in amounts]


def _parse_options(raw_product: RawProduct, location: str) -> dict[str, list[str]]:
    groups = raw_product.customization_options or {}
    if isinstance(groups, str):
        raise InputError(f"{location}: customization_options is a string; expected an object of lists")
    return {
        option_name.lower(): [option.value.strip().replace("/", " | ").lower() for option in group]
        for option_name, group in groups.items()
        if group is not None
    }


def _read_raw_products(path: Path, limit: int | None) -> Iterator[tuple[RawProduct, str]]:
    seen_asins = {"nan"}
    for number, entry in enumerate(
        islice(_stream_json(path, ijson.items, "item", "a JSON list of products"), limit), 1
    ):
        asin = entry.get("asin") if isinstance(entry, dict) else None
        if isinstance(asin, str) and (asin in seen_asins or len(asin) > 10):
            continue
        location = f"{path}, product {number}"
        raw_product = _convert_entry(entry, RawProduct, location)
        seen_asins.add(raw_product.asin)
        yield raw_product, location


def read_products(files: dict[str, Path], limit: int | None, rng: random.Random) -> Iterator[Product]:
    """Yield products in file order, with `nouns` empty. `rng` samples the price of those that list a range."""
    attributes = _read_by_asin(files["attributes"], RawAttributes)
    human_instructions = _read_by_asin(files["human"], list[RawInstruction]) if "human" in files else None
    raw_products = _read_raw_products(files["products"], limit)
    sample = list(islice(raw_products, VALIDATION_SAMPLE_SIZE))
    if 2 * (known_count := sum(raw_product.asin in attributes for raw_product, _ in sample)) <= len(sample):
        raise InputError(
            f"{files['attributes']} does not match {files['products']}: "
            f"it has entries for {known_count} of the first {len(sample)} products"
        )
    for raw_product, location in chain(sample, raw_products):
        raw_attributes = attributes.get(raw_product.asin, RawAttributes())
        if human_instructions is not None:
            instructions = [
                Instruction(
                    entry.instruction.strip("."), entry.instruction_attributes, entry.instruction_options
                )
                for entry in human_instructions.get(raw_product.asin, [])
                if entry.instruction_attributes
            ]
        elif raw_attributes.instruction is not None:
            instructions = [
                Instruction(raw_attributes.instruction, raw_attributes.instruction_attributes or [], None)
            ]
        else:
            instructions = []
        listed_prices = _parse_prices(raw_product.pricing, location)
        bullets = raw_product.small_description
        yield Product(
            asin=raw_product.asin,
            title=raw_product.name,
            listed_prices=listed_prices,
            price=rng.uniform(*listed_prices) if len(listed_prices) == 2 else listed_prices[0],
            options=_parse_options(raw_product, location),
            description=raw_product.full_description or "",
            bullets=bullets if isinstance(bullets, list) else [bullets or ""],
            category=raw_product.category,
            query=raw_product.query.lower().strip(),
            category_path=raw_product.product_category,
            attributes=["DUMMY_ATTR"] if raw_attributes.attributes is None else raw_attributes.attributes,
            instructions=instructions,
        )
