"""The counts that qualify a condition's means: errors, missing rewards, truncation and distinct goals."""

from dataclasses import dataclass

from pipeline.analysis.conditions import Condition


@dataclass(frozen=True, slots=True)
class Counts:
    """The fields are columns of the summary tables. None means that the source did not record the value."""

    errors: int  # status "error": excluded from every mean
    env_errors: int  # included in every mean, with the reward so far
    episodes_without_reward: int  # excluded from the mean score; includes `errors`
    truncated_observations: int | None
    truncated_training_observations: int | None


def _list_measure_values(condition: Condition, name: str) -> list[int]:
    return [
        round(cell.provenance.measures[name]) for cell in condition.cells if name in cell.provenance.measures
    ]


def count_distinct_goals(condition: Condition) -> int | None:
    """Return the number of goals among the N demonstrations; the minimum, if the seeds differ."""
    default = None if condition.n or condition.is_imported else 0
    return min(_list_measure_values(condition, "distinct_goals"), default=default)


def compute_counts(condition: Condition) -> Counts:
    """Return the counts, summed over the seeds."""
    attempts = condition.attempts
    truncated = attempts["truncated_observations"]
    truncated_in_training = sum(_list_measure_values(condition, "truncated_training_observations"))
    return Counts(
        errors=len(attempts) - len(condition.episodes),
        env_errors=int((attempts["status"] == "env_error").sum()),
        episodes_without_reward=attempts["score"].null_count(),
        truncated_observations=None
        if condition.is_imported and not truncated.count()
        else int(truncated.sum()),
        truncated_training_observations=None if condition.is_imported else truncated_in_training,
    )
