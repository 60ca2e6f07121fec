"""TRL's SFTTrainer on pre-tokenized examples. TRL comes with the `peers` extra."""

import time
from typing import Any

import torch
from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback
lazy from trl import SFTConfig, SFTTrainer

from pipeline.model.tokenization.stream import Example

IGNORE_INDEX = -100


class StepTimer(TrainerCallback):
    def __init__(self) -> None:
        self.end_times: list[float] = []

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.end_times.append(time.perf_counter())


def _build_dataset_row(example: Example) -> dict[str, list[int]]:
    pairs = zip(example.tokens, example.weights, strict=True)
    return {
        "input_ids": example.tokens,
        "labels": [token if weight else IGNORE_INDEX for token, weight in pairs],
    }


def train_with_trl(
    hf_model: Any, hf_tokenizer: Any, batches: list[list[Example]], lr: float, output_directory: str
) -> tuple[float, list[float]]:
    """Return the seconds for all batches but the first, and every batch's loss."""
    config = SFTConfig(
        output_directory,
        per_device_train_batch_size=1,  # no padding: TRL's fastest setting on a CPU
        gradient_accumulation_steps=len(batches[0]),
        num_train_epochs=1,
        learning_rate=lr,
        lr_scheduler_type="constant",
        train_sampling_strategy="sequential",
        activation_checkpointing=False,
        bf16=hf_model.dtype == torch.bfloat16,
        use_cpu=not torch.cuda.is_available(),
        max_length=None,
        dataset_kwargs={"skip_prepare_dataset": True},
        logging_steps=1,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    dataset = Dataset.from_list([_build_dataset_row(example) for batch in batches for example in batch])
    timer = StepTimer()
    trainer = SFTTrainer(
        hf_model, config, train_dataset=dataset, processing_class=hf_tokenizer, callbacks=[timer]
    )
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return timer.end_times[-1] - timer.end_times[0], losses
