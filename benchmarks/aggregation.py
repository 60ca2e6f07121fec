"""Aggregating 20,000 episodes, and opening them in the viewer."""

import random
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import polars as pl
lazy from playwright.sync_api import sync_playwright

from benchmarks.measure import Row, build_threshold_row, measure_seconds, run_in_subprocess
from pipeline.analysis import behavior
from pipeline.analysis.comparisons import list_primary_comparisons
from pipeline.analysis.results import load_results
from pipeline.analysis.summaries import summarize_cells
from pipeline.records import ResultFiles
from pipeline.reports.document import write_page
from pipeline.reports.pages import viewer
from tests.analysis.synthetic import simulate_shopper, write_cell

EPISODE_COUNT = 20_000
MAX_AGGREGATION_SECONDS, MAX_OPEN_SECONDS, MAX_CLICK_SECONDS = 10.0, 2.0, 0.5


def write_cells(output_directory: Path, method_count: int, size_count: int) -> list[ResultFiles]:
    rng, goal_count = random.Random(0), EPISODE_COUNT // (method_count * size_count)
    return [
        write_cell(
            output_directory,
            f"m{method_index}",
            [simulate_shopper(goal, 0.6, rng) for goal in range(goal_count)],
            n=2**size_index,
        )
        for method_index in range(method_count)
        for size_index in range(size_count)
    ]


def time_aggregation(cells: list[ResultFiles]) -> tuple[float, int]:
    """Compute the summary and the behavior page's numbers from Parquet. Return (seconds, turn count)."""
    start_time = time.perf_counter()
    study = load_results(cells)
    summarize_cells(study)
    for condition in study.conditions:
        behavior.compute_distributions(condition, pl.col("outcome"))
        behavior.compute_tokens_by_phase(condition, study.turns)
    for comparison in list_primary_comparisons(study.conditions):
        behavior.select_example_pairs(comparison)
        for metric in comparison.titles:
            comparison.estimate_difference(metric)
            comparison.estimate_difference(metric, both_solved=True)
    return time.perf_counter() - start_time, len(study.turns)


def time_viewer(cells: list[ResultFiles], html_path: Path, chromium_path: str) -> tuple[float, float]:
    """Return the seconds to open the viewer, and to filter it and open a trace."""
    write_page(viewer.build_page(load_results(cells)), html_path)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium_path).new_page()

        def open_page() -> None:
            page.goto(html_path.as_uri())
            page.locator("#list a").first.wait_for()

        def open_filtered_trace() -> None:
            page.select_option("#outcome", "missed option")
            page.locator("#list a").last.click()
            page.locator("#left h4").wait_for()

        return measure_seconds(open_page), measure_seconds(open_filtered_trace)


def run_benchmark(quick: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:
        for method_count, size_count in [(25, 8)] if quick else [(25, 8), (2, 1)]:
            cells = write_cells(Path(directory, str(method_count)), method_count, size_count)
            (seconds, turn_count), peak_mb = run_in_subprocess(time_aggregation, cells)
            name = f"aggregate {EPISODE_COUNT:,} episodes and {turn_count:,} turns in {len(cells)} cells"
            yield build_threshold_row(name, seconds, "s", peak_mb, maximum=MAX_AGGREGATION_SECONDS)
        if not quick and (chromium_path := shutil.which("chromium")):
            open_seconds, click_seconds = time_viewer(cells, Path(directory, "episodes.html"), chromium_path)
            name = f"open the viewer on {EPISODE_COUNT:,} episodes"
            yield build_threshold_row(name, open_seconds, "s", None, maximum=MAX_OPEN_SECONDS)
            name = "filter the viewer and read a trace"
            yield build_threshold_row(name, click_seconds, "s", None, maximum=MAX_CLICK_SECONDS)
