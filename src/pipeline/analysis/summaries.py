"""The summary tables: a row per cell, per lifetime mode and per paired difference."""

from dataclasses import asdict, fields
from typing import Any

import polars as pl

from pipeline.analysis import lifetimes
from pipeline.analysis.comparisons import (
    Comparison,
    build_comparison,
    list_all_comparisons,
    list_primary_comparisons,
)
from pipeline.analysis.conditions import Condition
from pipeline.analysis.counts import Counts, compute_counts, count_distinct_goals
from pipeline.analysis.intervals import Estimate
from pipeline.analysis.results import StudyResults

STAGES = ("collect", "train", "eval")
COSTS = [*(f"{stage}_{unit}" for stage in STAGES for unit in ("tokens", "env_steps", "seconds")), "updates"]
# The last columns of both the cell summary and the lifetime summary.
COMMON_SCHEMA: dict[str, Any] = {
    **dict.fromkeys(COSTS, pl.Float64),
    **{count.name: pl.Int64 for count in fields(Counts)},
    **dict.fromkeys(
        ["split", "view", "kind", "family", "control", "data_checksum", "model_revision"], pl.String
    ),
    **dict.fromkeys(["restricted", "generated", "memory"], pl.Boolean),
}


def _build_estimate_schema(*names: str) -> dict[str, Any]:
    return {column: pl.Float64 for name in names for column in Estimate().to_columns(name)}


def _build_row(condition: Condition) -> dict[str, Any]:
    score = condition.estimate_mean("score")
    return {
        **condition.cells[0].provenance.labels,
        **score.to_columns("score"),
        **condition.estimate_mean("sr").to_columns("sr"),
        # A stage that a cell skipped costs 0, whereas an imported log's cost is unknown.
        **{cost: condition.compute_mean_cost(cost) for cost in COSTS if not condition.is_imported},
        **asdict(compute_counts(condition)),
        "n": condition.n,
        "distinct_goals": count_distinct_goals(condition),
        "goals": score.goal_count,
    }


def summarize_cells(study: StudyResults) -> pl.DataFrame:
    rows = [_build_row(cell) for condition in study.evaluations for cell in condition.split_by_seed()]
    schema = {
        **dict.fromkeys(["env", "model", "method"], pl.String),
        **dict.fromkeys(["n", "distinct_goals", "seed", "goals"], pl.Int64),
        **_build_estimate_schema("score", "sr"),
        **COMMON_SCHEMA,
        **{"start": pl.String, "k": pl.Int64, "history": pl.Int64},
    }
    return pl.DataFrame(rows, schema)


def summarize_lifetimes(study: StudyResults) -> pl.DataFrame:
    """Scores and gains are on the scale of 0 to 100. Costs are means over the goal orders; counts are sums."""
    modes, rows = study.lifetimes, []
    for mode in modes:
        row = _build_row(mode) | {"mode": mode.key.method, "orders": len(mode.cells)}
        row |= {"episodes": len(mode.episodes), **lifetimes.compute_third_scores(mode)}
        if comparison := build_comparison(mode, mode.method.control, modes):
            row |= comparison.estimate_difference().to_columns("gain")
            row["paired_orders"] = len(comparison.treated.cells)
            row["caveat"] = lifetimes.describe_caveat(comparison)
            row["extra_env_steps"] = lifetimes.count_extra_env_steps(comparison)
        for probe in study.probes.select_matching([mode]):
            row |= probe.estimate_mean("score").to_columns("probe")
            if comparison := build_comparison(probe, probe.method.control, study.probes.conditions):
                row |= comparison.estimate_difference().to_columns("probe_gain")
        rows.append(row)
    schema = {
        **dict.fromkeys(["env", "model", "mode"], pl.String),
        **dict.fromkeys(["orders", "paired_orders", "episodes", "goals"], pl.Int64),
        **_build_estimate_schema("score", "sr", "gain", "probe", "probe_gain"),
        **dict.fromkeys(["first_third", "last_third", "climb"], pl.Float64),
        **COMMON_SCHEMA,
        **{"caveat": pl.String, "extra_env_steps": pl.Float64},
    }
    return pl.DataFrame(rows, schema)


def _build_difference_row(scope: str, comparison: Comparison) -> dict[str, Any]:
    treated, base, is_lifetime = comparison.treated, comparison.base, scope == "lifetime"
    return {
        **treated.cells[0].provenance.labels,
        **{"scope": scope, "n": treated.n, "against": base.key.method, "against_n": base.n},
        **comparison.estimate_difference().to_columns("score_difference"),
        **comparison.estimate_difference("sr").to_columns("sr_difference"),
        "goals": len(comparison.pairs),
        "extra_env_steps": lifetimes.count_extra_env_steps(comparison) if is_lifetime else None,
        "caveat": (lifetimes.describe_caveat(comparison) if is_lifetime else comparison.caveat) or None,
    }


def summarize_differences(study: StudyResults) -> pl.DataFrame:
    """Each row is `method` minus `against`, on the scale of 0 to 100."""
    comparisons = {
        "evaluation": list_all_comparisons(study.evaluations),
        "lifetime": list_primary_comparisons(study.lifetimes),
        "probe": list_primary_comparisons(
            [probe for probe in study.probes.conditions if len(probe.episodes)]
        ),
    }
    schema = {
        **dict.fromkeys(["env", "model", "view", "split", "scope", "method"], pl.String),
        **{"n": pl.Int64, "against": pl.String, "against_n": pl.Int64, "goals": pl.Int64},
        **_build_estimate_schema("score_difference", "sr_difference"),
        **{"extra_env_steps": pl.Float64, "caveat": pl.String},
    }
    rows = [
        _build_difference_row(scope, comparison) for scope in comparisons for comparison in comparisons[scope]
    ]
    return pl.DataFrame(rows, schema)


def summarize_gains(study: StudyResults) -> pl.DataFrame:
    """Return each mode's reward gain over its control, their shared goal orders, and a lifetime's length."""
    gains = list_primary_comparisons(study.lifetimes)
    has_several_panels = len({gain.treated.panel for gain in gains}) > 1
    rows = [
        {
            "mode": f"{gain.treated.key.method}" + f" ({gain.treated.panel})" * has_several_panels,
            **gain.estimate_difference().to_columns("gain"),
            "orders": len(gain.treated.cells),
            "episodes": gain.treated.attempts["lifetime_length"].max(),
        }
        for gain in gains
    ]
    gain_schema = _build_estimate_schema("gain")
    schema = {"mode": pl.String, **gain_schema, "orders": pl.Int64, "episodes": pl.Int64}
    return pl.DataFrame(rows, schema).with_columns(pl.col(*gain_schema) / 100)
