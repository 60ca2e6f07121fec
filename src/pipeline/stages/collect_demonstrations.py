"""One shard of demonstrations: an index range of the training ones, or the validation set."""

import logging
import time
from collections import Counter
from itertools import islice
from pathlib import Path

from pipeline import tables
from pipeline.agents.rollout import count_env_steps
from pipeline.experience.demonstrations import generate_expert_episodes, replay_logged_episodes
from pipeline.importers import read_episodes
from pipeline.records import Episode, TaskSpec
from pipeline.stages.job import StageJob
from pipeline.stages.setup import EnvSetup


def main(
    job: StageJob, setup: EnvSetup, source: str | None, seed: int, start: int, stop: int, output_path: Path
) -> None:
    """A negative `start` selects that many validation demonstrations. A shard past the last one is short."""
    start_time, max_steps = time.monotonic(), setup.env.max_steps
    drop_counts: Counter[str] = Counter()
    with setup.open_env() as env:
        if start < 0:
            episodes = list(islice(generate_expert_episodes(env, "validation", max_steps, seed), -start))
        elif not source:
            episodes = list(islice(generate_expert_episodes(env, "train", max_steps, seed), start, stop))
        elif start:
            replayed = replay_logged_episodes(env, read_episodes(source), max_steps, seed, Counter())
            episodes = list(islice(replayed, start, stop))
        else:  # only the first shard replays the whole source, to count what is dropped
            episodes = list(replay_logged_episodes(env, read_episodes(source), max_steps, seed, drop_counts))
            logging.getLogger("pipeline").info(
                "%s: %d usable trajectories; removed %s", source, len(episodes), dict(drop_counts) or "none"
            )
            del episodes[stop:]
        task = TaskSpec.from_labels(env.get_labels())
    for index, episode in enumerate(episodes, start):
        episode.demonstration_index = index
    provenance = job.create_provenance(
        task=task,
        cost={
            "collect_env_steps": count_env_steps(episodes),
            "collect_seconds": time.monotonic() - start_time,
        },
        measures={f"imported_{cause}": float(count) for cause, count in drop_counts.items()},
        used_goals=sorted({episode.goal for episode in episodes}),
    )
    tables.write(output_path, Episode, episodes, provenance)
