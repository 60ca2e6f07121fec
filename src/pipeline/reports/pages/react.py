"""react_replication.html: prompted against trained reasoning."""

from typing import Any

import polars as pl

from pipeline.analysis import metrics
from pipeline.analysis.comparisons import list_contrasts
from pipeline.analysis.conditions import Condition, select_largest_n
from pipeline.analysis.results import StudyResults
from pipeline.reports.document import Block, Page, Table, Text
from pipeline.reports.pages import blocks, notices

# The "Reasoning" column, by method kind.
PROMPTED_KINDS = {
    "act": "none, prompted",
    "react": "prompted",
    "chat_act": "none, prompted",
    "chat_react": "prompted",
}
REASONING_BY_KIND = PROMPTED_KINDS | {"obs_act": "none, trained", "obs_react": "trained", "et": "trained"}


def build_page(study: StudyResults) -> Page:
    conditions = select_largest_n(
        condition
        for condition in study.evaluations
        if condition.method.kind in REASONING_BY_KIND and not condition.method.memory
    )
    cells_with_thoughts = set(study.turns.filter(pl.col("thought") != "")["cell"].unique())
    sections = blocks.build_panel_sections(conditions, lambda panel: _build_panel(panel, cells_with_thoughts))
    kinds = {condition.method.kind for condition in conditions}
    if missing_kinds := [kind for kind in PROMPTED_KINDS if kind not in kinds]:
        sections.insert(
            0, notices.build_absence_notice(f"cells of {', '.join(missing_kinds)}", "prompted_all")
        )
    lead = "Agents that are prompted to reason, against agents trained on thoughts, each at its largest N."
    return Page("Prompted against trained reasoning", lead, study.cells, [*sections, notices.INTERVAL_NOTICE])


def _describe_reasoning(condition: Condition, cells_with_thoughts: set[str]) -> str:
    """A trained method may set agent.thinks=False, which `MethodSpec` does not record."""
    reasoning = REASONING_BY_KIND[str(condition.method.kind)]
    has_thoughts = any(cell.name in cells_with_thoughts for cell in condition.cells)
    return "none, trained" if reasoning == "trained" and not has_thoughts else reasoning


def _build_panel(conditions: list[Condition], cells_with_thoughts: set[str]) -> list[Block]:
    comparisons = list_contrasts(conditions)
    rows = [
        blocks.build_result_row(condition)
        | {
            "Reasoning": _describe_reasoning(condition, cells_with_thoughts),
            "View": condition.task.view,
            **condition.hooks.get_published_figures("reasoning", condition.key.method),
        }
        for condition in conditions
    ]
    hooks = conditions[0].hooks
    definition = f"A loop is an episode {metrics.get_failure_definitions(hooks)['loop']}."
    if hooks.trap_metric:
        definition += (
            " An episode is in the think-trap if it ends at the step limit or the loop guard with a"
            f" {hooks.metrics[hooks.trap_metric][0].lower()} of {metrics.MIN_LOOP_REPEATS} or more."
        )
    return [
        blocks.build_findings(comparisons),
        blocks.build_metric_chart("Success rate", conditions, "sr"),
        blocks.build_difference_chart("Contrasts", comparisons),
        blocks.build_result_table("Results", rows),
        *notices.build_published_notes("reasoning", conditions),
        blocks.build_difference_table(comparisons),
        Table("The think-trap" if hooks.trap_metric else "Loops", list(map(_build_loop_row, conditions))),
        Text(definition, "note"),
    ]


def _build_loop_row(condition: Condition) -> dict[str, Any]:
    episodes, hooks = condition.episodes, condition.hooks
    trap_column = {}
    if hooks.trap_metric:
        is_measured = episodes[hooks.trap_metric].count() > 0
        trap_column["In the think-trap"] = episodes["think_trap"].sum() if is_measured else None
    return {
        "Method": condition.name,
        "Episodes": len(episodes),
        "Unfinished": len(episodes.filter(pl.col("status").is_in(["step_limit", "loop"]))),
        "In any loop": len(episodes.filter(reason="loop")),
        **trap_column,
        "Think steps per episode": episodes["think_steps"].mean(),
        **hooks.get_published_figures("loops", condition.key.method),
    }
