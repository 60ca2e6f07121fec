"""Runs generation jobs one turn at a time, as a caller of a batch API does."""

from collections.abc import Callable, Iterable

from pipeline.model.generation.requests import CompletionOutput, GenerationCoroutine, Request


def run_in_lockstep[T](
    jobs: Iterable[GenerationCoroutine[T]], generate: Callable[[list[Request]], list[CompletionOutput]]
) -> list[T]:
    """Call `generate` once per turn, with the requests of all unfinished jobs."""
    coroutines = list(jobs)
    outputs: dict[int, CompletionOutput | None] = dict.fromkeys(range(len(coroutines)))
    results = {}
    while True:
        requests = {}
        for index, output in outputs.items():
            try:
                requests[index] = coroutines[index].send(output)
            except StopIteration as stop:
                results[index] = stop.value
        if not requests:
            return [results[index] for index in sorted(results)]
        outputs = dict(zip(requests, generate(list(requests.values())), strict=True))
