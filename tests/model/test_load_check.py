"""The load check accepts rounding errors and rejects a wrong forward pass."""

import pytest
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from pipeline.common.errors import InputError
from pipeline.model.language_model import LanguageModel
from pipeline.model.optimized import fused_llama
from pipeline.model.optimized.prefix_tree import PrefixTree
from pipeline.model.tokenization.tokenizer import Tokenizer
from tests.support import load_language_model, load_reference_model

pytestmark = pytest.mark.parametrize("dtype", ["float32", "bfloat16"])


def ignore_branches(tree):
    """Chain the segments, so that each also attends to its siblings."""
    for index, segment in enumerate(tree.segments[1:]):
        segment.parent = index


def drop_prefix(tree):
    for segment in tree.segments:
        segment.parent = None


def number_rows_consecutively(tree):
    tree.positions = list(range(len(tree.tokens)))


@pytest.mark.parametrize(
    ("architecture", "corrupt_tree"),
    [
        ("llama", ignore_branches),
        ("llama", drop_prefix),
        ("llama", number_rows_consecutively),
        ("qwen", ignore_branches),
        ("qwen", drop_prefix),
    ],
)
def test_wrong_layout_is_rejected(model_directories, monkeypatch, dtype, architecture, corrupt_tree):
    def build_corrupt_tree(examples):
        corrupt_tree(tree := PrefixTree(examples))
        return tree

    monkeypatch.setattr("pipeline.model.load_check.PrefixTree", build_corrupt_tree)
    with pytest.raises(InputError, match="exceeds the tolerance"):
        load_language_model(model_directories[architecture], dtype=dtype)


def test_error_in_fused_path_is_rejected(llama_directory, monkeypatch, dtype):
    monkeypatch.setattr(fused_llama, "apply_swiglu", lambda x: torch.mul(*x.chunk(2, 1)))
    with pytest.raises(InputError, match="exceeds the tolerance"):
        load_language_model(llama_directory, dtype=dtype)


@pytest.mark.parametrize("seed", range(3))
def test_model_that_amplifies_rounding_errors_is_accepted(llama_directory, dtype, seed):
    config = LlamaConfig(
        vocab_size=384,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=8,
        num_attention_heads=4,
        initializer_range=0.5,
    )
    torch.manual_seed(seed)
    hf_model = AutoModelForCausalLM.from_config(config, dtype=getattr(torch, dtype)).requires_grad_(False)
    LanguageModel(hf_model, Tokenizer(llama_directory))


def test_adapter_weights_are_ignored_and_stay_trainable(llama_directory, dtype):
    hf_model = load_reference_model(llama_directory, dtype=dtype)
    trainable = [parameter for parameter in hf_model.parameters() if parameter.requires_grad]
    for parameter in trainable:
        parameter.data.fill_(torch.nan)
    LanguageModel(hf_model, Tokenizer(llama_directory))
    assert all(parameter.requires_grad for parameter in trainable)
