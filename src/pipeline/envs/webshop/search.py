"""WebShop's search: BM25 ranking, and the operators `<r>`, `<c>`, `<q>` and `<a>`."""

import random
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from pipeline.envs.ranking import BM25Index, select_top_k, write_bm25_index
from pipeline.envs.storage import HashIndex, hash_text, load_memmap
from pipeline.envs.webshop.product import Product

MAX_RESULT_COUNT = 50


def build_document(product: Product) -> str:
    options = ", and ".join(
        f"{option_name}: {', '.join(values)}" for option_name, values in product.options.items()
    )
    return " ".join([product.title, product.description, *product.bullets[:1], options])


def _list_tags(product: Product) -> set[str]:
    return {
        f"<c> {product.category}",
        f"<q> {product.query}",
        *(f"<a> {attribute}" for attribute in product.attributes),
    }


def write_index(output_directory: Path, products: Iterable[Product]) -> None:
    tag_keys, tag_rows, asins = array("Q"), array("i"), []

    def iterate_documents() -> Iterator[str]:
        for row, product in enumerate(products):
            asins.append(product.asin)
            tag_keys.extend(map(hash_text, tags := _list_tags(product)))
            tag_rows.extend([row] * len(tags))
            yield build_document(product)

    write_bm25_index(output_directory, iterate_documents())
    HashIndex.write(output_directory / "tags", tag_keys, tag_rows)
    np.save(output_directory / "asin_ranks.npy", np.argsort(np.argsort(asins)).astype(np.int32))


class SearchIndex:
    def __init__(self, directory: Path) -> None:
        self._ranking = BM25Index(directory)
        self._tag_index = HashIndex(directory / "tags")
        self._asin_ranks = load_memmap(directory / "asin_ranks.npy")

    def search(self, query: str, seed: str = "") -> np.ndarray:
        """Return the catalogue rows that match a lowercased `query`. `seed` is for the random operator `<r>`."""
        operator, _, argument = query.partition(" ")
        if operator == "<r>":
            product_count = len(self._asin_ranks)
            return np.array(
                random.Random(seed).sample(range(product_count), min(MAX_RESULT_COUNT, product_count))
            )
        if operator == "<c>":
            return self._tag_index[f"<c> {argument.partition(' ')[0]}"]
        if operator in ("<q>", "<a>"):
            return self._tag_index[f"{operator} {argument.strip()}"]
        return select_top_k(self._ranking.compute_scores(query), MAX_RESULT_COUNT, self._asin_ranks)
