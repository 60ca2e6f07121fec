"""behavior.html: what the agents did, how two of them differ, and why episodes failed."""

from collections import Counter
from itertools import cycle
from typing import Any

import polars as pl

from pipeline.analysis import behavior, lifetimes, metrics
from pipeline.analysis.comparisons import Comparison, list_primary_comparisons
from pipeline.analysis.conditions import Condition, select_largest_n
from pipeline.analysis.results import StudyResults
from pipeline.reports import charts, downloads
from pipeline.reports.document import Block, Chart, Group, Page, Table, Text, Traces
from pipeline.reports.pages import blocks, notices
from pipeline.reports.traces import iterate_traces

ENV_REASON_COLORS = [charts.ORANGE, charts.PINK, charts.GREEN, charts.INDIGO, charts.OLIVE, charts.TEAL]
MAX_UNFOLDED_ROWS = 60


def build_page(study: StudyResults) -> Page:
    def build_panel(conditions: list[Condition]) -> list[Block]:
        rows = [
            blocks.build_result_row(condition) | {"Episodes": len(condition.episodes)}
            for condition in conditions
        ]
        profiles = [_build_profile(study, condition) for condition in conditions]
        comparisons = [_build_comparison_group(study, pair) for pair in list_primary_comparisons(conditions)]
        return [
            blocks.build_result_table("Results", rows),
            _build_task_type_group(select_largest_n(conditions)),
            Group("Why episodes failed", _build_failure_blocks(conditions)),
            Group("Every metric", [blocks.build_behavior_table(conditions), *profiles]),
            Group("Paired comparisons", comparisons),
        ]

    page_blocks = [
        *blocks.build_panel_sections(study.evaluations, build_panel),
        Group("Lifetimes", blocks.build_panel_sections(study.lifetimes, build_panel)),
        Group("Dictionary", _build_definition_tables(study)),
        Group("Downloads", [downloads.LINKS]),
        notices.INTERVAL_NOTICE,
    ]
    return Page("Behaviour", "What the agents did on the way to their scores.", study.cells, page_blocks)


def _build_definition_tables(study: StudyResults) -> list[Table]:
    all_hooks = dict.fromkeys(study.hooks.values())
    definitions = dict.fromkeys(
        entry for hooks in all_hooks for entry in metrics.get_metric_definitions(hooks).values()
    )
    reasons = dict.fromkeys(
        entry for hooks in all_hooks for entry in metrics.get_failure_definitions(hooks).items()
    )
    return [
        Table("Metrics", [{"Metric": name, "Definition": text} for name, text in definitions]),
        Table(
            "Reasons for failure", [{"Reason": name, "The first that holds": text} for name, text in reasons]
        ),
    ]


def _build_task_type_group(conditions: list[Condition]) -> Group:
    task_types = {
        name for condition in conditions for name in condition.episodes["template"].drop_nulls().unique()
    }
    rows = [
        {"Task type": task_type} | blocks.build_result_row(subset)
        for task_type in sorted(task_types)
        for subset in (condition.filter_episodes(pl.col("template") == task_type) for condition in conditions)
        if len(subset.episodes)
    ]
    table = blocks.build_result_table("Each method at its largest N", rows)
    return Group("By task type", [table] if rows else [], folded=len(rows) > MAX_UNFOLDED_ROWS)


def _build_failure_blocks(conditions: list[Condition]) -> list[Block]:
    env_reasons = dict.fromkeys(
        reason for condition in conditions for reason in condition.hooks.failures or [metrics.UNSOLVED]
    )
    colors = {
        "success": charts.BLUE,
        "goal unreachable": charts.SKY,
        **dict(zip(env_reasons, cycle(ENV_REASON_COLORS))),
        "loop": charts.VERMILION,
        "out of steps": charts.WINE,
        metrics.ENV_ERROR: charts.PURPLE,
        metrics.UNRECORDED: charts.GREY,
        "not recorded": "#cccccc",
        metrics.TECHNICAL_FAILURE: "#000000",
    }
    counts = {condition.name: Counter(condition.attempts["reason"]) for condition in conditions}
    reasons = [reason for reason in colors if any(reason in counter for counter in counts.values())]

    def build_row(name: str, counter: Counter[str]) -> dict[str, Any]:
        # A count of 0 is shown as missing for a reason that the records cannot reveal.
        undetectable = ["goal unreachable", *env_reasons] if counter[metrics.UNRECORDED] else []
        if counter["not recorded"]:
            undetectable = reasons
        return {"Method": name} | {
            reason.capitalize(): counter[reason] or (None if reason in undetectable else 0)
            for reason in reasons
        }

    return [
        Chart("How episodes ended", charts.plot_stacked_bars(counts, colors, "Share of episodes")),
        Table("Episodes by ending", [build_row(name, counter) for name, counter in counts.items()]),
    ]


def _build_distribution_table(title: str, condition: Condition, *slices: pl.Expr) -> Table:
    definitions = metrics.get_metric_definitions(condition.hooks)
    rows = {metric: {"Metric": name} for metric, (name, _) in definitions.items()}
    for by in slices:
        for values in behavior.compute_distributions(condition, by).iter_rows(named=True):
            rows[values["metric"]] |= {
                f"{values['slice']}: {name}": values[name] for name in behavior.STATISTICS
            }
    return Table(title, [row for row in rows.values() if len(row) > 1])


def _build_profile(study: StudyResults, condition: Condition) -> Group:
    by_outcome = condition.sort_episodes("outcome", descending=True)
    tables = [_build_distribution_table("By outcome", by_outcome, pl.lit("all"), pl.col("outcome"))]
    if condition.is_lifetime:
        tables.append(_build_distribution_table("By third", condition, lifetimes.THIRD + " third"))
    for checkpoints in study.checkpoints.select_matching([condition]):
        title, iteration = "By checkpoint, on validation goals", pl.format("iteration {}", "iteration")
        tables.append(_build_distribution_table(title, checkpoints.sort_episodes("iteration"), iteration))
    phases = [
        {"Phase": row["phase"], "Turns": row["turns"], "Mean tokens": row["mean"], "p90 tokens": row["p90"]}
        for row in behavior.compute_tokens_by_phase(condition, study.turns).iter_rows(named=True)
    ]
    return Group(condition.name, [*tables, Table("Generation by phase", phases)], folded=True)


def _build_comparison_group(study: StudyResults, comparison: Comparison) -> Group:
    if comparison.pairs.is_empty():
        return Group(comparison.name, [Text(comparison.describe_finding(), "warning")], folded=True)
    rows = []
    for metric, title in comparison.titles.items():
        pairs = comparison.pairs.select(metric, f"{metric}_base").drop_nulls()
        solved_difference = comparison.estimate_difference(metric, both_solved=True)
        rows.append(
            {
                "Metric": title,
                f"A: {comparison.base.name}": pairs[f"{metric}_base"].mean(),
                f"B: {comparison.treated.name}": pairs[metric].mean(),
                "B minus A": comparison.estimate_difference(metric),
                "Goals": len(pairs),
                "Where both succeed (descriptive)": solved_difference,
                "Goals that both solve": solved_difference.goal_count,
            }
        )
    examples = [
        Traces(rule, list(iterate_traces(study, episode_ids)) if episode_ids else [])
        for rule, episode_ids in behavior.select_example_pairs(comparison).items()
    ]
    note = Text(
        "The goals that both solve are chosen by the outcome, so that slice is only descriptive.", "note"
    )
    finding = Text(comparison.describe_finding())
    return Group(comparison.name, [finding, Table("Differences", rows), note, *examples], folded=True)
