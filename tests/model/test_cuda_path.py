"""The GPU path against stock transformers and peft in float32 on the CPU.

With a GPU these tests run the real kernels and CUDA graphs. Without one they run reference_kernels.py.
"""

import random
from types import SimpleNamespace

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, LlamaConfig, Qwen3_5TextConfig

from pipeline.common.errors import InputError
from pipeline.model.generation.engine import LLMEngine
from pipeline.model.generation.requests import Request
from pipeline.model.language_model import LanguageModel, add_adapter, load_adapter, load_hf_model
from pipeline.model.optimized.cuda import graph_cache, support
from pipeline.model.optimized.cuda.static_batch import round_up_rows
from pipeline.model.tokenization.stream import Example
from pipeline.model.training.trainer import Trainer
from tests.model.reference_kernels import install_reference_kernels

ON_GPU = torch.cuda.is_available()
DTYPES = ["bfloat16", "float32"] if ON_GPU else ["float32"]
TOLERANCES = {"bfloat16": 0.05, "float32": 0.005 if ON_GPU else 1e-4}  # relative error
VOCAB_SIZE = 384
NO_TOKENIZER = SimpleNamespace(decode=lambda token_ids: "", stop_tokens=())


def build_config(architecture):
    """On a GPU the heads have Qwen3.5-9B's shapes, since kernels are compiled and tuned for each shape."""
    size, (heads, head_dim) = (256, (16, 256)) if ON_GPU else (64, (8, 32))
    common = {
        "vocab_size": VOCAB_SIZE,
        "hidden_size": size,
        "intermediate_size": 2 * size,
        "initializer_range": 0.6 * size**-0.5,
        "num_hidden_layers": 4,
        "num_attention_heads": heads,
        "num_key_value_heads": heads // 4,
    }
    if architecture == "llama":
        return LlamaConfig(**common, head_dim=head_dim // 4)
    return Qwen3_5TextConfig(
        **common,
        head_dim=head_dim,
        layer_types=["linear_attention", "full_attention"] * 2,
        linear_num_key_heads=heads if ON_GPU else 2,
        linear_num_value_heads=2 * heads if ON_GPU else 4,
        linear_key_head_dim=head_dim // 2,
        linear_value_head_dim=head_dim // 2,
    )


def build_settings(**changes):
    defaults = {"lr": 0.003, "max_grad_norm": 1.0, "tokens_per_pass": 4096, "gradient_checkpointing": False}
    return SimpleNamespace(rank=8, alpha=None, **defaults | changes)


@pytest.fixture(scope="module", params=["llama", "qwen"])
def directory(request, tmp_path_factory):
    """A model with an adapter. Default values of A_log, norms and lora_B would hide errors."""
    directory = tmp_path_factory.mktemp(request.param)
    torch.manual_seed(0)
    hf_model = AutoModelForCausalLM.from_config(build_config(request.param), dtype=torch.bfloat16)
    for name, parameter in hf_model.named_parameters():
        if name.endswith("A_log"):
            parameter.data.uniform_(-6, -2)
        elif "norm" in name:
            parameter.data += 0.2 * torch.randn_like(parameter)
    hf_model.save_pretrained(directory)
    hf_model = add_adapter(hf_model, build_settings(), seed=0)
    for name, parameter in hf_model.named_parameters():
        if "lora_B" in name:
            parameter.data.normal_(std=0.05)
    hf_model.save_pretrained(directory / "adapter")
    return directory


@pytest.fixture
def load_model(directory, monkeypatch):
    if not ON_GPU:
        install_reference_kernels(monkeypatch)

    def load(dtype, quantization=None):
        hf_model = load_hf_model(SimpleNamespace(dtype=dtype, quantization=quantization), directory)
        return LanguageModel(load_adapter(hf_model, directory / "adapter"), NO_TOKENIZER)

    return load


@pytest.fixture
def reference(directory):
    hf_model = AutoModelForCausalLM.from_pretrained(directory, dtype=torch.float32)
    return PeftModel.from_pretrained(
        hf_model, directory / "adapter", is_trainable=True, torch_device="cpu"
    ).eval()


def sample_token_ids(count, seed):
    return random.Random(seed).choices(range(VOCAB_SIZE), k=count)


def build_examples():
    """Two trees of up to three levels, with segments both shorter than the convolution and longer than a chunk."""
    trunk = sample_token_ids(110, 0)
    branches = [(20, 2), (20, 70), (100, 3), (100, 9), (110, 5)]
    examples = [
        Example.completion(trunk[:depth], sample_token_ids(length, seed))
        for seed, (depth, length) in enumerate(branches, 1)
    ]
    return [*examples, Example.completion(sample_token_ids(5, 8), sample_token_ids(12, 9), 1000)]


def backpropagate_stock_loss(hf_model, examples):
    losses = []
    for example in examples:
        token_ids = torch.tensor(example.tokens, device=hf_model.device)
        indices = torch.tensor(example.supervised_indices, device=hf_model.device)
        logits = hf_model(input_ids=token_ids[None], use_cache=False).logits[0, indices - 1]
        losses.append(torch.nn.functional.cross_entropy(logits.float(), token_ids[indices], reduction="none"))
    (loss := torch.cat(losses).mean()).backward()
    return loss.item()


def compute_error(actual, expected):
    return float((actual.float().cpu() - expected.cpu()).norm() / expected.norm())


def flatten_gradients(hf_model):
    return torch.cat(
        [parameter.grad.flatten() for parameter in hf_model.parameters() if parameter.requires_grad]
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("changes", [{}, {"tokens_per_pass": 1}, {"gradient_checkpointing": True}], ids=str)
def test_loss_and_gradient_equal_stock_model(load_model, reference, dtype, changes, record_property):
    expected_loss = backpropagate_stock_loss(reference, build_examples())
    model = load_model(dtype)
    loss = Trainer(model, build_settings(**changes)).backward(build_examples())
    error = compute_error(flatten_gradients(model.hf_model), flatten_gradients(reference))
    record_property("gradient_error", error)
    assert loss == pytest.approx(expected_loss, rel=TOLERANCES[dtype] / 10)
    assert error < TOLERANCES[dtype]


@pytest.mark.skipif(not ON_GPU, reason="the reference kernels add nothing to test_trainer.py's NF4 test")
def test_nf4_gradient_and_logits_equal_stock_nf4_model(load_model, directory, record_property):
    settings = SimpleNamespace(dtype="bfloat16", quantization="nf4")
    stock_model = load_adapter(load_hf_model(settings, directory), directory / "adapter").eval()
    backpropagate_stock_loss(stock_model, build_examples())
    model = load_model("bfloat16", "nf4")
    Trainer(model, build_settings()).backward(build_examples())
    error = compute_error(flatten_gradients(model.hf_model), flatten_gradients(stock_model))
    record_property("gradient_error", error)
    assert error < TOLERANCES["bfloat16"]
    assert measure_generation_error(LLMEngine(model, 3), stock_model) < TOLERANCES["bfloat16"]


def play_episode(seed):
    """Three turns after a shared header. The last turn replaces the history, as when the window overflows."""
    header = context = sample_token_ids(40, 0)
    for turn in range(3):
        page = sample_token_ids(1 + 29 * seed % 75, 10 * seed + turn)
        prompt = (context if turn < 2 else header) + page
        output = yield Request(prompt, 2 + (seed + turn) % 5, None, shared_prefix_length=len(header))
        context = prompt + output.token_ids


@torch.no_grad()
def measure_generation_error(engine, stock_model):
    """Return the largest error in the logits at the last token of any slot in any pass."""
    model, errors = engine.model, []
    compute_hidden_states = model.compute_hidden_states
    extend, slot_feeds = engine.cache.extend, {}

    def record_feeds(feeds):
        slot_feeds.clear()
        slot_feeds.update(feeds)
        return extend(feeds)

    def compare_logits(token_ids, positions, cache, rows):
        hidden_states = compute_hidden_states(token_ids, positions, cache, list(range(len(token_ids))))
        slot_states = hidden_states.split([len(feed) for feed in slot_feeds.values()])
        for index, states in zip(slot_feeds, slot_states, strict=True):
            context = torch.tensor(cache.slots[index].tokens, device=stock_model.device)
            expected = stock_model(input_ids=context[None], use_cache=False).logits[0, -1].float()
            errors.append(compute_error(model.head(states[-1:])[0], expected))
        return hidden_states[rows]

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(engine.cache, "extend", record_feeds)
        monkeypatch.setattr(model, "compute_hidden_states", compare_logits)
        engine.run(map(play_episode, range(len(engine.cache.slots) + 1)))
    return float(torch.tensor(errors).max())  # unlike max(), this propagates NaN


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("slot_count", [1, 6])
def test_generation_logits_equal_stock_model(
    load_model, reference, monkeypatch, dtype, slot_count, record_property
):
    monkeypatch.setattr(graph_cache, "CAPACITY_STEP", 64)  # the cache grows while sequences are in it
    error = measure_generation_error(LLMEngine(load_model(dtype), slot_count), reference)
    record_property("logit_error", error)
    assert error < TOLERANCES[dtype]


def test_generation_follows_updates_and_disabled_adapter(load_model, reference):
    model, tolerance = load_model(DTYPES[0]), TOLERANCES[DTYPES[0]]
    engine, trainer = LLMEngine(model, 1), Trainer(model, build_settings())
    assert measure_generation_error(engine, reference) < tolerance
    with engine.disable_adapter(), reference.disable_adapter():
        assert measure_generation_error(engine, reference) < tolerance
    trainer.step(build_examples(), "test")
    assert measure_generation_error(engine, reference) > tolerance
    reference.load_state_dict(trainer.copy_trainable_weights(), strict=False)
    assert measure_generation_error(engine, reference) < tolerance


def test_supported_model_uses_graph_cache(load_model):
    model = load_model(DTYPES[0])
    assert isinstance(model.create_cache(1), graph_cache.GraphCache) == (
        support.has_fla() or not model.recurrent
    )


@pytest.mark.skipif(ON_GPU and not support.has_fla(), reason="Qwen3.5 takes the GPU path only with fla")
def test_load_check_rejects_graph_that_replays_stale_output(load_model, monkeypatch):
    outputs = {}
    stale_runner = SimpleNamespace(run_graph=lambda key, function: outputs.setdefault(key, function()))
    monkeypatch.setattr(graph_cache, "GraphRunner", lambda device: stale_runner)
    with pytest.raises(InputError, match="exceeds the tolerance"):
        load_model(DTYPES[0])


def test_missing_fla_selects_generic_path_and_logs_warning(load_model, monkeypatch, caplog):
    monkeypatch.setattr(support, "has_fla", lambda: False)
    model = load_model(DTYPES[0])
    assert isinstance(model.create_cache(1), graph_cache.GraphCache) != model.recurrent
    assert ("`gpu` extra" in caplog.text) == model.recurrent


def test_prefill_rows_have_few_sizes_and_little_padding():
    sizes = {row_count: round_up_rows(row_count) for row_count in range(1, 8193)}
    assert len(set(sizes.values())) == 24
    assert all(0 <= size - row_count < max(64, row_count / 4) for row_count, size in sizes.items())
