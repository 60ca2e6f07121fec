"""Converts the raw files to a prepared directory: catalogue, search index, goals and manifest."""

import hashlib
import random
from pathlib import Path

from tqdm import tqdm

from pipeline.common.errors import InputError
from pipeline.envs.webshop import manifest
from pipeline.envs.webshop.catalogue import Catalogue, write_catalogue
from pipeline.envs.webshop.generate import write_generated_catalogue
from pipeline.envs.webshop.goals import Seeds, build_goal_table, write_goals
from pipeline.envs.webshop.loader import read_products
from pipeline.envs.webshop.nouns import Tagger
from pipeline.envs.webshop.search import write_index
from pipeline.envs.webshop.settings import DEFAULT_GENERATED_PRODUCT_COUNT, WebShopFields
from pipeline.envs.webshop.splits import split_goals

PROGRESS_DELAY_SECONDS = 10  # small catalogues finish without a progress bar


def prepare_data(settings: WebShopFields, files: dict[str, Path], output_directory: Path) -> None:
    for path in files.values():
        manifest.require_source_file(path)
    output_directory.mkdir(parents=True, exist_ok=True)
    (output_directory / manifest.FILE_NAME).unlink(missing_ok=True)
    generated = settings.catalogue == "generated"
    if generated:
        files = (
            write_generated_catalogue(
                output_directory / "raw", settings.products or DEFAULT_GENERATED_PRODUCT_COUNT, settings.seed
            )
            | files
        )

    seeds = Seeds.from_goal_set(settings.goal_set, settings.seed)
    rng = random.Random(seeds.prices)
    tagger = Tagger(settings.noun_tagger)
    products = tagger.tag_products(read_products(files, settings.products, rng))
    write_catalogue(
        output_directory / "catalogue", tqdm(products, "Reading products", delay=PROGRESS_DELAY_SECONDS)
    )
    catalogue = Catalogue(output_directory / "catalogue")

    if seeds.max_prices is not None:
        rng.seed(seeds.max_prices)
    table = build_goal_table(catalogue, rng, seeds.order)
    if not len(table):
        instructions_path = files.get("human", files["attributes"])
        raise InputError(f"{instructions_path}: no instruction refers to a product of {files['products']}")
    splits, removed_count = split_goals(table, settings.split_name, files)
    write_goals(output_directory / "goals", table, splits)
    write_index(
        output_directory / "index", tqdm(catalogue, "Indexing products", delay=PROGRESS_DELAY_SECONDS)
    )

    digests = " ".join(manifest.compute_sha256(path) for path in files.values())
    labels = {
        "catalogue": settings.catalogue,
        "products": len(catalogue),
        "generated": generated,
        "goal_set": settings.goal_set,
        "shop_seed": settings.seed,
        "split_rule": settings.split_name,
        "overlap_removed": removed_count,
        "tagger": tagger.name,
        "data_checksum": hashlib.sha256(digests.encode()).hexdigest()[:16],
    }
    manifest.write_manifest(output_directory, settings.get_data_identity(), labels)
