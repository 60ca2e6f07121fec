"""WebShop at full size, on a synthetic catalogue: 1.18 million products in 5.5 GB, with human goals."""

import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
lazy import numpy as np

from benchmarks.measure import Row, build_threshold_row, measure_seconds, run_in_subprocess

# Lazy, so that time_searches includes the import in the time to open.
lazy from pipeline.envs.webshop import SETTINGS
lazy from pipeline.envs.webshop.generate import Entry, generate_entries, write_raw_files

PRODUCT_COUNT, QUICK_PRODUCT_COUNT = 1_181_436, 20_000
PRODUCT_BYTES = 4640
GOAL_COUNT = 12_087
VOCABULARY_SIZE = 3_000_000
TITLE_WORDS, DESCRIPTION_WORDS, BULLET_WORDS, QUERY_WORDS = 15, 130, 25, 12
SEARCH_COUNT = 500
ENV_SETTINGS: dict[str, Any] = {"catalogue": "full", "split": "official", "tagger": "words"}


def write_source_files(data_directory: Path, product_count: int) -> float:
    """Write products whose texts have Zipf-distributed words, and return the file size in GB."""
    rng = np.random.default_rng(0)
    letters = str.maketrans("0123456789", "bcdfgaeiou")
    words = np.array([f"w{rank * 7:04d}".translate(letters) for rank in range(VOCABULARY_SIZE)], dtype=object)
    human_goals = {}

    def sample_words(length: int) -> list[str]:
        return words[np.minimum(50 * rng.pareto(0.3, length), 1e15).astype(int) % VOCABULARY_SIZE].tolist()

    def iterate_entries() -> Iterator[Entry]:
        for index, (product, annotations) in enumerate(generate_entries(product_count, 0)):
            description = sample_words(rng.integers(2 * DESCRIPTION_WORDS))
            title = sample_words(TITLE_WORDS)
            if index % max(product_count // GOAL_COUNT, 1) == 0:
                instruction = " ".join([product["name"], *title[: QUERY_WORDS - 3]])
                human_goals[product["asin"]] = [
                    {"instruction": instruction, "instruction_attributes": annotations["attributes"]}
                ]
            product["name"] = " ".join([product["name"], *title])
            product["full_description"] = " ".join(description)
            product["small_description"] = [" ".join(sample_words(BULLET_WORDS))] * 5
            # The real file's other keys (images, ratings, shop details) are parsed and discarded.
            product["images"] = ["x" * 96] * max((PRODUCT_BYTES + 50 - len(json.dumps(product))) // 100, 0)
            yield product, annotations

    files = SETTINGS(**ENV_SETTINGS).locate_files(data_directory)
    write_raw_files(files, iterate_entries())
    files["human"].write_text(json.dumps(human_goals))
    return files["products"].stat().st_size / 1e9


def time_conversion(data_directory: Path) -> float:
    return measure_seconds(SETTINGS(**ENV_SETTINGS).prepare, data_directory, data_directory / "prepared")


def time_searches(data_directory: Path) -> tuple[float, list[float], float]:
    """Return the seconds to open, each search's milliseconds, and the private memory in MB."""
    start_time = time.perf_counter()
    env = SETTINGS(**ENV_SETTINGS).open(data_directory / "prepared")
    open_seconds, search_milliseconds = time.perf_counter() - start_time, []
    for goal in env.goals("test")[:SEARCH_COUNT]:
        env.reset(options={"goal": goal})
        start_time = time.perf_counter()
        page = env.step(f"search[{env.task}]")[0]
        search_milliseconds.append(1000 * (time.perf_counter() - start_time))
        assert env.outcome().group in page, f"the search for {goal} missed its product"
    memory = psutil.Process().memory_info()
    # Mapped pages are shared by all processes, so an additional process costs only the private ones.
    return open_seconds, search_milliseconds, (memory.rss - getattr(memory, "shared", 0)) / 1e6


def run_benchmark(quick: bool) -> list[Row]:
    product_count = QUICK_PRODUCT_COUNT if quick else PRODUCT_COUNT
    with tempfile.TemporaryDirectory() as data_directory:
        gigabytes, _ = run_in_subprocess(write_source_files, Path(data_directory), product_count)
        seconds, convert_peak_mb = run_in_subprocess(time_conversion, Path(data_directory))
        (open_seconds, search_milliseconds, private_mb), peak_mb = run_in_subprocess(
            time_searches, Path(data_directory)
        )
    name = f"catalogue ({product_count:,} products, {gigabytes:.1f} GB)"
    return [
        build_threshold_row(
            f"{name}: memory to convert, in {seconds:.0f} s",
            convert_peak_mb,
            "MB",
            convert_peak_mb,
            maximum=8000,
        ),
        build_threshold_row(f"{name}: import and open", open_seconds, "s", peak_mb, maximum=2),
        build_threshold_row(f"{name}: an additional process", private_mb, "MB", peak_mb, maximum=200),
        build_threshold_row(
            f"{name}: search, median", statistics.median(search_milliseconds), "ms", peak_mb, maximum=20
        ),
        build_threshold_row(
            f"{name}: search, 95th percentile",
            statistics.quantiles(search_milliseconds, n=20)[-1],
            "ms",
            peak_mb,
            maximum=20,
        ),
    ]
