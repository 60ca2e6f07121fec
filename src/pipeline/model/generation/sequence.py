"""The decoding state of one request: sampling and stop conditions."""

import random
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from pipeline.model.generation.requests import CompletionOutput, Request
from pipeline.model.tokenization.tokenizer import Tokenizer


class Sequence:
    def __init__(self, request: Request, tokenizer: Tokenizer) -> None:
        self.request = request
        self.tokenizer = tokenizer
        self.prompt = np.array(request.prompt_token_ids)
        self.generated: list[int] = []
        self.logprobs: list[float] = []
        self.reply: CompletionOutput | None = None  # set when generation stops
        # One uniform number per output position, so that batching and drafts do not change the samples.
        rng = random.Random(request.seed)
        self.uniforms = [rng.random() for _ in range(request.max_tokens if request.temperature else 0)]

    @property
    def context(self) -> np.ndarray:
        return np.concatenate([self.prompt, np.array(self.generated, np.int64)])

    def accept(self, token: int, logprob: float | None = None) -> None:
        """Append `token`, and set `reply` if it meets a stop condition."""
        self.generated.append(token)
        if logprob is not None:
            self.logprobs.append(logprob)
        stop_pattern = self.request.stop
        if token in self.tokenizer.stop_tokens or (
            stop_pattern and stop_pattern.search(self.tokenizer.decode(self.generated))
        ):
            self.finish("stop")
        elif len(self.generated) == self.request.max_tokens:
            self.finish("length")

    def finish(self, finish_reason: Literal["stop", "length"]) -> CompletionOutput:
        has_logprobs = self.request.logprobs and len(self.logprobs) == len(self.generated)
        text = self.tokenizer.decode(self.generated)
        self.reply = CompletionOutput(
            self.generated, text, finish_reason, self.logprobs if has_logprobs else None
        )
        return self.reply


# A sequence, and the number of its draft tokens that precede a row of logits.
type LogitsRow = tuple[Sequence, int]


def sample_tokens(logits: Tensor, rows: list[LogitsRow]) -> list[int]:
    """Return one token id per row of `logits`. Constraints are applied to `logits` in place."""
    for row_logits, (sequence, _) in zip(logits, rows, strict=True):
        constraint = sequence.request.constraint
        if constraint and (allowed := constraint(sequence.generated)) is not None:
            allowed_ids = row_logits.new_tensor([*allowed], dtype=torch.long)
            row_logits += torch.full_like(row_logits, -torch.inf).index_fill_(0, allowed_ids, 0)
    tokens = logits.max(-1).indices
    if indices := [index for index, (sequence, _) in enumerate(rows) if sequence.request.temperature]:
        sampled_rows = [rows[index] for index in indices]
        temperatures = logits.new_tensor([[sequence.request.temperature] for sequence, _ in sampled_rows])
        uniforms = logits.new_tensor(
            [[sequence.uniforms[len(sequence.generated) + offset]] for sequence, offset in sampled_rows]
        )
        cumulative = (logits[indices] / temperatures).softmax(-1).cumsum(-1)
        # Thresholds lie in (0, total], so a token with zero probability is never sampled.
        thresholds = (uniforms * cumulative[:, -1:]).clamp_min(torch.finfo(logits.dtype).tiny)
        tokens[indices] = torch.searchsorted(cumulative, thresholds)[:, 0]
    return tokens.tolist()


def sample_tokens_with_logprobs(logits: Tensor, rows: list[LogitsRow]) -> list[tuple[int, float | None]]:
    """Return (token id, log-probability) per row. The latter is None if no request sets logprobs=True."""
    if not any(sequence.request.logprobs for sequence, _ in rows):
        return [(token, None) for token in sample_tokens(logits, rows)]
    logprobs = logits.log_softmax(-1)  # before `sample_tokens` masks the logits
    tokens = sample_tokens(logits, rows)
    return list(zip(tokens, logprobs[range(len(tokens)), tokens].tolist(), strict=True))
