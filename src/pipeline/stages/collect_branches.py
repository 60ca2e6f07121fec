"""Early Experience rollouts for one shard of demonstrations."""

from functools import partial
from pathlib import Path

from pipeline import tables
from pipeline.experience.branches import RolloutSettings, collect_branches
from pipeline.records import Branch, Episode
from pipeline.stages.job import StageJob
from pipeline.stages.model_runtime import ModelRuntime
from pipeline.stages.setup import ModelSetup


def main(
    job: StageJob, setup: ModelSetup, settings: RolloutSettings, demonstrations: Path, output_path: Path
) -> None:
    runtime, episodes = ModelRuntime(job, setup), tables.read(demonstrations, Episode)
    explore_episode = partial(collect_branches, runtime.context, settings)
    branches_by_episode = runtime.context.run_checkpointed_batches("exploring", explore_episode, episodes)
    branches = [branch for episode_branches in branches_by_episode for branch in episode_branches]
    provenance = runtime.create_provenance(
        [runtime.measure_cost("collect", env_steps=len(branches))],
        used_goals=(episode.goal for episode in episodes),
    )
    tables.write(output_path, Branch, branches, provenance)
