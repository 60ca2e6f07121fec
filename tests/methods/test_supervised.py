"""Supervised methods: loss masks, schedules, exports, and the match of evaluation and training tokens."""

import pytest

from pipeline.agents.context import PromptContext
from pipeline.experience.branches import RolloutSettings, collect_branches
from pipeline.methods.il import Imitation
from pipeline.methods.sr import SelfReflection
from pipeline.model.generation.requests import CompletionOutput
from tests.support import (
    build_experience,
    build_method,
    create_model_context,
    create_scripted_context,
    decode_supervised_tokens,
)


@pytest.fixture
def context(mini_shop, llama_directory):
    return create_scripted_context(mini_shop, llama_directory, lambda request: " search[junk]\n")


@pytest.fixture
def experience(context):
    experience = build_experience(context.env, 6)
    for episode in experience.demonstrations:
        for branch in context.run([collect_branches(context, RolloutSettings(), episode)])[0]:
            experience.branches.setdefault((branch.episode, branch.step), []).append(branch)
    return experience


@pytest.fixture
def longest_episode(experience):
    return max(experience.demonstrations, key=lambda episode: len(episode.turns))


def format_replies(episode, with_thoughts):
    return "".join(
        f"Thought: idea {step}\n" * with_thoughts + f"Action: {turn.action}\n"
        for step, turn in enumerate(episode.turns)
    )


@pytest.mark.parametrize(
    ("name", "with_thoughts", "max_page_count"),
    [
        ("et", True, None),
        ("et_no_thoughts", False, None),
        ("obs_act", False, 1),
        ("obs_react", True, 1),
        ("il", False, 3),
    ],
)
def test_loss_mask_covers_only_replies(
    context, experience, longest_episode, name, with_thoughts, max_page_count
):
    examples = build_method(name).examples(context, experience, longest_episode)
    assert decode_supervised_tokens(context.tokenizer, examples) == format_replies(
        longest_episode, with_thoughts
    )
    page_counts = [context.tokenizer.decode(example.tokens).count("Page:") for example in examples]
    assert max(page_counts) == (max_page_count or len(longest_episode.turns))


def test_il_uses_the_recorded_thoughts(context, experience):
    episode = experience.demonstrations[0]
    for step, turn in enumerate(episode.turns):
        turn.thought = f"idea {step}"
    experience.annotations = {}
    examples = build_method("il").examples(context, experience, episode)
    assert decode_supervised_tokens(context.tokenizer, examples) == format_replies(episode, True)


@pytest.mark.parametrize("name", ["sr", "star", "iwm_sr"])
def test_annotated_replies_are_added_to_expert_replies(context, experience, name):
    episode = experience.demonstrations[0]
    examples = build_method(name).examples(context, experience, episode)
    expected = format_replies(episode, False) + format_replies(episode, True)
    assert decode_supervised_tokens(context.tokenizer, examples) == expected
    assert all(context.tokenizer.decode(example.tokens).count("Thought:") <= 1 for example in examples)


class ReflectionsAndRationales(SelfReflection):
    def needs(self):
        return super().needs() | {"rationales"}


@pytest.mark.parametrize(
    ("name", "expected_kinds"),
    [
        ("et", ["thoughts"]),
        ("sr", ["reflections"]),
        ("star", ["rationales"]),
        (None, ["reflections", "rationales"]),
    ],
)
def test_method_trains_on_each_annotation_kind_that_it_needs(context, experience, name, expected_kinds):
    method = build_method(name) if name else ReflectionsAndRationales(kind="both")
    experience.annotations = {kind: {(0, 0): kind} for kind in experience.annotations}
    examples = method.examples(context, experience, experience.demonstrations[0])
    lines = decode_supervised_tokens(context.tokenizer, examples).splitlines()
    assert [line for line in lines if "Thought:" in line] == [f"Thought: {kind}" for kind in expected_kinds]


@pytest.mark.parametrize("target", ["summary", "raw"])
def test_iwm_loss_mask_covers_only_the_outcome(context, experience, target):
    triples = experience.branches[0, 1]
    examples = build_method("iwm", target=target).build_prediction_examples(context, experience, triples)
    expected = "".join(f" {triple.page if target == 'raw' else triple.summary}\n" for triple in triples)
    assert decode_supervised_tokens(context.tokenizer, examples) == expected
    for triple, example in zip(triples, examples, strict=True):
        assert f"After {triple.action}:" in context.tokenizer.decode(example.tokens)


