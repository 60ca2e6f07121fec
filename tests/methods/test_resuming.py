"""An interrupted and resumed job has the same results as an uninterrupted one."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from pipeline.agents.rollout import EnvError
from pipeline.agents.settings import AgentSettings
from pipeline.experience.collection import Experience
from pipeline.lifetimes.everything import Everything
from pipeline.lifetimes.runner import LifetimeRunner
from pipeline.methods.memory import MemorySettings
from pipeline.model.generation.requests import GenerationError, Request, request_completion
from pipeline.model.tokenization.stream import Example
from pipeline.model.training.checkpoint import CheckpointManager
from pipeline.model.training.fit import Batch, fit
from tests.support import (
    build_experience,
    build_method,
    create_model_context,
    create_scripted_context,
    generate_demonstrations,
)

AGENT = {"max_reply_tokens": 4}
NEVER = float("inf")


class Interrupted(BaseException):
    """Like a signal, it bypasses `except Exception`."""


class InterruptingCheckpointManager(CheckpointManager):
    def flush(self):
        super().flush()
        raise Interrupted


def run_supervised(context, trainer):
    method = build_method("et", training={"batch_size": 2, "max_epochs": 3, "patience": 3})
    return method.train(context, trainer, build_experience(context.env, 2))


def run_grpo(context, trainer):
    method = build_method(
        "grpo",
        iterations=3,
        goals=1,
        group_size=3,
        check_goals=1,
        check_every=2,
        agent=AGENT | {"example": False},
    )
    # A random model's reward is always 0, so use a return that varies.
    object.__setattr__(method, "compute_return", lambda episode: sum(map(ord, episode.turns[0].reply)))
    episodes = method.train(context, trainer, Experience())
    assert all(update.loss is not None for update in trainer.updates)
    return episodes


def run_evaluation(context, trainer):
    context.checkpoint_batch_size = 2
    return build_method("et", agent=AGENT).evaluate(context, Experience(), context.env.goals("test")[:5])


def run_lifetime(context, trainer):
    memory = MemorySettings(max_tokens=2)
    mode = Everything(episodes=3, replay=1, threshold=0, inertia=0.5, memory=memory, offline=True)
    runner = LifetimeRunner(context, trainer, mode, AgentSettings(**AGENT))
    runner.run(generate_demonstrations(context.env, 1))
    return runner.episodes, runner.buffer.entries


def generate_log_probs(context, prompt_tokens=(40, 41)):
    """The results depend on the model's current weights."""

    def create_job(token):
        output = yield Request([token], 2, None, logprobs=True)
        return output.logprobs

    context.checkpoint_batch_size = 1
    return context.run_checkpointed_batches("generating", create_job, prompt_tokens)


def fit_token(context, trainer, token):
    examples = [Example.completion([40], [token])]
    fit(trainer, [Batch(str(token), lambda: examples, True)] * 2, examples, context.checkpoint, None)


def run_consecutive_loops(context, trainer):
    results = [generate_log_probs(context), generate_log_probs(context, [42])]
    for token in (7, 8):
        fit_token(context, trainer, token)
        results.append(generate_log_probs(context))
    assert results[0] != results[2] != results[3]
    return results


def run_nested_loops(context, trainer):
    """A custom training loop that calls both checkpointed loops in each iteration."""
    initial_results = generate_log_probs(context, [42])
    results = []
    if state := context.checkpoint.load():
        trainer.load_state_dict(state["trainer"])
        context.load_state_dict(state["context"])
        results = state["results"]

    def get_state():
        return {"trainer": trainer.state_dict(), "context": context.state_dict(), "results": results}

    for token in (7, 8, 9)[len(results) :]:
        fit_token(context, trainer, token)
        results.append(generate_log_probs(context, [42]))
        context.checkpoint.maybe_save_checkpoint(get_state)
    return initial_results, results


