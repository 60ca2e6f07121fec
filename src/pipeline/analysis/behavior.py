"""Distributions of the metrics, generation by phase, and the rules that select example traces."""

import polars as pl

from pipeline.analysis import metrics
from pipeline.analysis.comparisons import Comparison
from pipeline.analysis.conditions import Condition

STATISTICS = ["n", "mean", "median", "p90"]


def _build_aggregations(column: str) -> list[pl.Expr]:
    values = pl.col(column)
    expressions = [values.count(), values.mean(), values.median(), values.quantile(0.9, "linear")]
    return [expression.alias(name) for expression, name in zip(expressions, STATISTICS, strict=True)]


def compute_distributions(condition: Condition, by: pl.Expr) -> pl.DataFrame:
    """Return a row of STATISTICS for each value of `by` (column `slice`) and each metric."""
    columns = metrics.get_metric_definitions(condition.hooks)
    return (
        condition.episodes.select(pl.col(*columns).cast(pl.Float64), slice=by)
        .unpivot(index="slice", variable_name="metric")
        .group_by("slice", "metric", maintain_order=True)
        .agg(_build_aggregations("value"))
    )


def compute_pooled_tokens_per_turn(episodes: pl.DataFrame) -> float | None:
    with_tokens = episodes.drop_nulls("tokens")
    return with_tokens.select(pl.sum("tokens") / pl.sum("turns")).item() if len(with_tokens) else None


def compute_tokens_by_phase(condition: Condition, turns: pl.DataFrame) -> pl.DataFrame:
    """Return STATISTICS of generated tokens by the kind of page that precedes the action, per turn."""
    order = {phase: index for index, phase in enumerate([*condition.hooks.page_kinds, metrics.REPAIR_PHASE])}
    episode_ids = condition.episodes["episode"]
    # The range filter keeps the join from hashing every turn of the study for each condition.
    return (
        turns.select("episode", "phase", "generated_tokens")
        .filter(pl.col("episode").is_between(pl.lit(episode_ids.min() or 0), pl.lit(episode_ids.max() or 0)))
        .join(episode_ids.to_frame(), on="episode", how="semi")
        .group_by("phase")
        .agg(pl.len().alias("turns"), *_build_aggregations("generated_tokens"))
        .sort(pl.col("phase").replace_strict(order, default=-1), "phase")
    )


def select_example_pairs(comparison: Comparison) -> dict[str, tuple[int, int] | None]:
    """Return the (base, treated) episode ids by selection rule. Only a goal's first episode is a candidate."""
    base, treated = (
        side.episodes.unique(["goal", "task"], keep="first") for side in (comparison.base, comparison.treated)
    )
    pairs = treated.join(base, on=["goal", "task"], suffix="_base").filter(not comparison.incompatibility)

    def select_pair(base_outcome: str, outcome: str, priority: pl.Expr) -> tuple[int, int] | None:
        # Zero padding sorts `goal_9` before `goal_10`.
        goal = pl.col("goal").str.replace_all(r"\d+", "0" * 12 + "$0").str.replace_all(r"0*(\d{12})", "$1")
        ranked = pairs.filter(outcome_base=base_outcome, outcome=outcome).sort(
            -priority, goal, nulls_last=True
        )
        return ranked.select("episode_base", "episode").row(0) if len(ranked) else None

    turn_reduction, token_reduction = (
        pl.col(f"{metric}_base").cast(pl.Int64) - pl.col(metric).cast(pl.Int64)
        for metric in ("turns", "tokens")
    )
    turn_count = pl.col("turns").cast(pl.Int64)
    return {
        "Both succeed, largest reduction in steps": select_pair("success", "success", turn_reduction),
        "Failure to success, largest reduction in tokens": select_pair("failure", "success", token_reduction),
        "Success to failure, longest final trajectory": select_pair("success", "failure", turn_count),
    }
