"""Causal architectures other than the two that the presets use."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from pipeline.common.errors import InputError
from pipeline.model.generation.engine import LLMEngine
from pipeline.model.generation.requests import Request, request_completion
from pipeline.model.language_model import LanguageModel
from pipeline.model.settings import TrainingSettings
from pipeline.model.tokenization.stream import Example
from pipeline.model.tokenization.tokenizer import Tokenizer
from pipeline.model.training.trainer import Trainer
from tests.support import (
    compute_reference_loss,
    flatten_gradients,
    generate_random_tokens,
    load_language_model,
    load_reference_model,
)
from tests.tiny import write_tokenizer

CONFIG = {
    "vocab_size": 384,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": 0,
    "eos_token_id": 0,
}


def build_hf_model(architecture, **changes):
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **CONFIG | changes))


@pytest.mark.parametrize(
    "architecture", ["qwen2", "qwen3", "mistral", "phi3", "gemma3_text", "gpt2", "gpt_neox", "olmo2"]
)
def test_gradients_and_greedy_decoding_equal_stock_model(tmp_path, architecture):
    build_hf_model(architecture).save_pretrained(tmp_path)
    write_tokenizer(tmp_path)
    reference, model = load_reference_model(tmp_path), load_language_model(tmp_path)
    examples = [
        Example.completion(generate_random_tokens(20, 0), generate_random_tokens(3 + seed, seed))
        for seed in (1, 2)
    ]
    compute_reference_loss(reference, examples).backward()
    Trainer(model, TrainingSettings()).backward(examples)
    torch.testing.assert_close(
        flatten_gradients(model.hf_model), flatten_gradients(reference), rtol=1e-3, atol=1e-4
    )
    outputs = LLMEngine(model, 2).run(
        request_completion(Request(example.tokens, 4, None)) for example in examples
    )
    for example, output in zip(examples, outputs, strict=True):
        logits = reference(input_ids=torch.tensor([example.tokens + output.token_ids])).logits[0]
        assert logits[len(example.tokens) - 1 : -1].argmax(-1).tolist() == output.token_ids


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("architecture", "changes"),
    [("cohere", {}), ("granite", {"logits_scaling": 1.001}), ("gemma2", {}), ("mamba", {})],
)
def test_architecture_with_wrong_logits_is_rejected(llama_directory, architecture, changes, dtype):
    with pytest.raises(InputError, match=f"'{architecture}' architecture is not supported"):
        LanguageModel(build_hf_model(architecture, **changes).to(dtype), Tokenizer(llama_directory))


def test_sequence_longer_than_sliding_window_is_rejected(llama_directory):
    model = LanguageModel(build_hf_model("mistral", sliding_window=16), Tokenizer(llama_directory))
    with pytest.raises(InputError, match="has 20 tokens, but this model attends within 16 tokens"):
        LLMEngine(model, 1).run([request_completion(Request(generate_random_tokens(20, 0), 1))])
