"""The protocol between a coroutine that needs completions and the back end that generates them."""

import re
from collections.abc import Callable, Collection, Generator, Iterable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

# Maps the token ids generated so far to the ids that may follow; None allows all.
type Constraint = Callable[[list[int]], Collection[int] | None]

END_OF_LINE = re.compile(r"\S[^\n]*\n")


@dataclass(frozen=True)
class Request:
    prompt_token_ids: list[int]
    max_tokens: int
    stop: re.Pattern[str] | None = END_OF_LINE  # generation stops once the decoded output contains a match
    temperature: float = 0.0
    seed: int = 0
    position_offset: int = 0  # the position id of the first prompt token
    # Later prompts start with this many of the same tokens; a recurrent model saves its state there.
    shared_prefix_length: int = 0
    constraint: Constraint | None = None
    logprobs: bool = False  # fill CompletionOutput.logprobs


@dataclass(frozen=True)
class CompletionOutput:
    token_ids: list[int] = field(default_factory=list)
    text: str = ""
    finish_reason: Literal["stop", "length"] = "stop"
    # One per token, before temperature and constraint. None if not requested, or if a server omitted any.
    logprobs: list[float] | None = None

    @property
    def is_complete(self) -> bool:
        """False if the output was truncated at max_tokens."""
        return self.finish_reason == "stop"

    @property
    def first_line(self) -> str:
        return self.text.lstrip().partition("\n")[0]


class GenerationError(RuntimeError):
    """A request failed after all retries. It propagates from `Backend.run`."""


# A coroutine yields a Request and is sent its output. On a back end that opens a WorkerPool it may also
# yield a Future, and is sent None once that is done. Other back ends only ever receive requests.
type GenerationCoroutine[Result] = Generator[Request | Future[Any], CompletionOutput, Result]


class Backend(Protocol):
    token_count: int  # tokens processed so far

    def run[Result](
        self,
        jobs: Iterable[GenerationCoroutine[Result]],
        on_done: Callable[[int, Result], object] | None = None,
    ) -> list[Result]:
        """Run `jobs` concurrently and return their results in order. Call `on_done(index, result)` per job."""

    def disable_adapter(self) -> AbstractContextManager[None]:
        """Return a context in which the base model generates."""

    def reset_prefix_cache(self) -> None:
        """Clear all caches, so that later outputs do not depend on earlier requests, even in rounding."""


def request_completion(request: Request) -> GenerationCoroutine[CompletionOutput]:
    return (yield request)
