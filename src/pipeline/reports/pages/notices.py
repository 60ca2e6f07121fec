"""The sentences that qualify a page's figures."""

from pipeline.analysis.comparisons import INTERVAL_NOTE, describe_mismatches
from pipeline.analysis.conditions import Condition
from pipeline.analysis.counts import compute_counts
from pipeline.reports.document import Text

INTERVAL_NOTICE = Text(INTERVAL_NOTE, "note")
# By field of `Counts`. The placeholder takes each affected condition's count.
COUNT_WARNINGS = {
    "env_errors": (
        "Episodes that ended in an environment error: {}. They count in every mean, with their reward so far."
    ),
    "episodes_without_reward": "Episodes without a reward, which the mean score leaves out: {}.",
    "errors": "Of those, technical failures, which every mean leaves out: {}.",
    "truncated_observations": (
        "Observations truncated to fit `agent.window`: {}. The policy saw only part of them; the traces mark each."
    ),
    "truncated_training_observations": (
        "Training observations truncated to fit `agent.window`: {}. The model was trained on only part of them."
    ),
}


def build_absence_notice(subject: str, target: str) -> Text:
    text = (
        f"No {subject} in this report. `snakemake {target}` runs those that the config names;"
        " to show them here, add this page to that command."
    )
    return Text(text, "absent")


def build_mismatch_warnings(conditions: list[Condition]) -> list[Text]:
    mismatches = "; ".join(describe_mismatches(conditions))
    text = (
        f"These results have {mismatches}. Paired differences use shared goals only, and name what differs."
    )
    return [Text(text, "warning")] if mismatches else []


def build_count_warnings(conditions: list[Condition]) -> list[Text]:
    """Return a warning for each entry of COUNT_WARNINGS that is above 0 in any of `conditions`."""
    counts = [(condition.name, compute_counts(condition)) for condition in conditions]
    warnings = []
    for field, template in COUNT_WARNINGS.items():
        if entries := [
            f"{count:,} in {name}" for name, values in counts if (count := getattr(values, field))
        ]:
            warnings.append(Text(template.format("; ".join(entries)), "warning"))
    return warnings


def build_published_notes(table: str, panel: list[Condition]) -> list[Text]:
    """Return the source of the published figures in `table`, if the environment has any."""
    note = panel[0].hooks.published_notes.get(table)
    return [Text(note, "note")] if note else []
