"""early_experience.html: methods that learn from the agent's own rollouts, their sweeps, and GRPO."""

from collections import Counter

import polars as pl

from pipeline.analysis.comparisons import list_primary_comparisons
from pipeline.analysis.conditions import Condition, restrict_to_shared_goals, select_largest_n
from pipeline.analysis.results import StudyResults
from pipeline.reports import charts
from pipeline.reports.document import Block, Chart, Group, Page, Table
from pipeline.reports.pages import blocks, notices

TARGET = "early_experience_all"
FAMILIES = ("early_experience", "rl")


def build_page(study: StudyResults) -> Page:
    all_comparisons = list_primary_comparisons(study.evaluations)

    def build_panel(conditions: list[Condition]) -> list[Block]:
        comparisons = [comparison for comparison in all_comparisons if comparison.treated in conditions]
        supervised = [condition for condition in conditions if condition.method.kind != "grpo"]
        grpo = [condition for condition in conditions if condition.method.kind == "grpo"]
        return [
            blocks.build_findings(comparisons),
            _build_method_table(select_largest_n(conditions)),
            *notices.build_published_notes("early_experience", conditions),
            blocks.build_difference_chart("Gain over imitation or the starting point", comparisons),
            blocks.build_difference_table(comparisons),
            Group("Alternatives per state (K)", _build_k_sweep(supervised)),
            Group("Share of the demonstrations", _build_n_sweep(supervised)),
            Group("GRPO", _build_grpo_blocks(grpo, study.checkpoints.select_matching(conditions))),
            Group("Cost", [blocks.build_cost_table(conditions)]),
            blocks.build_measure_group(conditions, "What the filters kept and dropped"),
        ]

    conditions = [condition for condition in study.evaluations if condition.method.family in FAMILIES]
    sections = blocks.build_panel_sections(conditions, build_panel)
    sections = sections or [notices.build_absence_notice("Early Experience cells", TARGET)]
    lead = (
        "Imitation, against methods that also learn from where the agent's own actions lead, and GRPO on top."
    )
    return Page("Early Experience", lead, study.cells, [*sections, notices.INTERVAL_NOTICE])


def _build_method_table(conditions: list[Condition]) -> Table:
    def get_published_name(condition: Condition) -> str | None:
        method = condition.method
        return (
            f"{method.start}+{method.kind}" if method.kind in ("grpo", "long_cot") else condition.key.method
        )

    rows = [
        blocks.build_result_row(condition)
        | {
            "K": condition.method.k,
            "Starts from": condition.method.start or "base model",
            "Updates": round(condition.compute_mean_cost("updates")),
            **condition.hooks.get_published_figures("early_experience", get_published_name(condition)),
        }
        for condition in conditions
    ]
    return blocks.build_result_table("Each method at its largest N", rows)


def _build_k_sweep(conditions: list[Condition]) -> list[Block]:
    sweeps: dict[str, list[Condition]] = {}
    for condition in conditions:
        if condition.method.k:
            sweeps.setdefault(f"{condition.method.kind} at N={condition.n:,}", []).append(condition)
    sweep_blocks: list[Block] = []
    for title, sweep in sweeps.items():
        if len({condition.method.k for condition in sweep}) > 1:
            sweep = restrict_to_shared_goals(sorted(sweep, key=lambda condition: condition.method.k or 0))
            series = blocks.build_method_series(sweep, "score", lambda condition: condition.method.k)
            rows = [{"K": condition.method.k} | blocks.build_result_row(condition) for condition in sweep]
            sweep_blocks += [
                Chart(f"{title}: score against K", charts.plot_curves(series, "K", "Score", lines=False)),
                blocks.build_result_table(title, rows),
            ]
    return sweep_blocks or [notices.build_absence_notice("cells that differ in K", TARGET)]


def _build_n_sweep(conditions: list[Condition]) -> list[Block]:
    point_counts = Counter(condition.series_name for condition in conditions)
    sweep = restrict_to_shared_goals(
        [condition for condition in conditions if point_counts[condition.series_name] > 1 and condition.n]
    )
    if not sweep:
        return [notices.build_absence_notice("cells that differ in N", TARGET)]
    max_n = max(condition.n for condition in sweep)
    series = blocks.build_method_series(sweep, "score", lambda condition: round(100 * condition.n / max_n, 1))
    svg = charts.plot_curves(series, f"% of {max_n:,} (log scale)", "Score", log=True)
    rows = [
        blocks.build_result_row(condition) | {"Share %": 100 * condition.n / max_n} for condition in sweep
    ]
    return [Chart("Score against the share", svg), blocks.build_result_table("By share", rows)]


def _build_grpo_blocks(conditions: list[Condition], checkpoints: list[Condition]) -> list[Block]:
    if not conditions:
        return [notices.build_absence_notice("GRPO cells", "rl_all")]
    rewards = blocks.build_update_series(conditions, "reward")
    series, rows = [], []
    for run in checkpoints:
        points = []
        for iteration in run.episodes["iteration"].unique().sort():
            checkpoint = run.filter_episodes(pl.col("iteration") == iteration)
            points.append(charts.build_point(iteration, checkpoint.estimate_mean("score")))
            rows.append(blocks.build_result_row(checkpoint) | {"Iteration": iteration})
        series.append(charts.Series(run.name, charts.select_color(run), points))
    return [
        Chart(
            "Reward on training goals", charts.plot_curves(rewards, "Update", "Mean reward", markers=False)
        ),
        Chart("Score on validation goals", charts.plot_curves(series, "Iteration", "Score")),
        blocks.build_folded_table("Checkpoints", blocks.build_result_table("On validation goals", rows)),
    ]
