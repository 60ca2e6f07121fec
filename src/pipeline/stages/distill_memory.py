"""Offline CER: distills a cell's trajectories into a memory buffer."""

from pathlib import Path

from pipeline import tables
from pipeline.methods.memory import MemoryBuffer, MemorySettings
from pipeline.records import Memory
from pipeline.stages.experience_source import ExperienceSource
from pipeline.stages.job import StageJob
from pipeline.stages.model_runtime import ModelRuntime
from pipeline.stages.setup import ModelSetup


def main(
    job: StageJob,
    setup: ModelSetup,
    settings: MemorySettings,
    experience_source: ExperienceSource,
    buffer: Path,
) -> None:
    loaded, runtime = experience_source.load(), ModelRuntime(job, setup)
    memory = MemoryBuffer(runtime.context, settings, [])
    memory.learn_offline(loaded.experience.demonstrations)
    provenance = runtime.create_provenance(
        [loaded.cost, runtime.measure_cost("collect")],
        measures=loaded.measures | memory.count_filter_results(),
        used_goals=loaded.goals,
    )
    tables.write(buffer, Memory, memory.entries, provenance)
