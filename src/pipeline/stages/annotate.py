"""Annotates every step of one shard of demonstrations."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from pipeline import tables
from pipeline.experience.annotations import WriterSettings
from pipeline.experience.rationales import generate_rationales
from pipeline.experience.reflections import ReflectionSettings, generate_reflections
from pipeline.experience.thoughts import generate_thoughts
from pipeline.model.generation.requests import GenerationCoroutine
from pipeline.records import AnnotationKind, Branch, Episode, Note
from pipeline.stages.experience_source import compute_filter_rates, group_by_state
from pipeline.stages.job import StageJob
from pipeline.stages.model_runtime import ModelRuntime
from pipeline.stages.setup import ModelSetup


def _annotate_shard(
    runtime: ModelRuntime,
    kind: AnnotationKind,
    annotate_episode: Callable[[Episode], GenerationCoroutine[list[Note]]],
    demonstrations: Path,
    output_path: Path,
) -> None:
    episodes = tables.read(demonstrations, Episode)
    notes_by_episode = runtime.context.run_checkpointed_batches(f"writing {kind}", annotate_episode, episodes)
    notes = [note for episode_notes in notes_by_episode for note in episode_notes]
    provenance = runtime.create_provenance(
        [runtime.measure_cost("collect")],
        measures=compute_filter_rates(kind, notes),
        used_goals=(episode.goal for episode in episodes),
    )
    tables.write(output_path, Note, notes, provenance)


def write_thoughts(
    job: StageJob, setup: ModelSetup, settings: WriterSettings, demonstrations: Path, output_path: Path
) -> None:
    runtime = ModelRuntime(job, setup)
    annotate_episode = partial(generate_thoughts, runtime.context, settings)
    _annotate_shard(runtime, "thoughts", annotate_episode, demonstrations, output_path)


def write_rationales(
    job: StageJob, setup: ModelSetup, settings: WriterSettings, demonstrations: Path, output_path: Path
) -> None:
    runtime = ModelRuntime(job, setup)
    annotate_episode = partial(generate_rationales, runtime.context, settings)
    _annotate_shard(runtime, "rationales", annotate_episode, demonstrations, output_path)


def write_reflections(
    job: StageJob,
    setup: ModelSetup,
    settings: ReflectionSettings,
    branch_count: int,
    demonstrations: Path,
    branches: Path,
    output_path: Path,
) -> None:
    runtime, states = ModelRuntime(job, setup), group_by_state(tables.read(branches, Branch))
    annotate_episode = partial(generate_reflections, runtime.context, settings, branch_count, states)
    _annotate_shard(runtime, "reflections", annotate_episode, demonstrations, output_path)
