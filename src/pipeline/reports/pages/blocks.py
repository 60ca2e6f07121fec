"""Tables, charts and sections that several pages share."""

from collections.abc import Callable, Iterable
from typing import Any

import polars as pl

from pipeline.analysis import metrics
from pipeline.analysis.behavior import compute_pooled_tokens_per_turn
from pipeline.analysis.comparisons import Comparison, build_comparison
from pipeline.analysis.conditions import Condition, group_by_panel, restrict_to_shared_goals
from pipeline.analysis.counts import compute_counts, count_distinct_goals
from pipeline.analysis.memory import MEMORY_NOTE, compute_memory_effects
from pipeline.analysis.summaries import STAGES
from pipeline.reports import charts
from pipeline.reports.document import Block, Chart, Findings, Group, Table, Text
from pipeline.reports.pages import notices

MAX_CURVE_POINTS = 150
DISTINCT_GOALS_HEADING = "Distinct training goals"
COUNT_HEADINGS = {  # by field of `Counts`
    "env_errors": "Environment errors",
    "episodes_without_reward": "Without a reward",
    "truncated_observations": "Truncated observations",
    "truncated_training_observations": "Truncated in training",
}


def build_panel_sections(
    conditions: Iterable[Condition], build_blocks: Callable[[list[Condition]], list[Block]]
) -> list[Block]:
    """Return a section for each panel, which starts with the warnings about its conditions."""
    return [
        Group(
            name,
            [
                *notices.build_mismatch_warnings(panel),
                *notices.build_count_warnings(panel),
                *build_blocks(panel),
            ],
        )
        for name, panel in group_by_panel(conditions).items()
    ]


def build_folded_table(title: str, table: Table) -> Group:
    return Group(title, [table] if table.rows else [], folded=True)


def format_shared_goals_suffix(conditions: list[Condition]) -> str:
    """Return a suffix for a chart's title if `restrict_to_shared_goals` removes any goal, else ""."""
    restricted = restrict_to_shared_goals(conditions)
    if restricted == conditions:
        return ""
    return f", on the {restricted[0].attempts['goal'].n_unique():,} goals that all share"


def build_result_row(condition: Condition) -> dict[str, Any]:
    score, counts = condition.estimate_mean("score"), compute_counts(condition)
    return {
        "Method": condition.name,
        DISTINCT_GOALS_HEADING: count_distinct_goals(condition),
        "Score": score,
        "SR": condition.estimate_mean("sr"),
        "Goals": score.goal_count,
        **{heading: getattr(counts, field) for field, heading in COUNT_HEADINGS.items()},
    }


def build_result_table(title: str, rows: list[dict[str, Any]]) -> Table:
    """`rows` extend `build_result_row`. A count that is 0 in every row has no column."""
    return Table(title, rows, optional_columns=[DISTINCT_GOALS_HEADING, *COUNT_HEADINGS.values()])


def build_cost_table(conditions: list[Condition]) -> Table:
    units = {"tokens": "tokens", "env_steps": "steps", "seconds": "seconds"}
    rows = [
        {
            "Method": condition.name,
            "Updates": round(condition.compute_mean_cost("updates")),
            **{
                f"{stage.capitalize()} {name}": round(
                    condition.compute_mean_cost(f"{stage}_{unit}"), 1 if unit == "seconds" else None
                )
                for unit, name in units.items()
                for stage in STAGES
            },
        }
        for condition in conditions
    ]
    return Table("Cost of one run, collection included", rows)


def build_measure_group(
    conditions: list[Condition], title: str = "What the stages and the environment counted"
) -> Group:
    rows = [
        {
            "Method": condition.name,
            "Seed": cell.provenance.key.seed,
            "Measure": name,
            "Value": int(value) if float(value).is_integer() else value,
        }
        for condition in conditions
        for cell in condition.cells
        for name, value in cell.provenance.measures.items()
    ]
    return build_folded_table(title, Table("Measures", rows))


