"""Loads a model and its adapter, and runs its forward pass over packed sequences."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from torch import Tensor
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, GradientCheckpointingLayer

from pipeline.common.errors import InputError
from pipeline.model.load_check import LoadCheck
from pipeline.model.optimized import linear, mixers
from pipeline.model.optimized.cuda.graph_cache import GraphCache
from pipeline.model.optimized.cuda.lora import CastAdapters
from pipeline.model.optimized.cuda.qwen import patch_qwen_layers
from pipeline.model.optimized.cuda.support import supports_cuda_path
from pipeline.model.optimized.cuda.tree_layout import CudaTreeLayout
from pipeline.model.optimized.fused_llama import FusedLlama
from pipeline.model.optimized.kv_cache import KVCache
from pipeline.model.optimized.offline_imports import import_bitsandbytes_offline
from pipeline.model.optimized.prefix_tree import PrefixTree
from pipeline.model.tokenization.tokenizer import Tokenizer

if TYPE_CHECKING:  # the GPU benchmark runs without pydantic
    from pipeline.model.settings import ModelSettings, TrainingSettings


def require_gpus(gpu_count: int) -> None:
    """Raise InputError unless PyTorch can run a kernel on a GPU, and finds at least `gpu_count` of them."""
    if not gpu_count:
        return
    try:
        # Unlike is_available(), this raises with the cause, and detects a build without kernels for the GPU.
        torch.ones(1, device="cuda").add(1).item()
    except (AssertionError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
    else:
        if torch.cuda.device_count() >= gpu_count:
            return
        cause = f"it finds only {torch.cuda.device_count()}"
    raise InputError(
        f"this job was given gpu={gpu_count}, which PyTorch {torch.__version__} cannot use: {cause} "
        f"(CUDA_VISIBLE_DEVICES={os.environ.get('CUDA_VISIBLE_DEVICES')}). "
        "Check the driver and the PyTorch build, or run on CPUs with `--resources gpu=0`"
    )


def select_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def select_dtype(name: str) -> torch.dtype:
    """Resolve "auto" to bfloat16 where the hardware has instructions for it, and to float32 elsewhere."""
    if name != "auto":
        return getattr(torch, name)
    if torch.cuda.is_available():
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = any(torch.cpu.get_capabilities().get(flag) for flag in ("avx512_bf16", "amx_bf16"))
    return torch.bfloat16 if has_bfloat16 else torch.float32


def load_hf_model(settings: "ModelSettings", model_directory: Path) -> Any:
    """Return the frozen stock model. The dtype is set on loading, since a cast would round the RoPE frequencies."""
    dtype = select_dtype(settings.dtype)
    options = {}
    if settings.quantization:
        import_bitsandbytes_offline()
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
        )
    hf_model = AutoModelForCausalLM.from_pretrained(
        model_directory, dtype=dtype, device_map=select_device(), **options
    )
    for module in hf_model.modules():
        # With this flag, a forward pass in eval mode repacks the weights and corrupts every later gradient.
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
    return hf_model.requires_grad_(False)


def add_adapter(hf_model: Any, training: "TrainingSettings", seed: int) -> Any:
    import_bitsandbytes_offline()
    torch.manual_seed(seed)
    config = LoraConfig(
        r=training.rank,
        lora_alpha=training.alpha or 2 * training.rank,
        target_modules="all-linear",  # Llama's layer names would miss every DeltaNet projection
        task_type="CAUSAL_LM",
    )
    return get_peft_model(hf_model, config)


def load_adapter(hf_model: Any, adapter_directory: Path) -> Any:
    import_bitsandbytes_offline()
    return PeftModel.from_pretrained(hf_model, adapter_directory, is_trainable=True)


class LanguageModel:
    """Patches a transformers or peft model, which afterwards runs only through `compute_hidden_states`."""

    def __init__(self, hf_model: Any, tokenizer: Tokenizer) -> None:
        self.hf_model = hf_model.eval()
        self.tokenizer = tokenizer
        self.device: torch.device = hf_model.device
        self.version = 0  # incremented when the weights change, which invalidates every cache
        base_model = hf_model.get_base_model() if isinstance(hf_model, PeftModel) else hf_model
        self.config = base_model.config
        self.decoder = base_model.base_model
        self.head = base_model.get_output_embeddings()
        modules = list(base_model.modules())
        self.recurrent = any(map(mixers.is_delta_net, modules))
        self._has_rotary_embedding = any(map(mixers.is_rotary, modules))
        self._layers = [module for module in modules if isinstance(module, GradientCheckpointingLayer)]
        self._gradient_checkpointing = False
        self._adapter_enabled = True
        self._output_rows: Tensor | None = None  # None selects all rows
        if self.device.type == "cuda":
            # cuDNN's attention builds an execution plan for each new shape, and most passes have a new shape.
            torch.backends.cuda.enable_cudnn_sdp(False)

        # The check runs without the adapter: it tests the architecture, whatever the adapter's weights are.
        with torch.no_grad(), self.disable_adapter():
            load_check = LoadCheck(base_model)
        mixers.patch_token_mixers(base_model)
        self._patch_last_mlp()
        linear.patch_linear_layers(base_model)
        self._fused_llama = FusedLlama(self.decoder) if FusedLlama.supports_decoder(self.decoder) else None
        self._uses_cuda_path = supports_cuda_path(self.decoder)
        if self._uses_cuda_path:
            self._cast_adapters = CastAdapters(self.decoder)
            if self.recurrent:
                patch_qwen_layers(self.decoder)
        with torch.no_grad(), self.disable_adapter():
            # Only the GPU path has kernels that generation uses and training does not.
            cache = self.create_cache(2) if self._uses_cuda_path else None
            load_check.validate_forward(lambda *inputs: self.head(self.compute_hidden_states(*inputs)), cache)

    def _patch_last_mlp(self) -> None:
        """Compute the last layer's MLP only at the rows whose output is used."""
        if (mlp := getattr(self._layers[-1], "mlp", None) if self._layers else None) is None:
            return
        stock_forward = mlp.forward

        def forward(x: Tensor) -> Tensor:
            if (rows := self._output_rows) is None:
                return stock_forward(x)
            output = torch.zeros_like(x)
            return output.index_copy(1, rows, stock_forward(x[:, rows])) if len(rows) else output

        mlp.forward = forward

    def create_cache(self, slot_count: int) -> KVCache:
        if self._uses_cuda_path:
            return GraphCache(slot_count, self.decoder, self.device)
        return KVCache(slot_count, self.recurrent, self.device)

    def compute_hidden_states(
        self, token_ids: list[int], positions: list[int], layout: PrefixTree | KVCache, rows: list[int]
    ) -> Tensor:
        """Return the final hidden states at `rows` of the packed `token_ids`. A cache is from `create_cache`."""
        if not self._has_rotary_embedding and max(positions) >= self.config.max_position_embeddings:
            raise InputError(
                f"position {max(positions)} is past this model's {self.config.max_position_embeddings} positions: "
                "lower agent.window, and set `clock: false`"
            )
        if self._uses_cuda_path:
            self._cast_adapters.refresh_copies(self.version)
        if isinstance(layout, GraphCache):
            self._output_rows = None  # a graph's shapes are static
            forward = partial(self._run_decoder, layout)
            return layout.run_pass(forward, token_ids, positions, rows, self._adapter_enabled)
        input_ids, position_ids = torch.tensor([token_ids, positions], device=self.device).split(1)
        if self._fused_llama and not (self._gradient_checkpointing and torch.is_grad_enabled()):
            return self._fused_llama(input_ids, position_ids, layout, rows, self.version)
        self._output_rows = torch.tensor(sorted(set(rows)), dtype=torch.long, device=self.device)
        if self._uses_cuda_path and isinstance(layout, PrefixTree):
            return self._run_decoder(CudaTreeLayout(layout, self.device), input_ids, position_ids)[rows]
        return self._run_decoder(layout, input_ids, position_ids)[rows]

    def _run_decoder(self, layout: object, input_ids: Tensor, position_ids: Tensor) -> Tensor:
        output = self.decoder(input_ids=input_ids, position_ids=position_ids, use_cache=False, layout=layout)
        return output.last_hidden_state.squeeze(0)

    def enable_gradient_checkpointing(self) -> None:
        """Recompute each layer in the backward pass. Dropout stays off."""
        self.decoder.activation_checkpointing_enable({"use_reentrant": False})
        self._gradient_checkpointing = True
        self.decoder.disable_input_require_grads()
        for layer in self._layers:
            layer.training = True

    @contextmanager
    def disable_adapter(self) -> Iterator[None]:
        """Run the base model within this context."""
        if not isinstance(self.hf_model, PeftModel):
            yield
            return
        self.version += 1
        was_enabled, self._adapter_enabled = self._adapter_enabled, False
        try:
            with self.hf_model.disable_adapter():
                yield
        finally:
            self._adapter_enabled = was_enabled
            self.version += 1
