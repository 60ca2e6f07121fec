"""Training on examples that share a prefix, compared with TRL on the same examples one at a time."""

from collections.abc import Iterator
from itertools import chain

from benchmarks.harness import Options, run_as_job
from benchmarks.measure import Row
from benchmarks.training import Batches, compare_with_trl, split_full_batches
from benchmarks.workload import Workload
from pipeline.experience.branches import collect_branches
from pipeline.experience.reflections import generate_reflections
from pipeline.model.generation.engine import LLMEngine
from pipeline.model.language_model import LanguageModel
from pipeline.model.tokenization.stream import Example
from pipeline.stages.experience_source import group_by_state

K = 8  # alternatives per state, and rollouts per GRPO group


def get_prompt_tokens(example: Example) -> list[int]:
    return example.tokens[: example.supervised_indices[0]]


def collect_batches(workload: Workload, batch_count: int) -> dict[str, Batches]:
    config, context = workload.config, workload.create_context()
    experience = workload.load_experience(batch_count + 1)
    episodes = experience.demonstrations
    context.backend = LLMEngine(LanguageModel(workload.load_model(), context.tokenizer), 16)
    with context.backend.disable_adapter():
        branches = context.run(collect_branches(context, config.rollouts, episode) for episode in episodes)
        experience.branches = group_by_state(list(chain.from_iterable(branches)))
        settings = config.reflections.model_copy(update={"attempts": 1})
        notes = context.run(
            generate_reflections(context, settings, K, experience.branches, episode) for episode in episodes
        )
    # Unfiltered, as if every reflection had passed.
    experience.annotations["reflections"] = {
        (note.episode, note.step): note.text for note in chain.from_iterable(notes)
    }

    iwm, sr = config.get_method("iwm"), config.get_method("sr")
    grpo = config.get_method("grpo_il").model_copy(
        update={"agent": workload.method.agent, "goals": 1, "group_size": K}
    )
    rollouts = grpo.collect_rollouts(context, 0)
    grpo_examples = [sample.to_example() for rollout in rollouts for sample in rollout.samples]
    iwm_examples = [
        example
        for state_branches in experience.branches.values()
        if len(state_branches) == K + 1
        for example in iwm.build_prediction_examples(context, experience, state_branches)
    ]
    # Sorted so that, as in training, a batch holds both replies to a state.
    sr_examples = [
        example
        for episode in episodes
        for example in sorted(sr.examples(context, experience, episode), key=get_prompt_tokens)
    ]
    return {
        "iwm training": split_full_batches(iwm_examples, K + 1)[:batch_count],
        "sr training": split_full_batches(sr_examples, 8)[:batch_count],
        "GRPO group": [grpo_examples] * 2,  # the first batch is a warm-up
    }


def run_benchmark(options: Options) -> Iterator[Row]:
    workload = Workload(options).build_inputs()
    batches_by_name, _ = run_as_job(collect_batches, workload, 3 if options.quick else 8)
    for name, batches in batches_by_name.items():
        yield compare_with_trl(name, 4, workload, batches)[0]
