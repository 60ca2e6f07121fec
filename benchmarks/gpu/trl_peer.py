"""TRL's SFTTrainer at its fastest settings for one GPU."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import torch
from peft.helpers import disable_input_dtype_casting
from tokenizers import Tokenizer, models
from torch import Tensor
from transformers import PreTrainedTokenizerFast, PrinterCallback, TrainerCallback

from pipeline.model.tokenization.stream import Example


def is_trl_installed() -> bool:
    """On a GPU the peer includes Liger and flash-linear-attention."""
    modules = ["trl", "liger_kernel", "fla"] if torch.cuda.is_available() else ["trl"]
    return all(map(find_spec, modules))


@contextmanager
def patch_delta_net_kernels() -> Iterator[None]:
    """Give the stock model flash-linear-attention's convolution and gated normalization.

    transformers takes fused ones only from causal-conv1d, which must be compiled, and from the Hub.
    """
    from fla.modules.causal_conv1d import causal_conv1d
    from fla.modules.norm.fused_norm_gate import rms_norm_gated
    from transformers.models.qwen3_5 import modeling_qwen3_5 as qwen

    def convolve(x: Tensor, weight: Tensor, bias: None, activation: str, **_: Any) -> Tensor:
        return causal_conv1d(x.mT, weight, bias, activation=activation)[0].mT

    def normalize(module: Any, x: Tensor, gate: Tensor) -> Tensor:
        return rms_norm_gated(x, gate, module.weight, None, eps=module.variance_epsilon)

    with (
        patch.object(qwen, "causal_conv1d_fn", convolve),
        patch.object(qwen.Qwen3_5RMSNormGated, "forward", normalize),
    ):
        yield


def train_with_trl(
    hf_model: Any, settings: Any, batches: list[list[Example]], on_step_end: Callable[[], None], tuned: bool
) -> list[float]:
    """Return each update's loss. `tuned` adds speed-ups that TRL has no setting for."""
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    class StepCallback(TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            on_step_end()

    rows = [
        {
            "input_ids": example.tokens,
            "labels": [
                token if weight else -100
                for token, weight in zip(example.tokens, example.weights, strict=True)
            ],
        }
        for batch in batches
        for example in batch
    ]
    vocabulary = Tokenizer(models.WordLevel({"<pad>": 0, "<eos>": 1}, unk_token="<pad>"))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=vocabulary, pad_token="<pad>", eos_token="<eos>")
    on_gpu = torch.cuda.is_available()
    # PyTorch then selects its flash attention kernel; cuDNN's would build a plan for each new length.
    torch.backends.cuda.enable_cudnn_sdp(False)
    with (
        tempfile.TemporaryDirectory() as output_directory,
        patch_delta_net_kernels() if tuned and on_gpu else nullcontext(),
        disable_input_dtype_casting(hf_model, active=tuned),
    ):
        arguments = SFTConfig(
            output_directory,
            per_device_train_batch_size=1,  # no padding
            gradient_accumulation_steps=len(batches[0]),
            activation_checkpointing=False,
            use_liger_kernel=on_gpu,
            bf16=on_gpu,
            use_cpu=not on_gpu,
            num_train_epochs=1,
            learning_rate=settings.lr,
            max_grad_norm=settings.max_grad_norm,
            lr_scheduler_type="constant",
            train_sampling_strategy="sequential",
            max_length=None,
            dataset_kwargs={"skip_prepare_dataset": True},
            logging_steps=1,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        trainer = SFTTrainer(
            hf_model,
            arguments,
            train_dataset=Dataset.from_list(rows),
            processing_class=tokenizer,
            callbacks=[StepCallback()],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
