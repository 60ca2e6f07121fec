"""Supervised training: a schedule of batches, with early stopping on the validation loss."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pipeline.common.progress import track_progress
from pipeline.model.tokenization.stream import Example

if TYPE_CHECKING:  # planning imports this module, and must not import torch
    from pipeline.model.training.checkpoint import CheckpointManager
    from pipeline.model.training.trainer import Trainer


@dataclass
class Batch:
    phase: str
    examples: Callable[[], list[Example]]  # built on demand: a large schedule would not fit in memory
    check: bool = False  # compute the validation loss after this batch


def compute_lr_multiplier(step: int, step_count: int, warmup_share: float) -> float:
    """Linear warm-up, then linear decay."""
    warmup_steps = math.ceil(step_count * warmup_share)
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    return (step_count - step) / (step_count - warmup_steps)


def fit(
    trainer: "Trainer",
    batches: Sequence[Batch],
    validation: list[Example],
    checkpoint: "CheckpointManager",
    patience: int | None,
) -> None:
    """Train, then load the weights with the lowest validation loss. `patience=None` runs every batch."""
    first_update_index = len(trainer.updates)
    best_weights = None
    section = checkpoint.open_section("fit")
    if state := section.load():
        trainer.load_state_dict(state["trainer"])
        if state["finished"]:
            return
        best_weights = state["best_weights"]

    def get_state() -> dict[str, Any]:
        return {"trainer": trainer.state_dict(), "best_weights": best_weights, "finished": False}

    first_step = len(trainer.updates) - first_update_index
    for step in track_progress(range(first_step, len(batches)), "training", "update"):
        batch = batches[step]
        lr_multiplier = compute_lr_multiplier(step, len(batches), trainer.settings.warmup_share)
        latest_update = trainer.step(batch.examples(), batch.phase, lr_multiplier)
        if batch.check or step == len(batches) - 1:
            latest_update.validation_loss = trainer.compute_mean_loss(validation)
            losses = [
                update.validation_loss
                for update in trainer.updates[first_update_index:]
                if update.validation_loss is not None
            ]
            evaluations_since_best = len(losses) - 1 - losses.index(min(losses))
            if evaluations_since_best == 0:
                best_weights = trainer.copy_trainable_weights()
                for update in trainer.updates:
                    update.kept = update is latest_update
            elif patience is not None and evaluations_since_best >= patience:
                break
        section.maybe_save_checkpoint(get_state)
    if best_weights is not None:
        trainer.load_trainable_weights(best_weights)
    section.set_state({"trainer": trainer.state_dict(), "finished": True})