@pytest.mark.parametrize(
    ("run_job", "save_count"),
    [
        (run_supervised, 3),
        (run_grpo, 3),
        (run_evaluation, 3),
        (run_lifetime, 3),
        (run_consecutive_loops, 11),
        (run_nested_loops, 13),
    ],
)
def test_job_interrupted_after_every_save_equals_uninterrupted_job(
    mini_shop, llama_directory, tmp_path, run_job, save_count
):
    def run_attempt(checkpoint):
        context, trainer = create_model_context(
            mini_shop, llama_directory, checkpoint=checkpoint, max_steps=2
        )
        result = run_job(context, trainer)
        updates = [replace(update, seconds=0) for update in trainer.updates]
        return (result, updates, context.state_dict()), trainer.copy_trainable_weights()

    create_checkpoint = partial(InterruptingCheckpointManager, tmp_path / "checkpoint", "same", 0)
    expected, expected_weights = run_attempt(None)
    for _ in range(save_count):
        with pytest.raises(Interrupted):
            run_attempt(create_checkpoint())
    actual, actual_weights = run_attempt(create_checkpoint())
    assert actual == expected
    torch.testing.assert_close(actual_weights, expected_weights, rtol=0, atol=0)


def test_outer_save_removes_sections_of_nested_loops(mini_shop, llama_directory, tmp_path):
    checkpoint = CheckpointManager(tmp_path / "checkpoint", "same", 0)
    run_nested_loops(*create_model_context(mini_shop, llama_directory, checkpoint=checkpoint))
    assert [key.partition("/")[0] for key in torch.load(checkpoint.path)["sections"]] == ["batches", "main"]


@pytest.fixture
def create_context(mini_shop, llama_directory, tmp_path):
    def create(interval_seconds, answer=lambda request: "reply"):
        context = create_scripted_context(mini_shop, llama_directory, answer)
        context.checkpoint = CheckpointManager(tmp_path / "checkpoint", "same", interval_seconds)
        context.checkpoint_batch_size = 3
        return context

    return create


def echo_token(token):
    yield Request([token], 1)
    return token


def list_requested_tokens(context):
    return [request.prompt_token_ids[0] for request in context.backend.requests]


def test_second_call_returns_its_own_results(create_context):
    context = create_context(0)
    assert context.run_checkpointed_batches("echo", echo_token, [1, 2]) == [1, 2]
    assert context.run_checkpointed_batches("echo", echo_token, [3, 4]) == [3, 4]


def test_saved_results_are_not_used_for_other_items(create_context):
    create_context(0).run_checkpointed_batches("echo", echo_token, [1, 2])
    assert create_context(0).run_checkpointed_batches("echo", echo_token, [3, 4]) == [3, 4]


@pytest.mark.parametrize("error_type", [EnvError, GenerationError])
def test_failed_batch_saves_finished_items_regardless_of_interval(create_context, error_type):
    def run_job(context):
        return [context.run_checkpointed_batches("echo", echo_token, items) for items in ([10], range(8))]

    context = create_context(NEVER, lambda request: error_type() if request.prompt_token_ids == [4] else "ok")
    with pytest.raises(error_type):
        run_job(context)
    context = create_context(NEVER)
    assert run_job(context) == [[10], list(range(8))]
    assert list_requested_tokens(context) == [4, 5, 6, 7]


def test_items_that_finish_out_of_order_before_a_reset_failure_are_saved(
    mini_shop, llama_directory, tmp_path
):
    def run_attempt(failing_item):
        checkpoint = CheckpointManager(tmp_path / "checkpoint", "same", NEVER)
        context, _ = create_model_context(mini_shop, llama_directory, checkpoint=checkpoint)
        started_items = []

        def create_job(item):
            started_items.append(item)
            if item == failing_item:
                raise EnvError("reset failed")
            for _ in range(50 if item == 0 else 1):
                yield Request([40 + item], 1, temperature=1.0)
            return item

        return context.run_checkpointed_batches("echo", create_job, range(6)), started_items

    # With 4 slots, item 5 starts after items 1 and 2 have finished, while item 0 is still running.
    with pytest.raises(EnvError):
        run_attempt(failing_item=5)
    results, started_items = run_attempt(failing_item=None)
    assert results == list(range(6))
    assert {0, 5} <= set(started_items) and not {1, 2} & set(started_items)


def test_failure_after_the_batches_saves_their_results(create_context):
    context = create_context(NEVER, lambda request: GenerationError() if request.max_tokens == 2 else "ok")
    context.run_checkpointed_batches("echo", echo_token, [1, 2])
    with pytest.raises(GenerationError):
        context.run([request_completion(Request([1], 2))])
    context = create_context(NEVER)
    assert context.run_checkpointed_batches("echo", echo_token, [1, 2]) == [1, 2]
    assert list_requested_tokens(context) == []
