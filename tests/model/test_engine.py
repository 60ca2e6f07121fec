"""Cached, batched, speculative decoding against a plain forward pass, on attention-only and hybrid models."""

from collections import Counter

import pytest
import torch

from pipeline.agents.constraints import build_allowed_tokens_fn
from pipeline.model.generation.engine import LLMEngine
from pipeline.model.generation.requests import END_OF_LINE, Request, request_completion
from pipeline.model.generation.sequence import Sequence, sample_tokens
from pipeline.model.settings import TrainingSettings
from pipeline.model.tokenization.stream import Example
from pipeline.model.tokenization.tokenizer import Tokenizer
from pipeline.model.training.trainer import Trainer
from tests.support import generate_random_tokens, load_language_model, load_reference_model

HEADER = generate_random_tokens(40, "header")


def run_conversation(index, **options):
    """Three turns of uneven length after HEADER. An odd `index` truncates the history before the last turn."""
    turns, prompt = [], HEADER
    for turn in range(3):
        if turn == 2 and index % 2:
            prompt = HEADER + prompt[-9:]
        prompt = prompt + generate_random_tokens(3 + 17 * ((index + turn) % 4), f"{index} {turn}")
        output = yield Request(
            prompt, 3 + index % 5, None, shared_prefix_length=len(HEADER), seed=index, **options
        )
        turns.append((prompt, output))
        prompt = prompt + output.token_ids
    return turns


def generate_output(engine, request):
    return engine.run([request_completion(request)])[0]


@torch.no_grad()
def compute_reference_logits(hf_model, prompt, token_ids):
    logits = hf_model(input_ids=torch.tensor([prompt + token_ids]), use_cache=False).logits[0]
    return logits[len(prompt) - 1 : -1]


def compute_reference_logprobs(hf_model, prompt, token_ids):
    logprobs = compute_reference_logits(hf_model, prompt, token_ids).log_softmax(-1)
    return [row[token_id].item() for row, token_id in zip(logprobs, token_ids, strict=True)]


def assert_greedy(hf_model, prompt, output):
    assert (
        compute_reference_logits(hf_model, prompt, output.token_ids).argmax(-1).tolist() == output.token_ids
    )


@pytest.mark.parametrize("batch_size", [1, 3, 8])
def test_cached_batched_decoding_matches_plain_forward_pass(any_model_directory, batch_size):
    engine = LLMEngine(load_language_model(any_model_directory), batch_size)
    engine.prefill_chunk_size = 32
    reference_model = load_reference_model(any_model_directory)
    for turns in engine.run(run_conversation(index) for index in range(7)):
        for prompt, output in turns:
            assert_greedy(reference_model, prompt, output)


@pytest.mark.parametrize(
    "options", [{}, {"temperature": 0.7}, {"temperature": 1.0, "constraint": lambda generated: [50, 51]}]
)
def test_logprobs_match_plain_forward_pass_and_are_returned_only_on_request(any_model_directory, options):
    engine = LLMEngine(load_language_model(any_model_directory), 3)
    reference_model = load_reference_model(any_model_directory)
    conversations = engine.run(run_conversation(index, logprobs=index > 0, **options) for index in range(4))
    assert [output.logprobs for _, output in conversations[0]] == [None] * 3
    for turns in conversations[1:]:
        for prompt, output in turns:
            expected = compute_reference_logprobs(reference_model, prompt, output.token_ids)
            assert output.logprobs == pytest.approx(expected, abs=1e-4)


def test_repeated_greedy_request_is_reused_unless_it_adds_logprobs(llama_directory):
    engine = LLMEngine(load_language_model(llama_directory), 1)

    def repeat_request():
        first = yield Request(HEADER, 4, None)
        assert (yield Request(HEADER, 4, None)) is first
        return (yield Request(HEADER, 4, None, logprobs=True))

    assert len(engine.run([repeat_request()])[0].logprobs) == 4


def test_on_done_receives_index_and_result_in_completion_order(llama_directory):
    engine, calls = LLMEngine(load_language_model(llama_directory), 2), []
    requests = [Request([40], max_tokens, None, constraint=lambda generated: [50]) for max_tokens in (5, 1)]
    outputs = engine.run(map(request_completion, requests), lambda *arguments: calls.append(arguments))
    assert calls == [(1, outputs[1]), (0, outputs[0])]


def test_shared_header_and_earlier_turns_are_computed_once(any_model_directory):
    engine = LLMEngine(load_language_model(any_model_directory), 4)
    conversations = engine.run(run_conversation(index) for index in range(0, 12, 2))
    unshared_count = sum(
        len(prompt + output.token_ids) - 1 - len(HEADER) for *_, (prompt, output) in conversations
    )
    assert engine.token_count == len(HEADER) + unshared_count


