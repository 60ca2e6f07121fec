"""Checks at load time that the optimized forward pass computes the stock model's logits."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pipeline.common.errors import InputError
from pipeline.model.optimized.kv_cache import KVCache
from pipeline.model.optimized.prefix_tree import MIN_SHARED_TOKENS, PrefixTree
from pipeline.model.tokenization.stream import Example

# From token ids, positions, a layout and output rows to logits.
type LogitsFunction = Callable[[list[int], list[int], PrefixTree | KVCache, list[int]], Tensor]

BRANCH_LENGTH = 6
NOISE_FACTOR = 4
MIN_TOLERANCE = 0.005  # some GPU kernels multiply float32 inputs with 10 bits of mantissa


def _compute_errors(logits: Tensor, expected: Tensor) -> Tensor:
    """Return each branch's median relative error. A constant added to a row changes no probability."""
    logits, expected = (rows.float() - rows.float().mean(-1, keepdim=True) for rows in (logits, expected))
    return ((logits - expected).norm(dim=-1) / expected.norm(dim=-1)).median(-1).values


def _perturb_second_half(module: Any, inputs: Any, embeddings: Tensor) -> Tensor:
    """Move every value in the second half of the batch by about one unit in the last place."""
    exact, perturbed = embeddings.chunk(2)
    signs = (
        torch.randint(2, perturbed.shape, generator=torch.Generator().manual_seed(0), device="cpu") * 2 - 1
    )
    return torch.cat([exact, perturbed + perturbed * signs.to(perturbed) * torch.finfo(perturbed.dtype).eps])


class LoadCheck:
    """Runs two branches of one prefix, so that a leak between sequences or a lost prefix changes the logits.

    Models amplify rounding errors by very different factors, so the tolerance is measured: it is a multiple
    of the change in the stock model's logits when its embeddings are rounded differently.
    """

    def __init__(self, stock_model: Any) -> None:
        """Call it before `stock_model` is patched."""
        self._config = stock_model.config
        embedding = stock_model.get_input_embeddings()
        # The first and last ids of a vocabulary are often control tokens or untrained.
        token_count = MIN_SHARED_TOKENS + 2 * BRANCH_LENGTH
        step = len(embedding.weight) // 8 // token_count or 1
        token_ids = [len(embedding.weight) // 64 + step * index for index in range(token_count)]
        prefix, rest = token_ids[:MIN_SHARED_TOKENS], token_ids[MIN_SHARED_TOKENS:]
        self._sequences = [prefix + rest[:BRANCH_LENGTH], prefix + rest[BRANCH_LENGTH:]]
        with embedding.register_forward_hook(_perturb_second_half):
            batch = torch.tensor(self._sequences * 2, device=stock_model.device)
            logits = stock_model(batch, use_cache=False).logits[:, MIN_SHARED_TOKENS:]
        self._expected, perturbed = logits.chunk(2)
        self._tolerance = (
            NOISE_FACTOR * float(_compute_errors(perturbed, self._expected).max()) + MIN_TOLERANCE
        )

    def _run_tree(self, compute_logits: LogitsFunction) -> Tensor:
        # A tree drops each example's last token, which is only a target.
        split = MIN_SHARED_TOKENS + 1
        tree = PrefixTree([Example.completion(ids[:split], [*ids[split:], 0]) for ids in self._sequences])
        return compute_logits(tree.tokens, tree.positions, tree, tree.rows).view(self._expected.shape)

    @torch.inference_mode()
    def _run_cache(self, compute_logits: LogitsFunction, cache: KVCache) -> Tensor:
        """Prefill the prefix in one slot, copy it to the other, and decode both branches token by token."""
        for _ in range(2):  # the second round replays the CUDA graphs that the first captures
            cache.copy_prefix(0, 0, 0, 0)
            compute_logits(*cache.extend({0: self._sequences[0][:MIN_SHARED_TOKENS]}), cache, [])
            cache.copy_prefix(1, 0, MIN_SHARED_TOKENS, 0)
            steps = [
                compute_logits(*cache.extend({0: [first], 1: [second]}), cache, [0, 1])
                for first, second in zip(*(ids[MIN_SHARED_TOKENS:] for ids in self._sequences), strict=True)
            ]
        return torch.stack(steps, dim=1)

    def _measure_error(self, compute_logits: LogitsFunction, cache: KVCache | None) -> float:
        outputs = [self._run_tree(compute_logits)]
        if cache:
            outputs.append(self._run_cache(compute_logits, cache))
        return float(_compute_errors(torch.stack(outputs), self._expected).max())

    def validate_forward(self, compute_logits: LogitsFunction, cache: KVCache | None) -> None:
        """Raise InputError unless the logits agree with the stock model's, in a tree and in a two-slot `cache`."""
        config = self._config
        # These can change the probe's logits by less than the tolerance, and other logits by more.
        if getattr(config, "final_logit_softcapping", None) or getattr(config, "logits_scaling", 1) != 1:
            reason = "it sets final_logit_softcapping or logits_scaling"
        else:
            try:
                error = self._measure_error(compute_logits, cache)
            except (TypeError, AttributeError) as exception:  # it takes no layout, or has no positions
                reason = f"{type(exception).__name__}: {exception}"
            else:
                if error <= self._tolerance:
                    return
                reason = f"relative logit error {error:.3g} exceeds the tolerance {self._tolerance:.3g}"
        raise InputError(
            f"{config.name_or_path}: the '{config.model_type}' architecture is not supported ({reason}); "
            "see docs/models.md for those that are"
        )