def test_final_page_is_in_no_training_example(context, experience):
    experience.budget = 1000  # enough for every triple
    examples = build_method("iwm", target="raw").iterate_training_examples(context, experience)
    text = "".join(context.tokenizer.decode(example.tokens) for example in examples)
    assert "After click[buy now]" in text
    assert experience.demonstrations[0].final_page not in text and "score" not in text.lower()


@pytest.mark.parametrize("name", ["et", "obs_act", "obs_react", "il", "iwm", "sr"])
@pytest.mark.parametrize("agent", [{}, {"format": "chat"}, {"window": 600, "clock": True}])
def test_evaluation_prompts_are_prefixes_of_training_examples(
    context, experience, longest_episode, name, agent
):
    method = build_method(name, agent=agent)
    examples = method.examples(context, experience, longest_episode)

    def find_training_reply(request):
        prompt_length = len(request.prompt_token_ids)
        *_, match = (
            example
            for example in examples
            if example.tokens[:prompt_length] == request.prompt_token_ids
            and example.position_offset == request.position_offset
            and example.weights[prompt_length]
        )
        reply_ids = match.tokens[prompt_length : [*match.weights, 0].index(0, prompt_length)]
        return CompletionOutput(reply_ids, context.tokenizer.decode(reply_ids))

    context.backend.answer = find_training_reply
    (episode,) = context.run([method.episode(context, longest_episode.goal)])
    assert [turn.action for turn in episode.turns] == [turn.action for turn in longest_episode.turns]
    assert episode.reward == longest_episode.reward


def test_recall_adds_one_example_per_window_only_on_overflow(context, experience, longest_episode):
    method = build_method("et", recall=True, agent={"window": 420, "max_reply_tokens": 20})
    examples = method.build_recall_examples(context, experience, longest_episode)
    assert len(examples) > 1
    assert decode_supervised_tokens(context.tokenizer, examples) == format_replies(longest_episode, True)
    assert build_method("et", recall=True).build_recall_examples(context, experience, longest_episode) == []


@pytest.mark.parametrize("name", ["et", "obs_act", "obs_react", "il", "iwm"])
def test_validation_targets_are_the_actions_for_every_method(context, experience, name):
    examples = build_method(name).build_validation_examples(context, experience)
    assert decode_supervised_tokens(context.tokenizer, examples) == format_replies(
        experience.validation[0], False
    )


@pytest.mark.parametrize("name", ["iwm", "sr", "iwm_sr", "star"])
def test_budget_sets_the_update_count_and_disables_early_stopping(
    mini_shop, llama_directory, experience, name
):
    method = build_method(name, training={"lr": 1.0})  # high enough to trigger early stopping otherwise
    context, trainer = create_model_context(mini_shop, llama_directory, method.training)
    experience.budget = 9
    method.train(context, trainer, experience)
    world_model_count = 4 if "iwm" in name else 0
    expected_phases = ["world_model"] * world_model_count + ["imitation"] * (9 - world_model_count)
    assert method.get_budget_source() == "il"
    assert [update.phase for update in trainer.updates] == expected_phases


@pytest.mark.parametrize("k", [1, 4])
def test_iwm_schedules_each_triple_once_if_the_budget_allows(context, experience, k):
    batches = build_method("iwm", k=k).schedule(context, experience, 1000)
    example_count = sum(len(batch.examples()) for batch in batches if batch.phase == "world_model")
    assert example_count == sum(min(k + 1, len(branches)) for branches in experience.branches.values())


@pytest.mark.parametrize(("name", "budget"), [("iwm", 4), ("sr", 3), ("et", 9)])
def test_exported_examples_are_those_that_the_trainer_received(
    mini_shop, llama_directory, experience, monkeypatch, name, budget
):
    method, experience.budget = build_method(name), budget  # less than one epoch, or for `et` more
    context, trainer = create_model_context(mini_shop, llama_directory, method.training)
    context.seed = 3
    received, step = [], trainer.step

    def record_step(examples, *arguments):
        received.extend(example for example in examples if example not in received)
        return step(examples, *arguments)

    monkeypatch.setattr(trainer, "step", record_step)
    method.train(context, trainer, experience)
    export_context = PromptContext(context.env, context.max_steps, context.tokenizer, seed=3)
    assert received and list(method.iterate_training_examples(export_context, experience)) == received


def test_export_follows_an_overridden_schedule(context, experience):
    class FirstBatchOnly(Imitation):
        def schedule(self, context, experience, updates):
            return super().schedule(context, experience, 1) * updates

    method = FirstBatchOnly(kind="first_batch_only", training={"batch_size": 1})
    (batch,) = method.schedule(context, experience, 1)
    assert list(method.iterate_training_examples(context, experience)) == batch.examples()
