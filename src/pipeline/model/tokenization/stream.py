"""The append-only token stream from which both prompts and training examples are built."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal, Self

type Role = Literal["frame", "boundary", "page", "label", "thought", "action"]
type TokenSpan = tuple[Role, list[int]]

REPLY_LOSS_WEIGHTS: Mapping[Role, float] = {"label": 1.0, "thought": 1.0, "action": 1.0}


@dataclass
class Example:
    """`weights[i]` is the loss weight of predicting `tokens[i]`, whose position is `position_offset + i`."""

    tokens: list[int]
    weights: list[float]
    position_offset: int = 0
    # Additional arguments of the loss function, one value per supervised token.
    loss_inputs: dict[str, list[float]] = field(default_factory=dict)

    @classmethod
    def completion(cls, prompt: list[int], target: list[int], position_offset: int = 0) -> Self:
        """Construct an example in which only `target` is supervised."""
        return cls(prompt + target, [0.0] * len(prompt) + [1.0] * len(target), position_offset)

    @property
    def supervised_indices(self) -> list[int]:
        return [index for index, weight in enumerate(self.weights) if weight]


@dataclass
class Step:
    """An observation and its reply."""

    spans: list[TokenSpan]
    reminder: list[int]  # restates the task; inserted if a context starts at this step
    position_offset: int  # the number of tokens in all earlier steps
    first: int = 0  # the index of the oldest step in this step's context

    @property
    def end_position(self) -> int:
        return self.position_offset + sum(len(tokens) for _, tokens in self.spans)


class TokenStream:
    """A header followed by steps. A step's context is the header and the latest steps that fit `window`.

    On overflow, the context's start advances until half of the window is free, then stays fixed. Steps with
    the same start share a KV cache in generation and an example in training, so every prompt is a prefix
    of an example, and every step is supervised in exactly one example.

    `reserve` tokens of the window are kept free for the reply. `history` limits the number of earlier steps
    in a context. Without `overlap`, only the last window is trained on. With `clock`, positions count from
    the start of the stream instead of the start of the window.
    """

    def __init__(
        self,
        header: list[int],
        *,
        window: int,
        reserve: int,
        history: int | None = None,
        overlap: bool = True,
        clock: bool = False,
    ) -> None:
        self.header = header
        self.window = window
        self.reserve = reserve
        self.history = history
        self.overlap = overlap
        self.clock = clock
        self.steps: list[Step] = []
        self._context_start = 0

    def count_free_tokens(self, reminder: list[int]) -> int:
        """Return the window size minus the header, `reminder` and the tokens reserved for the reply."""
        return self.window - len(self.header) - len(reminder) - self.reserve

    def observe(self, spans: list[TokenSpan], reminder: list[int]) -> None:
        """Start a step with an observation's spans, and select the step's context."""
        step = Step(spans, reminder, self.steps[-1].end_position if self.steps else 0)
        self.steps.append(step)
        index, end_position = len(self.steps) - 1, step.end_position

        def exceeds_window(start: int, fraction: float) -> bool:
            token_count = end_position - self.steps[start].position_offset
            return token_count > fraction * self.count_free_tokens(self.steps[start].reminder)

        start = self._context_start
        if self.history is not None:
            start = max(start, index - self.history)
        if exceeds_window(start, 1):
            # Consecutive windows overlap by at least one step, if it fits.
            while start < index and exceeds_window(start, 0.5 if self.overlap and start < index - 1 else 1):
                start += 1
        step.first = self._context_start = start

    def append(self, spans: list[TokenSpan]) -> None:
        self.steps[-1].spans += spans

    @property
    def has_context(self) -> bool:
        return self._context_start < len(self.steps)

    def reset_context(self) -> None:
        """Exclude all existing steps from later contexts. Positions are not reset."""
        self._context_start = len(self.steps)

    def build_prompt(self) -> Example:
        return self._build_example(self.steps[-1].first, len(self.steps), {}, 0)

    def build_examples(
        self, weights: Mapping[Role, float] = REPLY_LOSS_WEIGHTS, since: int = 0, alone: bool = False
    ) -> list[Example]:
        """Supervise the steps with index >= `since`. With `alone`, omit earlier steps from their context."""
        stop = len(self.steps)
        if not self.overlap:
            return [self._build_example(self.steps[-1].first, stop, weights, since)]

        def get_context_start(index: int) -> int:
            return max(self.steps[index].first, since if alone else 0)

        groups = ((start, list(indices)) for start, indices in groupby(range(since, stop), get_context_start))
        return [self._build_example(start, indices[-1] + 1, weights, indices[0]) for start, indices in groups]

    def _build_example(
        self, start: int, stop: int, weights: Mapping[Role, float], first_supervised_index: int
    ) -> Example:
        first_step = self.steps[start]
        prefix = self.header + first_step.reminder
        example = Example(prefix, [0.0] * len(prefix))
        if self.clock:
            # The prefix directly precedes the steps: a position gap would be out of distribution.
            example.position_offset = max(0, first_step.position_offset - len(first_step.reminder))
        for index in range(start, stop):
            for role, tokens in self.steps[index].spans:
                if role == "boundary" and index == start:  # redundant directly after the header
                    example.position_offset += len(tokens) * self.clock
                    continue
                weight = weights.get(role, 0.0) if index >= first_supervised_index else 0.0
                example.tokens += tokens
                example.weights += [weight] * len(tokens)
        return example

    def state_dict(self) -> dict[str, Any]:
        """Return the stream's contents as built-in types. The constructor's options are not included."""
        return {
            "header": list(self.header),
            "steps": [vars(step) | {"spans": list(step.spans)} for step in self.steps],
            "context_start": self._context_start,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.header = list(state["header"])
        self.steps = [Step(**step | {"spans": list(step["spans"])}) for step in state["steps"]]
        self._context_start = state["context_start"]
