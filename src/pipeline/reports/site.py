"""One function per report job. Each reads only the files that it is given."""

from collections.abc import Collection, Mapping
from pathlib import Path

from pipeline import tables
from pipeline.analysis import summaries
from pipeline.analysis.comparisons import list_primary_comparisons
from pipeline.analysis.conditions import Condition, group_by_panel, restrict_to_shared_goals
from pipeline.analysis.results import StudyResults, load_results
from pipeline.records import Provenance, ResultFiles
from pipeline.reports.document import write_page
from pipeline.reports.downloads import write_downloads
from pipeline.reports.pages import behavior, early_experience, index, lifetime, react, scaling, viewer
from pipeline.reports.sheets import render_sheet

EPISODE_PAGES = {"behavior.html": behavior.build_page, "episodes.html": viewer.build_page}
METHOD_PAGES = {
    "react_replication.html": react.build_page,
    "early_experience.html": early_experience.build_page,
}
CSV_PRECISION = 4
SCALING_NOTE = (
    "Score is 100 x mean reward and SR the percentage of successes. Bands and bars are 95% intervals."
)
LIFETIME_NOTE = (
    "Each episode is scored before the agent learns from it. Gains are paired by goal, with 95% intervals."
)


def write_summary(cells: list[ResultFiles], path: Path, provenance: Provenance) -> None:
    tables.write_arrow(path, summaries.summarize_cells(load_results(cells)).to_arrow(), provenance)


def write_scaling_page(cells: list[ResultFiles], experts: list[ResultFiles], path: Path) -> None:
    write_page(scaling.build_page(load_results([*cells, *experts])), path)


def write_lifetime_report(
    lifetimes: list[ResultFiles], output_directory: Path, provenance: Provenance
) -> None:
    """Write lifetime_summary.parquet and lifetime.html."""
    study = load_results(lifetimes)
    summary = summaries.summarize_lifetimes(study)
    tables.write_arrow(output_directory / "lifetime_summary.parquet", summary.to_arrow(), provenance)
    write_page(lifetime.build_page(study), output_directory / "lifetime.html")


def write_study_report(
    cells: list[ResultFiles],
    lifetimes: list[ResultFiles],
    experts: list[ResultFiles],
    linked_pages: list[str],
    output_directory: Path,
    provenance: Provenance,
) -> None:
    """Write index.html, METHOD_PAGES, EPISODE_PAGES and the downloads.

    `linked_pages` are the file names of other jobs' pages that the navigation links to.
    """
    study = load_results([*cells, *lifetimes, *experts])
    navigation = index.build_navigation(["index.html", *linked_pages, *METHOD_PAGES, *EPISODE_PAGES])
    _write_episode_report(study, navigation, output_directory, provenance)
    for name, build_page in METHOD_PAGES.items():
        write_page(build_page(study), output_directory / name, navigation)
    write_page(index.build_page(study, navigation), output_directory / "index.html", navigation)


def write_imported_report(episodes: Path, output_directory: Path, provenance: Provenance) -> None:
    """Write EPISODE_PAGES and the downloads for the table that `write_imported_table` wrote."""
    study = load_results([ResultFiles(episodes)])
    _write_episode_report(study, index.build_navigation(EPISODE_PAGES), output_directory, provenance)


def _write_episode_report(
    study: StudyResults, navigation: Mapping[str, str], output_directory: Path, provenance: Provenance
) -> None:
    write_downloads(study, output_directory, provenance)
    for name, build_page in EPISODE_PAGES.items():
        write_page(build_page(study), output_directory / name, navigation)


def write_published_files(
    cells: list[ResultFiles],
    lifetimes: list[ResultFiles],
    experts: list[ResultFiles],
    scaling_methods: Collection[str],
    output_directory: Path,
) -> None:
    """Write summary.csv, comparisons.csv and scaling_curve.svg; with `lifetimes`, also lifetime.{csv,svg}."""
    study = load_results([*cells, *lifetimes, *experts])
    frames = {
        "summary.csv": summaries.summarize_cells(study),
        "comparisons.csv": summaries.summarize_differences(study),
    }
    sheets = {"scaling_curve.svg": _render_scaling_sheet(study, scaling_methods)}
    if lifetimes:
        frames["lifetime.csv"] = summaries.summarize_gains(study)
        sheets["lifetime.svg"] = _render_lifetime_sheet(study)
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, frame in frames.items():
        frame.write_csv(output_directory / name, float_precision=CSV_PRECISION)
    for name, svg in sheets.items():
        (output_directory / name).write_text(svg, encoding="utf-8")


def _render_scaling_sheet(study: StudyResults, methods: Collection[str]) -> str:
    rows = {}
    selected = (condition for condition in study.evaluations if condition.key.method in methods)
    for panel in group_by_panel(selected).values():
        conditions = restrict_to_shared_goals([*panel, *study.get_expert_upper_bound(panel)])
        goal_count = max(condition.attempts["goal"].n_unique() for condition in conditions)
        rows[f"{_format_heading(panel)}, {goal_count:,} goals"] = scaling.build_scaling_charts(conditions)
    return render_sheet(rows, SCALING_NOTE)


def _render_lifetime_sheet(study: StudyResults) -> str:
    rows = {
        _format_heading(modes): [
            lifetime.build_score_chart(modes),
            lifetime.build_gain_chart(list_primary_comparisons(modes)),
        ]
        for modes in group_by_panel(study.lifetimes).values()
    }
    return render_sheet(rows, LIFETIME_NOTE)


def _format_heading(panel: list[Condition]) -> str:
    return panel[0].panel + " (generated data, not a benchmark)" * bool(panel[0].task.generated)
