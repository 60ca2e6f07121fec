"""The training rows. Every update has new lengths, and the first one is not timed."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook

from benchmarks.gpu.measurement import Measurement, build_row, get_peak_gib, read_clock
from benchmarks.gpu.random_model import NO_TOKENIZER, build_random_model, build_training_settings
from benchmarks.gpu.trl_peer import is_trl_installed, train_with_trl
from benchmarks.gpu.workload import Scale, build_branched_batch, build_et_batch
from pipeline.model.language_model import LanguageModel
from pipeline.model.tokenization.stream import Example
from pipeline.model.training.trainer import Trainer

MAX_LOSS_ERROR, MAX_GRADIENT_ERROR = 0.002, 0.1  # relative, in bfloat16
GRADIENT_STRIDE = 101  # every 101st value of each gradient is compared

Batches = list[list[Example]]


def train_with_ours(
    hf_model: Any, settings: Any, batches: Batches, on_step_end: Callable[[], None]
) -> list[float | None]:
    trainer, losses = Trainer(LanguageModel(hf_model, NO_TOKENIZER), settings), []
    for batch in batches:
        losses.append(trainer.step(batch, "benchmark").loss)
        on_step_end()
    return losses


def measure_training(
    scale: Scale, batches: Batches, train: Callable[..., Any], gradient_checkpointing: bool = False
) -> Measurement:
    """The outputs are each update's loss, and a sample of the first update's gradient."""
    hf_model = build_random_model(scale)
    gradients: list[Tensor] = []
    end_times: list[float] = []

    def sample_gradients(*_: Any) -> None:
        if not gradients:
            trainable = [parameter for parameter in hf_model.parameters() if parameter.requires_grad]
            gradients.extend(
                parameter.grad.flatten()[::GRADIENT_STRIDE].cpu().clone() for parameter in trainable
            )

    settings = build_training_settings(scale, gradient_checkpointing)
    with register_optimizer_step_pre_hook(sample_gradients):
        losses = train(hf_model, settings, batches, lambda: end_times.append(read_clock()))
    token_count = sum(len(example.tokens) for batch in batches[1:] for example in batch)
    outputs = torch.tensor(losses), torch.cat(gradients)
    return Measurement(end_times[-1] - end_times[0], token_count, get_peak_gib(), outputs)


def compare_outputs(ours: Measurement, peer: Measurement) -> dict[str, Any]:
    (losses, gradient), (peer_losses, peer_gradient) = ours.outputs, peer.outputs
    loss_error = float((losses / peer_losses - 1).abs().max())
    gradient_error = float((gradient - peer_gradient).norm() / peer_gradient.norm())
    agrees = loss_error < MAX_LOSS_ERROR and gradient_error < MAX_GRADIENT_ERROR
    return {"loss_error": loss_error, "gradient_error": gradient_error, "agrees": agrees}


def run_training_rows(scale: Scale) -> Iterator[dict[str, Any]]:
    et_batches = [build_et_batch(scale, seed) for seed in range(1 + scale.timed_update_count)]
    branched_batches = [
        build_branched_batch(scale, seed) for seed in range(1 + scale.timed_update_count // 2)
    ]
    workloads = {"et training": (et_batches, 1.5), "branched training": (branched_batches, 4)}
    # Ours runs first, since Liger patches transformers for the rest of the process.
    ours = {
        name: measure_training(scale, batches, train_with_ours) for name, (batches, _) in workloads.items()
    }
    checkpointed = measure_training(scale, et_batches, train_with_ours, gradient_checkpointing=True)
    row = build_row(
        "et training with gradient checkpointing", "ours without", None, checkpointed, ours["et training"]
    )
    yield row | compare_outputs(checkpointed, ours["et training"])
    for name, (batches, target) in workloads.items():
        for peer_name, tuned in (("TRL", False), ("TRL, tuned", True)):
            if is_trl_installed():
                peer = measure_training(scale, batches, partial(train_with_trl, tuned=tuned))
                yield build_row(name, peer_name, target, ours[name], peer) | compare_outputs(ours[name], peer)
            else:
                yield build_row(name, peer_name, target, ours[name], None)
