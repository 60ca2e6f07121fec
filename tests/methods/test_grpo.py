"""GRPO: advantages, loss and training loop."""

import itertools
from collections import defaultdict

import pytest
import torch

from pipeline.experience.collection import Experience
from pipeline.methods.grpo import compute_advantages, compute_grpo_loss
from pipeline.model.generation.requests import GenerationError
from pipeline.model.tokenization.stream import Example
from pipeline.model.training.checkpoint import CheckpointManager
from tests.methods.failures import raise_on_action
from tests.support import (
    ScriptedBackend,
    build_method,
    create_model_context,
    create_scripted_context,
    decode_supervised_tokens,
    load_reference_model,
)


def test_advantages_are_standardized_within_the_group():
    assert compute_advantages([10, 0, 0, 0]) == pytest.approx([1.5, -0.5, -0.5, -0.5], abs=1e-4)
    assert compute_advantages([-0.1] * 3) == [0, 0, 0]


@pytest.mark.parametrize("kl", [0.0, 0.01])
def test_loss_and_gradient_match_trl(llama_directory, tmp_path, kl):
    trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")
    settings = trl.GRPOConfig(
        tmp_path,
        beta=kl,
        epsilon=0.2,
        loss_type="bnpo",
        use_cpu=True,
        bf16=False,
        report_to=[],
        use_bias_correction_kl=False,
    )
    trl_trainer = trl.GRPOTrainer(
        load_reference_model(llama_directory),
        lambda completions, **_: [0.0],
        settings,
        datasets.Dataset.from_dict({"prompt": ["a"]}),
    )
    torch.manual_seed(0)
    new = (-torch.rand(4, 6)).requires_grad_()
    old, reference, advantage = -torch.rand(4, 6), -torch.rand(4, 6), torch.randn(4)
    mask = torch.arange(6) < torch.tensor([[6], [2], [4], [1]])
    trl_trainer._get_per_token_logps_and_entropies = lambda *args, **kwargs: (new, torch.zeros(4, 6), None)
    trl_trainer.current_gradient_accumulation_steps, trl_trainer._metrics = (
        1,
        defaultdict(lambda: defaultdict(list)),
    )
    ids = torch.ones(4, 6, dtype=torch.long)
    inputs = {"prompt_ids": ids, "prompt_mask": ids, "completion_ids": ids, "completion_mask": mask.long()}
    expected = trl_trainer._compute_loss(
        trl_trainer.model,
        inputs | {"advantages": advantage, "old_per_token_logps": old, "ref_per_token_logps": reference},
    )

    loss_inputs = {
        "old_per_token_logps": old[mask],
        "ref_per_token_logps": reference[mask],
        "advantage": advantage[:, None].expand(4, 6)[mask],
    }
    actual = compute_grpo_loss(new[mask], loss_inputs, clip=0.2, kl=kl).mean()
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, new), torch.autograd.grad(expected, new))


def test_examples_supervise_generated_tokens_of_groups_with_variance(mini_shop, llama_directory):
    texts = ["Action: a[1]\n", "Action: a[2]\n", "oops\n", "Action: a[3]\n"]
    replies = itertools.chain(texts, itertools.repeat("Action: b[1]\n"))
    context = create_scripted_context(mini_shop, llama_directory, replies, max_steps=2)
    method = build_method("grpo", goals=2, group_size=2)
    rollouts = method.collect_rollouts(context, 1)
    (group,) = method.build_example_groups(context, rollouts)
    assert decode_supervised_tokens(context.tokenizer, group) == "".join(texts)
    prompts = [example.tokens[: example.supervised_indices[0]] for example in group]
    assert prompts == [request.prompt_token_ids for request in context.backend.requests[:4]]
    assert [example.loss_inputs["advantage"][0] > 0 for example in group] == [True, True, False, False]
    assert context.counts["groups_without_variance"] == 1
    assert {rollout.episode.goal for rollout in rollouts} <= set(context.env.goals("train"))


def test_update_follows_advantages_and_keeps_the_initial_reference(mini_shop, any_model_directory):
    method = build_method("grpo", training={"lr": 1e-3}, updates_per_iteration=2)
    _, trainer = create_model_context(mini_shop, any_model_directory, method.training)
    group = [Example.completion([5, 6], [token]) for token in (7, 8)]
    group[0].loss_inputs["advantage"], group[1].loss_inputs["advantage"] = [1.0], [-1.0]
    initial_weights, initial_log_probs = trainer.copy_trainable_weights(), trainer.compute_log_probs(group)
    for _ in range(2):
        method.update_policy(trainer, [group], initial_weights)
    log_probs = trainer.compute_log_probs(group)
    assert log_probs[0] > initial_log_probs[0] and log_probs[1] < initial_log_probs[1]
    assert [example.loss_inputs["ref_per_token_logps"] for example in group] == initial_log_probs
    assert [example.loss_inputs["old_per_token_logps"] for example in group] != initial_log_probs


def test_zero_variance_keeps_weights_and_still_runs_validation(mini_shop, llama_directory):
    method = build_method("grpo", iterations=3, check_every=2, check_goals=2)
    context, trainer = create_model_context(mini_shop, llama_directory, max_steps=1)
    context.backend = ScriptedBackend(context.tokenizer, lambda request: "Action: a[1]\n")
    initial_weights = trainer.copy_trainable_weights()
    episodes = method.train(context, trainer, Experience())
    torch.testing.assert_close(trainer.copy_trainable_weights(), initial_weights, rtol=0, atol=0)
    assert [(update.loss, update.reward) for update in trainer.updates] == [(None, 0)] * 3
    assert [(episode.iteration, episode.goal) for episode in episodes] == list(
        itertools.product((0, 2, 3), context.env.goals("validation")[:2])
    )


def test_env_error_episode_stays_in_its_group(mini_shop, llama_directory, monkeypatch):
    raise_on_action(monkeypatch, mini_shop)
    replies = ["Action: crash[1]\n", "Action: crash[2]\n", "oops\n"]  # the second reply is the retry
    context = create_scripted_context(mini_shop, llama_directory, replies, max_steps=1)
    method = build_method("grpo", goals=1, group_size=2)
    rollouts = method.collect_rollouts(context, 1)
    (group,) = method.build_example_groups(context, rollouts)
    assert (rollouts[0].episode.status, rollouts[0].episode.reward) == ("env_error", 0)
    assert decode_supervised_tokens(context.tokenizer, group) == "".join(replies[1:])
    assert [example.loss_inputs["advantage"][0] for example in group] == compute_advantages([0, -0.1])


def test_backend_error_saves_finished_iterations(mini_shop, llama_directory, tmp_path):
    method = build_method("grpo", iterations=3, goals=1, group_size=2, check_goals=1)

    def train(replies):
        checkpoint = CheckpointManager(tmp_path / "checkpoint", "fingerprint", 3600)
        context, trainer = create_model_context(mini_shop, llama_directory, None, checkpoint, max_steps=1)
        context.backend = ScriptedBackend(context.tokenizer, lambda request: replies.pop(0))
        return method.train(context, trainer, Experience()), context

    # One validation episode, two iterations of two rollouts, and one rollout of the third.
    with pytest.raises(GenerationError):
        train(["Action: a[1]\n"] * 6 + [GenerationError("connection lost")])
    episodes, context = train(["Action: a[1]\n"] * 3)
    assert [episode.iteration for episode in episodes] == [0, 3]
    assert (context.counts["groups"], context.counts["env_steps"]) == (3, 6)
