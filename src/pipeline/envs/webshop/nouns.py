"""Extracts the nouns of product titles, which the reward's type match compares."""

import asyncio
import importlib.util
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock
lazy import rattler
lazy import spacy
lazy from rattler.package_streaming import download_and_extract

from pipeline.common.errors import InputError
from pipeline.envs.webshop.cache import get_cache_directory
from pipeline.envs.webshop.product import Product

MODEL, VERSION = "en_core_web_sm", "3.8.0"
CHANNEL, PACKAGE = "conda-forge", f"spacy-model-{MODEL}"
PACKAGE_SHA256 = "27649bd0e680285e186c71d8e3e7ac393a6ead2b857b5fb45e391579280e4121"
EXCLUDED_COMPONENTS = ["parser", "ner", "lemmatizer"]  # part-of-speech tags do not depend on them


async def _download_model(model_directory: Path) -> None:
    with TemporaryDirectory(dir=model_directory.parent) as temporary_directory:
        gateway = rattler.Gateway(cache_dir=Path(temporary_directory, "channel"))
        (records,) = await gateway.query([CHANNEL], ["noarch"], [f"{PACKAGE} =={VERSION}"], recursive=False)
        digest = bytes.fromhex(PACKAGE_SHA256)
        package_url = {record.sha256: record.url for record in records}[digest]
        await download_and_extract(
            rattler.Client(), package_url, Path(temporary_directory, "package"), digest
        )
        Path(temporary_directory, "package", "site-packages", MODEL, f"{MODEL}-{VERSION}").rename(
            model_directory
        )


def locate_model() -> str | Path:
    """Return the installed model's name, or else download it to the user's cache. It is not on PyPI."""
    if importlib.util.find_spec(MODEL):
        return MODEL
    model_directory = get_cache_directory() / f"{MODEL}-{VERSION}"
    with FileLock(get_cache_directory() / f"{MODEL}.lock"):
        if not model_directory.exists():
            try:
                with ThreadPoolExecutor(1) as executor:  # a notebook's main thread already runs an event loop
                    executor.submit(asyncio.run, _download_model(model_directory)).result()
            except Exception as error:  # rattler's errors share no base class
                raise InputError(
                    f"spaCy's {MODEL} is not installed, and {PACKAGE} {VERSION} could not be fetched from "
                    f"{CHANNEL} ({error}). Run `python -m spacy download {MODEL}`, or set `tagger: words`, "
                    "whose rewards can differ from published ones"
                ) from error
    return model_directory


def _extract_nouns(document: Any) -> list[str]:
    return [token.text.lower() for token in document if token.pos_ in ("NOUN", "PROPN")]


class Tagger:
    def __init__(self, kind: str) -> None:
        self._pipeline = None
        self.name = kind
        if kind == "spacy":
            self._pipeline = spacy.load(locate_model(), exclude=EXCLUDED_COMPONENTS)
            self.name = f"{MODEL} {self._pipeline.meta['version']}"

    def tag_products(self, products: Iterable[Product]) -> Iterator[Product]:
        if self._pipeline is None:
            for product in products:
                product.nouns = re.findall(r"\w+", product.title.lower())
                yield product
        else:
            title_product_pairs = ((product.title, product) for product in products)
            for document, product in self._pipeline.pipe(title_product_pairs, as_tuples=True, batch_size=128):
                product.nouns = _extract_nouns(document)
                yield product