@pytest.mark.parametrize("temperature", [0.0, 0.05])
def test_speculative_decoding_saves_passes_and_keeps_outputs(llama_directory, temperature):
    def generate_outputs(speculate):
        model, passes = load_language_model(llama_directory), []
        model.decoder.embed_tokens.register_forward_hook(lambda *_: passes.append(1))
        request = Request(HEADER[:5], 200, None, temperature, logprobs=True)
        return LLMEngine(model, 1, speculate).run(map(request_completion, [request] * 2)), len(passes)

    outputs, pass_count = generate_outputs(speculate=True)
    expected_outputs, baseline_pass_count = generate_outputs(speculate=False)
    for output, expected in zip(outputs, expected_outputs, strict=True):
        assert (output.token_ids, output.finish_reason) == (expected.token_ids, expected.finish_reason)
        assert output.logprobs == pytest.approx(expected.logprobs, abs=1e-4)
    assert pass_count < 0.75 * baseline_pass_count


def test_samples_depend_on_seed_and_not_on_batch_size(any_model_directory):
    model = load_language_model(any_model_directory)
    unbatched, batched = (
        LLMEngine(model, batch_size).run(run_conversation(index, temperature=1.0) for index in range(4))
        for batch_size in (1, 4)
    )
    assert unbatched == batched
    outputs = LLMEngine(model, 4).run(
        request_completion(Request(HEADER, 8, None, 1.0, seed)) for seed in range(4)
    )
    assert len({output.text for output in outputs}) == 4


def test_sampling_follows_temperature_scaled_distribution(llama_directory):
    tokenizer, logits = Tokenizer(llama_directory), torch.tensor([-torch.inf, 0.0, 0.5, 1.0])
    rows = [(Sequence(Request([1], 1, None, 0.5, seed), tokenizer), 0) for seed in range(4000)]
    counts = Counter(sample_tokens(logits.repeat(4000, 1), rows))
    expected = (logits / 0.5).softmax(0).tolist()
    assert [counts[token] / 4000 for token in range(4)] == pytest.approx(expected, abs=0.025)


def test_optimizer_step_invalidates_cache(any_model_directory):
    model, reference_model = (
        load_language_model(any_model_directory),
        load_reference_model(any_model_directory),
    )
    engine, trainer = LLMEngine(model, 2), Trainer(model, TrainingSettings(lr=0.05))
    request = Request(HEADER, 8, None, shared_prefix_length=30)
    output_before = generate_output(engine, request)
    trainer.step([Example.completion(HEADER, generate_random_tokens(8, 1))], "test")
    output_after = generate_output(engine, request)
    reference_model.load_state_dict(trainer.copy_trainable_weights(), strict=False)
    assert output_after != output_before
    assert_greedy(reference_model, HEADER, output_after)


def test_disable_adapter_generates_with_base_model(llama_directory):
    engine = LLMEngine(load_language_model(llama_directory), 2)
    reference_model, request = load_reference_model(llama_directory), Request(HEADER, 8, None)
    adapter_output = generate_output(engine, request)
    with engine.disable_adapter(), reference_model.disable_adapter():
        base_output = generate_output(engine, request)
        assert_greedy(reference_model, HEADER, base_output)
    assert base_output != adapter_output == generate_output(engine, request)


@pytest.mark.parametrize("stop_token", ["<|im_end|>", "<|endoftext|>"])
def test_end_of_turn_and_end_of_text_tokens_stop_generation(llama_directory, stop_token):
    model = load_language_model(llama_directory)
    stop_id = model.tokenizer.hf.convert_tokens_to_ids(stop_token)
    request = Request(
        HEADER, 9, None, constraint=lambda generated: [stop_id] if len(generated) == 2 else [50]
    )
    output = generate_output(LLMEngine(model, 1), request)
    assert (output.token_ids, output.is_complete) == ([50, 50, stop_id], True)


def test_output_at_max_tokens_is_incomplete(llama_directory):
    engine = LLMEngine(load_language_model(llama_directory), 1)
    output = generate_output(engine, Request(HEADER, 3, constraint=lambda generated: [50]))
    assert (len(output.token_ids), output.is_complete) == (3, False)


def test_constrained_decoding_generates_exactly_the_allowed_lines(llama_directory):
    model = load_language_model(llama_directory)
    lines = ["click[1]\n", "click[10]\n", "click[buy now]\n"]
    constraint = build_allowed_tokens_fn(
        model.tokenizer, [model.tokenizer.encode(line) for line in lines], []
    )
    outputs = LLMEngine(model, 8).run(
        request_completion(Request(HEADER, 20, END_OF_LINE, 5.0, seed, constraint=constraint))
        for seed in range(40)
    )
    assert {output.text for output in outputs} == set(lines)
