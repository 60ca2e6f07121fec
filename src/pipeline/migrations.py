"""Converts episodes of format 1 to the current format."""

from itertools import pairwise
from typing import Any

# The rollout loop's feedback, which format 1 stored as part of `Turn.page`.
NO_ACTION_FEEDBACK = "That reply had no action. Write 'Action:' and then one action."
LOOP_SUFFIX = "\nYou have done that here before. Try something else."


def _select_index_field(labels: dict[str, Any], rounds: list[int]) -> str | None:
    """Return the field that replaces `round`. Evaluations, probes and imports left it at its default, 0."""
    if "shard" in labels:
        return "demonstration_index"
    if labels.get("family") == "lifetime":  # a lifetime and its probe differ only in `split` and `round`
        return "lifetime_index" if any(rounds) or labels.get("split") == "train" else None
    return "iteration" if any(rounds) else None


def _separate_feedback(turns: list[dict[str, Any]]) -> None:
    """Move the rollout loop's feedback from `page` to `policy_observation`."""
    for previous, turn in pairwise(turns):
        text = turn["page"]
        # If the environment handled the thought (valid is not None), its "OK." is a real observation.
        follows_thought = previous["event"] == "think" and previous["valid"] is None
        if text.startswith(NO_ACTION_FEEDBACK) or follows_thought:
            turn |= {"page": previous["page"], "policy_observation": text}
        elif text.endswith(LOOP_SUFFIX):
            turn |= {"page": text.removesuffix(LOOP_SUFFIX), "policy_observation": text}


def migrate_episode(
    episode: dict[str, Any], index_field: str | None, is_imported: bool = False
) -> dict[str, Any]:
    """Values that format 1 did not record, such as step rewards, stay None."""
    migrated = episode | {"turns": [dict(turn) for turn in episode["turns"]]}
    index = migrated.pop("round")
    if index_field:
        migrated[index_field] = index
    if not is_imported:  # imported pages never passed through the rollout loop
        _separate_feedback(migrated["turns"])
    return migrated


def migrate_episode_table(rows: list[dict[str, Any]], labels: dict[str, Any]) -> list[dict[str, Any]]:
    index_field = _select_index_field(labels, [row["round"] for row in rows])
    return [migrate_episode(row, index_field, labels.get("family") == "imported") for row in rows]
