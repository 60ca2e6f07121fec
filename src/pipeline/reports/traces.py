"""Prepares episodes for the trace template."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import polars as pl

from pipeline.analysis import metrics
from pipeline.analysis.hooks import ReportHooks
from pipeline.analysis.results import StudyResults


def _explain_reward(episode: Mapping[str, Any], hooks: ReportHooks) -> str:
    if episode["outcome"] == metrics.TECHNICAL_FAILURE:
        return f"A technical failure, left out of every mean: {episode['error'] or 'no message'}"
    if episode["reward"] is None:
        return "The log records no reward."
    sentences = [f"Reward {episode['reward']:.3g}.", explanation := hooks.explain(episode)]
    if explanation is None:
        sentences += [
            f"{column.removeprefix('detail_')} = {value:g}."
            for column, value in episode.items()
            if column.startswith("detail_") and column != "detail_best_reward" and value is not None
        ]
    if definition := metrics.get_failure_definitions(hooks).get(episode["reason"]):
        sentences.append(f"{episode['reason'].capitalize()}: {definition}.")
    if (best_reward := episode["detail_best_reward"]) is not None and best_reward < 1:
        sentences.append(f"The goal allows at most {best_reward:.3g}.")
    if episode["error"]:
        sentences.append(f"Error: {episode['error']}")
    return " ".join(filter(None, sentences))


def _split_feedback(prompt_text: str, page: str) -> tuple[str, str, str]:
    """Split `prompt_text` into (feedback, page, feedback). The rollout loop joins them with a newline."""
    if prompt_text.endswith(f"\n{page}"):
        return prompt_text.removesuffix(page), page, ""
    if prompt_text.startswith(f"{page}\n"):
        return "", page, prompt_text.removeprefix(page)
    return prompt_text, "", ""


def iterate_traces(study: StudyResults, episode_ids: Sequence[int]) -> Iterator[dict[str, Any]]:
    """Yield each episode's row, with its turns as `steps` and an `explanation` of its reward."""
    turn_counts = study.episodes["turns"].fill_null(0).cast(pl.Int64)
    rows = list(episode_ids)
    starts, lengths = (turn_counts.cum_sum() - turn_counts).gather(rows), turn_counts.gather(rows)
    indices = [start + step for start, length in zip(starts, lengths, strict=True) for step in range(length)]
    turns = study.turns[indices].iter_rows(named=True)
    for episode, length in zip(study.episodes[rows].iter_rows(named=True), lengths, strict=True):
        steps = list(islice(turns, length))
        for step in steps:
            if step["policy_observation"] is not None:
                step["observation_segments"] = _split_feedback(step["policy_observation"], step["page"])
        yield episode | {
            "explanation": _explain_reward(episode, study.hooks[episode["cell"]]),
            "steps": steps,
        }
