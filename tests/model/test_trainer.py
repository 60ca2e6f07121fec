"""The trainer's optimizations against unmodified transformers and peft, including hybrid and NF4 models."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from pipeline.common.errors import InputError
from pipeline.model.generation.engine import LLMEngine
from pipeline.model.generation.requests import Request, request_completion
from pipeline.model.optimized import log_probs
from pipeline.model.optimized.linear import pack_weight
from pipeline.model.optimized.prefix_tree import PrefixTree, split_micro_batches
from pipeline.model.settings import TrainingSettings
from pipeline.model.tokenization.stream import Example
from pipeline.model.training.fit import Batch, fit
from pipeline.model.training.trainer import Trainer
from tests.support import (
    compute_reference_loss,
    create_disabled_checkpoint,
    flatten_gradients,
    generate_random_tokens,
    load_language_model,
    load_reference_model,
)


def build_branching_examples():
    """Two nested states with three branches each, a duplicate, and an unrelated non-uniformly weighted example."""
    first = generate_random_tokens(150, "state")
    second = first + generate_random_tokens(21, "later")
    examples = [
        Example.completion(state, generate_random_tokens(2 + 4 * k, k))
        for state in (first, second)
        for k in range(3)
    ]
    weighted_example = Example(generate_random_tokens(30, "other"), [0.0, 2.0, 0.5] * 10)
    return [*examples, examples[0], weighted_example]


def assert_same_gradient(actual, expected):
    assert (actual - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("options", [{}, {"tokens_per_pass": 1}, {"gradient_checkpointing": True}])
def test_prefix_tree_gradient_matches_separate_examples(any_model_directory, options):
    reference_model, model = (
        load_reference_model(any_model_directory),
        load_language_model(any_model_directory),
    )
    expected = compute_reference_loss(reference_model, build_branching_examples())
    expected.backward()
    loss = Trainer(model, TrainingSettings(**options)).backward(build_branching_examples())
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    assert_same_gradient(flatten_gradients(model.hf_model), flatten_gradients(reference_model))


@pytest.mark.parametrize(
    "patches",
    [
        {"block_attention.QUERY_BLOCK_SIZE": 7},
        {"block_attention.MAX_SAVED_KEYS": 140},
        {
            "prefix_tree.PrefixTree.attend": PrefixTree.attend_by_segment,
            "mixers.MAX_MATMUL_KEYS": 0,
        },  # GPU path
        {"linear.pack_weight": lambda weight: None},  # a CPU without either kernel
    ],
    ids=lambda patches: next(iter(patches)),
)
def test_every_code_path_matches_reference_gradient(llama_directory, monkeypatch, patches):
    for name, value in patches.items():
        monkeypatch.setattr(f"pipeline.model.optimized.{name}", value)
    reference_model, model = load_reference_model(llama_directory), load_language_model(llama_directory)
    compute_reference_loss(reference_model, build_branching_examples()).backward()
    Trainer(model, TrainingSettings()).backward(build_branching_examples())
    assert_same_gradient(flatten_gradients(model.hf_model), flatten_gradients(reference_model))


def test_attention_saved_tensors_grow_at_most_linearly(monkeypatch):
    monkeypatch.setattr("pipeline.model.optimized.block_attention.MAX_SAVED_KEYS", 256)

    def count_saved_elements(length):
        x = torch.zeros(length, 1, 4, requires_grad=True)
        output = PrefixTree([Example.completion([5] * length, [6])]).attend(0, x, x, x, None)
        return sum(tensor.numel() for tensor in output.grad_fn.saved_tensors)

    assert count_saved_elements(2048) < 2 * count_saved_elements(1024)


def test_gradient_checkpointing_recomputes_layers(llama_directory):
    model, calls = load_language_model(llama_directory), []
    model.decoder.layers[0].self_attn.register_forward_hook(lambda *_: calls.append(1))
    Trainer(model, TrainingSettings(gradient_checkpointing=True)).backward(build_branching_examples()[:1])
    assert len(calls) == 2


def test_bfloat16_gradient_is_collinear_with_float32(any_model_directory):
    reference_model, model = (
        load_reference_model(any_model_directory),
        load_language_model(any_model_directory, dtype="bfloat16"),
    )
    compute_reference_loss(reference_model, build_branching_examples()).backward()
    Trainer(model, TrainingSettings()).backward(build_branching_examples())
    assert (
        torch.cosine_similarity(flatten_gradients(model.hf_model), flatten_gradients(reference_model), dim=0)
        > 0.99
    )
    assert model.decoder.rotary_emb.inv_freq.dtype == torch.float32


def test_shared_prefix_is_computed_once():
    assert len(PrefixTree(build_branching_examples()[:3]).tokens) == 150 + 1 + 5 + 9


def build_examples_strategy(run_length):
    """Examples are runs of the tokens 0 and 1, so that many share a prefix."""
    targets = st.lists(st.integers(0, 1), min_size=1, max_size=6).map(
        lambda bits: np.repeat(bits, run_length).tolist()
    )
    return st.lists(
        st.builds(Example.completion, st.just([7]), targets, st.integers(0, 1)), min_size=1, max_size=6
    )


@settings(derandomize=True, max_examples=60, deadline=None)
@given(build_examples_strategy(23))
def test_block_attention_matches_segment_attention(examples):
    tree, generator = PrefixTree(examples), torch.Generator().manual_seed(0)
    inputs = [torch.randn(len(tree.tokens), n, 4, generator=generator, requires_grad=True) for n in (4, 2, 2)]
    outputs = [attend(0, *inputs, 0.3) for attend in (tree.attend, tree.attend_by_segment)]
    actual, expected = ([output, *torch.autograd.grad(output.square().sum(), inputs)] for output in outputs)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(build_examples_strategy(3))
def test_tree_row_ancestors_equal_example_prefix(examples):
    tree = PrefixTree(examples)
    row_prefixes, segment_prefixes = [], []
    for segment in tree.segments:
        prefix = [] if segment.parent is None else segment_prefixes[segment.parent]
        for _ in range(segment.size):
            prefix = [*prefix, (tree.tokens[len(row_prefixes)], tree.positions[len(row_prefixes)])]
            row_prefixes.append(prefix)
        segment_prefixes.append(prefix)
    expected = [
        [(token, example.position_offset + index) for index, token in enumerate(example.tokens[:end])]
        for example in examples
        for end in example.supervised_indices
    ]
    assert [row_prefixes[row] for row in tree.rows] == expected
    assert sorted(index for group in split_micro_batches(examples, 10) for index in group) == list(
        range(len(examples))
    )


@pytest.mark.parametrize("position_offset", [1000, 10**8])
def test_log_probs_are_invariant_to_position_offset(any_model_directory, position_offset):
    trainer = Trainer(load_language_model(any_model_directory), TrainingSettings(gradient_checkpointing=True))
    prompt, target = generate_random_tokens(60, 0), generate_random_tokens(10, 1)
    expected, actual = trainer.compute_log_probs(
        [Example.completion(prompt, target, offset) for offset in (0, position_offset)]
    )
    assert actual == pytest.approx(expected, abs=1e-4)


def test_lora_targets_include_delta_net_projections(model_directories):
    names = " ".join(Trainer(load_language_model(model_directories["qwen"]), TrainingSettings()).parameters)
    for name in ("in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b", "out_proj", "q_proj", "down_proj"):
        assert name in names
    assert "lm_head" not in names


def test_inference_does_not_corrupt_nf4_gradients(any_model_directory):
    reference_model, model = (
        load_reference_model(any_model_directory, quantization="nf4"),
        load_language_model(any_model_directory, quantization="nf4"),
    )
    compute_reference_loss(reference_model.train(), build_branching_examples()).backward()
    LLMEngine(model, 1).run([request_completion(Request(generate_random_tokens(20, 0), 3))])
    Trainer(model, TrainingSettings()).backward(build_branching_examples())
    assert_same_gradient(flatten_gradients(model.hf_model), flatten_gradients(reference_model))
    # The repacking happens only on CPUs with AVX512-BF16, so on other CPUs only the flag can be checked.
    quantized = [
        module
        for module in model.hf_model.modules()
        if type(module).__name__ == "Linear4bit" and hasattr(module, "quant_state")
    ]
    assert {module.support_avx512bf16_for_cpu for module in quantized} == {False}


def test_weights_are_packed_to_float16_only_if_lossless():
    weight = torch.randn(8, 8, generator=torch.Generator().manual_seed(0))
    assert not pack_weight(weight)
    assert not pack_weight(weight.bfloat16().float() * 2**20)
    assert bool(pack_weight(weight.bfloat16().float())) == (
        "fbgemm" in torch.backends.quantized.supported_engines
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
@pytest.mark.parametrize("rows", [1, 37])
def test_packed_weights_match_matmul_output_and_gradient(dtype, tolerance, rows):
    generator = torch.Generator().manual_seed(0)
    *weights, x = (torch.randn(n, 24, generator=generator).bfloat16().to(dtype) for n in (40, 8, rows))
    if not (packed := pack_weight(weights[0])):
        pytest.skip(f"this CPU has no packed product in {dtype}")
    results = [type(packed)(*weights)(x.requires_grad_()), x @ torch.cat(weights).T]
    gradients = [torch.autograd.grad(result.square().sum(), x)[0] for result in results]
    for actual, expected in (results, gradients):
        assert (actual - expected).norm() < tolerance * expected.norm()


class LogitsRowRecorder(TorchDispatchMode):
    max_rows = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        output = function(*args, **(kwargs or {}))
        if (
            isinstance(output, torch.Tensor)
            and output.ndim == 2
            and output.shape[1] == 384
            and len(output) != 64
        ):
            self.max_rows = max(self.max_rows, len(output))
        return output


@pytest.mark.parametrize("window", [40, 300])
def test_logits_are_computed_in_chunks(llama_directory, monkeypatch, window):
    monkeypatch.setattr(log_probs, "MAX_LOGIT_COUNT", 16 * 384)
    reference_model, model = load_reference_model(llama_directory), load_language_model(llama_directory)
    examples = [Example.completion([5], generate_random_tokens(window, 0))]
    hidden = torch.randn(window, 64, requires_grad=True)
    with LogitsRowRecorder() as recorder:
        log_probs.compute_target_log_probs(
            hidden, examples[0].tokens[1:], reference_model.lm_head
        ).sum().backward()
    assert recorder.max_rows == 16
    compute_reference_loss(reference_model, examples).backward()
    Trainer(model, TrainingSettings()).backward(examples)
    assert_same_gradient(flatten_gradients(model.hf_model), flatten_gradients(reference_model))


def test_early_stopping_restores_best_weights(llama_directory):
    trainer = Trainer(load_language_model(llama_directory), TrainingSettings(lr=0.01, warmup_share=0))
    validation, conflicting = ([Example.completion([5, 6], [token] * 5)] for token in (7, 8))
    batches = [
        Batch("test", lambda examples=examples: examples, True)
        for examples in [validation] * 3 + [conflicting] * 30
    ]
    fit(trainer, batches, validation, create_disabled_checkpoint(), patience=2)
    losses = [update.validation_loss for update in trainer.updates]
    assert len(losses) == losses.index(min(losses)) + 3 < len(batches)
    assert [update.kept for update in trainer.updates] == [loss == min(losses) for loss in losses]
    assert trainer.compute_mean_loss(validation) == min(losses)


def test_second_fit_runs_its_whole_schedule_and_selects_among_its_updates(llama_directory):
    trainer = Trainer(load_language_model(llama_directory), TrainingSettings(lr=0.01, warmup_share=0))
    first, second = ([Example.completion([5, 6], [token] * 5)] for token in (7, 8))
    fit(trainer, [Batch("first", lambda: first)] * 9, first, create_disabled_checkpoint(), None)
    fit(trainer, [Batch("second", lambda: second)] * 2, second, create_disabled_checkpoint(), None)
    assert [update.phase for update in trainer.updates] == ["first"] * 9 + ["second"] * 2
    assert trainer.updates[-1].validation_loss > trainer.updates[8].validation_loss
    assert [update.step for update in trainer.updates if update.kept] == [11]


def test_non_finite_loss_raises_before_optimizer_step(llama_directory):
    trainer = Trainer(load_language_model(llama_directory), TrainingSettings())
    before = trainer.copy_trainable_weights()
    with pytest.raises(InputError, match=r"lower `training\.lr`"):
        trainer.step(build_branching_examples(), "test", loss=lambda values, loss_inputs: values * torch.nan)
    torch.testing.assert_close(trainer.copy_trainable_weights(), before, rtol=0, atol=0)
