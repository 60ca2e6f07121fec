"""The product catalogue on disk, with random access by row."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from pipeline.envs.storage import RowStore, write_rows
from pipeline.envs.webshop.product import Product

FILE_NAME = "products.msgpack"
CACHE_SIZE = 2048  # decoded products; bounds memory use


def write_catalogue(output_directory: Path, products: Iterable[Product]) -> None:
    write_rows(output_directory / FILE_NAME, products)


class Catalogue(RowStore[Product]):
    def __init__(self, directory: Path) -> None:
        super().__init__(directory / FILE_NAME, Product)
        self.get_product = lru_cache(CACHE_SIZE)(self.read)
