"""Stability, plasticity and token overhead of Contextual Experience Replay, relative to a control."""

import polars as pl

from pipeline.analysis.comparisons import Comparison
from pipeline.analysis.lifetimes import split_by_goal_order

MEMORY_NOTE = (
    "A template (a task type) is solved if any of its episodes succeeds. With B and C"
    " the templates that the control and the agent with memory solve, stability is |B and C| / |B|,"
    " plasticity is 1 + |C minus B| / |B|, and cross-template SR is C's share of all templates. Overhead"
    " compares the prompt tokens of the acting turns."
)


def compute_memory_effects(comparison: Comparison) -> dict[str, float | None]:
    """Return percentages on the shared goals, averaged over the seeds; None if the control solves nothing."""
    solved, solved_base = pl.col("solved"), pl.col("solved_base")
    templates = []
    for seed, pair in enumerate(split_by_goal_order(_equalize_seed_counts(comparison))):
        goal_templates = pair.treated.episodes.select("goal", "template").drop_nulls().unique()
        templates.append(
            pair.pairs.join(goal_templates, on="goal")
            .group_by("template")
            .agg(
                seed=pl.lit(seed), solved=(pl.col("sr") > 0).any(), solved_base=(pl.col("sr_base") > 0).any()
            )
        )
    ratios = (
        pl.concat(templates)
        .group_by("seed")
        .agg(
            stability=(solved & solved_base).sum() / solved_base.sum(),
            plasticity=1 + (solved & ~solved_base).sum() / solved_base.sum(),
            cross_template_sr=solved.mean(),
            cross_template_sr_base=solved_base.mean(),
        )
        .drop("seed")
    )
    tokens = comparison.pairs.select("input_tokens", "input_tokens_base").drop_nulls()
    overhead = tokens.select(overhead=pl.sum("input_tokens") / pl.sum("input_tokens_base") - 1)
    percent = pl.all().filter(pl.all().is_finite()).mean() * 100
    return ratios.select(percent).row(0, named=True) | overhead.select(percent).row(0, named=True)


def _equalize_seed_counts(comparison: Comparison) -> Comparison:
    """Keep equally many seeds on both sides, since more attempts solve more templates."""
    seed_count = min(len(comparison.treated.cells), len(comparison.base.cells))
    return Comparison(
        *(side.select_cells(side.cells[:seed_count]) for side in (comparison.treated, comparison.base))
    )