def build_behavior_table(conditions: list[Condition]) -> Table:
    def compute_means(condition: Condition, columns: Iterable[str]) -> dict[str, Any]:
        definitions = metrics.get_metric_definitions(condition.hooks)
        return {definitions[column][0]: condition.episodes[column].mean() for column in columns}

    rows = [
        {
            "Method": condition.name,
            "Episodes": len(condition.episodes),
            **compute_means(condition, ["turns", "invalid_actions", "protocol_errors", "tokens_per_turn"]),
            "Tokens per turn, pooled": compute_pooled_tokens_per_turn(condition.episodes),
            **compute_means(condition, condition.hooks.headline),
        }
        for condition in conditions
    ]
    return Table("Behaviour: means per episode", rows)


def build_findings(comparisons: list[Comparison]) -> Findings:
    return Findings([comparison.describe_finding() for comparison in comparisons])


def build_difference_table(comparisons: list[Comparison]) -> Table:
    rows = [
        {
            "Method": comparison.treated.name,
            "Against": comparison.base.name,
            "Score difference": comparison.estimate_difference(),
            "SR difference": comparison.estimate_difference("sr"),
            "Goals": len(comparison.pairs),
            "Caveat": comparison.caveat,
        }
        for comparison in comparisons
    ]
    return Table("Paired differences", rows)


def build_difference_chart(title: str, comparisons: list[Comparison]) -> Chart:
    entries = [
        (
            f"{comparison.treated.series_name} vs {comparison.base.series_name}",
            charts.select_color(comparison.treated),
            comparison.estimate_difference(),
        )
        for comparison in comparisons
    ]
    return Chart(title, charts.plot_forest(entries, "Paired difference in score"))


def build_metric_chart(title: str, conditions: list[Condition], metric: str) -> Chart:
    """Draw each condition's estimate of `metric` on the goals that all share."""
    entries = [
        (condition.name, charts.select_color(condition), condition.estimate_mean(metric))
        for condition in restrict_to_shared_goals(conditions)
    ]
    svg = charts.plot_forest(entries, metrics.RESULT_METRICS[metric][0])
    return Chart(title + format_shared_goals_suffix(conditions), svg)


def build_method_series(
    conditions: list[Condition], metric: str, get_x: Callable[[Condition], Any]
) -> list[charts.Series]:
    """Return a series for each method, with a point for each of its conditions."""
    by_method: dict[str, list[Condition]] = {}
    for condition in conditions:
        by_method.setdefault(condition.series_name, []).append(condition)
    return [
        charts.Series(
            name,
            charts.select_color(members[0]),
            [charts.build_point(get_x(condition), condition.estimate_mean(metric)) for condition in members],
        )
        for name, members in by_method.items()
    ]


def build_update_series(
    conditions: list[Condition], column: str, predicate: pl.Expr | bool = True
) -> list[charts.Series]:
    """Return `column` of the training table by update, averaged over seeds and binned to MAX_CURVE_POINTS."""
    series = []
    for condition in conditions:
        updates = pl.concat(cell.updates for cell in condition.cells).filter(
            predicate, pl.col(column).is_finite()
        )
        stride = 1 + updates["step"].n_unique() // MAX_CURVE_POINTS
        bins = updates.group_by(pl.col("step") // stride).agg(x=pl.max("step"), y=pl.mean(column))
        points = bins.sort("x").select("x", "y").to_dicts()
        series.append(charts.Series(condition.name, charts.select_color(condition), points))
    return series


def build_memory_blocks(conditions: list[Condition]) -> list[Block]:
    rows = []
    for condition in conditions:
        if condition.method.memory and (
            comparison := build_comparison(condition, condition.method.control, conditions)
        ):
            effects = compute_memory_effects(comparison)
            rows.append(
                {
                    "Method": condition.name,
                    "Control": comparison.base.name,
                    "Score difference": comparison.estimate_difference(),
                    "Stability %": effects["stability"],
                    "Plasticity %": effects["plasticity"],
                    "Cross-template SR": effects["cross_template_sr"],
                    "Control's cross-template SR": effects["cross_template_sr_base"],
                    "Input-token overhead %": effects["overhead"],
                    "Caveat": comparison.caveat,
                }
            )
    return [Table("Memory in context (CER)", rows), Text(MEMORY_NOTE, "note")] if rows else []
