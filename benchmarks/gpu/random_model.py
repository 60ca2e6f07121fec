"""A Qwen3.5 model and a LoRA adapter with seeded random weights."""

import gc
from types import SimpleNamespace
from typing import Any

import torch
from transformers import AutoModelForCausalLM, Qwen3_5TextConfig

from benchmarks.gpu.workload import Scale
from pipeline.model.language_model import add_adapter, select_device

DIMENSIONS = {  # Qwen3.5-9B's, then tiny ones
    "hidden_size": (4096, 64),
    "intermediate_size": (12288, 128),
    "num_hidden_layers": (32, 4),
    "num_attention_heads": (16, 2),
    "num_key_value_heads": (4, 1),
    "head_dim": (256, 32),
    "linear_num_key_heads": (16, 2),
    "linear_num_value_heads": (32, 4),
    "linear_key_head_dim": (128, 16),
    "linear_value_head_dim": (128, 16),
}
NO_TOKENIZER = SimpleNamespace(decode=lambda token_ids: "", stop_tokens=())


def build_training_settings(scale: Scale, gradient_checkpointing: bool = False) -> Any:
    """The fields of TrainingSettings that are read here; that class needs pydantic."""
    return SimpleNamespace(
        rank=scale.rank,
        alpha=scale.rank,
        lr=1e-5,
        max_grad_norm=1.0,
        tokens_per_pass=scale.window,
        gradient_checkpointing=gradient_checkpointing,
    )


def release_memory() -> None:
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def build_random_model(scale: Scale) -> Any:
    """Every call returns the same weights."""
    release_memory()
    dimensions = {name: sizes[scale.tiny] for name, sizes in DIMENSIONS.items()}
    config = Qwen3_5TextConfig(vocab_size=scale.vocab_size, **dimensions)
    device = select_device()
    torch.manual_seed(0)
    with device:
        dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
        hf_model = AutoModelForCausalLM.from_config(config, dtype=dtype).requires_grad_(False)
        hf_model = add_adapter(hf_model, build_training_settings(scale), seed=0)
    # The default initialization would hide errors: lora_B is zero, and DeltaNet's state decays within a token.
    for name, parameter in hf_model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.005)
        elif name.endswith("A_log"):
            torch.nn.init.uniform_(parameter, -7, 0)
    return hf_model.eval()
