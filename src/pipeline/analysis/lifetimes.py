"""Statistics by position in a lifetime: thirds, moving averages and the cumulative gain over a control."""

import polars as pl

from pipeline.analysis.comparisons import Comparison
from pipeline.analysis.conditions import Condition

THIRDS = ["first", "middle", "last"]
# The third that an episode belongs to. The first and the last have equal lengths.
THIRD = (
    pl.when(pl.col("position") < pl.col("lifetime_length") // 3)
    .then(pl.lit("first"))
    .when(pl.col("position") < pl.col("lifetime_length") - pl.col("lifetime_length") // 3)
    .then(pl.lit("middle"))
    .otherwise(pl.lit("last"))
)


def compute_third_scores(mode: Condition) -> dict[str, float | None]:
    first, last = (
        mode.episodes.filter(THIRD.eq(third)).select(pl.mean("score")).item() for third in ("first", "last")
    )
    climb = None if first is None or last is None else last - first
    return {"first_third": first, "last_third": last, "climb": climb}


def restrict_to_third(comparison: Comparison, third: str) -> Comparison:
    predicate = THIRD.eq(third)
    return Comparison(
        comparison.treated.filter_episodes(predicate), comparison.base.filter_episodes(predicate)
    )


def split_by_goal_order(comparison: Comparison) -> list[Comparison]:
    return list(
        map(Comparison, comparison.treated.split_by_seed(), comparison.base.split_by_seed(), strict=True)
    )


def _join_by_position(comparison: Comparison) -> pl.DataFrame:
    return pl.concat(
        order.treated.episodes.join(order.base.episodes, on="position", suffix="_base")
        for order in split_by_goal_order(comparison)
    )


def describe_caveat(comparison: Comparison) -> str:
    is_reordered = not _join_by_position(comparison).filter(pl.col("goal") != pl.col("goal_base")).is_empty()
    return "; ".join(filter(None, [comparison.caveat, "different goal orders" * is_reordered]))


def count_extra_env_steps(comparison: Comparison) -> float:
    """Return one lifetime's environment steps outside its scored episodes, minus the control's.

    Both costs include the training of the initial adapter, which cancels.
    """
    treated, base = (
        side.compute_mean_cost("train_env_steps")
        - side.attempts.select(pl.sum("actions")).item() / len(side.cells)
        for side in (comparison.treated, comparison.base)
    )
    return max(0.0, treated - base) if comparison.treated.compute_mean_cost("train_env_steps") else 0.0


def compute_moving_score(mode: Condition, window: int) -> pl.DataFrame:
    """Return the score by position, averaged over the goal orders and then over the last `window` episodes."""
    means = mode.episodes.group_by("position").agg(pl.mean("score")).sort("position")
    return means.select(x=pl.col("position") + 1, y=pl.col("score").rolling_mean(window)).drop_nulls()


def compute_cumulative_gain(comparison: Comparison) -> pl.DataFrame:
    """Return the cumulative reward difference from the control, averaged over the goal orders."""
    pairs = _join_by_position(comparison).filter(pl.col("goal") == pl.col("goal_base"))
    means = (
        pairs.group_by("position").agg(y=(pl.col("reward") - pl.col("reward_base")).mean()).sort("position")
    )
    return means.select(x=pl.col("position") + 1, y=pl.col("y").cum_sum())
