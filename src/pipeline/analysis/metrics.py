"""The metrics of an episode, its outcome and its failure reason."""

import polars as pl

from pipeline.analysis.hooks import ReportHooks

RESULT_METRICS = {
    "score": ("Score", "100 x reward"),
    "sr": ("SR", "Success rate: the percentage of episodes that succeed"),
}
GENERAL_METRICS = {
    "turns": ("Model turns", "All saved turns, failed protocol repairs included"),
    "actions": ("Actions", "Actions submitted to the environment"),
    "valid_actions": ("Valid actions", "Actions that the environment accepted"),
    "invalid_actions": ("Invalid actions", "Actions that the environment refused"),
    "protocol_errors": ("Protocol errors", "Replies that could not be parsed; never counted as invalid"),
    "think_steps": ("Think steps", "Turns spent on a thought alone"),
    "action_repeats": ("Top action's count", "How often the most frequent action or think step was taken"),
    "tokens": ("Tokens per episode", "Tokens generated"),
    "tokens_per_turn": ("Tokens per turn", "An episode's generated tokens over its turns"),
    "first_turn_tokens": ("First-turn tokens", "Tokens generated in the first turn"),
    "input_tokens": ("Input tokens", "Prompt tokens, summed over the turns"),
}
MIN_LOOP_REPEATS = 3  # an episode at the step limit is a loop if it took one action this often
UNRECORDED = "cause not recorded"
UNSOLVED = "ended unsolved"
ENV_ERROR = "environment error"
# Status "error" has no reward, and occurs only in imported logs and format 1. "env_error" counts.
COUNTS_IN_MEANS = pl.col("status") != "error"
TECHNICAL_FAILURE = "technical failure"
REPAIR_PHASE = "protocol repair"


def get_metric_definitions(hooks: ReportHooks) -> dict[str, tuple[str, str]]:
    """Return (title, definition) by metric column."""
    return {**RESULT_METRICS, **GENERAL_METRICS, **hooks.metrics}


def get_failure_definitions(hooks: ReportHooks) -> dict[str, str]:
    """Return the definition by failure reason, in order of precedence."""
    return {
        ENV_ERROR: "the environment raised an exception, also on a retry; the episode keeps its reward so far",
        "loop": (
            "stopped by the loop guard,"
            f" or out of steps after taking one action {MIN_LOOP_REPEATS} times or more"
        ),
        "out of steps": "reached the step limit in any other way",
        "goal unreachable": "earned the best reward that the goal allows, which is below 1",
        **(hooks.failures or {UNSOLVED: "brought the episode to an end without success"}),
        UNRECORDED: "failed, and the record does not say why",
    }


def _sum_if_complete(column: str) -> pl.Expr:
    """Sum `column`; null if any of its values is null."""
    return pl.when(pl.col(column).is_not_null().all()).then(pl.col(column).sum())


def add_phase_column(turns: pl.DataFrame) -> pl.DataFrame:
    is_repair = (pl.col("step") > 0) & pl.col("action").shift().is_null()
    return turns.with_columns(phase=pl.when(is_repair).then(pl.lit(REPAIR_PHASE)).otherwise("page_kind"))


def compute_metrics(episodes: pl.DataFrame, turns: pl.DataFrame, hooks: ReportHooks) -> pl.DataFrame:
    """Add a column per metric, `outcome` and `reason` to the `episodes` of one environment."""
    action, valid, status = pl.col("action"), pl.col("valid"), pl.col("status")
    is_think_step = pl.col("event").eq_missing("think")
    is_submitted = action.is_not_null() & ~is_think_step
    has_validity = (valid.is_not_null() | ~is_submitted).all()
    dropped_tokens = pl.col("dropped_page_tokens")
    general_metrics = turns.group_by("episode").agg(
        turns=pl.len(),
        actions=is_submitted.sum(),
        valid_actions=pl.when(has_validity).then((is_submitted & valid).sum()),
        invalid_actions=pl.when(has_validity).then((is_submitted & ~valid).sum()),
        protocol_errors=(action.is_null() & ~is_think_step).sum(),
        think_steps=is_think_step.sum(),
        action_repeats=action.drop_nulls().unique_counts().max().fill_null(0),
        tokens=_sum_if_complete("generated_tokens"),
        first_turn_tokens=pl.first("generated_tokens"),
        input_tokens=_sum_if_complete("prompt_tokens"),
        truncated_observations=pl.when(dropped_tokens.count() > 0).then((dropped_tokens > 0).sum()),
    )
    success = pl.coalesce("success", pl.col("reward") == 1)
    outcome = (
        pl.when(~COUNTS_IN_MEANS)
        .then(pl.lit(TECHNICAL_FAILURE))
        .when(success.is_null())
        .then(pl.lit("not recorded"))
        .when(success)
        .then(pl.lit("success"))
        .otherwise(pl.lit("failure"))
    )
    best_reward = pl.col("detail_best_reward")
    cause = hooks.failure() if hooks.failure else pl.when(status == "done").then(pl.lit(UNSOLVED))
    reason = (
        pl.when(outcome != "failure")
        .then(outcome)
        .when(status == "env_error")
        .then(pl.lit(ENV_ERROR))
        .when(
            (status == "loop") | ((status == "step_limit") & (pl.col("action_repeats") >= MIN_LOOP_REPEATS))
        )
        .then(pl.lit("loop"))
        .when(status == "step_limit")
        .then(pl.lit("out of steps"))
        .when((best_reward < 1) & (pl.col("reward") >= best_reward - 1e-9))
        .then(pl.lit("goal unreachable"))
        .otherwise(cause.fill_null(UNRECORDED))
    )
    for metric_columns in [general_metrics, hooks.measure(turns)] if hooks.measure else [general_metrics]:
        episodes = episodes.join(metric_columns, on="episode", how="left", maintain_order="left")
    if hooks.trap_metric:
        is_trapped = status.is_in(["step_limit", "loop"]) & (pl.col(hooks.trap_metric) >= MIN_LOOP_REPEATS)
        episodes = episodes.with_columns(think_trap=is_trapped)
    return episodes.with_columns(
        score=pl.when(COUNTS_IN_MEANS).then(100 * pl.col("reward")),
        sr=pl.when(COUNTS_IN_MEANS).then(100 * success.cast(pl.Float64)),
        tokens_per_turn=pl.col("tokens") / pl.col("turns"),
        outcome=outcome,
        reason=reason,
    )
