"""The trainer that all methods share. They differ in their examples, schedule and loss function."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as distributed
from torch import Tensor

from pipeline.common.errors import InputError
from pipeline.model.language_model import LanguageModel
from pipeline.model.optimized.log_probs import compute_target_log_probs
from pipeline.model.optimized.prefix_tree import PrefixTree, split_micro_batches
from pipeline.model.tokenization.stream import Example
from pipeline.records import Update

if TYPE_CHECKING:  # the GPU benchmark runs without pydantic
    from pipeline.model.settings import TrainingSettings

# Maps the supervised tokens' log-probabilities and `Example.loss_inputs` to per-token losses.
type LossFunction = Callable[[Tensor, dict[str, Tensor]], Tensor]


def compute_nll_loss(log_probs: Tensor, loss_inputs: dict[str, Tensor]) -> Tensor:
    return -log_probs


class Trainer:
    def __init__(self, model: LanguageModel, settings: "TrainingSettings") -> None:
        self.model = model
        self.settings = settings
        self.parameters = {
            name: parameter
            for name, parameter in model.hf_model.named_parameters()
            if parameter.requires_grad
        }
        self.optimizer = torch.optim.AdamW(self.parameters.values(), settings.lr, weight_decay=0, fused=True)
        self.updates: list[Update] = []
        self._token_count = 0
        self.rank = distributed.get_rank() if distributed.is_initialized() else 0
        self.world_size = distributed.get_world_size() if distributed.is_initialized() else 1
        if settings.gradient_checkpointing:
            model.enable_gradient_checkpointing()

    def _forward(self, examples: Sequence[Example]) -> Tensor:
        tree = PrefixTree(examples)
        self._token_count += len(tree.tokens)
        hidden_states = self.model.compute_hidden_states(tree.tokens, tree.positions, tree, tree.rows)
        return compute_target_log_probs(hidden_states, tree.targets, self.model.head)

    def _iterate_micro_batches(self, examples: Sequence[Example]) -> Iterator[list[int]]:
        """Yield this process's micro-batches, as indices into `examples`."""
        # The lower limit spreads a small batch over all processes.
        tokens_per_process = math.ceil(sum(len(example.tokens) for example in examples) / self.world_size)
        max_tokens = min(self.settings.tokens_per_pass, tokens_per_process)
        return islice(split_micro_batches(examples, max_tokens), self.rank, None, self.world_size)

    def _all_reduce(self, values: Tensor) -> Tensor:
        if self.world_size > 1:
            distributed.all_reduce(values)
        return values

    @torch.no_grad()
    def compute_log_probs(self, examples: Sequence[Example]) -> list[list[float]]:
        """Return the log-probabilities of each example's supervised tokens."""
        sizes = [len(example.supervised_indices) for example in examples]
        log_probs = torch.zeros(sum(sizes), device=self.model.device)
        rows = log_probs.split(sizes)
        for indices in self._iterate_micro_batches(examples):
            output = self._forward([examples[index] for index in indices])
            for index, values in zip(indices, output.split([sizes[index] for index in indices]), strict=True):
                rows[index].copy_(values)
        return [row.tolist() for row in self._all_reduce(log_probs).split(sizes)]

    def compute_mean_loss(self, examples: Sequence[Example]) -> float:
        log_probs = [value for row in self.compute_log_probs(examples) for value in row]
        return -sum(log_probs) / len(log_probs)

    def backward(self, examples: Sequence[Example], loss: LossFunction = compute_nll_loss) -> float:
        """Accumulate the gradient of the weighted mean loss over all supervised tokens; return that loss."""
        total_weight = sum(sum(example.weights) for example in examples)
        total_loss = torch.zeros((), device=self.model.device)
        for indices in self._iterate_micro_batches(examples):
            batch = [examples[index] for index in indices]
            weights = total_loss.new_tensor(
                [weight for example in batch for weight in example.weights if weight]
            )
            loss_inputs = {
                name: total_loss.new_tensor(
                    [value for example in batch for value in example.loss_inputs[name]]
                )
                for name in batch[0].loss_inputs
            }
            batch_loss = (loss(self._forward(batch), loss_inputs) * weights).sum() / total_weight
            batch_loss.backward()
            total_loss += batch_loss.detach()
        if self.world_size > 1:
            for parameter in self.parameters.values():
                gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                parameter.grad = self._all_reduce(gradient)
        return float(self._all_reduce(total_loss))

    def step(
        self,
        examples: Sequence[Example],
        phase: str,
        lr_multiplier: float = 1.0,
        loss: LossFunction = compute_nll_loss,
    ) -> Update:
        """Take one optimizer step. Without supervised tokens, only record an Update with loss=None."""
        start_time = time.perf_counter()
        step_number = len(self.updates) + 1
        examples = [example for example in examples if any(example.weights)]
        loss_value, self._token_count = None, 0
        if examples:
            loss_value = self.backward(examples, loss)
            grad_norm = torch.nn.utils.clip_grad_norm_(self.parameters.values(), self.settings.max_grad_norm)
            if not math.isfinite(loss_value + float(grad_norm)):
                raise InputError(
                    f"update {step_number}: the loss ({loss_value}) or its gradient norm ({float(grad_norm)}) "
                    f"is not finite; lower `training.lr` (now {self.settings.lr}) "
                    "or set the model's `dtype: float32`"
                )
            self.optimizer.param_groups[0]["lr"] = self.settings.lr * lr_multiplier
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.model.version += 1
        token_count = int(self._all_reduce(torch.tensor(self._token_count, device=self.model.device)))
        supervised_count = sum(len(example.supervised_indices) for example in examples)
        seconds = time.perf_counter() - start_time
        self.updates.append(Update(step_number, phase, loss_value, token_count, supervised_count, seconds))
        return self.updates[-1]

    def copy_trainable_weights(self) -> dict[str, Tensor]:
        return {name: parameter.detach().to("cpu", copy=True) for name, parameter in self.parameters.items()}

    @torch.no_grad()
    def load_trainable_weights(self, weights: dict[str, Tensor]) -> None:
        for name, parameter in self.parameters.items():
            parameter.copy_(weights[name])
        self.model.version += 1

    def state_dict(self) -> dict[str, Any]:
        """As in PyTorch, the result refers to the live optimizer state."""
        return {
            "weights": self.copy_trainable_weights(),
            "optimizer": self.optimizer.state_dict(),
            "updates": self.updates,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.load_trainable_weights(state["weights"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.updates = state["updates"]
