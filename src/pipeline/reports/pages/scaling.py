"""scaling_curve.html: results against the number of demonstrations and against cost."""

from typing import Any

import polars as pl

from pipeline.analysis import metrics
from pipeline.analysis.comparisons import describe_findings, list_all_comparisons
from pipeline.analysis.conditions import Condition, restrict_to_shared_goals, select_largest_n
from pipeline.analysis.results import StudyResults
from pipeline.analysis.summaries import STAGES
from pipeline.reports import charts
from pipeline.reports.document import Block, Chart, Findings, Group, Page, Table, Text
from pipeline.reports.pages import blocks, notices


def build_page(study: StudyResults) -> Page:
    def build_panel(conditions: list[Condition]) -> list[Block]:
        experts = study.get_expert_upper_bound(conditions)
        trained = [condition for condition in select_largest_n(conditions) if condition.n]
        cost_charts = [_build_cost_chart(conditions, unit) for unit in ("tokens", "seconds")]
        return [
            *build_scaling_charts([*conditions, *experts]),
            Findings(describe_findings(conditions)),
            _build_cell_table(conditions, experts),
            blocks.build_difference_table(list_all_comparisons(conditions)),
            blocks.build_behavior_table(conditions),
            Group("Training", _build_loss_blocks(trained)),
            Group("Cost", [*cost_charts, blocks.build_cost_table(conditions)]),
            blocks.build_measure_group(conditions),
        ]

    lead = (
        "Held-out results against N, the number of demonstrations. Bands are 95% intervals, seeds are pooled,"
        " and level lines are agents without demonstrations, the no-model baseline and the expert's ceiling."
    )
    sections = blocks.build_panel_sections(study.evaluations, build_panel)
    sections = sections or [notices.build_absence_notice("cells", "all")]
    return Page("Scaling curve", lead, study.cells, [*sections, notices.INTERVAL_NOTICE])


def build_scaling_charts(panel: list[Condition]) -> list[Chart]:
    """Draw score and SR against N."""
    conditions, suffix = restrict_to_shared_goals(panel), blocks.format_shared_goals_suffix(panel)
    scaling_charts = []
    for metric, (title, _) in metrics.RESULT_METRICS.items():
        series = blocks.build_method_series(conditions, metric, lambda condition: condition.n or None)
        svg = charts.plot_curves(series, "Demonstrations (log scale)", title, log=True, y_max=100)
        scaling_charts.append(Chart(f"{title} against N{suffix}", svg))
    return scaling_charts


def _build_cell_table(conditions: list[Condition], experts: list[Condition]) -> Table:
    def build_row(cell: Condition, name: str) -> dict[str, Any]:
        leading_columns = {
            "Method": name,
            "N": cell.key.n,
            blocks.DISTINCT_GOALS_HEADING: None,
            "Seed": cell.key.seed,
        }
        task_columns = {"View": cell.task.view, "Split": cell.task.split}
        return leading_columns | blocks.build_result_row(cell) | {"Method": name} | task_columns

    rows = [
        build_row(cell, cell.series_name) for condition in conditions for cell in condition.split_by_seed()
    ]
    rows += [build_row(expert, "expert (ceiling)") for expert in experts]
    return blocks.build_result_table("Every cell", rows)


def _build_loss_blocks(conditions: list[Condition]) -> list[Block]:
    # GRPO's loss is not a negative log-likelihood, so it cannot share an axis with the others.
    is_supervised = pl.col("phase") != "grpo"
    loss_charts = []
    for column, title in {"loss": "Training loss", "validation_loss": "Validation loss"}.items():
        series = blocks.build_update_series(conditions, column, is_supervised)
        if svg := charts.plot_curves(series, "Update", title, markers=False):
            loss_charts.append(Chart(f"{title} at the largest N", svg))
    note = Text("Methods predict different tokens, so training losses do not rank them.", "note")
    return [*loss_charts, note] if loss_charts else []


def _build_cost_chart(panel: list[Condition], unit: str) -> Chart:
    def compute_total_cost(condition: Condition) -> float:
        return condition.compute_mean_cost(*(f"{stage}_{unit}" for stage in STAGES))

    conditions = [condition for condition in panel if compute_total_cost(condition) > 0]
    series = blocks.build_method_series(restrict_to_shared_goals(conditions), "score", compute_total_cost)
    axis_title = f"{unit.capitalize()} to collect, train and evaluate (log scale)"
    svg = charts.plot_curves(series, axis_title, "Score", log=True, lines=False)
    return Chart(f"Score against {unit}{blocks.format_shared_goals_suffix(conditions)}", svg)
