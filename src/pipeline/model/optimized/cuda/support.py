"""Decides whether a model takes the GPU path."""

import logging
from importlib.util import find_spec
from typing import Any

import torch

from pipeline.model.optimized.mixers import is_rotary

# Their forward passes never synchronize with the host, which a CUDA graph requires.
MODEL_TYPES = ("llama", "qwen3_5_text")
MAX_HEAD_SIZE = 256  # flash attention's limit

logger = logging.getLogger(__name__)


def has_flash_attention(decoder: Any) -> bool:
    return (
        decoder.device.type == "cuda"
        and decoder.dtype == torch.bfloat16
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(decoder.device) >= (8, 0)
    )


def has_fla() -> bool:
    return find_spec("fla") is not None


def supports_cuda_path(decoder: Any) -> bool:
    config = decoder.config
    if config.model_type not in MODEL_TYPES or not has_flash_attention(decoder):
        return False
    if config.model_type == "qwen3_5_text" and not has_fla():
        logger.warning(
            "flash-linear-attention is not installed, so DeltaNet is slow: install the `gpu` extra"
        )
        return False
    return (
        is_rotary(decoder.rotary_emb)
        and config.hidden_act == "silu"
        and config.head_dim <= MAX_HEAD_SIZE
        and config.head_dim % 8 == 0
    )
